"""Maps of voxels and parcels, as slices or seen through the brain."""

from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from nibabel import affines

from bids_decode.report.drawing import MOST_VECTOR_POINTS, MUTED, Box, add_picture
from bids_decode.report.wording import number
from bids_decode.spaces.masks import has_intensities
from bids_decode.spaces.volume import VolumeSpace

Anatomy = tuple[np.ndarray, np.ndarray]  # a volume of greys, and its affine
MNI_BOX = np.array([[-76, -110, -60], [76, 78, 84]])
N_SLICES = 5
MOST_PIXELS = 100  # along an axis
MARGIN = 2  # pixels around a slice
MNI_FILE = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
VIEW_AXES = (0, 2)  # the axes along which a glass brain is seen
CORTEX_DEPTH = 4  # voxels under the brain's surface, whose greys show the folds


@cache
def _load_mni() -> Anatomy:
    """The template that nilearn ships, as greys, and its affine. Importing nilearn would take longer than a page."""
    package = find_spec("nilearn")
    assert package and package.origin
    image = nib.load(Path(package.origin).parent / MNI_FILE).slicer[::2, ::2, ::2]
    return _lighten(image.get_fdata(dtype="f4")), image.affine


def _lighten(intensities: np.ndarray) -> np.ndarray:
    """Greys that are light enough for colours to stand out, and zero in the air around the head."""
    shares = (intensities / np.quantile(intensities[intensities > 0], 0.995)).clip(max=1)
    return np.where(shares > 0.1, 0.42 + 0.53 * shares, 0)


def load_mean_image(path: Path) -> Anatomy | None:
    """None if it shows no head, as where the data came centred."""
    image = nib.load(path)
    values = np.nan_to_num(image.get_fdata(dtype="f4"), posinf=0, neginf=0)
    return (_lighten(values), image.affine) if has_intensities(values) else None


class Grid:
    """A space resampled, without interpolation, onto cubic voxels that run to the right, front and top.

    locations : the location in each voxel, or -1
    background : greys, and zero outside the brain
    """

    def __init__(self, brain: "VolumeBrain", *, finest: float) -> None:
        space, is_mni = brain.space, brain.is_mni
        points, sizes = affines.apply_affine(space.affine, np.argwhere(space.mask)), space.voxel_sizes
        reach = np.abs(space.affine[:3, :3]).sum(axis=1) / 2
        low, high = points.min(axis=0) - reach, points.max(axis=0) + reach
        # A slab is cut across its thin side.
        self.axis = int((high - low).argmin()) if (high - low).min() < N_SLICES * sizes.max() else 2
        if is_mni:
            low, high = np.minimum(low, MNI_BOX[0]), np.maximum(high, MNI_BOX[1])
        elif brain.mean_image:  # a small mask is easier to place within the whole head
            head = affines.apply_affine(brain.mean_image[1], np.argwhere(brain.mean_image[0]))
            low, high = np.minimum(low, head.min(axis=0)), np.maximum(high, head.max(axis=0))
        step = max(finest if is_mni else sizes.min() * finest / 4, (high - low).max() / MOST_PIXELS)
        # Starting just off a voxel's centre avoids ties, whose rounding would make voxels of unequal size.
        origin = points[0] + step * np.ceil((low - points[0]) / step) + 0.01
        shape = np.maximum(np.ceil((high - origin) / step).astype(int), 2)
        self.affine = affines.from_matvec(step * np.eye(3), origin)
        box, numbers = VolumeSpace(np.ones(shape, bool), self.affine), np.arange(1, space.n_locations + 1)
        sample = box.sampler(space.mask.shape, space.affine, nearest=True)
        self.locations = sample(space.unmask(numbers)).reshape(shape) - 1
        self.background = 0.86 * (self.locations >= 0)
        if anatomy := _load_mni() if is_mni else brain.mean_image:
            greys, affine = anatomy
            self.background = box.sampler(greys.shape, affine, nearest=True)(greys).reshape(shape)

    def fill(self, values: np.ndarray) -> np.ndarray:
        return np.append(values, values.dtype.type(0))[self.locations]


