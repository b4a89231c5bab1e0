"""Hidden semi-Markov chains that know how long states last, and nothing of their order or their onsets.

One chain expects the training runs' block lengths. Another has no expectation, and takes over in a run whose
evidence contradicts the first, as when a model is applied to another design.
"""

from collections import Counter
from collections.abc import Sequence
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
    """hazard : (n_states, n_ages) probability that a block ends after a frame of that age
    successors : (n_states, n_states) probability of the next state, from how common each is
    begun : (n_states,) how often blocks of each state begin. A run starts at a moment picked at random, so that its
        start tells nothing.
    """

    hazard: np.ndarray
    successors: np.ndarray
    begun: np.ndarray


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
    survival = find_survival(hazard)
    mean_lengths = survival[:, :-1].sum(axis=1) + survival[:, -1] / hazard[:, -1]
    return Chain(hazard, successors / totals[:, None], frequency * totals / (frequency * totals @ mean_lengths))


def find_survival(hazard: np.ndarray) -> np.ndarray:
    """(n_states, n_ages) share of blocks that reach each age."""
    return np.c_[np.ones(len(hazard)), 1 - hazard[:, :-1]].cumprod(axis=1)
