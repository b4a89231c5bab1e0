"""Which locations are analysed."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_decode.errors import DataError, UsageError
from bids_decode.spaces import library
from bids_decode.spaces.base import Space
from bids_decode.spaces.formats import format_of, read_header, space_of, with_other_hemisphere
from bids_decode.spaces.surface import SurfaceSpace
from bids_decode.spaces.volume import VolumeSpace

GREY_MATTER_PROBABILITY = 0.3
BACKGROUND_SHARE = 0.2  # of the 95th percentile of intensity; anything dimmer is background
LEAST_POSITIVE = 0.95  # mean over mean magnitude; below 1, as resampling leaves a few intensities below zero


class Source(NamedTuple):
    bold: Sequence[Path]
    mask: Path | None = None
    task: str = ""


def choose_space(sources: Sequence[Source], *, mask: str | None, space_name: str) -> Space:
    """The commonest grid and, on it, `mask` or what at least half of some task's sources count as brain."""
    headers = [read_header(source.bold, whole=False) for source in sources]
    grids = [(h.shape, h.affine is not None and (h.affine.round(2) + 0).tobytes()) for h in headers]
    whole = space_of(sources[grids.index(Counter(grids).most_common(1)[0][0])].bold)
    keep = np.ones(whole.n_locations, bool)
    if isinstance(whole, VolumeSpace) and mask in (None, "gm"):
        by_task = ([source for source in sources if source.task == task] for task in {s.task for s in sources})
        keep = np.any([2 * sum(_read_brain(whole, source) for source in own) >= len(own) for own in by_task], axis=0)
    if mask == "cortex" and isinstance(whole, SurfaceSpace):
        keep = np.char.find(whole.axis.name, "CORTEX") >= 0
    elif mask == "gm" and isinstance(whole, VolumeSpace):
        keep &= read_maps(whole, library.find_grey_matter(space_name), nearest=True)[0] > GREY_MATTER_PROBABILITY
    elif mask in ("gm", "cortex"):
        raise UsageError(f"--mask {mask} does not suit {whole.format} data: gm is for volumes, cortex for surfaces.")
    elif mask:
        keep = read_maps(whole, Path(mask), nearest=True)[0] > 0
    if not keep.any():
        raise DataError(
            f"The mask ({mask or sources[0].mask or 'from the images'}) holds no location of {sources[0].bold[0]}."
        )
    return whole.restrict(keep)


def check_format(space: Space, path: Path) -> None:
    if (found := format_of(path)) != space.format:
        raise UsageError(f"{path} is {found} data, but the runs are {space.format}. Choose others with --space.")


def read_maps(space: Space, path: Path, *, nearest: bool = False) -> np.ndarray:
    """(n_maps, n_locations) maps from a file that the user gave, zero where it has no number."""
    check_format(space, path)
    return np.nan_to_num(space.read(with_other_hemisphere(path), nearest=nearest), posinf=0, neginf=0, copy=False)


def _read_brain(grid: VolumeSpace, source: Source) -> np.ndarray:
    if source.mask:
        return grid.read([source.mask], nearest=True)[0] > 0
    return find_brain(grid, next(grid.stream(source.bold)))


def has_intensities(values: np.ndarray) -> bool:
    """Whether finite values are a scanner's intensities, and not changes around a mean that has been removed."""
    return bool(values.mean() > LEAST_POSITIVE * np.abs(values).mean())


def find_bright(values: np.ndarray) -> np.ndarray:
    """Where a finite frame shows more than background."""
    if not has_intensities(values):
        return values != 0
    return values > BACKGROUND_SHARE * np.percentile(values[values > 0], 95)


def find_brain(grid: VolumeSpace, frames: np.ndarray) -> np.ndarray:
    """(n_locations,) where some frames show a brain, for images that come with no mask."""
    frames = np.nan_to_num(frames, posinf=0, neginf=0)
    alive = np.ptp(frames, axis=0) > 0 if len(frames) > 1 else frames[0] != 0
    mean = frames.mean(axis=0)
    # An image that is not skull-stripped has a dim background, unless its mean was removed or it is all brain.
    low, high = np.percentile(mean[alive], [25, 95]) if alive.any() else (0, 0)
    if not 0 <= low < BACKGROUND_SHARE * high:
        return alive
    from nilearn.masking import compute_epi_mask

    opening = 2 if min(grid.mask.shape) > 20 else 0
    return alive & (np.asarray(compute_epi_mask(grid.to_image(mean), opening=opening).dataobj)[grid.mask] > 0)