class VolumeBrain:
    """Drawn over the template in MNI space, and elsewhere over the mean image or, without one, the mask."""

    def __init__(self, space: VolumeSpace, *, is_mni: bool, mean_image: Anatomy | None = None) -> None:
        self.space, self.is_mni, self.mean_image = space, is_mni, mean_image

    @cached_property
    def grid(self) -> Grid:
        return Grid(self, finest=2)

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
        return len(self.bands) * width / height

    def draw(self, sheet: Axes, box: Box, values: np.ndarray, colours: ScalarMappable, *, focus: np.ndarray) -> None:
        """Slices through the strongest parts of `focus`, with the right, front or top to the right and upwards."""
        grid, (left, right, bottom, _) = self.grid, box
        strength = np.moveaxis(grid.fill(focus), grid.axis, 0).sum(axis=(1, 2))
        # The ends of a stretch are left out, so that neighbours do not show the same thing twice.
        cuts = [_find_strongest(band[len(band) // 4 : len(band) - len(band) // 4], strength) for band in self.bands]
        shown = np.append(0, values)[self._cut(grid.locations + 1, cuts)]
        add_picture(sheet, _overlay(shown, self._cut(grid.background, cuts), colours), box)
        for place, cut in enumerate(cuts):
            text = f"{'xyz'[grid.axis]} = {number(float(grid.affine[grid.axis, 3] + grid.affine[0, 0] * cut), 0)}"
            middle = left + (right - left) * (place + 0.5) / len(cuts)
            sheet.text(middle, bottom + 0.1, text, ha="center", size=6.5, color=MUTED)

    def _cut(self, volume: np.ndarray, cuts: list[int]) -> np.ndarray:
        return _join([volume.take(cut, self.grid.axis) for cut in cuts])


class GlassBrain:
    """The strongest value along each line of sight, from the side and from above. Slices would miss some peaks."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.greys = grid, _join([_shade(grid.background, axis) for axis in VIEW_AXES])
        self.aspect = self.greys.shape[1] / len(self.greys)

    def draw(self, sheet: Axes, box: Box, values: np.ndarray, colours: ScalarMappable, *, focus: np.ndarray) -> None:
        volume = self.grid.fill(values)
        highest, lowest = (_join([pick(volume, axis) for axis in VIEW_AXES]) for pick in (np.max, np.min))
        add_picture(sheet, _overlay(np.where(highest >= -lowest, highest, lowest), self.greys, colours), box)


class MarkerBrain:
    """Parcels as dots at their (n_parcels, 3) centres, from the side and from above."""

    def __init__(self, centres: np.ndarray) -> None:
        greys, affine = _load_mni()
        first, last = affines.apply_affine(np.linalg.inv(affine), MNI_BOX).astype(int)
        greys = greys[tuple(map(slice, first, last + 1))]
        self.greys = _join([_shade(greys, axis) for axis in VIEW_AXES])
        (height, width), (_, n_along, n_up) = self.greys.shape, greys.shape
        self.aspect = width / height
        x, y, z = (affines.apply_affine(np.linalg.inv(affine), centres) - first + MARGIN + 0.5).T
        # (2, n_parcels) shares of the picture from its left and its bottom
        self.across = np.array([y, n_along + 2 * MARGIN + x]) / width
        self.up = np.array([z + (n_along - n_up) // 2, y]) / height

    def draw(self, sheet: Axes, box: Box, values: np.ndarray, colours: ScalarMappable, *, focus: np.ndarray) -> None:
        (left, right, bottom, top), order = box, np.argsort(np.abs(values), kind="stable")
        add_picture(sheet, _overlay(np.zeros_like(self.greys), self.greys, colours), box)
        shown = order[(values[order] != 0) & np.isfinite(self.across + self.up).all(axis=0)[order]]
        x, y = left + (right - left) * self.across[:, shown], bottom + (top - bottom) * self.up[:, shown]
        size, fills = (
            np.clip(1500 / len(values), 2, 15) * (right - left),
            np.tile(colours.to_rgba(values[shown]), (2, 1)),
        )
        sheet.scatter(x, y, size, fills, edgecolors=MUTED, linewidths=0.2, rasterized=x.size > MOST_VECTOR_POINTS)


def _join(views: list[np.ndarray]) -> np.ndarray:
    """(across, up) planes side by side, each with a margin, as a picture whose top row comes first."""
    height = max(view.shape[1] for view in views) + 2 * MARGIN
    spare = [height - view.shape[1] for view in views]
    padded = [np.pad(view, [(MARGIN, MARGIN), (n // 2, n - n // 2)]) for view, n in zip(views, spare, strict=True)]
    return np.vstack(padded).T[::-1]


def _overlay(values: np.ndarray, greys: np.ndarray, colours: ScalarMappable) -> np.ndarray:
    return np.where(values[..., None] != 0, colours.to_rgba(values)[..., :3], np.where(greys > 0, greys, 1)[..., None])


def _shade(greys: np.ndarray, axis: int) -> np.ndarray:
    """A pale view of the brain's surface from the right (axis 0) or from above (axis 2)."""
    greys = np.flip(greys, axis)
    is_outer = (greys > 0) & ((greys > 0).cumsum(axis) <= CORTEX_DEPTH)
    mean = (greys * is_outer).sum(axis) / is_outer.sum(axis).clip(min=1)
    return np.where(mean > 0, (0.3 + 0.8 * mean).clip(max=0.97), 0)


def _find_strongest(slices: np.ndarray, strength: np.ndarray) -> int:
    """The middle one of those that tie, as all slices through one large voxel do."""
    best = slices[strength[slices] == strength[slices].max()]
    return int(best[len(best) // 2])
