"""What each model is asked to tell apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from bids_decode.errors import DataError, NothingMatchedError
from bids_decode.events import REST, order_states, qualify
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.participants import read_all_traits, read_trait
from bids_decode.inputs.study import Study
from bids_decode.limits import MAX_STATES
from bids_decode.outputs.decoder import Decoder
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.names import as_label
from bids_decode.pipeline.context import Context
from bids_decode.samples import UNSCORED
from bids_decode.tables import simplify

FEWEST_WITH_TRAIT = 5


class UntrainableError(DataError):
    """A task has too little to train and score a decoder, though its files are sound."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """The runs of one model, with events renamed to its states. `states` is None for a trait.

    trained, tested : names of the runs that train it, and of those that are predicted
    """

    name: str
    entities: dict[str, str]
    runs: list[CheckedRun]
    states: list[str] | None
    targets: dict[str, float]
    trained: set[str]
    tested: set[str]
    notes: list[str] = field(default_factory=list)

    @property
    def tested_runs(self) -> list[CheckedRun]:
        return [run for run in self.runs if run.name in self.tested]

    def label_frames(self, run: CheckedRun, lag: float) -> np.ndarray:
        return np.where(run.usable, 0, UNSCORED) if self.states is None else run.label_frames(self.states, lag)

    def name_order(self, run: CheckedRun) -> str:
        """The same for runs whose states follow one another in the same order."""
        states = set(self.states or ()) - {REST}
        labels = (event.label for event in run.events or () if event.label in states)
        return fingerprint([label for label, _ in groupby(labels)])


def plan_tasks(context: Context, study: Study, applied: Decoder | None) -> list[Task]:
    by_task = defaultdict(list)
    for run in study.runs:
        by_task["all" if context.settings.decoding.across_tasks else run.run.task].append(run)
    return [_plan(context, study, name, runs, applied) for name, runs in sorted(by_task.items())]


def _plan(context: Context, study: Study, name: str, runs: list[CheckedRun], applied: Decoder | None) -> Task:
    decoding, chosen = context.settings.decoding, study.chosen
    variant = as_label(decoding.variant) if decoding.variant else ""
    entities = {"task": name, "desc": f"{decoding.decoder}{variant[:1].upper()}{variant[1:]}"}
    entities |= {"target": as_label(decoding.target)} if decoding.target else {}
    notes = _describe_acquisitions(runs)
    states, targets = None, {}
    if decoding.target:
        targets = _read_targets(context, runs, notes, required=applied is None)
        runs = runs if applied else [run for run in runs if run.participant in targets]
    elif applied and applied.states:
        states = applied.states
        runs = _keep_known([_rename(context, run, set(states)) for run in runs], states, notes)
    else:
        runs = _keep_apart(context, study, runs, notes)
        states = _list_states(context, runs, notes)
    names = {run.name for run in runs}
    tested = names if chosen.tested is None else names & chosen.tested
    trained = names - (chosen.tested or set())
    return Task(
        name=name,
        entities=entities,
        runs=runs,
        states=states,
        targets=targets,
        trained=trained,
        tested=tested,
        notes=notes,
    )


def check_trainable(context: Context, task: Task) -> None:
    if not task.tested or not task.trained:
        raise NothingMatchedError(
            f"--test-filter-file leaves task-{task.name} {len(task.trained)} run(s) to train on and "
            f"{len(task.tested)} to test on. Runs that are tested are never trained on."
        )
    if task.states is None:
        return
    lag, source = context.settings.labelling.nominal_lag, task.runs[0].run.events[0]
    seen = sorted({state for run in task.runs if run.name in task.trained for state in run.count_frames(lag)})
    if len(seen) < 2:
        raise UntrainableError(
            f"Task {task.name} has only the state {', '.join(seen) or 'unknown'} in its frames (see {source}), so "
            "there is nothing to tell apart. Choose another --label-column, or other tasks with --task."
        )
    if len(task.states) > MAX_STATES:
        raise UntrainableError(
            f"Task {task.name} has {len(task.states)} states (see {source}); the limit is {MAX_STATES}. "
            "Choose another --label-column, or merge labels with --label-map."
        )


def _read_targets(
    context: Context, runs: Sequence[CheckedRun], notes: list[str], *, required: bool
) -> dict[str, float]:
    column, people = str(context.settings.decoding.target), sorted({run.participant for run in runs})
    if not required:
        traits = {simplify(name): own for name, own in read_all_traits(context.datasets).items()}
        return {label: value for label, value in traits.get(simplify(column), {}).items() if label in people}
    known = read_trait(context.datasets, column, people)
    targets = {label: known[label] for label in people if label in known}
    if len(targets) < FEWEST_WITH_TRAIT or len(set(targets.values())) < 2:
        raise DataError(
            f"--target {column} has {len(set(targets.values()))} different value(s) among {len(targets)} "
            f"participant(s) in participants.tsv. It needs {FEWEST_WITH_TRAIT} people or more, who differ."
        )
    notes += [f"sub-{label} is left out: their {column} is n/a." for label in people if label not in targets]
    return targets


def _has_task_classes(context: Context) -> bool:
    decoding = context.settings.decoding
    return decoding.across_tasks and decoding.recipe == "paper" and decoding.decoder == "attention4d"


def _rename(context: Context, run: CheckedRun, states: set[str]) -> CheckedRun:
    def rename(label: str | None) -> str | None:
        if label is None or label == REST:
            return label
        if _has_task_classes(context):
            return run.run.task
        return qualify(label, run.run.task, states)

    return replace(run, events=run.events and [replace(event, label=rename(event.label)) for event in run.events])


def _keep_apart(context: Context, study: Study, runs: list[CheckedRun], notes: list[str]) -> list[CheckedRun]:
    """A label that several tasks share is a state of each, unless the label map says that it is one."""
    pairs = {(run.run.task, label) for run in runs for label in run.labels - {REST} - set(study.label_map.values())}
    shared = sorted(label for label, count in Counter(label for _, label in pairs).items() if count > 1)
    if shared and not _has_task_classes(context):
        notes.append(
            f"Several tasks use {', '.join(shared)}. Each task's is its own state; --label-map can merge them."
        )
    return [_rename(context, run, {f"{task}:{label}" for task, label in pairs if label in shared}) for run in runs]


def _list_states(context: Context, runs: Sequence[CheckedRun], notes: list[str]) -> list[str]:
    labels = {label for run in runs for label in run.labels}
    states = {state for run in runs for state in run.count_frames(context.settings.labelling.nominal_lag)}
    if unseen := sorted(labels - states):
        notes.append(f"No usable frame falls in any event of {', '.join(unseen)}, so these are no states.")
    return order_states(states)


def _keep_known(runs: list[CheckedRun], states: Sequence[str], notes: list[str]) -> list[CheckedRun]:
    if unknown := sorted({label for run in runs for label in run.labels} - set(states)):
        notes.append(
            f"The model does not know {', '.join(unknown[:20])}, so those frames, and runs with no other label, are "
            f"predicted but not scored. Its states are {', '.join(states)}; see --label-map and --fine-tune."
        )
    # Scoring rest alone would give a figure that means nothing.
    return [run if run.labels & (set(states) - {REST}) else replace(run, events=None) for run in runs]


def _describe_acquisitions(runs: Sequence[CheckedRun]) -> list[str]:
    notes = []
    facts = [
        {"TR": f"{run.timing.tr:g} s", "denoising": run.denoise, "grid": str(run.header.shape)}
        | {key: run.run.entities.get(key, "") for key in ("ses", "acq", "dir")}
        for run in runs
    ]
    for name in ("TR", "denoising", "grid"):
        if len(values := sorted({own[name] for own in facts})) > 1:
            notes.append(f"The runs differ in {name}: {', '.join(values)}.")
    if len({(run.participant, run.run.scan) for run in runs}) < len(runs):
        notes.append("Some scans come in several reconstructions. Each is scored, and all of a scan share a fold.")
    for name in facts[0]:
        by_task = defaultdict(set)
        for run, own in zip(runs, facts, strict=True):
            by_task[run.run.task].add(own[name])
        if any(first.isdisjoint(second) for first in by_task.values() for second in by_task.values()):
            notes.append(
                f"Task is confounded with {name}: the decoder may tell tasks apart by that, and not by the brain."
            )
    return notes
