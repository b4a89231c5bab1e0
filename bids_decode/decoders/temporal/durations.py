"""Hidden semi-Markov chains that know how long states last, and nothing of their order or their onsets.

One chain expects the training runs' block lengths. Another has no expectation, and takes over in a run whose
evidence contradicts the first, as when a model is applied to another design.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bids_decode.decoders.reordering import bridge_gaps
from bids_decode.samples import UNSCORED, Samples, find_blocks

OLDEST_AGE = 128  # frames; from then on a block ends at a constant rate
ODD_BLOCKS = 0.05  # share of blocks whose length is left open in the first chain
OPEN_SECONDS = 10.0  # the second chain's blocks last this long on average, at most
LENGTH_SD, ROUNDING_SD = 0.02, 0.2  # a known length varies by this share of itself, plus so many frames
AGE_FACTOR, EXTRA_AGES = 1.1, 3  # so that ages reach more than five such SDs past the longest block
SHORTEST_MEAN = 2  # frames; a block that had to end at once could never be continued
SHORTEST_BLOCK_SECONDS = 10.0  # anything briefer is an event, whose response overlaps the next
REPEAT = 0.03  # weight of a new block of the state that has just ended


def count_blocks(runs: Sequence[Samples]) -> np.ndarray:
    """Rows of (state, seconds, number of such blocks)."""
    counts: Counter[tuple[int, float]] = Counter()
    for run in runs:
        labels = bridge_gaps(run)
        counts.update((labels[b.start], (b.stop - b.start) * run.tr) for b in find_blocks(labels))
    return np.array(sorted((*block, count) for block, count in counts.items() if block[0] != UNSCORED), float)


def has_blocks(blocks: np.ndarray, rest: int | None) -> bool:
    """Whether most of the time on task is spent in blocks, and not in brief events."""
    states, seconds, counts = blocks.T
    time = seconds * counts * (states != rest)
    return bool(time[seconds >= SHORTEST_BLOCK_SECONDS].sum() >= time.sum() / 2)


@dataclass(frozen=True)
class Chain:
    """A belief is (..., n_states, n_ages): the probability of each state and of the frames it has lasted.

    hazard : (n_states, n_ages) probability that a block ends after a frame of that age
    successors : (n_states, n_states) probability of the next state, from how common each is
    start : the belief at a moment picked at random, so that the start of a run tells nothing
    """

    hazard: np.ndarray
    successors: np.ndarray
    start: np.ndarray

    def advance(self, belief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The belief a frame later, and the (..., n_states) probability that a block ended in between."""
        ending = belief * self.hazard
        staying, ended = belief - ending, ending.sum(axis=-1)
        later = np.concatenate([(ended @ self.successors)[..., None], staying[..., :-1]], axis=-1)
        later[..., -1] += staying[..., -1]
        return later, ended


def build_chains(blocks: np.ndarray, n_states: int, tr: float) -> list[Chain]:
    """The two chains for the rows of `count_blocks`, in frames `tr` seconds apart.

    With Phi the normal distribution function and rate = 1 / the state's mean length, the first chain has
        seen(age) = mean over the state's blocks of Phi((length - age - 1/2) / sd)
        survival(age) = (1 - ODD_BLOCKS) seen(age) + ODD_BLOCKS (1 - rate)^age
        hazard(age) = 1 - survival(age + 1) / survival(age)
    """
    states, lengths, counts = blocks[:, 0], blocks[:, 1] / tr, blocks[:, 2]
    members = (states == np.arange(n_states)[:, None]) * counts
    frequency = members.sum(axis=1)
    members /= frequency.clip(1)[:, None]
    rate, sd = 1 / (members @ lengths).clip(SHORTEST_MEAN), LENGTH_SD * lengths[:, None] + ROUNDING_SD
    ages = np.arange(min(int(AGE_FACTOR * lengths.max()) + EXTRA_AGES, OLDEST_AGE))
    seen = members @ special.ndtr((lengths[:, None] - ages - 0.5) / sd)
    survival = (1 - ODD_BLOCKS) * seen + ODD_BLOCKS * (1 - rate[:, None]) ** ages
    hazard = np.c_[1 - survival[:, 1:] / survival[:, :-1], rate]
    constant = rate.clip(min(tr / OPEN_SECONDS, 1 / SHORTEST_MEAN))[:, None].repeat(2, axis=1)
    return [_make_chain(hazard, frequency), _make_chain(constant, frequency)]


