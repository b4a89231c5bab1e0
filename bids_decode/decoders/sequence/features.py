"""Which columns of the signals a decoder reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bids_decode.errors import DataError
from bids_decode.samples import Frames, Samples

MAX_FEATURES = 1000


def choose_features(runs: Sequence[Samples], n_states: int | None) -> np.ndarray:
    """Sorted indices of at most `MAX_FEATURES` features, found with one run in memory at a time.

    They are those whose means differ most between states, or an even spread when there are no states.
    """
    n_features = runs[0].values.shape[1]
    if n_features <= MAX_FEATURES or n_states is None:
        return np.linspace(0, n_features - 1, min(MAX_FEATURES, n_features)).round().astype(np.int64)
    counts, sums = np.zeros(n_states), np.zeros((n_states, n_features))
    for run in runs:
        check_width(run.values.shape[1:], n_features)
        members = indicate(run.labels, n_states)
        counts += members.sum(axis=0)
        sums += members.T @ run.values[:]
    # Every feature has unit variance, so this ranks them as a one-way analysis of variance does.
    between = (1 / counts.clip(1)) @ sums**2 - sums.sum(axis=0) ** 2 / counts.sum()
    return np.sort(np.argsort(-between, kind="stable")[:MAX_FEATURES])


def indicate(labels: np.ndarray, n_states: int) -> np.ndarray:
    """(n_frames, n_states) one-hot rows, all zero for unscored frames."""
    return (labels[:, None] == np.arange(n_states)).astype(np.float32)


def check_width(shape: Sequence[int], n_features: int) -> None:
    if tuple(shape) != (n_features,):
        raise DataError(
            f"The model reads {n_features} features a frame, but a frame has the shape {tuple(shape)}. "
            "Use the features that it was trained on."
        )


@dataclass(frozen=True)
class _Flattened:
    volumes: Frames
    usable: np.ndarray
    is_raw: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.volumes.shape[0], int(np.prod(self.volumes.shape[1:]))

    def __getitem__(self, frames: Any) -> np.ndarray:
        values = self.volumes[:].reshape(self.shape).astype(np.float32)
        if self.is_raw:  # intensities mostly show anatomy
            kept = values[self.usable]
            values = (values - kept.mean(axis=0)) / np.maximum(kept.std(axis=0), 1e-6) * self.usable[:, None]
        return values[frames]


def flatten(run: Samples) -> Samples:
    """Volumes as one signal a voxel, for the linear models beside a decoder of volumes."""
    if len(run.values.shape) == 2:
        return run
    return replace(run, values=_Flattened(run.values, run.usable, run.is_raw))
