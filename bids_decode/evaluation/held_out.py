"""What a fitted decoder and its controls make of one held-out run."""

from dataclasses import replace
from functools import partial

import numpy as np

from bids_decode.decoders.base import Model
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.reordering import bridge_gaps, shuffle_blocks
from bids_decode.decoders.sequence.features import flatten
from bids_decode.evaluation.controls import read_clock
from bids_decode.evaluation.fitting import Fit, fit_decoder
from bids_decode.evaluation.metrics import count_confusion
from bids_decode.evaluation.stretches import cut_frames, split_frames
from bids_decode.samples import UNSCORED, Samples, find_blocks


def evaluate(fit: Fit, run: Samples, *, seed: list[int]) -> dict[str, np.ndarray]:
    """The arrays of an `Outcome`."""
    no_task = fit.no_task.predict([run])[0] if fit.no_task else np.zeros((len(run.usable), 1))
    outputs = fit.predict(run, no_task=no_task)
    arrays = {"outputs": outputs.astype(np.float32), "labels": run.labels, "blocks": bridge_gaps(run)}
    if fit.no_task:
        arrays["no_task"] = no_task[-1, 0]
    if fit.linear is None or fit.clock is None or not run.scored.any():
        return arrays
    n_states, order = outputs.shape[1], shuffle_blocks(bridge_gaps(run), np.random.default_rng(seed))

    def answer(model: Model, run: Samples, no_task: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A control leans towards rest by the same evidence of no task as the decoder, for a fair comparison."""
        return run.labels, replace(fit, model=model).predict(run, no_task=no_task).argmax(axis=1)

    answers = {
        "linear": answer(fit.linear, flatten(run), no_task),
        "clock": (run.labels, read_clock(fit.clock, len(outputs))),
        "reordered": answer(fit.model, run.take(order), no_task[order]),
    }
    if plain := fit.model.without_network():
        answers["without_network"] = answer(plain, run, no_task)
    if (own_clock := fit.order_clocks.get(run.order)) is not None:
        answers["order_clock"] = run.labels, read_clock(own_clock, len(outputs))
    counts = {name: count_confusion(*answer, n_states) for name, answer in answers.items()}
    return arrays | counts | _count_votes(fit.model, run, n_states)


def _count_votes(model: Model, run: Samples, n_states: int) -> dict[str, np.ndarray]:
    """The confusion counts of whole blocks, if the model votes on them."""
    if not hasattr(model, "vote"):
        return {}
    votes = [(run.labels[block].max(), scores.argmax()) for block, scores in model.vote(run)]
    truth, voted = np.array(votes, int).reshape(-1, 2).T
    return {"votes": count_confusion(truth, voted, n_states)}


def evaluate_in_time(
    taught: Samples, tested: Samples, plan: Plan, *, lag: float, seed: list[int]
) -> dict[str, np.ndarray]:
    """As `evaluate`, for a study of one run: each stretch is predicted by a model of the frames far from it."""
    stretches, parts = cut_frames(len(tested.labels)), []
    # A block that spans two stretches gets one vote, in the stretch of its middle frame.
    blocks = find_blocks(bridge_gaps(tested))
    voters = np.concatenate([np.full(b.stop - b.start, stretches[(b.start + b.stop) // 2]) for b in blocks])
    for fold, (training, test) in enumerate(split_frames(taught, tested, plan.rest), 1):
        fit = fit_decoder(partial(_at_any_lag, training), plan, lag=lag)
        # No other run shows what comes when, so the clock can only name the commonest state.
        commonest = np.asarray(fit.clock)[-1:]
        parts.append(evaluate(replace(fit, clock=commonest, order_clocks={tested.order: commonest}), test, seed=seed))
        voted = replace(tested, labels=np.where(voters == fold, tested.labels, UNSCORED))
        parts[-1] |= _count_votes(fit.model, voted, parts[-1]["outputs"].shape[1])
    outputs = np.array([part["outputs"] for part in parts])[stretches - 1, np.arange(len(stretches))]
    arrays = {"outputs": outputs, "labels": tested.labels, "blocks": bridge_gaps(tested), "stretches": stretches}
    for name in {name for part in parts for name in part} - arrays.keys():
        arrays[name] = np.sum([part[name] for part in parts if name in part], axis=0)
    return dict(sorted(arrays.items()))


def _at_any_lag(run: Samples, lag: float) -> list[Samples]:
    return [run]
