"""Runs with their blocks in another order: training data that hide the schedule, and a control."""

from itertools import pairwise

import numpy as np

from bids_decode.samples import Samples, find_blocks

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
            cuts = sorted((rng.choice(len(frames) - 1, N_DECOY_CUTS, replace=False) + 1).tolist())
            frames = _join_shuffled([frames[start:stop] for start, stop in pairwise([0, *cuts, None])], rng)
        blocks.append(frames)
    return _join_shuffled(blocks, rng)


def _join_shuffled(parts: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([parts[index] for index in rng.permutation(len(parts))])


def reorder(run: Samples, rng: np.random.Generator) -> Samples:
    """The same frames and labels, with the blocks in another order."""
    return run.take(shuffle_blocks(bridge_gaps(run), rng))


def bridge_gaps(run: Samples) -> np.ndarray:
    """Labels in which a censored frame takes the one before it, so that it cuts no block in two."""
    latest = np.maximum.accumulate(np.where(run.usable, np.arange(len(run.labels)), 0))
    return run.labels[latest]
