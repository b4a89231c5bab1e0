"""The temporal stage: from the scores of single frames to probabilities, by way of how long states last.

With s a frame's scores, which are zero where nothing was measured, and n a network's output, both log likelihoods:
1. The chains of durations pool exp(beta (clipped s + w n)) over time, which gives probabilities c.
2. The result is softmax(b_1 log(c / prior) + b_2 n + b_3 s + log prior'), with the weights b fitted on held-out runs.
3. prior' lies halfway between the states' shares in training and equal shares. With the shares themselves, brief
   events would never be predicted, as rest is the likeliest state of almost any single frame.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from bids_decode.decoders.sequence.discriminant import ABSENT
from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.temporal import blending, durations, inference
from bids_decode.samples import Samples, group_alike

BETA = "pace"  # the name of the chain's inverse temperature in model files
MOST_RUNS = 24  # enough to choose among five temperatures, and for two weights
USUAL_BETA = 0.35
# Weights of the chain, the network and the scores.
USUAL_BLEND = np.array([0.7, 0, 0])  # which the fitted weights are drawn towards
CAUTIOUS_BLEND = np.array([0.5, 0, 0.5])  # for blocks of unknown length, which the chain may smooth away
SCORES_ALONE = np.array([0.0, 0, 1])
USUAL_IN_CHAIN = 0.04  # w, where validation does not set it; a causal network counts after the chain instead


def fit_stage(held_out: Sequence[Samples], prior: np.ndarray, *, causal: bool) -> dict[str, np.ndarray]:
    """The arrays of a `TemporalStage` that gives no weight to a network. `error` is its mean Brier score.

    held_out : training runs whose values are (n_frames, n_states) log likelihoods, from fits that never saw them
    prior : (n_states,) log share of each state among the training frames
    """
    stage = TemporalStage(_start(held_out, prior), causal)
    runs = held_out[:: math.ceil(len(held_out) / MOST_RUNS)]
    silent = [np.zeros(run.values.shape, np.float32) for run in runs]
    evidence, labels = stage.gather_scored(runs, silent, betas=np.array(blending.BETAS), in_chain=np.zeros(1))
    errors = count_errors(evidence, labels, prior).mean(axis=1)
    best = errors.argmin()
    blend = blending.fit_weights(evidence[best], labels, prior, USUAL_BLEND)
    trust = blending.fit_weights(evidence[best] @ CAUTIOUS_BLEND[:, None], labels, prior, np.ones(1))
    fitted = {"blend": blend, "open_blend": trust.clip(max=1) * CAUTIOUS_BLEND, "error": errors[[best]]}
    return stage.arrays | fitted | {BETA: np.array([blending.BETAS[best]])}


def guess_stage(runs: Sequence[Samples], prior: np.ndarray, *, rest: int | None) -> dict[str, np.ndarray]:
    """As `fit_stage`, where nothing can be held out. Scores of a fit's own training run are too good to learn from."""
    arrays = _start(runs, prior)
    blend = USUAL_BLEND if durations.has_blocks(arrays["blocks"], rest) else SCORES_ALONE
    return arrays | {BETA: np.array([USUAL_BETA]), "blend": blend, "open_blend": blend}


def _start(runs: Sequence[Samples], prior: np.ndarray) -> dict[str, np.ndarray]:
    is_known = prior > ABSENT
    fair = np.where(is_known, np.log((np.exp(prior) + 1 / is_known.sum()) / 2), ABSENT)
    return {"prior": prior, "fair_prior": fair, "blocks": durations.count_blocks(runs), "in_chain": np.zeros(1)}


def usual_weight(*, causal: bool) -> np.ndarray:
    return np.array([0 if causal else USUAL_IN_CHAIN])


def count_errors(evidence: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """(..., n_frames) Brier scores of the chain alone, from what `gather_scored` gives."""
    return np.square(softmax(evidence[..., 0] + prior, axis=-1) - indicate(labels, len(prior))).sum(axis=-1)


@dataclass(frozen=True)
class TemporalStage:
    """`arrays` holds beta, w as `in_chain`, b as `blend`, and prior' as `fair_prior`.

    `open_blend` takes the place of b as far as a run contradicts the training blocks' lengths.
    """

    arrays: dict[str, np.ndarray]
    causal: bool

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], *, causal: bool) -> Self:
        """From a stored model. An old one, in format 1, has one blend, one prior and the usual w."""
        old = {"in_chain": usual_weight(causal=causal), "open_blend": arrays["blend"], "fair_prior": arrays["prior"]}
        return cls(old | arrays, causal)

    def with_arrays(self, **arrays: np.ndarray) -> Self:
        return replace(self, arrays=self.arrays | arrays)

    def apply(self, scores: np.ndarray, usable: np.ndarray, tr: float, network: np.ndarray | None = None) -> np.ndarray:
        """Probabilities, from (..., n_frames, n_states) log likelihoods and (..., n_frames) usable frames."""
        network = np.zeros_like(scores) if network is None else network
        likelihoods = self._temper(scores, network * usable[..., None])
        return self._blend(*inference.infer_states(self._chains(tr), likelihoods, causal=self.causal), network, scores)

    def stream(self, tr: float) -> Callable[[np.ndarray, bool, np.ndarray], np.ndarray]:
        """`apply` for one frame after another: a function of its scores, whether it is usable, and the network."""
        track = inference.track(self._chains(tr))

        def advance(scores: np.ndarray, usable: bool, network: np.ndarray) -> np.ndarray:
            chained, is_open, _ = track(self._temper(scores, network * usable))
            return self._blend(chained, is_open, network, scores)

        return advance

    def gather_scored(
        self, runs: Sequence[Samples], outputs: Sequence[np.ndarray], *, betas: np.ndarray, in_chain: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n_candidates, n_scored, n_states, 3) evidence and (n_scored,) labels, of runs whose values are scores.

        `outputs` are the network's. `betas` and `in_chain` hold one value, or one for each candidate.
        """
        evidence: dict[int, np.ndarray] = {}
        betas, in_chain = betas[:, None, None, None], in_chain[:, None, None, None]
        for batch in group_alike(runs):
            usable = np.stack([runs[index].usable for index in batch])[..., None]
            scores = np.stack([runs[index].values[:] for index in batch])
            network = np.stack([outputs[index] for index in batch])
            likelihoods = blending.temper(scores, in_chain * network * usable, beta=betas)
            chained, _ = inference.infer_states(self._chains(runs[batch[0]].tr), likelihoods, causal=self.causal)
            stacked = blending.stack_evidence(chained, network, scores, self.arrays["prior"])
            evidence |= {index: stacked[:, place, runs[index].scored] for place, index in enumerate(batch)}
        labels = np.concatenate([run.labels[run.scored] for run in runs])
        return np.concatenate([evidence[index] for index in range(len(runs))], axis=1), labels

    def _temper(self, scores: np.ndarray, network: np.ndarray) -> np.ndarray:
        return blending.temper(scores, self.arrays["in_chain"][0] * network, beta=self.arrays[BETA][0])

    def _blend(self, chained: np.ndarray, is_open: np.ndarray, network: np.ndarray, scores: np.ndarray) -> np.ndarray:
        arrays = self.arrays
        weights = arrays["blend"] + is_open * (arrays["open_blend"] - arrays["blend"])
        evidence = blending.stack_evidence(chained, network, scores, arrays["prior"])
        return softmax((evidence @ weights[..., None])[..., 0] + arrays["fair_prior"], axis=-1)

    def _chains(self, tr: float) -> list[durations.Chain]:
        return durations.build_chains(self.arrays["blocks"], len(self.arrays["prior"]), tr)
