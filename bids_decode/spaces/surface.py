"""Vertices and grayordinates, whichever format holds them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from scipy import sparse

from bids_decode.errors import DataError
from bids_decode.networks.graph import connect_vertices, connect_voxels
from bids_decode.spaces.base import Space

CORTICES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}


@dataclass(frozen=True, eq=False)
class SurfaceSpace(Space):
    """`axis` is nibabel's BrainModelAxis, which knows each location's structure and its vertex or voxel."""

    axis: Any

    @classmethod
    def restore(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        names = np.array(about["structures"])[arrays["structure"]]
        shape = about["volume_shape"] and tuple(about["volume_shape"])
        voxel, vertex, affine = arrays["voxel"], arrays["vertex"], arrays.get("affine")
        return cls(nib.cifti2.BrainModelAxis(names, voxel, vertex, affine, shape, about["n_vertices"]))

    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        axis = self.axis
        structures, structure = np.unique(axis.name, return_inverse=True)
        about = {
            "structures": structures.tolist(),
            "volume_shape": axis.volume_shape and list(map(int, axis.volume_shape)),
            "n_vertices": {str(name): int(size) for name, size in axis.nvertices.items()},
        }
        arrays = {"structure": structure, "voxel": axis.voxel, "vertex": axis.vertex}
        return about, arrays | ({} if axis.affine is None else {"affine": axis.affine})

    @property
    def n_locations(self) -> int:
        return len(self.axis)

    @property
    def mesh_sizes(self) -> dict[str, int]:
        return {hemi: int(self.axis.nvertices[name]) for hemi, name in CORTICES.items() if name in self.axis.nvertices}

    def restrict(self, keep: np.ndarray) -> Self:
        return type(self)(self.axis[keep])

    def on_hemisphere(self, values: np.ndarray, hemi: str) -> np.ndarray:
        """(..., n_locations) values on every vertex of one hemisphere's mesh, zero where it has no location."""
        own = self.axis.name == CORTICES[hemi]
        spread = np.zeros((*values.shape[:-1], self.mesh_sizes[hemi]), np.float32)
        spread[..., self.axis.vertex[own]] = values[..., own]
        return spread

    def neighbours(self, faces: dict[str, np.ndarray]) -> sparse.csr_array:
        hemispheres, blocks = {name: hemi for hemi, name in CORTICES.items()}, []
        for name, _, part in self.axis.iter_structures():
            if name in hemispheres:
                whole = connect_vertices(faces[hemispheres[name]], self.axis.nvertices[name])
                order = part.vertex
            elif name in self.axis.nvertices:
                raise DataError(f"There is no mesh for {name}. Keep to the cortex with --mask cortex.")
            else:
                mask = np.zeros(self.axis.volume_shape, bool)
                mask[tuple(part.voxel.T)] = True
                whole = connect_voxels(mask)
                order = (mask.cumsum().reshape(mask.shape) - 1)[tuple(part.voxel.T)]
            blocks.append(whole[order][:, order])
        return sparse.csr_array(sparse.block_diag(blocks, format="csr"))

    def _check_mesh(self, path: Path, name: str, n_vertices: int) -> None:
        if n_vertices != self.axis.nvertices.get(name, n_vertices):
            raise DataError(
                f"{path} lies on a mesh of {n_vertices} vertices, and the study or model on one of "
                f"{self.axis.nvertices[name]}. Choose that density with --space."
            )
