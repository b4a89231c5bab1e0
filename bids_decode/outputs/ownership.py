"""No file that someone else wrote or changed is lost when a result takes its path.

A file that we never wrote stays where it is, and the call stops. One of ours that has changed may be edited or
damaged, which look alike: it is moved aside, and the result is written again.
"""

import contextlib
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from bids_decode.errors import OutputError
from bids_decode.outputs.fingerprints import checksum

logger = logging.getLogger(__name__)
# A result's record is written last and may be deleted, so the journal is what knows the files of a killed call.
JOURNAL, KEPT = Path("logs/written.txt"), Path("logs/kept")


def name_within(folder: Path, path: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def note_written(root: Path, files: dict[Path, str]) -> None:
    """Add files to the journal before they appear. It takes one appending write, so that jobs can share it."""
    lines = "".join(f"{content} {name_within(root, path)}\n" for path, content in files.items())
    (root / JOURNAL).parent.mkdir(parents=True, exist_ok=True)
    with (root / JOURNAL).open("ab", buffering=0) as journal:
        journal.write(os.fsencode(lines))


def recall_written(root: Path, path: Path) -> set[str]:
    """The checksums of all that the journal has seen written at `path`."""
    lines = (root / JOURNAL).read_bytes().splitlines() if (root / JOURNAL).is_file() else []
    ending = os.fsencode(f" {name_within(root, path)}")
    return {os.fsdecode(line.removesuffix(ending)) for line in lines if line.endswith(ending)}


def refuse_strangers(paths: Iterable[Path]) -> None:
    if listed := ", ".join(map(str, paths)):
        raise OutputError(
            f"A result would replace {listed}, which bids_decode has no record of writing. "
            "Move or rename what is there, or choose another output folder."
        )


def move_aside(root: Path, path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # another job has moved it
        kept = root / KEPT / (checksum(path) if path.is_file() else os.urandom(4).hex()) / path.name
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, kept)
        logger.warning("%s has been changed or damaged, and is written again. What was there is now %s.", path, kept)
