"""Applying a model at another repetition time than it was trained at."""

from typing import Any

import numpy as np
from scipy import ndimage

from bids_decode.errors import DataError

SAME_TR = 1.05  # ratios up to this count as equal
LARGEST_RATIO = 4.5


def match_tr(config: dict[str, Any], tr: float) -> float:
    """The spacing, in seconds, at which the model with this `config` reads a run."""
    ratio, nearest = min((max(tr / known, known / tr), known) for known in config["trs"])
    if ratio <= SAME_TR:
        return tr
    found = f"The model was trained at a TR of {nearest:g} s, and this run has {tr:g} s"
    if config["causal"]:
        raise DataError(f"{found}. Resampling would read future frames: train or fine-tune at this TR.")
    if ratio > LARGEST_RATIO:
        raise DataError(f"{found}: over {LARGEST_RATIO:g} times apart. Train or fine-tune at this TR.")
    return nearest


def resample(values: np.ndarray, tr: float, new_tr: float, *, n_frames: int | None = None) -> np.ndarray:
    """(n_frames, n_columns) rows every `new_tr` seconds, by default enough to reach the last given row."""
    if new_tr == tr:
        return values
    if n_frames is None:
        n_frames = int(np.ceil((len(values) - 1) * tr / new_tr)) + 1
    if new_tr > tr:  # average the rows that would otherwise be skipped
        values = ndimage.gaussian_filter1d(values, np.sqrt(((new_tr / tr) ** 2 - 1) / 12), axis=0)
    positions = np.minimum(np.arange(n_frames) * new_tr / tr, len(values) - 1)
    before = positions.astype(int)
    share = (positions - before)[:, None].astype(np.float32)
    return (1 - share) * values[before] + share * values[np.minimum(before + 1, len(values) - 1)]
