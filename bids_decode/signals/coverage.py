"""The locations that several runs all cover.

Where runs differ in their states or targets, a location that only some of them cover would tell a decoder the answer
without any brain signal.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bids_decode.errors import DataError
from bids_decode.signals.extraction import Source
from bids_decode.spaces.masks import find_bright

N_FRAMES = 8  # enough for a location with data to change
LARGE_LOSS = 0.1  # share of the locations whose loss is worth a warning
MOST_ABSENT = 0.05  # so that a rare label, such as a missed response, need not be in every run


@dataclass(frozen=True)
class Coverage:
    """(n_locations,) where a run has changing numbers, and where its mask or its brightness shows a brain."""

    name: str
    alive: np.ndarray
    brain: np.ndarray


def differ_in_states(runs: Sequence[Sequence[Any]]) -> bool:
    """Given the labels of each run's events or frames: whether the average run lacks states that are common."""
    counts, held = Counter(label for own in runs for label in own), [set(own) for own in runs if len(own)]
    absent = sum(count for own in held for label, count in counts.items() if label not in own)
    return absent > MOST_ABSENT * counts.total() * len(held)


def measure_coverage(name: str, source: Source, usable: np.ndarray, *, has_background: bool) -> Coverage:
    """From the first chunks of a run. `usable` has an entry for each stored frame."""
    chunks = []
    for chunk in source.stream():
        chunks.append(chunk[usable[: len(chunk)]])
        usable = usable[len(chunk) :]
        if sum(map(len, chunks)) >= N_FRAMES:
            break
    frames = np.concatenate(chunks)[:, np.argsort(source.order)]
    alive = np.isfinite(frames).all(axis=0) & (frames != frames[0]).any(axis=0)
    return Coverage(name, alive, find_bright(np.where(alive, frames[0], 0)) if has_background else alive)


def describe_loss(share: float, least: str) -> str:
    return (
        f"Only the {int(100 * share)}% of the locations that every run covers are used, so that coverage cannot give "
        f"the answer away. {least} covers the fewest; leaving out such runs would keep more."
    )


def intersect(runs: Iterable[Coverage]) -> tuple[np.ndarray, float, str]:
    """The locations that all cover, their share of those that any covers, and the run that covers least."""
    alive = brain = np.True_
    any_alive = any_brain = np.False_
    sizes = {}
    for run in runs:
        alive, any_alive = alive & run.alive, any_alive | run.alive
        brain, any_brain = brain & run.brain, any_brain | run.brain
        sizes[run.name] = np.count_nonzero(run.alive & run.brain)
    # What no run counts as brain, but --mask asks for, tells no runs apart.
    common, least = np.asarray(alive & (brain | ~any_brain)), min(sizes, key=sizes.__getitem__)
    if not common.any():
        raise DataError(
            f"No location is covered by all runs, so coverage alone would tell them apart. {least} covers the "
            f"fewest, {sizes[least]} of {common.size}. Leave out the runs that cover another part of the brain."
        )
    return common, common.sum() / any_alive.sum(), least
