"""Controls that tell reading the brain from reading the schedule."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bids_decode.decoding.recording import UNSCORED, Recording, find_blocks

N_DECOY_CUTS = 3
SHORTEST_CUT_BLOCK = 8


def shuffle_blocks(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order of the frames in which the blocks of equal labels are shuffled.

    Long blocks are also cut at random and their parts shuffled. Without those decoys a jump in the signal
    would mark every change of state.
    """
    blocks = []
    for block in find_blocks(labels):
        frames = np.arange(block.start, block.stop)
        if len(frames) >= SHORTEST_CUT_BLOCK:
            cuts = np.sort(rng.choice(len(frames) - 1, N_DECOY_CUTS, replace=False)) + 1
            frames = _join_shuffled(np.split(frames, cuts), rng)
        blocks.append(frames)
    return _join_shuffled(blocks, rng)


def _join_shuffled(parts: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([parts[index] for index in rng.permutation(len(parts))])


def reorder(recording: Recording, rng: np.random.Generator) -> Recording:
    """The same frames and labels, with the blocks in another order."""
    return recording.take(shuffle_blocks(bridge_gaps(recording), rng))


def bridge_gaps(recording: Recording) -> np.ndarray:
    """Labels in which a censored frame takes the one before it, so that it cuts no block in two."""
    latest = np.maximum.accumulate(np.where(recording.usable, np.arange(len(recording.labels)), 0))
    return recording.labels[latest]


def fit_clock(runs: Sequence[np.ndarray], n_states: int) -> np.ndarray:
    """From each run's labels, the commonest state at each frame, then the commonest overall for any later frame."""
    counts = np.zeros((max(map(len, runs)) + 1, n_states))
    for labels in runs:
        scored = np.flatnonzero(labels != UNSCORED)
        counts[scored, labels[scored]] += 1
    overall = counts.sum(axis=0)
    return (counts + overall / (overall.sum() + 1)).argmax(axis=1)


def fit_order_clocks(recordings: Sequence[Recording], n_states: int) -> dict[str, np.ndarray]:
    """A clock for each order of blocks, as one clock for all understates a study with a few fixed orders."""
    by_order = defaultdict(list)
    for recording in recordings:
        by_order[recording.order].append(recording.labels)
    return {order: fit_clock(runs, n_states).astype(np.int8) for order, runs in by_order.items()}


def read_clock(clock: np.ndarray, n_frames: int) -> np.ndarray:
    return clock[np.minimum(np.arange(n_frames), len(clock) - 1)]
