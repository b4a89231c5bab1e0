"""Pairs of GIFTI files, one for each hemisphere."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Self
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from bids_decode.errors import DataError
from bids_decode.files import check_file
from bids_decode.spaces.base import MapFile
from bids_decode.spaces.header import Header, check_size, reading
from bids_decode.spaces.surface import CORTICES, SurfaceSpace


class GiftiSpace(SurfaceSpace):
    format = "gifti"

    @staticmethod
    def read_header(paths: Sequence[Path], *, whole: bool) -> Header:
        if len(paths) != 2:
            raise DataError(f"{paths[0]} needs its other hemisphere beside it, as hemi-L and hemi-R.")
        left, right = (_read_gifti_shape(path) for path in paths)
        if left[0] != right[0]:
            raise DataError(f"{paths[0]} has {left[0]} frames, but {paths[1]} has {right[0]}.")
        return Header(left[0], (left[1] + right[1],))

    @classmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        left, right = (
            nib.cifti2.BrainModelAxis.from_mask(np.ones(_read_gifti_shape(path)[1]), name)
            for path, name in zip(paths, CORTICES.values(), strict=True)
        )
        return cls(left + right)

    def stream(self, paths: Sequence[Path], *, nearest: bool = False) -> Iterator[np.ndarray]:
        values = np.empty((self.read_header(paths, whole=False).n_frames, self.n_locations), np.float32)
        for path, name in zip(paths, CORTICES.values(), strict=True):
            self._check_mesh(path, name, _read_gifti_shape(path)[1])
            own = self.axis.name == name
            with reading(path):
                values[:, own] = np.vstack([array.data.T for array in nib.load(path).darrays])[:, self.axis.vertex[own]]
        yield values

    def encode(self, maps: np.ndarray, names: Sequence[str]) -> list[MapFile]:
        def write(hemi: str, file: IO[bytes]) -> None:
            arrays = [
                nib.gifti.GiftiDataArray(values, meta={"Name": name})
                for values, name in zip(self.on_hemisphere(maps, hemi), names, strict=True)
            ]
            about = nib.gifti.GiftiMetaData(AnatomicalStructurePrimary={"L": "CortexLeft", "R": "CortexRight"}[hemi])
            file.write(nib.GiftiImage(darrays=arrays, meta=about).to_bytes())

        return [MapFile(".func.gii", {"hemi": hemi}, partial(write, hemi)) for hemi in self.mesh_sizes]


def _read_gifti_shape(path: Path) -> tuple[int, int]:
    """Frames and vertices, from the start of the file."""
    check_file(path)
    with reading(path), path.open("rb") as file:
        elements = (element for _, element in ElementTree.iterparse(file, ["start"]))
        n_arrays = int(next(elements).attrib["NumberOfDataArrays"])
        first = next(element for element in elements if element.tag == "DataArray").attrib
        n_frames, n_vertices = n_arrays * int(first.get("Dim1", 1)), int(first["Dim0"])
    check_size(path, (n_vertices,), n_frames)
    return n_frames, n_vertices
