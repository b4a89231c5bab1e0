"""The control that decodes states from head motion and masked frames, with no brain data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from bids_decode.decoders.sequence.discriminant import ABSENT, fit_discriminant
from bids_decode.evaluation.metrics import count_confusion
from bids_decode.events import lag_in_frames
from bids_decode.samples import Samples

STILL_MM = 0.02  # added to a displacement, so that its logarithm is finite
POOLED_SECONDS = 10.0  # decoders pool their evidence over time, so the control may too


def describe_motion(
    position: np.ndarray, displacement: np.ndarray, usable: np.ndarray, *, tr: float, lag: float
) -> np.ndarray:
    """(n_frames, 56) features of a run, from its (n_frames, 6) position, which may have no columns.

    A movement shows at once and a response only after the lag, so each measure is given for both times.
    """
    position = position if position.size else np.zeros((len(usable), 6))
    speed = np.abs(np.diff(position, axis=0, prepend=position[:1]))
    relative = np.column_stack([position, speed])
    relative = (relative - relative.mean(axis=0)) / np.maximum(relative.std(axis=0), 1e-9)
    now = np.column_stack([relative, np.log1p(np.nan_to_num(displacement).clip(0) / STILL_MM), ~usable])
    now = np.hstack([now, ndimage.uniform_filter1d(now, max(1, round(POOLED_SECONDS / tr)), axis=0)])
    earlier = now[(np.arange(len(now)) - lag_in_frames(lag, tr)).clip(0, len(now) - 1)]
    return np.hstack([now, earlier]).astype(np.float32)


def fit_motion(
    runs: Sequence[Samples], *, n_states: int, seed: int, is_balanced: bool = False
) -> Callable[[Samples], np.ndarray]:
    """A function that gives a run's confusion counts. `is_balanced` favours no state, as balanced accuracy needs."""
    frames = np.vstack([run.values[:] for run in runs])
    mean, spread = frames.mean(axis=0), np.maximum(frames.std(axis=0), 1e-3)
    linear = fit_discriminant(
        [replace(run, values=(run.values[:] - mean) / spread) for run in runs], n_states, seed=seed
    )
    prior = np.where(linear.prior > ABSENT, 0, ABSENT) if is_balanced else linear.prior

    def count(run: Samples) -> np.ndarray:
        scores = (run.values[:] - mean) / spread @ linear.weights + linear.bias + prior
        return count_confusion(run.labels, scores.argmax(axis=1), n_states)

    return count
