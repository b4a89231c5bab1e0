"""Events files and label maps to events."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.events import TOLERANCE, Event
from bids_decode.files import read_json
from bids_decode.inputs import hcp
from bids_decode.inputs.columns import explain_absent_labels, select_rows
from bids_decode.limits import MAX_EVENTS
from bids_decode.settings.study import DEFAULT_LABEL_COLUMN, Labelling
from bids_decode.tables import MISSING, NUMBER, Table, read_table, simplify, tidy

# A label, or "task:label" for one task alone, to its state; None drops it.
LabelMap = dict[str, str | None]
SHORTEST_IN_MILLISECONDS = 16  # one refresh of a screen, so a smaller duration must be in seconds
MANY_COVERED = 3  # later onsets within one event; most events of a real design cover fewer


def read_label_map(path: Path | None) -> LabelMap:
    if path is None:
        return {}
    if path.suffix.lower() == ".json":
        content = read_json(path)
        if not all(state is None or isinstance(state, str) for state in content.values()):
            raise DataError(f'{path} needs a state or null for each label: {{"fix": "rest", "cue": null}}.')
        return {
            tidy(label): None if (state or "").strip().lower() in MISSING else tidy(state)
            for label, state in content.items()
        }
    table = read_table(path, required=["label", "state"])
    if not table.rows:
        raise DataError(f"{path} has a header but no rows, so it maps no label.")
    tasks = table.text("task") if table.has("task") else [None] * len(table.rows)
    label_map: LabelMap = {}
    for line, task, label, state in zip(table.lines, tasks, table.text("label"), table.text("state"), strict=True):
        if label is None:
            raise DataError(f"{path}, line {line}: the label is missing.")
        if label_map.setdefault(f"{task}:{label}" if task else label, state) != state:
            raise DataError(f"{path}, line {line}: {label!r} is given a second state.")
    return label_map


def read_events_table(paths: Sequence[Path]) -> Table:
    if paths[0].suffix != ".txt":
        return read_table(paths[0], required=["onset", "duration"])
    rows = [(event.onset, event.duration, event.label or "") for event in hcp.read_events(paths)]
    return Table.of(paths[0], ["onset", "duration", DEFAULT_LABEL_COLUMN], rows)


def list_events(table: Table, labelling: Labelling) -> list[Event]:
    """The rows as written: NaN for a missing time, and None for a missing label."""
    if not table.rows:
        return []
    if len(table.rows) > MAX_EVENTS:
        raise DataError(f"{table.path} has {len(table.rows):,} rows, above the limit of {MAX_EVENTS:,}.")
    if labelling.rated:
        return _read_rated(table, labelling, labelling.rated)
    return _read_rows(table, labelling)


def _read_rated(table: Table, labelling: Labelling, column: str) -> list[Event]:
    """The rows that have a number are the trials, whatever they are called. Their labels may be missing."""
    values = [None if math.isnan(value) else value for value in table.numbers(column).tolist()]
    is_labelled = bool(labelling.label_column) or table.has(DEFAULT_LABEL_COLUMN)
    rows = _read_rows(table, labelling if is_labelled else replace(labelling, label_column=(column,)))
    return [
        replace(row, trains=False, tests=False)
        if value is None
        else replace(row, label=(is_labelled and row.label) or "trial", value=value)
        for row, value in zip(rows, values, strict=True)
    ]


def _read_rows(table: Table, labelling: Labelling) -> list[Event]:
    if absent := [column for column in labelling.columns if not table.has(column)]:
        raise explain_absent_labels(table, absent[0], suggest=not labelling.label_column)
    labels = list(map(_join_cells, zip(*map(table.text, labelling.columns), strict=True)))
    trains = tests = select_rows(table, labelling.select)
    if labelling.test_select not in ((), labelling.select):
        tests = select_rows(table, labelling.test_select)
        trains = [is_selected and not is_tested for is_selected, is_tested in zip(trains, tests, strict=True)]
    columns = table.numbers("onset").tolist(), table.numbers("duration").tolist(), labels, trains, tests
    return [Event(*row) for row in zip(*columns, strict=True)]


def _join_cells(cells: Sequence[str | None]) -> str | None:
    """A gap before the last value is kept, or the same value in two columns would make one label."""
    n_kept = max((place for place, cell in enumerate(cells, 1) if cell), default=0)
    return "+".join(cell or "n/a" for cell in cells[:n_kept]) or None


def check_timing(rows: Sequence[Event], path: Path, *, seconds: float) -> None:
    """Refuse events that cannot belong to a run of this length."""
    timed = [row for row in rows if not math.isnan(row.onset)]
    n_outside = sum(row.onset > seconds or row.onset + max(0, row.duration) < 0 for row in timed)
    if n_outside > len(timed) / 2:
        raise DataError(
            f"{path}: {n_outside} of {len(timed)} events lie outside the run of {seconds:g} s. "
            "Onsets and durations must be in seconds, not milliseconds; or is this another run's file?"
        )
    lasting = [row for row in timed if row.duration > 0]
    onsets = np.unique([row.onset for row in lasting])

    def is_too_long(row: Event) -> bool:
        n_covered = np.searchsorted(onsets, row.end - TOLERANCE) - np.searchsorted(onsets, row.onset, "right")
        overruns = n_covered >= MANY_COVERED or (n_covered and row.end > seconds)
        return row.duration > 2 * seconds or bool(row.duration >= SHORTEST_IN_MILLISECONDS and overruns)

    if (n_too_long := sum(map(is_too_long, lasting))) > len(lasting) / 2:
        raise DataError(
            f"{path}: {n_too_long} of {len(lasting)} events outlast the run of {seconds:g} s, or the events that "
            "follow them. Durations must be in seconds, not milliseconds."
        )


def check_spellings(sources: dict[str, Path], label_map: LabelMap) -> Iterable[DataError]:
    """An error for each set of labels that look like one, given a file that holds each label."""
    alike = defaultdict(list)
    for label in sources:
        alike[tuple(map(_normalise, [label] if NUMBER.fullmatch(label) else label.split("+")))].append(label)
    for labels in alike.values():
        if len(labels) > 1 and not set(labels) <= set(label_map.values()):
            listed = " and ".join(f"{label!r} ({sources[label]})" for label in labels)
            yield DataError(
                f"The labels {listed} differ only in case, spacing, quotes or how a number is written. "
                "Correct the files, or use --label-map to merge them or to name each as a state of its own."
            )
    by_spelling = {simplify(label): label for label in sources}
    for key in label_map.keys() - label_map.values():
        if (missed := by_spelling.get(simplify(key))) and missed not in label_map.values():
            yield DataError(f"--label-map has {key!r}, but {sources[missed]} spells it {missed!r}. Add that spelling.")


def _normalise(label: str) -> str | float:
    text = re.sub(r"^(['\"])(.+)\1$", r"\2", label)
    # A hyphen next to a digit may be a sign.
    return float(text) if NUMBER.fullmatch(text) else simplify(re.sub(r"-(?=\d)", "~", text).removesuffix("."))
