"""Maps of voxels, as slices or through nilearn's glass brain."""

from functools import cache, cached_property
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from nibabel import affines

from bids_decode.report.drawing import MUTED
from bids_decode.report.wording import number
from bids_decode.spaces.volume import VolumeSpace

MNI_BOX = np.array([[-76, -110, -60], [76, 78, 84]])
N_SLICES = 5
MOST_PIXELS = 100  # along an axis
MARGIN = 2  # pixels around a slice
SHOWN = 1e-9  # nilearn leaves out what is smaller


@cache
def _load_mni() -> tuple[np.ndarray, np.ndarray]:
    """The template that nilearn ships, as light greys from 0 to 1, and its affine."""
    from nilearn.datasets import MNI152_FILE_PATH

    image = nib.load(MNI152_FILE_PATH).slicer[::2, ::2, ::2]
    values = image.get_fdata(dtype="f4")
    values /= values.max()
    return np.where(values > 0.1, 0.42 + 0.55 * values, 0), image.affine


class Grid:
    """A space resampled, without interpolation, onto cubic voxels that run to the right, front and top.

    locations : the location in each voxel, or -1
    background : greys, and zero outside the brain
    """

    def __init__(self, space: VolumeSpace, *, is_mni: bool, finest: float) -> None:
        points, sizes = affines.apply_affine(space.affine, np.argwhere(space.mask)), space.voxel_sizes
        reach = np.abs(space.affine[:3, :3]).sum(axis=1) / 2
        low, high = points.min(axis=0) - reach, points.max(axis=0) + reach
        # A slab is cut across its thin side.
        self.axis = int((high - low).argmin()) if (high - low).min() < N_SLICES * sizes.max() else 2
        if is_mni:
            low, high = np.minimum(low, MNI_BOX[0]), np.maximum(high, MNI_BOX[1])
        step = max(finest if is_mni else sizes.min() * finest / 4, (high - low).max() / MOST_PIXELS)
        # Starting just off a voxel's centre avoids ties, whose rounding would make voxels of unequal size.
        origin = points[0] + step * np.ceil((low - points[0]) / step) + 0.01
        shape = np.maximum(np.ceil((high - origin) / step).astype(int), 2)
        self.affine = affines.from_matvec(step * np.eye(3), origin)
        box, numbers = VolumeSpace(np.ones(shape, bool), self.affine), np.arange(1, space.n_locations + 1)
        sample = box.sampler(space.mask.shape, space.affine, nearest=True)
        self.locations = sample(space.unmask(numbers)).reshape(shape) - 1
        self.background = 0.86 * (self.locations >= 0)
        if is_mni:
            template, affine = _load_mni()
            self.background = box.sampler(template.shape, affine, nearest=True)(template).reshape(shape)

    def fill(self, values: np.ndarray) -> np.ndarray:
        return np.append(values, values.dtype.type(0))[self.locations]


class VolumeBrain:
    def __init__(self, space: VolumeSpace, *, is_mni: bool) -> None:
        self.space, self.is_mni = space, is_mni

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.space, is_mni=self.is_mni, finest=2)

    @cached_property
    def bands(self) -> list[np.ndarray]:
        """The slices that hold data, in stretches that each give one to a figure."""
        sizes = np.moveaxis(self.grid.locations >= 0, self.grid.axis, 0).sum(axis=(1, 2))
        filled = np.flatnonzero(sizes > 0.15 * sizes.max())
        n_voxels = round(len(filled) * self.grid.affine[0, 0] / self.space.voxel_sizes.max())
        return np.array_split(filled, np.clip(n_voxels, 1, min(N_SLICES, len(filled))))

    @property
    def aspect(self) -> float:
        """The width of a map's picture over its height."""
        width, height = np.delete(self.grid.locations.shape, self.grid.axis) + 2 * MARGIN
        return len(self.bands) * width / height / 1.12

    def draw(self, axes: Axes, values: np.ndarray, colours: ScalarMappable, *, focus: np.ndarray) -> None:
        """Slices through the strongest parts of `focus`, with the right, front or top to the right and upwards.

        They make one image, as an axes for each would take most of a participant's page.
        """
        grid = self.grid
        strength = np.moveaxis(grid.fill(focus), grid.axis, 0).sum(axis=(1, 2))
        # The ends of a stretch are left out, so that neighbours do not show the same thing twice.
        cuts = [_find_strongest(band[len(band) // 4 : len(band) - len(band) // 4], strength) for band in self.bands]
        shown, greys = (self._cut(volume, cuts) for volume in (grid.fill(values), grid.background))
        background = np.where(greys > 0, greys, 1)[..., None]
        pixels = np.where(shown[..., None] != 0, colours.to_rgba(shown)[..., :3], background)
        axes.imshow(pixels, origin="lower", interpolation="nearest")
        axes.set_axis_off()
        for place, cut in enumerate(cuts):
            text = f"{'xyz'[grid.axis]} = {number(float(grid.affine[grid.axis, 3] + grid.affine[0, 0] * cut), 0)}"
            middle = (place + 0.5) / len(cuts)
            axes.text(middle, 0, text, transform=axes.transAxes, ha="center", va="top", size=6.5, color=MUTED)

    def _cut(self, volume: np.ndarray, cuts: list[int]) -> np.ndarray:
        """(height, width) slices side by side, each with a margin."""
        return np.hstack([np.pad(volume.take(cut, self.grid.axis).T, MARGIN) for cut in cuts])


class GlassBrain:
    """For maps with a few peaks, which slices would miss."""

    aspect = 2.0

    def __init__(self, brain: VolumeBrain) -> None:
        self.grid = brain.grid

    def draw(self, axes: Axes, values: np.ndarray, colours: ScalarMappable, *, focus: np.ndarray) -> None:
        display = _draw_outline(axes)
        if (volume := self.grid.fill(values)).any():
            image, (low, high) = nib.Nifti1Image(volume.astype(np.float32), self.grid.affine), colours.get_clim()
            display.add_overlay(image, threshold=SHOWN, cmap=colours.cmap, vmin=low, vmax=high)


class MarkerBrain:
    """Parcels as dots at their (n_parcels, 3) centres."""

    aspect = 2.0

    def __init__(self, centres: np.ndarray) -> None:
        self.centres = centres

    def draw(self, axes: Axes, values: np.ndarray, colours: ScalarMappable, *, focus: np.ndarray) -> None:
        display, order = _draw_outline(axes), np.argsort(np.abs(values), kind="stable")
        shown = order[(values[order] != 0) & np.isfinite(self.centres[order]).all(axis=1)]
        size = np.clip(4500 / len(values), 6, 45) * axes.bbox.width / axes.figure.dpi / 3
        if len(shown):
            display.add_markers(self.centres[shown], colours.to_rgba(values[shown]), size, linewidths=0)


def _find_strongest(slices: np.ndarray, strength: np.ndarray) -> int:
    """The middle one of those that tie, as all slices through one large voxel do."""
    best = slices[strength[slices] == strength[slices].max()]
    return int(best[len(best) // 2])


def _draw_outline(axes: Axes) -> Any:
    from nilearn.plotting import plot_glass_brain

    return plot_glass_brain(None, display_mode="xz", axes=axes, annotate=False, colorbar=False, alpha=0.35)
