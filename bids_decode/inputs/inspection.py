"""Everything about a run that can be known, or found wrong, without reading its image."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from bids_decode.errors import DataError
from bids_decode.events import REST, Event, assign_frames, join_blocks, label_frames
from bids_decode.files import check_file
from bids_decode.inputs.conditions import interpret_events
from bids_decode.inputs.confounds import Confounds, no_confounds, read_confounds
from bids_decode.inputs.events import LabelMap, check_timing, list_events, read_events_table
from bids_decode.inputs.problems import Problems
from bids_decode.inputs.run import Run
from bids_decode.inputs.timing import Timing, read_timing
from bids_decode.limits import MIN_FRAMES
from bids_decode.samples import UNSCORED
from bids_decode.settings import Settings
from bids_decode.spaces.formats import read_header
from bids_decode.spaces.header import Header

LEAST_USABLE_SHARE = 0.5


@dataclass(frozen=True)
class TimedRun:
    """What the trial decoder needs beside the signals. Arrays have one entry for each acquired frame.

    trials, nuisance : the events that it tells apart, and those that it only models
    """

    timing: Timing
    confounds: Confounds
    usable: np.ndarray
    trials: Sequence[Event] = ()
    nuisance: Sequence[Event] = ()


Timed = TypeVar("Timed", bound=TimedRun)


def name_kind(runs: Sequence["CheckedRun"]) -> str:
    """The word for these runs in messages: task or rest."""
    return "task" if any(run.holds_task for run in runs) else "rest"


def with_blocks(runs: Sequence[Timed], people: Sequence[str], max_gap: float) -> list[Timed]:
    """The runs, with the rows of each block as one trial."""
    rows = [[*run.trials, *(row for row in run.nuisance if not row.is_selected)] for run in runs]
    return [replace(run, trials=own) for run, own in zip(runs, join_blocks(rows, people, max_gap), strict=True)]


@dataclass(frozen=True, kw_only=True)
class CheckedRun(TimedRun):
    """A run whose small files have been read.

    rows : the events as written; `events` are those after mapping and joining, None where there are none
    left_out : why the run cannot be used, if so
    """

    run: Run
    header: Header
    denoise: str
    rows: Sequence[Event] = ()
    events: Sequence[Event] | None = None
    notes: list[str] = field(default_factory=list)
    left_out: str | None = None

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def participant(self) -> str:
        return self.run.participant

    @property
    def holds_task(self) -> bool:
        """A rest run that is decoded holds one only if it has events."""
        return bool(self.rows) if self.run.is_decoded_rest else not self.run.is_rest

    @property
    def onsets(self) -> np.ndarray:
        return self.timing.start + np.arange(len(self.usable)) * self.timing.tr

    @property
    def mean_displacement(self) -> float | None:
        known = self.confounds.displacement[np.isfinite(self.confounds.displacement)]
        return float(known.mean()) if known.size else None

    @property
    def labels(self) -> set[str]:
        return {event.label for event in self.events or () if event.label is not None}

    def relabel(self, name: Callable[[Event], str | None]) -> Self:
        """With each event of a condition named anew."""

        def apply(events: Sequence[Event]) -> list[Event]:
            return [replace(event, label=name(event)) if event.is_condition else event for event in events]

        return replace(self, events=self.events and apply(self.events), trials=apply(self.trials))

    @cached_property
    def for_training(self) -> Self:
        return self._select(lambda event: event.trains)

    @cached_property
    def for_testing(self) -> Self:
        return self._select(lambda event: event.tests)

    def _select(self, is_selected: Callable[[Event], bool]) -> Self:
        """The run with only the trials for training, or only those for testing. The others become nuisance events.

        A tested trial among those gets a label of its own, so that its true label shapes no model.
        """
        kept = [trial for trial in self.trials if is_selected(trial)]
        others = [trial for trial in self.trials if not is_selected(trial)]
        others = [replace(own, label=f"tested at {own.onset}") if own.tests else own for own in others]
        relabelled = self.relabel(lambda event: event.label if is_selected(event) else None)
        return replace(relabelled, trials=kept, nuisance=[*self.nuisance, *others])

    def label_frames(self, states: Sequence[str], lag: float) -> np.ndarray:
        if self.events is None:
            return np.full(len(self.usable), UNSCORED)
        tr, start = self.timing.tr, self.timing.start
        labels = label_frames(self.events, states, n_frames=len(self.usable), tr=tr, start=start, lag=lag)
        return np.where(self.usable, labels, UNSCORED)

    def count_frames(self, lag: float) -> dict[str, int]:
        """Usable frames in each state that has any."""
        states = sorted(self.labels | {REST})
        counts = Counter(self.label_frames(states, lag).tolist())
        return {state: counts[index] for index, state in enumerate(states) if counts[index]}

    def assign_frames(self, lag: float) -> np.ndarray:
        tr, start = self.timing.tr, self.timing.start
        return assign_frames(self.events or (), n_frames=len(self.usable), tr=tr, start=start, lag=lag)

    def list_notes(self, lag: float) -> list[str]:
        """The run's notes, with counts of its masked frames and of the events that hold no frame."""
        holders = set(self.assign_frames(lag).tolist())
        n_unseen = sum(event.is_condition and index not in holders for index, event in enumerate(self.events or ()))
        counts = {f"of {len(self.usable)} frames are masked": (~self.usable).sum(), "event(s) hold no frame": n_unseen}
        return self.notes + [f"{count} {what}" for what, count in counts.items() if count]


