"""How much a network counts in the temporal stage, judged on runs that it was not trained on."""

from collections.abc import Callable, Sequence
from enum import Enum, auto

import numpy as np
from scipy.special import log_softmax

from bids_decode.decoders.reordering import bridge_gaps, reorder
from bids_decode.decoders.temporal import blending
from bids_decode.decoders.temporal.stage import BETA, USUAL_BLEND, TemporalStage, count_errors, usual_weight
from bids_decode.samples import UNSCORED, Samples, find_blocks

# Values of beta w, the nats in the chain for each nat of output. They are small, as an output pools many frames.
IN_CHAIN, LEADING_IN_CHAIN = (0, 0.04, 0.12, 0.35), 0.12
AFTER_CAUSAL_CHAIN = 0.3  # of the chain's own weight
EVENT_BLEND = np.array([0.1, 0.7, 0.2])  # which the fitted weights are drawn towards
MOST_FOLLOWED_BLOCKS = 7  # in a run; a slow drift cannot follow more
FEWEST_REORDERED = 32  # runs; a run of two blocks keeps its order in every other shuffle


class Role(Enum):
    """A network's part beside the chain. Its usual weight holds unless validation clearly prefers another."""

    FIXED = auto()  # the weight is not chosen, as validation would reward learning where each block lies
    HELPING = auto()  # the network corrects the scores
    LEADING = auto()  # the scores say little, and the network reads something else


def weigh_for_events(stage: TemporalStage, runs: Sequence[Samples], outputs: Sequence[np.ndarray]) -> TemporalStage:
    """The network leads, since it can undo overlapping responses. `runs` hold scores, and `outputs` its output."""
    arrays = stage.arrays
    (evidence,), labels = stage.gather_scored(runs, outputs, betas=arrays[BETA], in_chain=np.zeros(1))
    blend = blending.fit_weights(evidence, labels, arrays["prior"], EVENT_BLEND)
    return stage.with_arrays(blend=blend, open_blend=blend)


def weigh_for_blocks(
    stage: TemporalStage, runs: Sequence[Samples], outputs: Sequence[np.ndarray], *, role: Role
) -> TemporalStage:
    """The chain decides, and the network adds to its evidence."""
    beta, prior = stage.arrays[BETA], stage.arrays["prior"]
    usual = LEADING_IN_CHAIN / beta if role is Role.LEADING else usual_weight(causal=stage.causal)
    candidates = np.r_[usual, [] if role is Role.FIXED else IN_CHAIN / beta]
    evidence, labels = stage.gather_scored(runs, outputs, betas=beta, in_chain=candidates)
    errors = count_errors(evidence, labels, prior)
    best = errors.sum(axis=1).argmin()
    best = best if is_clear(errors[0] - errors[best], runs) else 0
    # Each row mixes the chain, the network and the scores, and gets one weight.
    mixes = np.array([[1, AFTER_CAUSAL_CHAIN * stage.causal, 0], [0, 0, 1]])
    guess = (USUAL_BLEND if role is Role.LEADING else stage.arrays["blend"])[[0, 2]]
    blend = blending.fit_weights(evidence[best] @ mixes.T, labels, prior, guess) @ mixes
    open_blend = blend if role is Role.LEADING else stage.arrays["open_blend"]
    return stage.with_arrays(in_chain=candidates[[best]], blend=blend, open_blend=open_blend)


def tells_time(
    runs: Sequence[Samples], read: Callable[[Sequence[Samples]], list[np.ndarray]], prior: np.ndarray
) -> bool:
    """Whether a network loses over half of what it says of the states when the blocks of `runs` are reordered.

    Its cells can drift over a run that is longer than their clips. Where all runs share one order of a few blocks,
    validation keeps the step at which that drift happens to follow the states. `read` gives its log likelihoods.
    """
    if min(len(find_blocks(bridge_gaps(run))) for run in runs) > MOST_FOLLOWED_BLOCKS:
        return False

    def gain(runs: Sequence[Samples]) -> float:
        labels, outputs = np.concatenate([run.labels for run in runs]), np.concatenate(read(runs))
        gains = log_softmax(outputs + prior, axis=1) - prior
        return gains[np.arange(len(labels)), labels][labels != UNSCORED].mean()

    rng, own = np.random.default_rng(0), gain(runs)
    reordered = gain([reorder(runs[n % len(runs)], rng) for n in range(max(len(runs), FEWEST_REORDERED))])
    return bool(reordered < min(own, own / 2))


def is_clear(gains: np.ndarray, runs: Sequence[Samples], *, n_errors: float = 2.0) -> bool:
    """Whether the gains of the runs' scored frames exceed zero by `n_errors` standard errors, over blocks."""
    lengths = [run.scored[block].sum() for run in runs for block in find_blocks(bridge_gaps(run))]
    sums = np.array([part.sum() for part in np.split(gains, np.cumsum(lengths)[:-1]) if len(part)])
    return len(sums) > 1 and bool(sums.mean() > n_errors * sums.std(ddof=1) / np.sqrt(len(sums)))
