"""Controls that tell reading the brain from reading the schedule."""

from collections.abc import Sequence

import numpy as np

from bids_decode.lists import group
from bids_decode.samples import UNSCORED, Samples


def fit_clock(runs: Sequence[np.ndarray], n_states: int) -> np.ndarray:
    """From each run's labels, the commonest state at each frame, then the commonest overall for any later frame."""
    counts = np.zeros((max(map(len, runs)) + 1, n_states))
    for labels in runs:
        scored = np.flatnonzero(labels != UNSCORED)
        counts[scored, labels[scored]] += 1
    overall = counts.sum(axis=0)
    return (counts + overall / (overall.sum() + 1)).argmax(axis=1)


def fit_order_clocks(runs: Sequence[Samples], n_states: int) -> dict[str, np.ndarray]:
    """A clock for each order of blocks, as one clock for all understates a study with a few fixed orders."""
    by_order = group(runs, lambda run: run.order).items()
    return {order: fit_clock([run.labels for run in own], n_states).astype(np.int16) for order, own in by_order}


def read_clock(clock: np.ndarray, n_frames: int) -> np.ndarray:
    return clock[np.minimum(np.arange(n_frames), len(clock) - 1)]
