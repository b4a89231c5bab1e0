"""How much a network counts in the temporal stage, judged on runs that it was not trained on."""

from collections.abc import Sequence

import numpy as np

from bids_decode.decoders.reordering import bridge_gaps
from bids_decode.decoders.temporal import blending
from bids_decode.decoders.temporal.stage import BETA, CAUTIOUS_BLEND, TemporalStage, count_errors
from bids_decode.samples import Samples, find_blocks

# Nats in the chain for each nat of a network's output. They are few, since each output already pools many frames.
IN_CHAIN = np.array([0.012, 0, 0.04, 0.12, 0.35])  # the first holds unless another proves better
AFTER_CAUSAL_CHAIN = 0.3  # of the chain's own weight
EVENT_BLEND = np.array([0.1, 0.7, 0.2])  # which the fitted weights are drawn towards


def weigh_for_events(stage: TemporalStage, runs: Sequence[Samples], outputs: Sequence[np.ndarray]) -> TemporalStage:
    """The network leads, since it can undo overlapping responses. `runs` hold scores, and `outputs` its output."""
    arrays = stage.arrays
    (evidence,), labels = stage.gather_scored(runs, outputs, betas=arrays[BETA], in_chain=np.zeros(1))
    blend = blending.fit_weights(evidence, labels, arrays["prior"], EVENT_BLEND)
    return stage.with_arrays(blend=blend, open_blend=blend)


def weigh_for_blocks(
    stage: TemporalStage, runs: Sequence[Samples], outputs: Sequence[np.ndarray], *, may_rise: bool
) -> TemporalStage:
    """The chain leads. Unless the network's weight `may_rise`, it is small and fixed."""
    beta, prior = stage.arrays[BETA], stage.arrays["prior"]
    usual = np.r_[0, IN_CHAIN[2:]] if stage.causal else IN_CHAIN
    candidates = (usual if may_rise else usual[:1]) / beta
    evidence, labels = stage.gather_scored(runs, outputs, betas=beta, in_chain=candidates)
    errors = count_errors(evidence, labels, prior)
    best = errors.sum(axis=1).argmin()
    best = best if is_clear(errors[0] - errors[best], runs) else 0
    # Each row mixes the chain, the network and the scores, and gets one weight.
    mixes = np.array([[1, AFTER_CAUSAL_CHAIN * stage.causal, 0], [0, 0, 1]])
    guess = (CAUTIOUS_BLEND if best else stage.arrays["blend"])[[0, 2]]
    blend = blending.fit_weights(evidence[best] @ mixes.T, labels, prior, guess) @ mixes
    return stage.with_arrays(in_chain=candidates[[best]], blend=blend)


def is_clear(gains: np.ndarray, runs: Sequence[Samples], *, n_errors: float = 1.0) -> bool:
    """Whether the gains of the runs' scored frames exceed zero by `n_errors` standard errors, over blocks."""
    lengths = [run.scored[block].sum() for run in runs for block in find_blocks(bridge_gaps(run))]
    sums = np.array([part.sum() for part in np.split(gains, np.cumsum(lengths)[:-1]) if len(part)])
    return len(sums) > 1 and bool(sums.mean() > n_errors * sums.std(ddof=1) / np.sqrt(len(sums)))
