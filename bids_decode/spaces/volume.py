"""Voxels in a mask."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from nibabel import affines
from scipy import sparse

from bids_decode.errors import DataError
from bids_decode.networks.graph import connect_voxels
from bids_decode.spaces import nifti
from bids_decode.spaces.base import MapFile, Space

GRID_TOLERANCE = 0.01  # voxels
LEAST_COVERED = 0.5  # share of the mask that an image must cover, unless it is a slab through the mask
LEAST_FILLED = 0.25  # share of such a slab that the mask must fill
BRICK = (16, 8, 8)  # voxels
ALL = slice(None)


@dataclass(frozen=True, eq=False)
class VolumeSpace(Space):
    """Locations are in the order of `volume[mask]`. `code` is NIfTI's for what the coordinates refer to."""

    format = "volume"
    mask: np.ndarray
    affine: np.ndarray
    code: int = nifti.ALIGNED

    @classmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        image, header = nifti.load_volumes(paths[0])
        return cls(np.ones(header.shape, bool), image.affine, nifti.read_code(image))

    @classmethod
    def restore(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(arrays["mask"], arrays["affine"])

    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {"mask": self.mask, "affine": self.affine}

    @property
    def n_locations(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def voxel_sizes(self) -> np.ndarray:
        return affines.voxel_sizes(self.affine)

    @property
    def voxel_volume(self) -> float:
        return abs(np.linalg.det(self.affine))

    def restrict(self, keep: np.ndarray) -> Self:
        return replace(self, mask=self.unmask(keep))

    def unmask(self, values: np.ndarray) -> np.ndarray:
        """(..., n_locations) values as (..., nx, ny, nz) volumes, zero outside the mask."""
        volumes = np.zeros((*values.shape[:-1], *self.mask.shape), values.dtype)
        volumes[..., self.mask] = values
        return volumes

    def to_image(self, maps: np.ndarray) -> Any:
        """A NIfTI image of one (n_locations,) map, or of (n_maps, n_locations)."""
        return self.wrap(self.unmask(maps))

    def wrap(self, volumes: np.ndarray) -> Any:
        """A NIfTI image of a volume on this grid, or of several along the first axis."""
        if volumes.shape[-3:] != self.mask.shape:
            raise DataError(f"Volumes of shape {self.mask.shape}, with time first, are needed, not {volumes.shape}.")
        volumes = volumes.astype(np.float32, copy=False)
        header = nifti.make_header(self.affine, self.code)
        return nib.Nifti1Image(np.moveaxis(volumes, 0, -1) if volumes.ndim == 4 else volumes, self.affine, header)

    def locate(self, affine: np.ndarray) -> np.ndarray:
        """(3, n_locations) positions of the locations on the grid of `affine`, in its voxels."""
        return affines.apply_affine(np.linalg.inv(affine) @ self.affine, np.argwhere(self.mask)).T

    def sampler(
        self, shape: Sequence[int], affine: np.ndarray, *, nearest: bool = False, order: np.ndarray | slice = ALL
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function from a volume on the given grid to its values at the locations `order`: zero beyond that grid."""
        if tuple(shape) == self.mask.shape and np.array_equal(affine, self.affine):
            own = np.ravel_multi_index(np.nonzero(self.mask), self.mask.shape, order="F")[order]
            return lambda volume: volume.ravel(order="F").take(own)
        positions = self.locate(affine)[:, order]
        voxels = np.rint(positions).astype(int)
        inside = ((voxels >= 0) & (voxels < np.array(shape)[:, None])).all(axis=0)
        if not nearest and np.abs(positions - voxels).max() > GRID_TOLERANCE:
            from scipy.ndimage import map_coordinates  # most studies have one grid

            return lambda volume: inside * map_coordinates(volume, positions, np.float32, order=1, mode="nearest")
        index = np.ravel_multi_index(tuple(voxels), tuple(shape), mode="clip", order="F")
        return lambda volume: np.where(inside, volume.ravel(order="F").take(index), 0)

    def measure_reach(self, shape: Sequence[int], affine: np.ndarray) -> float:
        """The share of the locations that lie within a grid."""
        return self.sampler(shape, affine, nearest=True)(np.ones(shape, bool, order="F")).mean()

    def check_reach(self, name: str, shape: Sequence[int], affine: np.ndarray) -> None:
        reach = self.measure_reach(shape, affine)
        filled = reach * self.n_locations * self.voxel_volume / (np.prod(shape) * abs(np.linalg.det(affine)))
        if reach < LEAST_COVERED and filled < LEAST_FILLED:
            raise DataError(f"{name} covers only {reach:.0%} of the mask in use. Is it in another space?")

    @cached_property
    def compact_order(self) -> np.ndarray:
        """Brick by brick, as a file lists them: few maps reach into a brick, and its voxels lie near in memory."""
        x, y, z = (np.arange(n) // size for n, size in zip(self.mask.shape, BRICK, strict=True))
        bricks = (x[:, None, None] + (x[-1] + 1) * (y[:, None] + (y[-1] + 1) * z)).astype(np.uint16)
        in_file = self.unmask(np.arange(self.n_locations, dtype=np.int32)).T[self.mask.T]
        return in_file[np.argsort(bricks.T[self.mask.T], kind="stable")]

    def stream_compactly(self, paths: Sequence[Path]) -> Iterator[np.ndarray]:
        return self.stream(paths, order=self.compact_order)

    def stream(
        self, paths: Sequence[Path], *, nearest: bool = False, order: np.ndarray | slice = ALL
    ) -> Iterator[np.ndarray]:
        image, header = nifti.load_volumes(paths[0])
        sample = self.sampler(header.shape, image.affine, nearest=nearest, order=order)
        inside = sample(np.ones(header.shape, np.uint8, order="F")) > 0
        if not nearest and inside.mean() < LEAST_COVERED:
            self.check_reach(str(paths[0]), header.shape, image.affine)
        slope, intercept = np.float32(image.dataobj.slope), np.float32(image.dataobj.inter)
        intercepts = intercept * inside
        chunk = np.empty((min(self.chunk_frames, header.n_frames), self.n_locations), np.float32)
        for frame, volume in enumerate(nifti.stream_volumes(paths[0])):
            row = frame % len(chunk)
            chunk[row] = sample(volume)
            if (slope, intercept) != (1, 0):  # after sampling, as most of a volume lies outside the mask
                chunk[row] *= slope
                chunk[row] += intercepts
            if row == len(chunk) - 1 or frame == header.n_frames - 1:
                yield chunk[: row + 1]

    def encode(self, maps: np.ndarray, names: Sequence[str], outside: float = 0) -> list[MapFile]:
        shape = (*self.mask.shape, len(maps))
        write = partial(nifti.write_volumes, shape=shape, affine=self.affine, code=self.code)
        volumes = (np.where(self.mask, self.unmask(values), outside) for values in maps)
        return [MapFile(".nii.gz", {}, lambda file: write(file, volumes))]

    def neighbours(self, faces: dict[str, np.ndarray]) -> sparse.csr_array:
        return connect_voxels(self.mask)
