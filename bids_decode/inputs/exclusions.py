"""--exclude: runs or people to leave out, by name or from a file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bids_decode.errors import NothingMatchedError, UsageError
from bids_decode.files import read_text
from bids_decode.inputs.names import RUN_KEYS, same
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_TABLE_BYTES

HEADERS = ("participant_id", "participant", "subject", "session_id", "session", "task", "run", "name", "exclude")
Entities = dict[str, str]


def find_excluded(
    given: Sequence[str], runs: Sequence[Run], listed: Sequence[str], everyone: Sequence[str]
) -> list[str]:
    """The names of the excluded `runs`, which are those of the `listed` participants.

    A name that matches nothing is refused, as a slip of the pen would keep a bad run in. A job that sees only some
    people cannot know that of the others.
    """
    excluded = []
    for wanted in (entities for value in given for entities in _read_names(value, everyone)):
        own = [
            run.name
            for run in runs
            if all(k in run.entities and same(k, v, run.entities[k]) for k, v in wanted.items())
        ]
        is_elsewhere = wanted["sub"] in set(everyone) - set(listed) if "sub" in wanted else len(listed) < len(everyone)
        if not own and not is_elsewhere:
            name = "_".join(f"{key}-{value}" for key, value in wanted.items())
            raise NothingMatchedError(f"--exclude names {name}, and no preprocessed run matches that.")
        excluded += own
    return sorted(set(excluded))


def _read_names(value: str, everyone: Sequence[str]) -> Iterator[Entities]:
    path = Path(value).expanduser()
    if not (path.suffix in (".txt", ".tsv", ".csv") or (path.is_file() and not path.name.startswith("sub-"))):
        yield from (_parse(name, everyone, "--exclude") for name in value.replace(",", " ").split())
        return
    for number, line in enumerate(read_text(path, max_bytes=MAX_TABLE_BYTES).splitlines(), 1):
        cells = re.findall(r"[^\s,;\"']+", line.partition("#")[0])
        if all(cell.lower() in HEADERS for cell in cells):
            continue
        # A line is one name, whose entities may stand in several cells, or else a list of names.
        parts = [_parse(cell, everyone, f"{path}, line {number}") for cell in cells]
        joined = {key: label for part in parts for key, label in part.items()}
        if len(joined) == sum(map(len, parts)):
            yield joined
        elif all(cell.startswith("sub-") or "/" in cell for cell in cells):
            yield from parts
        else:
            raise UsageError(f"{path}, line {number} can be read in several ways. Write one name a line: sub-03_run-2.")


def _parse(name: str, everyone: Sequence[str], where: str) -> Entities:
    """A file's whole name will do, and so will a participant's bare label."""
    if name in everyone:
        return {"sub": name}
    pairs = re.findall(r"(?:^|_)([a-z]+)-([a-zA-Z0-9+]+)", Path(name).name)
    others = {key for key, _ in pairs} - {*RUN_KEYS, "space", "res", "den", "desc", "hemi", "seg", "atlas", "stat"}
    if others or not (entities := {key: label for key, label in pairs if key in RUN_KEYS}):
        raise UsageError(f"{where}: {name!r} names no participant or run. Write it as in sub-03 or sub-03_run-2.")
    return entities
