"""Vertices and grayordinates, and the two formats that hold them: CIFTI files, and pairs of GIFTI files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Self
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from scipy import sparse

from bids_decode.errors import DataError
from bids_decode.files import reading
from bids_decode.networks.graph import connect_vertices, connect_voxels
from bids_decode.spaces import nifti
from bids_decode.spaces.base import MapFile, Space
from bids_decode.spaces.header import Header, check_size

CORTICES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
CIFTI_EXTENSION = 32  # its code among a NIfTI header's extensions, which can come in any order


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

    def on_hemisphere(self, values: np.ndarray, hemi: str, outside: float = 0) -> np.ndarray:
        """(..., n_locations) values on every vertex of one hemisphere's mesh; `outside` where it is no location."""
        own = self.axis.name == CORTICES[hemi]
        spread = np.full((*values.shape[:-1], self.mesh_sizes[hemi]), outside, np.float32)
        spread[..., self.axis.vertex[own]] = values[..., own]
        return spread

    def list_structures(self) -> Iterator[tuple[str | None, Any]]:
        """Each structure's hemisphere, or None if it is made of voxels, and its part of the axis."""
        hemispheres = {name: hemi for hemi, name in CORTICES.items()}
        for name, _, part in self.axis.iter_structures():
            if name in self.axis.nvertices and name not in hemispheres:
                raise DataError(f"There is no mesh for {name}. Keep to the cortex with --mask cortex.")
            yield hemispheres.get(name), part

    def neighbours(self, faces: dict[str, np.ndarray]) -> sparse.csr_array:
        blocks = []
        for hemi, part in self.list_structures():
            if hemi:
                whole, order = connect_vertices(faces[hemi], self.mesh_sizes[hemi]), part.vertex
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


class CiftiSpace(SurfaceSpace):
    format = "cifti"

    @classmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        return cls(read_cifti_axis(paths[0], nib.cifti2.BrainModelAxis))

    def stream(self, paths: Sequence[Path], *, nearest: bool = False) -> Iterator[np.ndarray]:
        read_cifti_header(paths, whole=True)
        image = nifti.load_lazily(paths[0])
        columns = self._find_columns(paths[0], read_cifti_axis(paths[0], nib.cifti2.BrainModelAxis))
        # Each location's series is contiguous on disk, so the file is mapped and not read frame by frame.
        series, step = np.asanyarray(image.dataobj).T, self.chunk_frames
        for start in range(0, series.shape[1], step):
            chunk = np.asarray(series[columns, start : start + step], np.float32)
            chunk[columns < 0] = 0
            yield chunk.T

    def _find_columns(self, path: Path, other: Any) -> np.ndarray:
        """Where each location is in `other`, or -1."""
        for name, n_vertices in other.nvertices.items():
            self._check_mesh(path, name, n_vertices)
        have_voxels = self.axis.affine is not None and other.affine is not None
        if have_voxels and not np.allclose(self.axis.affine, other.affine):
            raise DataError(f"{path} has its subcortex on another grid than the study or model.")
        theirs, ours = (
            zip(a.name.tolist(), a.vertex.tolist(), *a.voxel.T.tolist(), strict=True) for a in (other, self.axis)
        )
        columns = {location: column for column, location in enumerate(theirs)}
        return np.array([columns.get(location, -1) for location in ours])

    def encode(self, maps: np.ndarray, names: Sequence[str], outside: float = 0) -> list[MapFile]:
        image = nib.Cifti2Image(maps.astype(np.float32), (nib.cifti2.ScalarAxis(list(names)), self.axis))
        image.nifti_header.set_intent("ConnDenseScalar")
        return [MapFile(".dscalar.nii", {}, lambda file: file.write(image.to_bytes()))]


def read_cifti_header(paths: Sequence[Path], *, whole: bool) -> Header:
    """Without building nibabel's axes, which takes minutes for a cohort."""
    path = paths[0]
    with reading(path), path.open("rb") as file:
        header = nib.Nifti2Header.from_fileobj(file)
        shape = header.get_data_shape()
    if len(shape) != 6:
        raise DataError(f"{path} is not a CIFTI matrix of frames by locations.")
    check_size(path, shape[5:], shape[4])
    if whole:
        nifti.check_whole(path, nib.arrayproxy.ArrayProxy(path, header))
    with reading(path):
        xml = header.extensions[header.extensions.get_codes().index(CIFTI_EXTENSION)].content
        step = ElementTree.fromstring(xml.rstrip(b"\0")).find(".//*[@SeriesStep]")
        tr = None if step is None else float(step.attrib["SeriesStep"]) * 10 ** int(step.get("SeriesExponent", 0))
    return Header(int(shape[4]), (int(shape[5]),), tr and round(tr, 6))


def read_cifti_axis(path: Path, kind: type) -> Any:
    with reading(path):
        axis = nifti.load_lazily(path).header.get_axis(1)
    if not isinstance(axis, kind):
        raise DataError(f"{path} has a {type(axis).__name__} where a {kind.__name__} is needed.")
    return axis


class GiftiSpace(SurfaceSpace):
    format = "gifti"

    @classmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        left, right = (
            nib.cifti2.BrainModelAxis.from_mask(np.ones(_read_gifti_shape(path)[1]), name)
            for path, name in zip(paths, CORTICES.values(), strict=True)
        )
        return cls(left + right)

    def stream(self, paths: Sequence[Path], *, nearest: bool = False) -> Iterator[np.ndarray]:
        values = np.empty((read_gifti_header(paths, whole=False).n_frames, self.n_locations), np.float32)
        for path, name in zip(paths, CORTICES.values(), strict=True):
            self._check_mesh(path, name, _read_gifti_shape(path)[1])
            own = self.axis.name == name
            with reading(path):
                values[:, own] = np.vstack([array.data.T for array in nib.load(path).darrays])[:, self.axis.vertex[own]]
        yield values

    def encode(self, maps: np.ndarray, names: Sequence[str], outside: float = 0) -> list[MapFile]:
        def write(hemi: str, file: IO[bytes]) -> None:
            arrays = [
                nib.gifti.GiftiDataArray(values, meta={"Name": name})
                for values, name in zip(self.on_hemisphere(maps, hemi, outside), names, strict=True)
            ]
            about = nib.gifti.GiftiMetaData(AnatomicalStructurePrimary={"L": "CortexLeft", "R": "CortexRight"}[hemi])
            file.write(nib.GiftiImage(darrays=arrays, meta=about).to_bytes())

        return [MapFile(".func.gii", {"hemi": hemi}, partial(write, hemi)) for hemi in self.mesh_sizes]


def read_gifti_header(paths: Sequence[Path], *, whole: bool) -> Header:
    if len(paths) != 2:
        raise DataError(f"{paths[0]} needs its other hemisphere beside it, as hemi-L and hemi-R.")
    left, right = (_read_gifti_shape(path) for path in paths)
    if left[0] != right[0]:
        raise DataError(f"{paths[0]} has {left[0]} frames, but {paths[1]} has {right[0]}.")
    return Header(left[0], (left[1] + right[1],))


def _read_gifti_shape(path: Path) -> tuple[int, int]:
    """Frames and vertices, from the start of the file."""
    with reading(path), path.open("rb") as file:
        elements = (element for _, element in ElementTree.iterparse(file, ["start"]))
        n_arrays = int(next(elements).attrib["NumberOfDataArrays"])
        first = next(element for element in elements if element.tag == "DataArray").attrib
        n_frames, n_vertices = n_arrays * int(first.get("Dim1", 1)), int(first["Dim0"])
    check_size(path, (n_vertices,), n_frames)
    return n_frames, n_vertices
