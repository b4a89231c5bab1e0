"""Stored results. Each is some files and a JSON record, written last, that vouches for them."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from bids_decode.outputs.atomic import as_plain, encode_json, name_temporary
from bids_decode.outputs.descriptions import describe_file
from bids_decode.outputs.fingerprints import checksum, fingerprint
from bids_decode.outputs.names import sidecar_of
from bids_decode.outputs.ownership import move_aside, name_within, note_written, recall_written, refuse_strangers
from bids_decode.spreadsheet import ESCAPE, format_table

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]
Content = bytes | Callable[[IO[bytes]], object]
RECORD_START = b'{\n  "'  # how every record begins, which tells a damaged one from a user's file
ESCAPED = "FormulaEscape"  # in the sidecar of a table that may have escaped cells


def read_record(path: Path) -> Record | None:
    """The record, if it is as it was written."""
    try:
        record = json.loads(path.read_bytes())
        return record if record.pop("Checksum") == fingerprint(record) else None
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        return None


def list_intact(path: Path, record: Record, *, memory: Path | None = None) -> list[Path]:
    """Those of a record's files that are as they were written."""
    files = {path.parent / name: expected for name, expected in record["Files"].items()}
    return [file for file, expected in files.items() if file.is_file() and checksum(file, memory=memory) == expected]


def _try_checksum(file: Path, memory: Path | None = None) -> str:
    try:
        return checksum(file, memory=memory)
    except OSError:  # a folder, a broken link, or a file that another job has moved
        return "unreadable"


def _list_files(path: Path) -> dict[Path, str]:
    """The checksums that a record vouches for, with its own."""
    record = read_record(path)
    files = record["Files"] | {path.name: _try_checksum(path)} if record else {}
    return {Path(os.path.normpath(path.parent / name)): content for name, content in files.items()}


class Draft:
    """A result being written. Every file gets a sidecar with the result's `Sources`."""

    def __init__(self, path: Path, sources: Sequence[str]) -> None:
        self.path, self.sources = path, list(sources)
        self.record: Record = {"Sources": self.sources}
        self.temporaries: dict[Path, Path] = {}

    def add(self, path: Path, content: Content, **about: Any) -> None:
        self.add_bare(path, content)
        if sidecar_of(path) == self.path:
            self.record |= about
        else:
            described = {"Description": text} if (text := describe_file(path)) else {}
            self.add_bare(sidecar_of(path), encode_json({"Sources": self.sources} | described | about))

    def add_bare(self, path: Path, content: Content) -> None:
        self.temporaries[path] = self.temporaries.get(path) or name_temporary(path)
        with self.temporaries[path].open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)

    def add_table(self, path: Path, table: "pd.DataFrame", **about: Any) -> None:
        text = format_table(table)
        self.add(path, text.encode(), **about, **({ESCAPED: ESCAPE} if ESCAPE in text else {}))


@dataclass(frozen=True)
class Store:
    """`root` holds results, and `work` what can be made again from them and the inputs."""

    root: Path
    work: Path
    is_read_only: bool = False

    @property
    def memory(self) -> Path | None:
        return None if self.is_read_only else self.work / "checksums"

    def intact(self, path: Path) -> Record | None:
        record = read_record(path)
        is_whole = record and len(list_intact(path, record, memory=self.memory)) == len(record["Files"])
        return record if is_whole else None

    def current(self, path: Path, expected: str) -> Record | None:
        """The record at `path`, if it has the `expected` fingerprint and its files are unharmed."""
        return self.intact(path) if (read_record(path) or {}).get("Fingerprint") == expected else None

    @contextlib.contextmanager
    def writing(self, path: Path, result_fingerprint: str, sources: Sequence[str]) -> Iterator[Draft]:
        """Nothing replaces the earlier result until the whole of the new one is on disk."""
        draft = Draft(path, sources)
        try:
            yield draft
            contents = {file: checksum(temporary) for file, temporary in draft.temporaries.items()}
            files = {name_within(path.parent, file): content for file, content in contents.items()}
            record = as_plain(draft.record | {"Fingerprint": result_fingerprint, "Files": files})
            draft.add_bare(path, encode_json(record | {"Checksum": fingerprint(record)}))
            contents[path] = checksum(draft.temporaries[path])
            changed, strangers = self.find_foreign(path, contents)
            refuse_strangers(strangers)
            for file in changed:
                move_aside(self.root, file)
            note_written(self.root, contents)
            if earlier := read_record(path):
                earlier["Files"] = {name: value for name, value in earlier["Files"].items() if name not in files}
                for outdated in list_intact(path, earlier):
                    outdated.unlink(missing_ok=True)
            for file, temporary in draft.temporaries.items():
                temporary.replace(file)
        finally:
            for temporary in draft.temporaries.values():
                temporary.unlink(missing_ok=True)

    def find_foreign(self, path: Path, contents: Mapping[Path, str | None]) -> tuple[list[Path], list[Path]]:
        """What is in the way of the result at `path`: our files that have changed, and files that were never ours.

        `contents` has the checksum that each file is about to have, where that is known.
        """
        changed, strangers, own = list[Path](), list[Path](), _list_files(path)
        # A damaged record no longer says which files are its own.
        is_damaged = not own and path.is_file() and path.read_bytes()[: len(RECORD_START)] in RECORD_START
        for file in filter(os.path.lexists, contents):
            found = _try_checksum(file, self.memory)
            if found in (own.get(file), contents[file]):
                continue
            # Results that differ in their options may share a map.
            listed = (_list_files(other).get(file) for other in path.parent.glob("*.json"))
            written = recall_written(self.root, file) | set(filter(None, listed))
            if found not in written:
                (changed if written or is_damaged else strangers).append(file)
        return changed, strangers

    def remove(self, path: Path) -> None:
        """Remove a result, but no file that someone has changed."""
        if record := read_record(path):
            for file in [*list_intact(path, record), path]:
                file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                path.parent.rmdir()

    def uri(self, path: Path) -> str:
        return f"bids::{self.relative(path)}"

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()
