"""Events files and label maps to events."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_decode.decoding.labels import REST, Event, join_events, qualify
from bids_decode.errors import DataError
from bids_decode.files import read_json
from bids_decode.inputs import hcp
from bids_decode.limits import MAX_EVENTS
from bids_decode.tables import MISSING, NUMBER, read_table, simplify, tidy

# A label, or "task:label" for one task alone, to its state; None drops it.
LabelMap = dict[str, str | None]
LONGER_THAN_ANY_RUN = 1e9  # seconds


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


def read_events(paths: Sequence[Path], *, column: str) -> list[Event]:
    """The rows as written: NaN for a missing time, and None for a missing label."""
    if paths[0].suffix == ".txt":
        return [Event(row[0], row[1], path.stem) for path in paths for row in hcp.read_columns(path, 2).tolist()]
    table = read_table(paths[0], required=["onset", "duration"])
    if not table.rows:
        return []
    if len(table.rows) > MAX_EVENTS:
        raise DataError(f"{paths[0]} has {len(table.rows):,} rows, above the limit of {MAX_EVENTS:,}.")
    if not table.has(column):
        raise DataError(
            f"{paths[0]} has no column {column!r}; it has {', '.join(filter(None, table.columns))}. "
            "Name the one that holds the states with --label-column."
        )
    columns = table.numbers("onset").tolist(), table.numbers("duration").tolist(), table.text(column)
    return [Event(*row) for row in zip(*columns, strict=True)]


def interpret_events(
    rows: Sequence[Event], *, task: str, label_map: LabelMap, join_gap: float
) -> tuple[list[Event], Counter[str]]:
    """Events in order, mapped and joined, and a count of each thing that was done to the rows."""
    counts: Counter[str] = Counter()
    onsets = np.sort([row.onset for row in rows if not math.isnan(row.onset)])
    events = []
    for row in rows:
        if math.isnan(row.onset):
            counts["left out for a missing onset"] += 1
        elif row.duration < 0:
            counts["left out for a negative duration"] += 1
            # Something happened here, for a time unknown: until the next event nothing counts as rest.
            following = onsets[onsets > row.onset]
            events.append(Event(row.onset, float(following[0]) - row.onset if following.size else math.inf, None))
        else:
            state = _map_label(row.label, task, label_map)
            if state is None:
                counts["left out for a missing label" if row.label is None else "dropped by --label-map"] += 1
            events.append(replace(row, duration=0.0 if math.isnan(row.duration) else row.duration, label=state))
    events, counts["joined to the next of the same label"] = join_events(events, join_gap)
    if label_map.get(REST, REST) is None:
        events.insert(0, Event(-LONGER_THAN_ANY_RUN, 2 * LONGER_THAN_ANY_RUN, None))
    return events, +counts


def _map_label(label: str | None, task: str, label_map: LabelMap) -> str | None:
    state = None if label is None else label_map.get(qualify(label, task, label_map), label)
    return REST if state is not None and state.casefold() == REST else state


def check_timing(rows: Sequence[Event], path: Path, *, seconds: float) -> None:
    """Refuse events that cannot belong to a run of this length."""
    timed = [row for row in rows if not math.isnan(row.onset)]
    n_outside = sum(row.onset > seconds or row.onset + max(0, row.duration) < 0 for row in timed)
    n_too_long = sum(row.duration > 2 * seconds for row in timed)
    if max(n_outside, n_too_long) > len(timed) / 2:
        raise DataError(
            f"{path}: {max(n_outside, n_too_long)} of {len(timed)} events lie outside the run of {seconds:g} s. "
            "Onsets and durations must be in seconds, not milliseconds; or is this another run's file?"
        )


def check_spellings(sources: dict[str, Path], label_map: LabelMap) -> Iterable[DataError]:
    """An error for each set of labels that look like one, given a file that holds each label."""
    alike = defaultdict(list)
    for label in sources:
        # A hyphen next to a digit may be a sign.
        spelling = (
            float(label) if NUMBER.fullmatch(label) else simplify(re.sub(r"-(?=\d)", "~", label).removesuffix("."))
        )
        alike[spelling].append(label)
    for labels in alike.values():
        if len(labels) > 1 and not set(labels) <= set(label_map.values()):
            listed = " and ".join(f"{label!r} ({sources[label]})" for label in labels)
            yield DataError(
                f"The labels {listed} differ only in case, spacing or how a number is written. Correct the files, "
                "or use --label-map to merge them or to name each as a state of its own."
            )
    by_spelling = {simplify(label): label for label in sources}
    for key in label_map.keys() - label_map.values():
        if (missed := by_spelling.get(simplify(key))) and missed not in label_map.values():
            yield DataError(f"--label-map has {key!r}, but {sources[missed]} spells it {missed!r}. Add that spelling.")
