"""--exclude: runs or people to leave out, by name or from a file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from bids_decode.errors import NothingMatchedError, UsageError
from bids_decode.files import read_text
from bids_decode.inputs.names import KEYS, RUN_KEYS, same
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_TABLE_BYTES
from bids_decode.tables import MAX_TITLE_LINES, Table, read_table, simplify

# The columns of a table of exclusions, without case and spacing, and the entity that a bare value in each stands for.
COLUMNS = {
    **{name: key for name, key in KEYS.items() if key in RUN_KEYS},
    **{key: key for key in RUN_KEYS},
    **dict.fromkeys(("participant", "participantid", "subjectid", "id", "name", "filename", "bidsname"), "sub"),
    "sessionid": "ses",
}
REMARKS = re.compile(r"(reason|note|comment|remark)s?|why|")
FILE_ENDING = re.compile(r"_(bold|events|timeseries|regressors|predictions)(\.[\w.]+)?$")
Entities = dict[str, str]


def find_excluded(
    given: Sequence[str], runs: Sequence[Run], listed: Sequence[str], everyone: Sequence[str]
) -> list[str]:
    """The names of the excluded `runs`, which are those of the `listed` participants.

    A name that matches nothing is refused, as a typing error would keep a bad run in. A job that lists only some
    people lets a name pass if it may belong to the others.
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


def _read_names(value: str, everyone: Sequence[str]) -> list[Entities]:
    path = Path(value).expanduser()
    is_list = path.suffix.lower() in (".txt", ".tsv", ".csv") or path.is_file()
    if FILE_ENDING.search(value) or not is_list:
        return [_parse(name, everyone, "--exclude") for name in value.replace(",", " ").split()]
    lines, names = read_text(path, max_bytes=MAX_TABLE_BYTES).splitlines(), []
    # A title may hold a column's name too, but then among other words.
    for line in lines[:MAX_TITLE_LINES]:
        if known := [cell for cell in re.split(r'[\t,;"]', line) if simplify(cell) in COLUMNS]:
            return list(_read_rows(read_table(path, required=known), everyone))
    for number, line in enumerate(lines, 1):
        names += _read_line(re.findall(r"[^\s,;\"']+", line.partition("#")[0]), everyone, f"{path}, line {number}")
    return names


def _read_rows(table: Table, everyone: Sequence[str]) -> Iterator[Entities]:
    """A row is one name. A column that is no entity might say which rows are meant, so it is refused."""
    columns = [name for name in table.columns if not REMARKS.fullmatch(simplify(name))]
    if unknown := [name for name in columns if simplify(name) not in COLUMNS]:
        raise UsageError(
            f"{table.path} has the column {unknown[0]!r}. List only what is left out, under columns such as "
            "participant_id, session, task, run and reason."
        )
    for line, *cells in zip(table.lines, *map(table.text, columns), strict=True):
        # Spreadsheets write the run 2 as 2.0 if its column has a gap.
        names = [
            cell if "-" in cell else f"{COLUMNS[simplify(column)]}-{cell.removesuffix('.0')}"
            for column, cell in zip(columns, cells, strict=True)
            if cell and cell != "NA"
        ]
        found = _read_line(names, everyone, where := f"{table.path}, line {line}")
        # A cell that is merged with the one above it is saved empty.
        if any(COLUMNS[simplify(name)] == "sub" for name in columns) and not all("sub" in own for own in found):
            raise UsageError(f"{where} names no participant. Fill that in, or give everyone's run as --exclude run-2.")
        yield from found


def _read_line(cells: Sequence[str], everyone: Sequence[str], where: str) -> list[Entities]:
    """A line is one name, whose entities may stand in several cells, or else a list of names."""
    parts = [_parse(cell, everyone, where) for cell in cells]
    joined = {key: label for part in parts for key, label in part.items()}
    if joined and len(joined) == sum(map(len, parts)):
        return [joined]
    if all(cell.startswith("sub-") or "/" in cell for cell in cells):
        return parts
    raise UsageError(f"{where} can be read in several ways. Write one name a line: sub-03_run-2.")


def _parse(name: str, everyone: Sequence[str], where: str) -> Entities:
    """A file's whole name will do, and so will a participant's bare label."""
    if name in everyone:
        return {"sub": name}
    *folders, last = PureWindowsPath(name).parts or [""]  # takes slashes of either kind
    people = [folder for folder in folders if folder.startswith("sub-")]
    pairs = [part.partition("-")[::2] for part in [*people, *FILE_ENDING.sub("", last).split("_")]]
    entities = {key: label for key, label in pairs if key in RUN_KEYS}
    if not entities or not all(key in KEYS.values() and label for key, label in pairs):
        raise UsageError(f"{where}: {name!r} names no participant or run. Write it as in sub-03 or sub-03_run-2.")
    return entities
