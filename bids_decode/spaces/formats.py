"""The kind of space that a file needs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from bids_decode.errors import DataError
from bids_decode.spaces import nifti
from bids_decode.spaces.base import Space
from bids_decode.spaces.header import Header
from bids_decode.spaces.parcels import ParcelSpace, read_parcel_header
from bids_decode.spaces.surface import CiftiSpace, GiftiSpace, read_cifti_header, read_gifti_header
from bids_decode.spaces.volume import VolumeSpace


class Format(NamedTuple):
    endings: tuple[str, ...]
    space: type[Space]
    read_header: Callable[..., Header]


# The first whose ending fits a file is its format.
FORMATS = {
    "parcels": Format((".tsv", ".ptseries.nii"), ParcelSpace, read_parcel_header),
    "cifti": Format((".dtseries.nii", ".dscalar.nii", ".dlabel.nii"), CiftiSpace, read_cifti_header),
    "gifti": Format((".gii",), GiftiSpace, read_gifti_header),
    "volume": Format((".nii", ".nii.gz"), VolumeSpace, nifti.read_header),
}


def format_of(path: Path) -> str:
    for name, format in FORMATS.items():
        if path.name.endswith(format.endings):
            return name
    raise DataError(f"{path} is not named as a NIfTI, CIFTI or GIFTI file.")


def read_header(paths: Sequence[Path], *, whole: bool = True) -> Header:
    """With `whole`, a file that is visibly cut short is refused."""
    return FORMATS[format_of(paths[0])].read_header(paths, whole=whole)


def space_of(paths: Sequence[Path]) -> Space:
    return FORMATS[format_of(paths[0])].space.of_file(paths)


def with_other_hemisphere(path: Path) -> tuple[Path, ...]:
    """The files that a path given by the user stands for: a GIFTI file brings its partner."""
    if format_of(path) != "gifti":
        return (path,)
    names = (path.name.replace("hemi-R", "hemi-L"), path.name.replace("hemi-L", "hemi-R"))
    return tuple(path.with_name(name) for name in dict.fromkeys(names))
