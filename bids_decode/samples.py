"""One run as a decoder sees it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

UNSCORED = -1
FRAMES_IN_A_BATCH = 50_000  # bounds the memory of a prediction
NO_TASK_THRESHOLD = 0.5  # above this probability, a run is taken to hold none of a model's states


class Frames(Protocol):
    """An array with time first, or a handle that reads such an array from disk when it is indexed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, frames: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class LazyFrames:
    """Frames that are computed whenever they are indexed, so that a study's runs are never in memory together."""

    shape: tuple[int, ...]
    read: Callable[[Any], np.ndarray]

    def __getitem__(self, frames: Any, /) -> np.ndarray:
        return self.read(frames)


@dataclass(frozen=True)
class Samples:
    """Frames and their states. Censoring never shortens the time axis.

    values : (n_frames, n_features) float32 cleaned signals, or (n_frames, nx, ny, nz) float16 volumes
    labels : (n_frames,) index of each frame's state after the lag; UNSCORED where unknown or unusable
    usable : (n_frames,) False for censored frames, whose cleaned values are zero
    tr : seconds between frames
    unit : what splits keep together: a participant, a family or site, or the run when there is one person
    target : the participant's trait, for regression; one number for each group, if there are more than two
    order : a name of its order of blocks, which runs in the same order share
    is_raw : whether the volumes are undenoised intensities, as the paper's 4D recipe reads them
    """

    values: Frames
    labels: np.ndarray
    usable: np.ndarray
    tr: float
    unit: str
    target: float | tuple[float, ...] | None = None
    is_raw: bool = False
    order: str = ""

    @property
    def scored(self) -> np.ndarray:
        return self.labels != UNSCORED

    def take(self, frames: np.ndarray) -> Self:
        """These frames in this order. Values that are on disk stay there."""
        source, labels = self.values, self.labels[frames]
        lazy = LazyFrames((len(labels), *source.shape[1:]), lambda wanted: source[frames[wanted]])
        values = source[frames] if isinstance(source, np.ndarray) else lazy
        return replace(self, values=values, labels=labels, usable=self.usable[frames])

    def without_masked(self) -> Self:
        """What a decoder that sees neighbouring frames trains on, or it would learn which states are masked more."""
        return self if self.usable.all() else self.take(np.flatnonzero(self.usable))


def find_blocks(labels: np.ndarray) -> list[slice]:
    """The stretches over which `labels` stays the same."""
    edges = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def group_alike(runs: Sequence[Samples], *, most_frames: int = FRAMES_IN_A_BATCH) -> Iterator[list[int]]:
    """Indices of runs that can share a batch: of one length and TR, since padding would change the results."""
    groups = defaultdict(list)
    for index, run in enumerate(runs):
        groups[len(run.usable), run.tr].append(index)
    for (n_frames, _), indices in groups.items():
        n_batches = min(math.ceil(len(indices) * n_frames / most_frames), len(indices))
        yield from (batch.tolist() for batch in np.array_split(indices, n_batches))
