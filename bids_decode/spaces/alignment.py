"""Whether a volume lies where a mask says, and where another volume of the same head lies.

A volume is refused only if some movement makes it fit much better. Missing slices, noise and images without
anatomy fit no better anywhere else, so they pass.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from nibabel import affines
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_decode.errors import DataError
from bids_decode.files import reading
from bids_decode.spaces import nifti
from bids_decode.spaces.masks import find_bright, has_intensities
from bids_decode.spaces.volume import LEAST_COVERED, VolumeSpace

TOLERANCE = 1.5  # voxels: heads move, and distortion follows the phase encoding, by less
LEAST_TOLERANCE = 3.0  # mm
MOST_EMPTY = 0.1  # share of a mask that may lie outside the brain unquestioned
MOST_LEFT = 0.45  # a shift fits better if it leaves less than this share of the mask's empty part empty
SMALL_REGION = 0.3  # a mask below this share of the brain is a region; grey matter is larger
LEAST_UNCUT = 0.05  # a plane that parts filled from empty voxels with fewer errors is a field of view's edge
SCALP = 10.0  # mm
BOX = 0.9  # a shape that fills more of its bounding box is the outline of a field of view, not of a head
SCALES = (1, 4)  # voxels: finer detail is noise, and coarser detail is the coil's
LEAST_CONTRAST = 0.03  # of the mean intensity: BOLD changes and smoothed noise have less, and anatomy more
ALIGNED, ALIKE = 0.9, 0.7  # correlations of detail: beyond doubt, and enough to trust a fit
GAIN = 0.05  # of correlation, that a movement must bring
N_PROBES, FEWEST_PROBES, N_STEPS = 4000, 300, 40
ADVICE = "Check its header, register the runs to one another, or leave it out."


@dataclass(frozen=True, eq=False)
class Volume:
    """One frame of a run, on the run's own grid."""

    name: str
    values: np.ndarray
    affine: np.ndarray

    @classmethod
    def of_file(cls, path: Path, frame: int) -> Self:
        image = nifti.load_lazily(path)
        with reading(path):
            return cls(str(path), image.dataobj[..., frame] if image.ndim == 4 else image.dataobj[...], image.affine)

    @cached_property
    def finite(self) -> np.ndarray:
        return np.nan_to_num(np.asarray(self.values, np.float32), posinf=0, neginf=0)

    @cached_property
    def head(self) -> VolumeSpace:
        return VolumeSpace(find_bright(self.finite), self.affine)

    @cached_property
    def brain(self) -> VolumeSpace:
        """The head without what is as thin as a scalp."""
        size = np.ceil(SCALP / self.head.voxel_sizes).astype(int)
        return VolumeSpace(ndimage.grey_opening(self.head.mask, size, mode="nearest"), self.affine)

    @cached_property
    def detail(self) -> np.ndarray | None:
        """The anatomy, if there is any; NaN where there are no data, whose edge is not taken for anatomy."""
        if not has_intensities(self.finite):
            return None
        known = ndimage.binary_erosion(self.finite != 0, border_value=1)  # resampling dims the outermost voxels
        if not (inside := known & self.head.mask).any():
            return None
        fine, coarse = (
            ndimage.gaussian_filter(self.finite * known, scale)
            / ndimage.gaussian_filter(known, scale, output=np.float32).clip(min=1e-6)
            for scale in SCALES
        )
        detail = (fine - coarse) / self.finite[inside].mean()
        return np.where(known, detail, np.nan) if detail[inside].std() > LEAST_CONTRAST else None