def inspect_run(
    run: Run, settings: Settings, *, label_map: LabelMap, problems: Problems, event_problems: Problems
) -> CheckedRun | None:
    """None if the run has a fault. Each file is tried, so that all of its faults show at once."""
    checked, rows = None, None
    needs_events = run.events and not run.is_rest and not settings.decoding.trait
    for path in filter(None, [*run.bold, *run.sidecars, run.mask, run.confounds]):
        with problems.collect():
            check_file(path)
    with problems.collect():
        checked = _inspect_frames(run, settings)
    with event_problems.collect():
        read = list_events(read_events_table(run.events), settings.labelling) if needs_events else []
        if read and checked:
            check_timing(read, run.events[0], seconds=checked.onsets[-1] + checked.timing.tr)
        rows = read
    if checked is None or not rows:
        return checked if rows is not None else None
    try:
        found = interpret_events(rows, task=run.task, label_map=label_map, join_gap=settings.labelling.join_gap)
    except DataError as error:
        event_problems.errors.append(DataError(f"{run.events[0]}: {error}"))
        return None
    is_labelled = bool(found.trials) or any(
        event.label == REST for event in found.events if not settings.labelling.select
    )
    events, notes = found.events if is_labelled else None, checked.notes + found.notes
    return replace(checked, rows=rows, events=events, trials=found.trials, nuisance=found.nuisance, notes=notes)


def _inspect_frames(run: Run, settings: Settings) -> CheckedRun:
    cleaning, header = settings.cleaning, read_header(run.bold)
    if header.n_frames < 2:
        raise DataError(f"{run.bold[0]} is a single 3D volume, where a 4D time series is needed.")
    if run.mask:
        read_header([run.mask])
    timing = read_timing(run, header, dummy_scans=cleaning.dummy_scans)
    n_frames = len(timing.stored)
    denoise = _choose_strategy(run, settings)
    confounds = no_confounds(n_frames)
    if run.confounds:
        confounds = read_confounds(
            run.confounds, denoise, cleaning.confound_columns, n_frames=n_frames, stored=timing.stored
        )
    elif cleaning.confound_columns:
        raise DataError(f"{run.bold[0]} has no confounds table, which --confound-columns needs.")
    checked = CheckedRun(
        run=run,
        header=header,
        timing=timing,
        denoise=denoise,
        confounds=confounds,
        usable=timing.stored & ~timing.censored & confounds.find_usable(cleaning),
        notes=[timing.note] if timing.note else [],
    )
    return replace(checked, left_out=_find_exclusion(checked, cleaning.max_mean_fd))


def _choose_strategy(run: Run, settings: Settings) -> str:
    asked = settings.cleaning.denoise
    if asked not in (None, "none") and not run.confounds:
        raise DataError(
            f"{run.bold[0]} has no confounds table, which denoising with {asked!r} needs. Use --denoise none."
        )
    # A stream needs nothing but its frames, and other pipelines have denoised theirs already.
    is_plain = (settings.decoding.causal and not run.is_rest) or run.is_postprocessed
    return asked or (settings.cleaning.default_denoise if run.confounds and not is_plain else "none")


def _find_exclusion(checked: CheckedRun, max_mean_fd: float | None) -> str | None:
    n_usable, n_frames = int(checked.usable.sum()), len(checked.usable)
    needed = max(MIN_FRAMES + checked.confounds.regressors.shape[1], round(LEAST_USABLE_SHARE * n_frames))
    if n_usable < needed:
        return f"only {n_usable} of its {n_frames} frames are usable, and {needed} are needed"
    if max_mean_fd is None:
        return None
    if (mean := checked.mean_displacement) is None:
        raise DataError(f"--max-mean-fd needs motion estimates, and {checked.run.bold[0]} has none.")
    return f"its mean framewise displacement is {mean:.2f} mm, above --max-mean-fd" if mean > max_mean_fd else None
