"""What a file declares about itself, checked against the limits before any data are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.limits import MAX_FRAMES, MAX_LOCATIONS, MAX_VALUES


@dataclass(frozen=True)
class Header:
    """`shape` is that of a frame. `checksum` is that of the inflated file, for gzip, which records it."""

    n_frames: int
    shape: tuple[int, ...]
    tr: float | None = None
    affine: np.ndarray | None = None
    checksum: str | None = None
    names: tuple[str, ...] = ()  # of parcels
    blank: tuple[int, ...] = ()  # rows of parcel signals that lack numbers
    skipped: tuple[int, ...] = ()  # frames for which a table has no row, as its column of times shows


def check_size(path: Path, shape: Sequence[int], n_frames: int) -> None:
    n_locations = math.prod(map(int, shape))
    if min(*shape, n_frames) < 1:
        raise DataError(f"{path} holds no data: it declares {n_frames} frames of shape {tuple(shape)}.")
    if n_frames > MAX_FRAMES or n_locations > MAX_LOCATIONS or n_locations * n_frames > MAX_VALUES:
        raise DataError(
            f"{path} declares {n_frames:,} frames of {n_locations:,} values. The limits are {MAX_FRAMES:,} frames, "
            f"{MAX_LOCATIONS:,} values in a frame and {MAX_VALUES:,} in all."
        )