def check_against_mask(volume: Volume, space: VolumeSpace, *, what: str = "the mask in use") -> None:
    """Refuse a head that leaves part of the mask empty, but would fill it after a shift."""
    head = volume.brain
    space.check_reach(volume.name, head.mask.shape, head.affine)
    filled = space.sampler(head.mask.shape, head.affine, nearest=True)(head.mask) > 0
    if (empty := 1 - filled.mean()) < MOST_EMPTY or not head.mask.any():
        return
    voxels = np.rint(space.locate(head.affine)).astype(int).T
    mask = np.zeros(np.ptp(voxels, axis=0) + 1)
    np.add.at(mask, tuple((voxels - voxels.min(axis=0)).T), 1 / len(voxels))
    is_box = head.n_locations > BOX * np.prod(np.ptp(np.argwhere(head.mask), axis=0) + 1)
    if is_box or space.n_locations * space.voxel_volume < SMALL_REGION * head.n_locations * head.voxel_volume:
        return  # a small region fits anywhere in a head
    overlaps, shifts = _correlate(head.mask, mask), []
    extent = mask.shape * head.voxel_sizes
    for axis, n in enumerate(overlaps.shape):
        shifts.append(np.arange(n) - (mask.shape[axis] - 1) - voxels[:, axis].min())
        if 2 * extent[axis] < extent.max():  # another slab of the brain looks like this one, shifted
            np.moveaxis(overlaps, axis, 0)[shifts[-1] != 0] = 0
    best = np.unravel_index(overlaps.argmax(), overlaps.shape)
    distance = np.linalg.norm([own[index] for own, index in zip(shifts, best, strict=True)] * head.voxel_sizes)
    fits_better = 1 - overlaps[best] < MOST_LEFT * empty
    if fits_better and distance > _find_tolerance(head, space) and not _is_cut(voxels, filled):
        raise DataError(
            f"{volume.name} does not fit {what}: its brain fills {1 - empty:.0%} of that, and would fill "
            f"{overlaps[best]:.0%} after a shift of {distance:.0f} mm. {ADVICE}"
        )


def check_against_run(volume: Volume, reference: Volume) -> None:
    """Refuse a head whose anatomy matches the reference's only after a shift or a rotation."""
    if volume.detail is None or reference.detail is None:
        shared = reference.head.measure_reach(volume.values.shape, volume.affine) if reference.brain.mask.any() else 0
        if shared > LEAST_COVERED:
            check_against_mask(volume, reference.brain, what=f"the brain in {reference.name}")
        return
    fit = _Registration(volume, reference)
    if (before := fit.correlate(np.eye(4))) > ALIGNED:
        return
    motion = max(map(fit.refine, [np.eye(4), fit.search_shifts()]), key=fit.correlate)
    if fit.correlate(motion) < ALIGNED:
        turned = max(map(fit.refine, fit.list_turns()), key=fit.correlate)
        motion = turned if fit.correlate(turned) > fit.correlate(motion) + GAIN else motion
    moved = affines.apply_affine(motion, fit.points) - fit.points
    distance, after = np.sqrt((moved**2).sum(axis=1).mean()), fit.correlate(motion)
    if after > max(ALIKE, before + GAIN) and distance > _find_tolerance(volume.head, reference.head):
        angle = np.degrees(np.arccos(np.clip((np.trace(motion) - 2) / 2, -1, 1)))
        turn = "mirrored" if np.linalg.det(motion) < 0 else f"rotated by {angle:.0f} degrees"
        raise DataError(
            f"{volume.name} is not aligned with {reference.name}: it is shifted by "
            f"{np.linalg.norm(moved.mean(axis=0)):.0f} mm and {turn}. Their anatomy "
            f"correlates {before:.2f} as they lie, and {after:.2f} once that is undone. {ADVICE}"
        )


def _is_cut(voxels: np.ndarray, filled: np.ndarray) -> bool:
    """Whether a plane parts the filled voxels from the empty ones, as the edge of a field of view does."""
    from sklearn.linear_model import LogisticRegression

    step = 1 + len(voxels) // N_PROBES
    points, filled = (voxels[::step] - voxels.mean(axis=0)) / voxels.std(axis=0).max(), filled[::step]
    if filled.all() or not filled.any():
        return False
    return 1 - LogisticRegression(C=100).fit(points, filled).score(points, filled) < LEAST_UNCUT


