"""What a file declares about itself, checked against the limits before any data are read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError, UserError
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


def damaged(path: Path, cause: object) -> DataError:
    return DataError(f"{path} is damaged or cut short ({cause}). Copy or download it again.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """The libraries raise many kinds of error for a damaged file, and few name it."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise damaged(path, str(error).splitlines()[0] if str(error) else type(error).__name__) from error