def _make_chain(hazard: np.ndarray, frequency: np.ndarray) -> Chain:
    successors = frequency * np.where(np.eye(len(frequency)), REPEAT, 1)
    totals = successors.sum(axis=1)
    start = np.c_[frequency * totals, 1 - hazard[:, :-1]].cumprod(axis=1)
    start[:, -1] /= hazard[:, -1]
    return Chain(hazard, successors / totals[:, None], start / start.sum())


def infer_states(chains: Sequence[Chain], likelihoods: np.ndarray, *, causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities of the states and of the second chain, given positive (..., n_frames, n_states) likelihoods.

    They rest on the frames so far when `causal`, and else on all frames.
    """
    states, marginals = zip(*(_forward_backward(chain, likelihoods, causal=causal) for chain in chains), strict=True)
    evidence = np.log(marginals).cumsum(axis=-2)
    return _average(np.array(states), evidence if causal else evidence[..., -1:, :])


def sum_evidence(chains: Sequence[Chain], likelihoods: np.ndarray) -> np.ndarray:
    """(..., n_frames) log likelihood of the frames so far, under either chain."""
    marginals = [_forward_backward(chain, likelihoods, causal=True)[1][..., 0] for chain in chains]
    return _pool(np.log(marginals).cumsum(axis=-1))


def track_states(chains: Sequence[Chain]) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """A function that does the causal `infer_states` for one frame after another."""
    step = _track(chains)
    return lambda likelihood: _average(*step(likelihood))


def track_evidence(chains: Sequence[Chain]) -> Callable[[np.ndarray], np.ndarray]:
    """A function that does `sum_evidence` for one frame after another."""
    step = _track(chains)
    return lambda likelihood: _pool(step(likelihood)[1])


def _track(chains: Sequence[Chain]) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """A function from the next frame's likelihoods to each chain's probabilities and its log evidence so far."""
    beliefs = [chain.start for chain in chains]
    states, evidence = np.empty((len(chains), len(beliefs[0]))), np.zeros((len(chains), 1))

    def step(likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for n, chain in enumerate(chains):
            beliefs[n] = chain.advance(beliefs[n])[0]
            states[n], marginal = _observe(beliefs[n], likelihood)
            evidence[n] += np.log(marginal)
        return states, evidence

    return step


def _forward_backward(chain: Chain, likelihoods: np.ndarray, *, causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """One chain's probabilities, and (..., n_frames, 1) marginals: each frame's likelihood given those before it."""
    likelihoods = np.moveaxis(likelihoods, -2, 0)
    (states, ended), marginals = np.empty((2, *likelihoods.shape)), np.empty((*likelihoods.shape[:-1], 1))
    belief = np.broadcast_to(chain.start, (*likelihoods.shape[1:-1], *chain.start.shape))
    for frame, likelihood in enumerate(likelihoods):
        belief, ended[frame] = chain.advance(belief)
        states[frame], marginals[frame] = _observe(belief, likelihood)
    if not causal:
        # Going back, a state's probability changes by what flows in and out, so no belief need be stored.
        future, begun, factors = np.ones_like(belief), ended @ chain.successors, likelihoods / marginals
        for frame in range(len(states) - 1, 0, -1):
            future *= factors[frame, ..., None]
            onward = future[..., 0] @ chain.successors.T
            states[frame - 1] = states[frame] - begun[frame] * future[..., 0] + ended[frame] * onward
            future = np.concatenate([future[..., 1:], future[..., -1:]], axis=-1)
            future += chain.hazard * (onward[..., None] - future)
    return np.moveaxis(states.clip(0), 0, -2), np.moveaxis(marginals, 0, -2)


def _observe(belief: np.ndarray, likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Update `belief` in place; return the states' probabilities and the frame's likelihood."""
    joint = belief.sum(axis=-1) * likelihood
    marginal = joint.sum(axis=-1, keepdims=True)
    belief *= (likelihood / marginal)[..., None]
    return joint / marginal, marginal


def _average(states: np.ndarray, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the two chains' probabilities, and the second's weight in it; the chains are the first axis."""
    second = special.expit(evidence[1] - evidence[0])
    return states[0] + second * (states[1] - states[0]), second


def _pool(evidence: np.ndarray) -> np.ndarray:
    """The log of the mean of the two chains' evidence; the chains are the first axis."""
    return np.logaddexp(evidence[0], evidence[1]) - np.log(2)
