"""What only all of a task's events together can show. A task that cannot be used blocks no other."""

import shlex
from dataclasses import dataclass, field, replace

import numpy as np

from bids_decode.errors import DataError
from bids_decode.events import NO_EVENT, REST
from bids_decode.inputs.columns import NoLabelsError, suggest_column
from bids_decode.inputs.conditions import UNKNOWN_BACKGROUND
from bids_decode.inputs.events import LabelMap, check_spellings
from bids_decode.inputs.inspection import CheckedRun, with_blocks
from bids_decode.inputs.problems import Problems
from bids_decode.limits import MAX_CONDITIONS
from bids_decode.settings import Settings

# Events fill a run if they leave less than these shares of its frames, between them and at its ends.
MOST_LEFT_BETWEEN, MOST_LEFT_AT_ENDS = 0.01, 0.15


@dataclass
class TaskEvents:
    """A task's sound runs, and the faults of its other runs' events."""

    runs: list[CheckedRun] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)


def check_tasks(
    tasks: dict[str, TaskEvents], settings: Settings, label_map: LabelMap, problems: Problems
) -> tuple[dict[str, CheckedRun], dict[str, str]]:
    """The usable runs by name, and why each other task is left out.

    A fault in only some of a task's files is an error. A fault of the whole task leaves it out, unless tasks were
    named with --task or no other is usable: then that is an error too.
    """
    faults = {name: fault for name, task in tasks.items() if (fault := _find_fault(name, task, settings, label_map))}
    usable = [task for name, task in tasks.items() if name not in faults]
    for task in usable:
        problems.errors += task.problems.errors
    if settings.selection.task or not any(task.runs for task in usable):
        problems.errors += faults.values()
        if unlabelled := [e for task in tasks.values() for e in task.problems.errors if isinstance(e, NoLabelsError)]:
            for fault in (fault for fault in faults.values() if fault.remedy):
                fault.remedy = ("--label-column", suggest_column(unlabelled))
    gap = settings.labelling.join_gap
    joined = (with_blocks(task.runs, [run.participant for run in task.runs], gap) for task in usable)
    runs = {run.name: run for own in joined for run in _drop_leftover_rest(own, settings)}
    return runs, {f"task-{name}": _explain_left_out(name, fault) for name, fault in faults.items()}


def _explain_left_out(task: str, fault: DataError) -> str:
    call = shlex.join(["--task", task, *fault.remedy])
    return str(fault).removesuffix(".") + (f"\nTo decode it, call again with {call}" if fault.remedy else "")


def _find_fault(name: str, task: TaskEvents, settings: Settings, label_map: LabelMap) -> DataError | None:
    errors = task.problems.errors
    if errors and not task.runs and all(isinstance(error, DataError) for error in errors):
        others = f" The events of all {len(errors)} runs of task {name} have such a fault." if errors[1:] else ""
        fault = DataError(f"{others.strip()} {errors[0]}" if errors[0].remedy else f"{errors[0]}{others}")
        fault.remedy = errors[0].remedy
        return fault
    sources = {label: run.run.events[0] for run in task.runs[::-1] for label in sorted(run.labels)}
    if len(sources) > MAX_CONDITIONS and not settings.decoding.model:
        return DataError(
            f"Task {name} has {len(sources)} states (see {task.runs[0].run.events[0]}); the limit is {MAX_CONDITIONS}. "
            "Choose another --label-column, or merge labels with --label-map."
        )
    misspelt = list(map(str, check_spellings(sources, label_map)))
    return DataError(" ".join(misspelt)) if misspelt else None


def _drop_leftover_rest(runs: list[CheckedRun], settings: Settings) -> list[CheckedRun]:
    """Where events fill the runs, the few frames before and after them would make a state that only tells the time."""
    labels = {label for run in runs for label in run.labels}
    if REST in labels or len(labels) < 2 or settings.decoding.model:
        return runs
    is_held = [run.assign_frames(settings.labelling.nominal_lag) != NO_EVENT for run in runs]
    n_frames, n_left = sum(map(len, is_held)), sum(int((~own).sum()) for own in is_held)
    n_between = sum(int((~np.trim_zeros(own)).sum()) for own in is_held)
    if not n_left or n_between > MOST_LEFT_BETWEEN * n_frames or n_left - n_between > MOST_LEFT_AT_ENDS * n_frames:
        return runs
    note = "events fill the run, so the few frames outside them are not scored"
    return [replace(run, events=[UNKNOWN_BACKGROUND, *(run.events or ())], notes=[*run.notes, note]) for run in runs]