def _find_tolerance(*grids: VolumeSpace) -> float:
    return max(LEAST_TOLERANCE, *(TOLERANCE * grid.voxel_sizes.min() for grid in grids))


def _correlate(image: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """At index i, the sum of products when the pattern's last voxel lies on the image's voxel i."""
    from scipy import signal  # slow to import, and most volumes fit at once

    return signal.correlate(image.astype(np.float32), pattern.astype(np.float32), method="fft")


class _Registration:
    """Rigid registration of two volumes' detail. A motion takes the reference's mm to the other's."""

    def __init__(self, volume: Volume, reference: Volume) -> None:
        assert volume.detail is not None and reference.detail is not None
        self.moving, self.fixed, self.affine, self.grid = volume.detail, reference.detail, volume.affine, reference.head
        voxels = np.argwhere(self.grid.mask & np.isfinite(self.fixed))[:: 1 + self.grid.n_locations // N_PROBES]
        self.points, self.wanted = affines.apply_affine(self.grid.affine, voxels), self.fixed[tuple(voxels.T)]
        slopes = [ndimage.correlate1d(self.fixed, [-0.5, 0, 0.5], axis, mode="nearest") for axis in range(3)]
        gradient = np.column_stack([own[tuple(voxels.T)] for own in slopes]) @ np.linalg.inv(self.grid.affine)[:3, :3]
        self.centre = self.points.mean(axis=0)
        self.other_centre = affines.apply_affine(volume.affine, np.argwhere(volume.head.mask).mean(axis=0))
        self.jacobian = np.nan_to_num(np.hstack([gradient, np.cross(self.points - self.centre, gradient)]))

    def _pair(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points have data in both, and the moving volume's values there."""
        voxels = affines.apply_affine(np.linalg.inv(self.affine) @ motion, self.points)
        found = ndimage.map_coordinates(self.moving, voxels.T, order=1, mode="nearest")
        shared = np.isfinite(found) & ((voxels > -0.5) & (voxels < np.array(self.moving.shape) - 0.5)).all(axis=1)
        return shared, found[shared]

    def correlate(self, motion: np.ndarray) -> float:
        shared, found = self._pair(motion)
        return np.corrcoef(found, self.wanted[shared])[0, 1] if len(found) >= FEWEST_PROBES and np.ptp(found) else 0

    def search_shifts(self) -> np.ndarray:
        """The best shift by whole voxels, however far."""
        box = VolumeSpace(np.ones_like(self.grid.mask), self.grid.affine)
        moving = box.unmask(box.sampler(self.moving.shape, self.affine, nearest=True)(np.nan_to_num(self.moving)))
        products = _correlate(moving, np.nan_to_num(self.fixed))
        shift = np.unravel_index(products.argmax(), products.shape) - (np.array(self.fixed.shape) - 1)
        return affines.from_matvec(np.eye(3), self.grid.affine[:3, :3] @ shift)

    def list_turns(self) -> list[np.ndarray]:
        """Mirrorings, and rotations too large for `refine` to find, that put one head's centre on the other's."""
        axes = self.grid.affine[:3, :3].T / self.grid.voxel_sizes[:, None]
        turns = [np.eye(3) - 2 * np.outer(axis, axis) for axis in axes]
        turns += [Rotation.from_rotvec(axis * n * np.pi / 4).as_matrix() for axis in axes for n in range(1, 8)]
        return [affines.from_matvec(turn, self.other_centre - turn @ self.centre) for turn in turns]

    def refine(self, motion: np.ndarray) -> np.ndarray:
        """Gauss-Newton steps on the squared difference, with the reference's gradient."""
        for _ in range(N_STEPS):
            shared, found = self._pair(motion)
            if len(found) < FEWEST_PROBES:
                break
            step = np.linalg.lstsq(self.jacobian[shared], self.wanted[shared] - found, rcond=1e-6)[0]
            turn = Rotation.from_rotvec(step[3:]).as_matrix()
            motion = motion @ affines.from_matvec(turn, step[:3] + self.centre - turn @ self.centre)
        return motion
