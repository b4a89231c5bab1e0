"""From a study's runs to a target for each task."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.events import REST, order_states, qualify
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.participants import fold_text, has_column, read_column
from bids_decode.inputs.study import Study
from bids_decode.lists import abridge, group
from bids_decode.outputs.basis import ALL_TASKS
from bids_decode.outputs.model import StoredModel
from bids_decode.settings import Settings
from bids_decode.targets.base import Target
from bids_decode.targets.conditions import Conditions
from bids_decode.targets.ratings import Ratings
from bids_decode.targets.states import States
from bids_decode.targets.trait import FEWEST_IN_GROUP, Groups, Measure, Trait

NAMES_OF_CONTROLS = re.compile(r"control|ctrl|healthy|^(ctl|hc|td|no|none|false|placebo|sham)$", re.IGNORECASE)
FEW_TRIALS = 10
UNEQUAL_RATIO = 3  # times as many trials in the commonest condition as in the rarest


def plan_targets(study: Study, settings: Settings, applied: StoredModel | None) -> list[Target]:
    """For each task, the question that its design answers best comes first."""
    targets, known = list[Target](), applied.states if applied else None
    if study.is_rest_only and not settings.decoding.trait:
        return []
    for task, runs in sorted(_group_runs(study, settings).items()):
        if settings.decoding.trait:
            targets.append(_plan_trait(study, settings, task, runs, applied))
        elif settings.labelling.rated:
            targets.append(_plan_ratings(study, settings, task, runs))
        elif settings.decoder.sample == "trial":
            targets.append(_plan_conditions(study, settings, task, runs, known))
        elif known or settings.decoding.fold is not None or not (study.is_aligned or len(study.tasks) == 1):
            targets.append(_plan_states(study, settings, task, runs, known))
        else:
            states = _plan_states(study, settings, task, runs, None)
            trials = _plan_conditions(study, settings, task, runs, None)
            targets += [states, trials] if trials.design == "blocks" else [trials, states]
    return targets


def _group_runs(study: Study, settings: Settings) -> dict[str, list[CheckedRun]]:
    """By task. Tasks that are only tested go with those that are only trained on: that is cross-decoding."""
    by_task = group(study.runs, lambda run: ALL_TASKS if settings.decoding.across_tasks else run.run.task)
    tested = study.chosen.tested or set()
    sources = [task for task, runs in sorted(by_task.items()) if not any(run.name in tested for run in runs)]
    goals = [task for task, runs in sorted(by_task.items()) if all(run.name in tested for run in runs)]
    if sources and goals:
        name = "To".join("And".join(task[0].upper() + task[1:] for task in own) for own in (sources, goals))
        by_task[sources[0][0] + name[1:]] = [run for task in sources + goals for run in by_task.pop(task)]
    return by_task


def _describe(study: Study, settings: Settings, task: str, runs: list[CheckedRun]) -> dict[str, Any]:
    """The fields that all targets have."""
    names, chosen = {run.name for run in runs}, study.chosen.tested
    return {
        "task": task,
        "runs": runs,
        "trained": names - (chosen or set()),
        "tested": names if chosen is None else names & chosen,
        "lag": settings.labelling.nominal_lag,
        "is_raw": settings.decoder.reads_volumes and settings.decoding.recipe == "paper",
    }


def _plan_trait(
    study: Study, settings: Settings, task: str, runs: list[CheckedRun], applied: StoredModel | None
) -> Trait:
    decoding, datasets, notes = settings.decoding, study.index.datasets, _compare_runs(runs)
    column, people = str(decoding.target), sorted({run.participant for run in runs})
    if applied:  # a stored model also predicts people whose trait is unknown
        known = read_column(datasets, column, ()) if has_column(datasets, column) else {}
        groups = applied.options.get("groups")
        spellings = {fold_text(name): name for name in groups or ()}
        values = {own: spellings.get(fold_text(str(known[own])), known[own]) for own in people if own in known}
        observed = {own: v for own, v in values.items() if (v in groups if groups else isinstance(v, float))}
        if others := sorted({str(values[own]) for own in values.keys() - observed.keys()}):
            notes.append(f"The model does not know {column} {abridge(others)}, so those people are not scored.")
        fields = _describe(study, settings, task, runs)
        fields |= {"notes": notes, "column": column, "observed": observed}
        return Groups(**fields, groups=groups) if groups else Measure(**fields)
    table = pd.DataFrame(
        {name: pd.Series(read_column(datasets, name, people)) for name in (column, *decoding.covariates)}
    )
    table = table.reindex(people)
    for label, row in table[table.isna().any(axis=1)].iterrows():
        notes.append(f"sub-{label} is left out: their {row.index[row.isna()][0]} is n/a.")
    table = table.dropna()
    is_text = any(isinstance(value, str) for value in table[column])
    if is_text and (rare := [name for name, n in table[column].value_counts().items() if n < FEWEST_IN_GROUP]):
        notes.append(f"The people whose {column} is {abridge(rare)} are left out: a group needs {FEWEST_IN_GROUP}.")
        table = table[~table[column].isin(rare)]
    fields = _describe(study, settings, task, [run for run in runs if run.participant in table.index])
    fields |= {"notes": notes, "column": column, "observed": table[column].to_dict()}
    if decoding.covariates and len(table):
        design = pd.get_dummies(table[list(decoding.covariates)].infer_objects(), drop_first=True).to_numpy(float)
        design = np.column_stack([np.ones(len(table)), design])
        fields["covariates"] = dict(zip(table.index, design, strict=True))
    # Controls come first, as the second of two groups is the positive one.
    groups = sorted(set(table[column]), key=lambda name: (not NAMES_OF_CONTROLS.search(name), name)) if is_text else []
    return Groups(**fields, groups=groups) if is_text else Measure(**fields)


def _plan_states(
    study: Study, settings: Settings, task: str, runs: list[CheckedRun], known: list[str] | None
) -> States:
    lag, notes = settings.labelling.nominal_lag, _compare_runs(runs)
    # The paper's 4D decoder tells the tasks themselves apart.
    if settings.decoding.across_tasks and settings.decoding.recipe == "paper" and settings.decoder.reads_volumes:
        runs = list(map(_name_after_task, runs))
    else:
        apart = known or _keep_apart(study, runs, notes)
        runs = [_qualify(run, apart) for run in runs]
    labels = {label for run in runs for label in run.labels}
    states = known or order_states({state for run in runs for state in run.count_frames(lag)})
    if others := sorted(labels - set(states)):
        notes.append(
            f"The model does not know {abridge(others)}, so those frames, and runs with no other label, are "
            f"predicted but not scored. Its states are {', '.join(states)}; see --label-map and --fine-tune."
            if known
            else f"No usable frame falls in any event of {', '.join(others)}, so these are no states."
        )
    if known:  # scoring rest alone would give a figure that means nothing
        runs = [run if run.labels & (set(known) - {REST}) else replace(run, events=None) for run in runs]
    chooses_lag = settings.labelling.lag == "auto"
    # Whatever is chosen or learned beforehand on the whole run would have seen each stretch of it.
    rules_out_stretches = known or chooses_lag or settings.decoding.fine_tune or settings.sequence.search
    fields = _describe(study, settings, task, runs)
    fields["splits_in_time"] = len(runs) == 1 and not rules_out_stretches
    return States(**fields, chooses_lag=chooses_lag, notes=notes, states=states)


def _plan_conditions(
    study: Study, settings: Settings, task: str, runs: list[CheckedRun], known: list[str] | None
) -> Conditions:
    notes = _compare_runs(runs)
    apart = known or _keep_apart(study, runs, notes)
    runs = [_qualify(run, apart) for run in [run for run in runs if run.trials] or runs]
    counts = Counter(str(trial.label) for run in runs for trial in run.trials)
    fields = _describe(study, settings, task, runs)
    states = known or order_states(_find_recurring(runs, fields["trained"]))
    if others := order_states(counts.keys() - set(states)):
        cause = "The model does not know" if known else "Training and test cannot both have"
        notes.append(f"{cause} {abridge(others)}, so those trials are modelled but not scored.")
    if rare := [state for state in states if 0 < counts[state] < FEW_TRIALS < max(counts.values())]:
        notes.append(f"There are fewer than {FEW_TRIALS} trials of {abridge(rare)}, so their recall is rough.")
    if (sizes := [counts[state] for state in states if counts[state]]) and max(sizes) >= UNEQUAL_RATIO * min(sizes):
        notes.append(f"The conditions have {min(sizes)} to {max(sizes)} trials. The trial decoder weighs them alike.")
    is_clean = not (settings.decoding.causal or settings.choose_features(study.format) == "clips")
    fields |= {"notes": notes, "splits_in_time": len(runs) == 1 and not known}
    return Conditions(**fields, states=states, conditions=states, is_clean=is_clean)


def _plan_ratings(study: Study, settings: Settings, task: str, runs: list[CheckedRun]) -> Ratings:
    conditions = order_states({str(trial.label) for run in runs for trial in run.trials})
    in_time = len(runs) == 1 and not settings.decoding.model
    fields = _describe(study, settings, task, runs)
    fields |= {"notes": _compare_runs(runs), "splits_in_time": in_time}
    return Ratings(**fields, column=str(settings.labelling.rated), conditions=conditions)


def _find_recurring(runs: list[CheckedRun], trained: set[str]) -> set[str]:
    """The conditions that train a model and come again in another person or, failing that, another run or trial."""
    n_people, places, taught = len({run.participant for run in runs}), defaultdict(set), set()
    for run in runs:
        for trial in run.trials:
            places[str(trial.label)].add(run.participant if n_people > 1 else run.run.scan if runs[1:] else trial.onset)
            taught |= {str(trial.label)} if trial.trains and run.name in trained else set()
    return {label for label in taught if len(places[label]) > 1}


def _name_after_task(run: CheckedRun) -> CheckedRun:
    return run.relabel(lambda _: run.run.task)


def _qualify(run: CheckedRun, apart: Collection[str]) -> CheckedRun:
    return run.relabel(lambda event: qualify(str(event.label), run.run.task, apart))


def _keep_apart(study: Study, runs: list[CheckedRun], notes: list[str]) -> set[str]:
    """`task:label` for each label that several tasks share. They are separate states, unless the map merges them."""
    trained = [run for run in runs if run.name not in (study.chosen.tested or ())]
    pairs = {(run.run.task, label) for run in trained for label in run.labels - {REST} - set(study.label_map.values())}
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
