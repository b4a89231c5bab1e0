"""The temporal stage: from each frame's scores to calibrated probabilities, by way of how long states last."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.temporal import blending, durations
from bids_decode.samples import UNSCORED, Samples, group_alike

BETA = "pace"  # the name of the chain's inverse temperature in model files
MAX_TEMPERING_RUNS = 32  # enough to choose among five temperatures


def fit_stage(held_out: Sequence[Samples], prior: np.ndarray, *, causal: bool) -> dict[str, np.ndarray]:
    """The arrays of a `TemporalStage`.

    held_out : training runs whose values are (n_frames, n_states) log likelihoods, from fits that never saw them
    prior : (n_states,) log share of each state among the training frames
    """
    stage = TemporalStage({"prior": prior, "blocks": durations.count_blocks(held_out)}, causal)
    runs = held_out[:: math.ceil(len(held_out) / MAX_TEMPERING_RUNS)]
    stage.arrays[BETA] = np.array([stage.choose_beta(runs)])
    evidence, labels = [], []
    for run in runs:
        evidence.append(stage.gather(run.values[:], run.usable, run.tr, np.zeros(run.values.shape))[run.scored])
        labels.append(run.labels[run.labels != UNSCORED])
    weights = blending.fit_weights(np.concatenate(evidence), np.concatenate(labels), prior, np.array([0.7, 0, 0]))
    return stage.arrays | {"blend": weights}


@dataclass(frozen=True)
class TemporalStage:
    arrays: dict[str, np.ndarray]
    causal: bool

    def apply(self, scores: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        """Probabilities, from (..., n_frames, n_states) log likelihoods and (..., n_frames) usable frames."""
        return self.blend(self.gather(scores, usable, tr, np.zeros_like(scores)))

    def stream(self, tr: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        track = durations.track_states(self._chains(tr))

        def advance(scores: np.ndarray, network: np.ndarray) -> np.ndarray:
            chained = track(blending.temper(scores, 0.0, beta=self.arrays[BETA][0]))
            return self.blend(blending.stack_evidence(chained, network, scores, self.arrays["prior"]))

        return advance

    def blend(self, evidence: np.ndarray) -> np.ndarray:
        return softmax(evidence @ self.arrays["blend"] + self.arrays["prior"], axis=-1)

    def gather(self, scores: np.ndarray, usable: np.ndarray, tr: float, network: np.ndarray) -> np.ndarray:
        scores = scores * usable[..., None]
        likelihoods = blending.temper(scores, 0.0, beta=self.arrays[BETA][0])
        chained = durations.infer_states(self._chains(tr), likelihoods, causal=self.causal)
        return blending.stack_evidence(chained, network, scores, self.arrays["prior"])

    def choose_beta(self, runs: Sequence[Samples]) -> float:
        """The inverse temperature at which the chain has the lowest Brier score."""
        errors = np.zeros(len(blending.BETAS))
        for batch in group_alike(runs):
            scores = np.stack([runs[index].values[:] * runs[index].usable[:, None] for index in batch])
            truth = np.stack([indicate(runs[index].labels, scores.shape[-1]) for index in batch])
            likelihoods = np.stack([blending.temper(scores, 0.0, beta=beta) for beta in blending.BETAS])
            chained = durations.infer_states(self._chains(runs[batch[0]].tr), likelihoods, causal=self.causal)
            misses = (chained - truth) * truth.any(axis=-1, keepdims=True)
            errors += (misses**2).sum(axis=(1, 2, 3))
        return blending.BETAS[errors.argmin()]

    def _chains(self, tr: float) -> list[durations.Chain]:
        return durations.build_chains(self.arrays["blocks"], len(self.arrays["prior"]), tr)
