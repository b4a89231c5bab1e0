"""From a study's runs to a target for each task."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bids_decode.events import REST, order_states, qualify
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study
from bids_decode.outputs.basis import ALL_TASKS
from bids_decode.settings import Settings
from bids_decode.targets.base import Target
from bids_decode.targets.states import States
from bids_decode.targets.trait import Trait, read_observed


def plan_targets(study: Study, settings: Settings, known: list[str] | None) -> list[Target]:
    """`known` are the states of a model that is applied."""
    by_task = defaultdict(list)
    for run in study.runs:
        by_task[ALL_TASKS if settings.decoding.across_tasks else run.run.task].append(run)
    if settings.decoding.target:
        return [_plan_trait(study, settings, task, runs) for task, runs in sorted(by_task.items())]
    return [_plan_states(study, settings, task, runs, known) for task, runs in sorted(by_task.items())]


def _divide(study: Study, runs: list[CheckedRun]) -> dict[str, Any]:
    names, chosen = {run.name for run in runs}, study.chosen.tested
    return {"runs": runs, "trained": names - (chosen or set()), "tested": names if chosen is None else names & chosen}


def _plan_trait(study: Study, settings: Settings, task: str, runs: list[CheckedRun]) -> Trait:
    column, people, notes = str(settings.decoding.target), sorted({r.participant for r in runs}), _compare_runs(runs)
    observed = read_observed(study.index.datasets, column, people, required=not settings.decoding.model)
    if not settings.decoding.model:
        notes += [f"sub-{label} is left out: their {column} is n/a." for label in people if label not in observed]
        runs = [run for run in runs if run.participant in observed]
    lag = settings.labelling.nominal_lag
    return Trait(task=task, **_divide(study, runs), lag=lag, notes=notes, column=column, observed=observed)


def _plan_states(
    study: Study, settings: Settings, task: str, runs: list[CheckedRun], known: list[str] | None
) -> States:
    lag, notes = settings.labelling.nominal_lag, _compare_runs(runs)
    # The paper's 4D decoder tells the tasks themselves apart.
    if settings.decoding.across_tasks and settings.decoding.recipe == "paper" and settings.decoder.reads_volumes:
        runs = [_rename(run, dict.fromkeys(run.labels - {REST}, run.run.task)) for run in runs]
    else:
        apart = set(known or _keep_apart(study, runs, notes))
        runs = [_rename(run, {label: qualify(label, run.run.task, apart) for label in run.labels}) for run in runs]
    labels = {label for run in runs for label in run.labels}
    states = known or order_states({state for run in runs for state in run.count_frames(lag)})
    if others := sorted(labels - set(states)):
        notes.append(
            f"The model does not know {', '.join(others[:20])}, so those frames, and runs with no other label, are "
            f"predicted but not scored. Its states are {', '.join(states)}; see --label-map and --fine-tune."
            if known
            else f"No usable frame falls in any event of {', '.join(others)}, so these are no states."
        )
    if known:  # scoring rest alone would give a figure that means nothing
        runs = [run if run.labels & (set(known) - {REST}) else replace(run, events=None) for run in runs]
    chooses_lag = settings.labelling.lag == "auto"
    return States(task=task, **_divide(study, runs), lag=lag, chooses_lag=chooses_lag, notes=notes, states=states)


def _rename(run: CheckedRun, states: dict[str, str]) -> CheckedRun:
    events = run.events and [replace(e, label=e.label and states.get(e.label, e.label)) for e in run.events]
    return replace(run, events=events)


def _keep_apart(study: Study, runs: list[CheckedRun], notes: list[str]) -> set[str]:
    """A label that several tasks share is a state of each, unless the label map says that it is one."""
    pairs = {(run.run.task, label) for run in runs for label in run.labels - {REST} - set(study.label_map.values())}
    shared = sorted(label for label, count in Counter(label for _, label in pairs).items() if count > 1)
    if shared:
        notes.append(
            f"Several tasks use {', '.join(shared)}. Each task's is its own state; --label-map can merge them."
        )
    return {f"{task}:{label}" for task, label in pairs if label in shared}


def _compare_runs(runs: Sequence[CheckedRun]) -> list[str]:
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
