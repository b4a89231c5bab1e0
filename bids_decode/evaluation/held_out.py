"""What a fitted decoder and its controls make of one held-out run."""

import numpy as np

from bids_decode.decoders.reordering import bridge_gaps, reorder
from bids_decode.evaluation.controls import read_clock
from bids_decode.evaluation.fitting import Fit, flatten
from bids_decode.evaluation.metrics import count_confusion
from bids_decode.samples import Samples


def evaluate(fit: Fit, recording: Samples, *, seed: list[int]) -> dict[str, np.ndarray]:
    """The arrays of an `Outcome`."""
    outputs = fit.predict(recording)
    arrays = {"outputs": outputs.astype(np.float32), "labels": recording.labels, "blocks": bridge_gaps(recording)}
    if fit.linear is None or fit.clock is None or not recording.scored.any():
        return arrays
    n_states, shuffled = outputs.shape[1], reorder(recording, np.random.default_rng(seed))
    answers = {
        "linear": (recording.labels, fit.linear.predict([flatten(recording)])[0].argmax(axis=1)),
        "clock": (recording.labels, read_clock(fit.clock, len(outputs))),
        "reordered": (shuffled.labels, fit.model.predict([shuffled])[0].argmax(axis=1)),
    }
    if (own_clock := fit.order_clocks.get(recording.order)) is not None:
        answers["order_clock"] = recording.labels, read_clock(own_clock, len(outputs))
    if hasattr(fit.model, "vote"):
        votes = [(recording.labels[block].max(), scores.argmax()) for block, scores in fit.model.vote(recording)]
        truth, voted = np.array(votes, int).reshape(-1, 2).T
        answers["votes"] = truth, voted
    return arrays | {name: count_confusion(*answer, n_states) for name, answer in answers.items()}
