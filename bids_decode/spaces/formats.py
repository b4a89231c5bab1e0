"""The kind of space that a file needs."""

from collections.abc import Sequence
from pathlib import Path

from bids_decode.errors import DataError
from bids_decode.spaces import nifti
from bids_decode.spaces.base import Space
from bids_decode.spaces.header import Header
from bids_decode.spaces.parcels import ParcelSpace, read_parcel_header
from bids_decode.spaces.surface import CiftiSpace, GiftiSpace, read_cifti_header, read_gifti_header
from bids_decode.spaces.volume import VolumeSpace

SPACES: dict[str, type[Space]] = {space.format: space for space in (VolumeSpace, CiftiSpace, GiftiSpace, ParcelSpace)}
HEADER_READERS = {
    "volume": nifti.read_header,
    "cifti": read_cifti_header,
    "gifti": read_gifti_header,
    "parcels": read_parcel_header,
}
ENDINGS = {
    (".tsv", ".ptseries.nii"): "parcels",
    (".dtseries.nii", ".dscalar.nii", ".dlabel.nii"): "cifti",
    (".gii",): "gifti",
    (".nii", ".nii.gz"): "volume",
}


def format_of(path: Path) -> str:
    for endings, name in ENDINGS.items():
        if path.name.endswith(endings):
            return name
    raise DataError(f"{path} is not named as a NIfTI, CIFTI or GIFTI file.")


def read_header(paths: Sequence[Path], *, whole: bool = True) -> Header:
    """With `whole`, a file that is visibly cut short is refused."""
    return HEADER_READERS[format_of(paths[0])](paths, whole=whole)


def space_of(paths: Sequence[Path]) -> Space:
    return SPACES[format_of(paths[0])].of_file(paths)


def with_other_hemisphere(path: Path) -> tuple[Path, ...]:
    """The files that a path given by the user stands for: a GIFTI file brings its partner."""
    if format_of(path) != "gifti":
        return (path,)
    names = (path.name.replace("hemi-R", "hemi-L"), path.name.replace("hemi-L", "hemi-R"))
    return tuple(path.with_name(name) for name in dict.fromkeys(names))
