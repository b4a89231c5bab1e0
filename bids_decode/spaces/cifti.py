"""CIFTI files of grayordinates."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from bids_decode.errors import DataError
from bids_decode.files import check_file
from bids_decode.spaces import nifti
from bids_decode.spaces.base import MapFile
from bids_decode.spaces.header import Header, check_size, reading
from bids_decode.spaces.surface import SurfaceSpace

CIFTI_EXTENSION = 32  # its code among a NIfTI header's extensions, which can come in any order


class CiftiSpace(SurfaceSpace):
    format = "cifti"

    @staticmethod
    def read_header(paths: Sequence[Path], *, whole: bool) -> Header:
        return read_cifti_header(paths[0], whole=whole)

    @classmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        return cls(read_cifti_axis(paths[0], nib.cifti2.BrainModelAxis))

    def stream(self, paths: Sequence[Path], *, nearest: bool = False) -> Iterator[np.ndarray]:
        self.read_header(paths, whole=True)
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
        if (
            self.axis.affine is not None
            and other.affine is not None
            and not np.allclose(self.axis.affine, other.affine)
        ):
            raise DataError(f"{path} has its subcortex on another grid than the study or model.")
        theirs, ours = (
            zip(a.name.tolist(), a.vertex.tolist(), *a.voxel.T.tolist(), strict=True) for a in (other, self.axis)
        )
        columns = {location: column for column, location in enumerate(theirs)}
        return np.array([columns.get(location, -1) for location in ours])

    def encode(self, maps: np.ndarray, names: Sequence[str]) -> list[MapFile]:
        image = nib.Cifti2Image(maps.astype(np.float32), (nib.cifti2.ScalarAxis(list(names)), self.axis))
        image.nifti_header.set_intent("ConnDenseScalar")
        return [MapFile(".dscalar.nii", {}, lambda file: file.write(image.to_bytes()))]


def read_cifti_header(path: Path, *, whole: bool) -> Header:
    """Without building nibabel's axes, which takes minutes for a cohort."""
    check_file(path)
    with reading(path), path.open("rb") as file:
        header = nib.Nifti2Header.from_fileobj(file)
        shape = header.get_data_shape()
    if len(shape) != 6:
        raise DataError(f"{path} is not a CIFTI matrix of frames by locations.")
    check_size(path, shape[5:], shape[4])
    if whole:
        nifti.check_whole(path, nib.Nifti2Image(nib.arrayproxy.ArrayProxy(path, header), None, header))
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
