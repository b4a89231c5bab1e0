"""Short digests of files and of what a result was computed from."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from bids_decode.outputs.atomic import write_bytes
from bids_decode.spaces.header import Header

# Below this, reading a file again costs less than remembering its checksum.
REMEMBERED_BYTES = 16_000_000


def fingerprint(*parts: Any) -> str:
    """A digest of JSON values, arrays and dataclasses of those. Paths are refused: they differ by machine."""
    return hashlib.sha256(json.dumps(parts, default=_digestible, sort_keys=True).encode()).hexdigest()[:20]


def _digestible(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.shape, value.dtype.str, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value):
        return vars(value)
    raise TypeError(f"A {type(value).__name__} cannot be part of a fingerprint.")


def checksum(path: Path, *, memory: Path | None = None) -> str:
    """CRC-32 and size, as gzip records them. Those of large, unchanged files are kept in the folder `memory`."""
    status = path.stat()
    if memory is None or status.st_size < REMEMBERED_BYTES:
        return _read_checksum(path)
    note = memory / fingerprint(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    remembered = note.read_bytes().decode(errors="replace") if note.is_file() else ""
    if not remembered.endswith(f"-{status.st_size}"):
        remembered = _read_checksum(path)
        write_bytes(note, remembered.encode())
    return remembered


def identify_content(paths: Sequence[Path], header: Header, *, memory: Path | None = None) -> str:
    """The content of a run's image or table, whatever its name and compression."""
    return header.checksum or "+".join(checksum(path, memory=memory) for path in paths)


def _read_checksum(path: Path) -> str:
    crc = size = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc, size = isal_zlib.crc32(block, crc), size + len(block)
    return f"{crc:08x}-{size}"
