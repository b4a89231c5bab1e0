"""NIfTI files, one volume at a time. nibabel's own slicing would inflate from the start for each."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib

from bids_decode.errors import DataError
from bids_decode.files import damaged, reading
from bids_decode.spaces.header import Header, check_size

BLOCK = 1 << 22  # bytes that are read at a time
DATA_OFFSET = 352  # a NIfTI-1 header, and four zero bytes that say it has no extensions
SCANNER, ALIGNED, TALAIRACH, MNI, TEMPLATE = range(1, 6)  # the codes of what coordinates refer to


def load_lazily(path: Path) -> Any:
    with reading(path):
        return nib.load(path)


def load_volumes(path: Path) -> tuple[Any, Header]:
    """An image whose data are not read yet, and what it declares."""
    image = load_lazily(path)
    if not isinstance(image, nib.Nifti1Image) or image.ndim not in (3, 4) or image.get_data_dtype().kind not in "iuf":
        raise DataError(f"{path} is not a NIfTI image of real numbers with three or four axes.")
    shape, n_frames = image.shape[:3], math.prod(image.shape[3:])
    check_size(path, shape, n_frames)
    if not np.isfinite(image.affine).all() or not np.linalg.det(image.affine):
        raise damaged(path, "its header places no grid in space")
    tr = round(float(image.header.get_zooms()[3]), 6) if image.ndim == 4 else None
    return image, Header(n_frames, shape, tr, image.affine)


def read_header(paths: Sequence[Path], *, whole: bool) -> Header:
    image, header = load_volumes(paths[0])
    return replace(header, checksum=check_whole(paths[0], image.dataobj)) if whole else header


def check_whole(path: Path, proxy: Any) -> str | None:
    """Refuse a file shorter than its header declares. For gzip, return the checksum of what it holds."""
    needed = proxy.offset + math.prod(map(int, proxy.shape)) * proxy.dtype.itemsize
    size, crc = path.stat().st_size, None
    if path.suffix == ".gz":
        with path.open("rb") as file:
            file.seek(-8, io.SEEK_END)
            crc, size = struct.unpack("<II", file.read(8))
        # The trailer describes the whole file unless that is damaged, padded, or written in parts.
        crc, size = (crc, needed) if size == needed % 2**32 else _measure_inflated(path)
    if size < needed:
        raise damaged(path, f"it holds {size:,} of {needed:,} bytes")
    return None if crc is None else f"{crc:08x}-{size}"


def _measure_inflated(path: Path) -> tuple[int, int]:
    crc = size = 0
    with reading(path), igzip.open(path) as file:
        while block := file.read(BLOCK):
            crc, size = isal_zlib.crc32(block, crc), size + len(block)
    return crc, size


def stream_volumes(path: Path) -> Iterator[np.ndarray]:
    """Each (nx, ny, nz) volume in turn, as stored, without its scaling."""
    image, header = load_volumes(path)
    dtype, shape, n_frames = image.get_data_dtype(), header.shape, header.n_frames
    n_bytes = math.prod(shape) * dtype.itemsize
    with reading(path), igzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        file.seek(image.dataobj.offset)
        for frame in range(n_frames):
            if len(stored := file.read(n_bytes)) < n_bytes:
                raise damaged(path, f"it ends in frame {frame + 1} of {n_frames}")
            if frame == n_frames - 1:
                while file.read(BLOCK):  # gzip's checksum is only tested at the end of the stream
                    pass
            yield np.frombuffer(stored, dtype).reshape(shape, order="F")


def read_code(image: Any) -> int:
    """What the coordinates of an image refer to. Many programs write `aligned` even for MNI, so its name counts too."""
    if not isinstance(image, nib.Nifti1Image):
        return ALIGNED
    is_mni = "_space-MNI" in Path(image.get_filename() or "").name
    return MNI if is_mni else int(image.header["sform_code"] or image.header["qform_code"] or ALIGNED)


def make_header(affine: np.ndarray, code: int) -> Any:
    """Of float32 maps, whose fourth axis is not time."""
    header = nib.Nifti1Header()
    header.set_qform(affine, code=code)
    header.set_sform(affine, code=code)
    header.set_xyzt_units("mm")
    return header


def write_volumes(
    file: IO[bytes], volumes: Iterator[np.ndarray], shape: tuple[int, ...], affine: np.ndarray, code: int = ALIGNED
) -> None:
    """A float32 .nii.gz of `shape`, with no name or time stamp, so that equal data give equal bytes."""
    header = make_header(affine, code)
    header.set_data_shape(shape)
    header.set_data_offset(DATA_OFFSET)
    with igzip.IGzipFile(filename="", mode="wb", fileobj=file, mtime=0) as packed:
        packed.write(header.binaryblock + bytes(4))
        for volume in volumes:
            packed.write(volume.astype(np.float32, copy=False).tobytes(order="F"))
