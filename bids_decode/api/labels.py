"""Events, as a file or a DataFrame, to a state for each frame or to trials."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bids_decode.errors import DataError, UsageError
from bids_decode.events import REST, label_frames
from bids_decode.inputs.conditions import Timeline, interpret_events
from bids_decode.inputs.confounds import Confounds
from bids_decode.inputs.events import LabelMap, check_spellings, check_timing, list_events
from bids_decode.inputs.inspection import TimedRun, with_blocks
from bids_decode.inputs.timing import Timing
from bids_decode.samples import Samples
from bids_decode.settings import Settings
from bids_decode.settings.study import DEFAULT_LABEL_COLUMN, DEFAULT_LAG, Labelling
from bids_decode.tables import Table, read_table

Events: TypeAlias = str | os.PathLike[str] | pd.DataFrame
UNKNOWN = "unknown"


@dataclass(frozen=True)
class EventsReader:
    """The command's rules for events. Unless it `needs_labels`, each row of a table without them is a trial."""

    labelling: Labelling
    label_map: LabelMap
    task: str = ""
    needs_labels: bool = True

    def read(self, tables: Sequence[Table], seconds: Sequence[float]) -> list[Timeline]:
        """`seconds` has the time at which each run ends."""
        timelines, sources = [], dict[str, Path]()
        for table, end in zip(tables, seconds, strict=True):
            rows = list_events(self._fill_labels(table), self.labelling)
            check_timing(rows, table.path, seconds=end)
            found = interpret_events(rows, task=self.task, label_map=self.label_map, join_gap=self.labelling.join_gap)
            sources |= {event.label: table.path for event in found.events if event.label is not None}
            timelines.append(found)
        for error in check_spellings(sources, self.label_map):
            raise error
        return timelines

    def time_runs(
        self,
        scans: Sequence[tuple[Samples, Confounds]],
        events: Sequence[Events],
        *,
        start: float,
        people: Sequence[str] | None = None,
    ) -> list[TimedRun]:
        """Each scan with its trials. Whether rows make blocks is judged for each of `people`, or else for each run."""
        if len(scans) != len(events):
            raise DataError(f"There are {len(scans)} run(s), and the events of {len(events)}.")
        tables, runs = list(map(open_events, events)), []
        timelines = self.read(tables, [start + len(samples.usable) * samples.tr for samples, _ in scans])
        for (samples, confounds), found in zip(scans, timelines, strict=True):
            stored = np.ones(len(samples.usable), bool)
            timing = Timing(samples.tr, start, stored, censored=~stored)
            runs.append(TimedRun(timing, confounds, samples.usable, found.trials, found.nuisance))
        joined = with_blocks(runs, people or list(map(str, range(len(runs)))), self.labelling.join_gap)
        return [own if self._has_labels(table) else run for own, run, table in zip(joined, runs, tables, strict=True)]

    def _has_labels(self, table: Table) -> bool:
        return self.needs_labels or any(map(table.has, self.labelling.columns))

    def _fill_labels(self, table: Table) -> Table:
        if self._has_labels(table):
            return table
        columns = self.labelling.columns
        rows = [row + [UNKNOWN] * len(columns) for row in table.rows]
        return replace(table, columns=[*table.columns, *columns], rows=rows)


def open_events(events: Events) -> Table:
    if isinstance(events, str | os.PathLike):
        return read_table(Path(events), required=["onset", "duration"])
    if not isinstance(events, pd.DataFrame):
        raise UsageError("A run's events are a file or a DataFrame, with the columns onset and duration.")
    # pandas reads whole numbers as 1.0 if their column has a gap.
    cells = events.convert_dtypes().astype("string").fillna("n/a").to_numpy().tolist()
    return Table.of(Path("The events"), list(map(str, events.columns)), cells)


def by_onset(values: np.ndarray, run: TimedRun, columns: Any = None) -> pd.DataFrame:
    """A row for each trial, indexed by its onset: rows of the events may be rest or parts of a block instead."""
    return pd.DataFrame(values, pd.Index([trial.onset for trial in run.trials], name="onset"), columns)


def read_states(
    events: Events,
    *,
    n_frames: int,
    tr: float,
    lag: float = DEFAULT_LAG,
    start: float = 0.0,
    label_column: str | Sequence[str] = DEFAULT_LABEL_COLUMN,
    select: str | Sequence[str] = (),
    label_map: LabelMap | None = None,
    join_gap: float = Labelling.join_gap,
) -> np.ndarray:
    """(n_frames,) names of states, None where unknown or not selected, by the same rules as the command line."""
    labelling = Settings.from_options(label_column=label_column, select=select, join_gap=join_gap).labelling
    (timeline,) = EventsReader(labelling, label_map or {}).read([open_events(events)], [start + n_frames * tr])
    labels = {event.label for event in timeline.events if event.label is not None}
    states = sorted({*labels, REST}) if labels else []
    indices = label_frames(timeline.events, states, n_frames=n_frames, tr=tr, start=start, lag=lag)
    return np.array([*states, None])[indices]
