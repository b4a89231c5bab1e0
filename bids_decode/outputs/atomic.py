"""Files appear whole or not at all."""

import contextlib
import json
import math
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

LEFTOVER = ".bids_decode-tmp"


def name_temporary(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{secrets.token_hex(8)}{LEFTOVER}")


def write_bytes(path: Path, content: bytes) -> None:
    """Leaves a file that already has this content untouched."""
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return
    temporary = name_temporary(path)
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def sweep_leftovers(folders: Iterable[Path], *, before: float) -> None:
    """Remove what killed jobs left half-written, and nothing that a running one has touched since `before`."""
    for path in {path for folder in folders for path in folder.rglob(f".*{LEFTOVER}")}:
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < before:
                remove = shutil.rmtree if path.is_dir() else Path.unlink
                remove(path)


def as_plain(value: Any) -> Any:
    """`value` in JSON's types, with null for NaN, which JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): as_plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(member) for member in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def encode_json(content: dict[str, Any]) -> bytes:
    return (json.dumps(as_plain(content), indent=2, ensure_ascii=False) + "\n").encode()
