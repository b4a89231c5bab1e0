"""Opening any input file, with errors that name it."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bids_decode.errors import DataError, MissingInputError, UserError
from bids_decode.limits import MAX_JSON_BYTES


class NotDownloadedError(MissingInputError):
    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(paths)
        self.paths = paths

    def __str__(self) -> str:
        names = shlex.join(str(path) for path in self.paths)
        return (
            f"{len(self.paths)} needed file(s) are links without content. If this is a DataLad dataset, run:\n"
            f"datalad get {names}"
        )


def check_file(path: Path, *, max_bytes: int | None = None) -> None:
    if path.is_symlink() and not path.exists():
        raise NotDownloadedError([path])
    try:
        with path.open("rb") as file:
            start = file.read(15)
    except OSError as error:
        raise MissingInputError(f"{path} cannot be read: {error.strerror}.") from error
    if start == b"/annex/objects/":  # DataLad's stand-in where a file system has no links
        raise NotDownloadedError([path])
    if not start:
        raise DataError(f"{path} is empty. Copy or download it again.")
    if max_bytes and (size := path.stat().st_size) > max_bytes:
        raise DataError(f"{path} has {size:,} bytes, above the limit of {max_bytes:,} for such a file.")


def read_text(path: Path, *, max_bytes: int) -> str:
    check_file(path, max_bytes=max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path, max_bytes=MAX_JSON_BYTES)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold a JSON object, in braces.")
    return content


def damaged(path: Path, cause: object) -> DataError:
    return DataError(f"{path} is damaged or cut short ({cause}). Copy or download it again.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """The libraries raise many kinds of error for a damaged file, and few name it."""
    check_file(path)
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise damaged(path, str(error).splitlines()[0] if str(error) else type(error).__name__) from error
