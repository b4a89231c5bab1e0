"""The cropped and pooled grids that the 4D decoder reads."""

from collections.abc import Sequence

import nibabel as nib
import numpy as np
from nibabel import affines
from scipy import sparse

from bids_decode.decoders.attention.grid import choose_pooling
from bids_decode.settings.attention import AttentionOptions
from bids_decode.spaces.volume import VolumeSpace


def reorient(space: VolumeSpace) -> VolumeSpace:
    """With axes that run right, forward and up, so that a model carries over to a flipped grid."""
    image = nib.as_closest_canonical(nib.Nifti1Image(space.mask.astype(np.uint8), space.affine))
    return VolumeSpace(np.asarray(image.dataobj) > 0, image.affine, space.code)


def frame(
    brains: Sequence[VolumeSpace], *, recipe: str, options: AttentionOptions
) -> tuple[VolumeSpace, tuple[int, ...]]:
    """A box around the first brain that would hold any of them, and how many of its voxels are pooled."""
    brains = list(map(reorient, brains))
    extent = np.max([(np.ptp(np.argwhere(brain.mask), axis=0) + 1) * brain.voxel_sizes for brain in brains], axis=0)
    sizes = brains[0].voxel_sizes
    shape = np.ceil(extent / sizes - 0.01).astype(int).tolist()
    return centre_box(brains[0], shape, sizes), choose_pooling(shape, sizes.tolist(), recipe=recipe, options=options)


def centre_box(space: VolumeSpace, shape: Sequence[int], voxel_sizes: np.ndarray) -> VolumeSpace:
    """The mask in a box of `shape` around its middle; on its own voxels if they have the given size."""
    voxels, scale = np.argwhere(space.mask), voxel_sizes / space.voxel_sizes
    middle = (voxels.min(axis=0) + voxels.max(axis=0)) / 2
    corner = np.ceil(middle - scale * (np.array(shape) - 1) / 2 - 0.501)
    box = VolumeSpace(np.ones(shape, bool), space.affine @ affines.from_matvec(np.diag(scale), corner), space.code)
    return box.restrict(box.sampler(space.mask.shape, space.affine, nearest=True)(space.mask) > 0)


def pool(space: VolumeSpace, factors: Sequence[int]) -> tuple[VolumeSpace, sparse.csr_array]:
    """The grid of blocks of `factors` voxels, and (n_blocks, n_locations) weights that average each."""
    steps = np.array(factors)
    shape = tuple(-(-np.array(space.mask.shape) // steps))
    blocks, rows = np.unique(
        np.ravel_multi_index(tuple((np.argwhere(space.mask) // steps).T), shape), return_inverse=True
    )
    mask = np.zeros(shape, bool)
    mask.flat[blocks] = True
    weights = sparse.csr_array((1 / np.bincount(rows)[rows], (rows, np.arange(len(rows)))), dtype=np.float32)
    affine = space.affine @ affines.from_matvec(np.diag(steps * 1.0), (steps - 1) / 2)
    return VolumeSpace(mask, affine, space.code), weights


def stride(space: VolumeSpace, shape: Sequence[int]) -> VolumeSpace:
    """The grid of `shape` that padded convolutions of stride 2 leave: cell i is centred on voxel i * stride."""
    steps = np.ones(3)
    while (too_fine := np.ceil(space.mask.shape / steps) > shape).any():
        steps[too_fine] *= 2
    return VolumeSpace(np.ones(shape, bool), space.affine @ np.diag([*steps, 1]), space.code)
