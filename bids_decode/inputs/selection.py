"""Choosing runs: participants, sessions, tasks and filter files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from bids_decode.errors import MissingInputError, NothingMatchedError, UsageError
from bids_decode.files import read_json
from bids_decode.inputs import hcp
from bids_decode.inputs.datasets import N_LOOKED_AT, list_participants
from bids_decode.inputs.exclusions import find_excluded
from bids_decode.inputs.flavours import Preference, choose_flavour, describe_space, keep_one_copy
from bids_decode.inputs.names import KEYS, RUN_KEYS, identify_run, same
from bids_decode.inputs.pairing import Index
from bids_decode.inputs.run import Run
from bids_decode.lists import abridge, group
from bids_decode.settings.study import Selection

FMRIPREP_KEYS = {"fmap", "bold", "sbref", "flair", "t2w", "t1w", "roi", "pet", "dwi", "asl"}
MOST_LISTED = 12
Filter = dict[str, Any]


@dataclass(frozen=True)
class Chosen:
    """`tested` names the runs that match --test-filter-file, which are never trained on."""

    runs: list[Run]
    space: dict[str, str]
    tested: set[str] | None
    left_out: dict[str, str]


def choose_participants(index: Index, labels: Sequence[str]) -> list[str]:
    wanted = sorted({label.removeprefix("sub-") for label in _split_commas(labels)})
    if missing := sorted(set(wanted) - set(index.participants)):
        raise NothingMatchedError(
            f"No participant {', '.join(missing)} in {index.datasets.preprocessed}; "
            f"it has {abridge(index.participants, MOST_LISTED)}."
        )
    return wanted or index.participants


def choose_runs(index: Index, participants: Sequence[str], selection: Selection, *, preference: Preference) -> Chosen:
    """The task and rest runs of `participants`, one copy of each, all in one space."""
    copies = [run for participant in participants for run in index.list_runs(participant)]
    if index.datasets.is_hcp and not copies:
        raise MissingInputError(
            f"No run in {index.datasets.preprocessed}/<id>/{hcp.RESULTS}. Needed are folders such as tfMRI_WM_LR, "
            "each with <run>.nii.gz or <run>_Atlas[_MSMAll][_hp0_clean...].dtseries.nii. "
            "Runs joined end to end are not read."
        )
    labels = _read_labels(index, copies, selection, preference)
    excluded = find_excluded(selection.exclude, copies, participants, index.participants)
    named = [run for run in copies if run.task in labels.get("task", ())]
    is_rest_only = bool(copies) and all(run.is_rest for run in named or _with_others(index, copies))
    if not is_rest_only or not preference.keeps_rest or any(run.events for run in named):
        decoded = {run.name for run in (named or copies if is_rest_only else named)}
        copies = [
            replace(run, is_rest=False, is_decoded_rest=run.is_rest) if run.name in decoded else run for run in copies
        ]
        is_rest_only = False
    training = read_filter(selection.bids_filter_file)
    filters = [training, read_filter(selection.test_filter_file)] if selection.test_filter_file else [training]
    allowed = [run for run in copies if run.name not in excluded]
    wanted = [
        run
        for run in allowed
        if run.is_rest == is_rest_only and matches(run, labels) and any(matches(run, f) for f in filters)
    ]
    if not wanted:
        names = abridge(sorted({run.name for run in copies}), MOST_LISTED)
        raise NothingMatchedError(f"No task run matches the selection. The runs are {names or 'none'}.")
    flavour = choose_flavour(wanted, selection.space, preference)
    runs = keep_one_copy(wanted, flavour)
    rest = keep_one_copy([run for run in allowed if run.is_rest and not is_rest_only], flavour)
    joined = _find_concatenations(runs + rest)
    runs, people = [run for run in runs if run.name not in joined], {run.participant for run in runs}
    rest = [run for run in rest if run.name not in joined and run.participant in people]

    kept, reason = {run.name for run in runs}, f"it has no copy in {describe_space(runs[0].space)}"
    left_out = {run.name: reason for run in wanted if run.name not in kept}
    left_out |= dict.fromkeys(excluded, "--exclude names it")
    left_out |= dict.fromkeys(joined, "it is other runs joined end to end")
    left_out |= {f"sub-{label}": "no task run is selected" for label in participants if label not in people}
    left_out |= _never_preprocessed(index, participants, copies, labels | training)

    # A filter written for the task runs must not cost anyone their rest.
    narrowed = {key: value for key, value in (labels | training).items() if key != "task"}
    have_match = {run.participant for run in rest if matches(run, narrowed)}
    rest = [run for run in rest if matches(run, narrowed) or run.participant not in have_match]
    tested = {run.name for run in runs if matches(run, filters[1])} if selection.test_filter_file else None
    return Chosen(runs + rest, runs[0].space, tested, left_out)


def _with_others(index: Index, copies: list[Run]) -> Iterator[Run]:
    """A job's own people may lack a task that the study has, so it looks at some others too."""
    return chain(copies, (run for label in index.participants[:N_LOOKED_AT] for run in index.list_runs(label)))


def _read_labels(index: Index, copies: list[Run], selection: Selection, preference: Preference) -> Filter:
    """--task and --session-label as a filter."""
    tasks = [task.removeprefix("task-") for task in _split_commas(selection.task)]
    if not tasks and preference.task and any(run.task == preference.task for run in _with_others(index, copies)):
        tasks = [preference.task]
    sessions = [session.removeprefix("ses-") for session in _split_commas(selection.session_label)]
    labels = {key: wanted for key, wanted in {"task": tasks, "ses": sessions}.items() if wanted}
    # An array job's participant may lack one of several tasks or sessions.
    is_array_job = len({run.participant for run in copies}) == 1 < len(index.participants)
    for key, wanted in labels.items():
        present = sorted({run.entities[key] for run in copies if key in run.entities})
        if (missing := sorted(set(wanted) - set(present))) and (not is_array_job or len(missing) == len(wanted)):
            listed = abridge(present, MOST_LISTED) or "none"
            raise NothingMatchedError(f"No run has {key}-{missing[0]}; there is {listed}.")
    return labels


def _find_concatenations(runs: list[Run]) -> list[str]:
    """XCP-D can write a task's runs once more as one file, named without `dir` and `run`."""
    wholes = {re.sub(r"_(dir|run)-[^_]+", "", run.name) for run in runs if run.entities.keys() & {"dir", "run"}}
    return [run.name for run in runs if run.is_postprocessed and run.name in wholes]


def read_filter(path: Path | None) -> Filter:
    """The `bold` entry of an fMRIPrep filter file, by the entities' keys in file names."""
    if path is None:
        return {}
    content = read_json(path)
    entry = content.get("bold", {})
    if not isinstance(entry, dict) or ("bold" not in content and content.keys() - FMRIPREP_KEYS):
        raise UsageError(f'{path} needs the form {{"bold": {{"direction": "LR"}}}}.')
    entry = {name: value for name, value in entry.items() if name not in ("datatype", "suffix", "extension")}
    if unknown := [name for name in entry if name not in KEYS and name not in KEYS.values()]:
        raise UsageError(f"{path} filters on {', '.join(unknown)}; the entities are {', '.join(KEYS)}.")
    return {KEYS.get(name, name): value for name, value in entry.items()}


def matches(run: Run, wanted: Filter) -> bool:
    return _matches(run.entities | run.space, wanted)


def _matches(entities: dict[str, str], wanted: Filter) -> bool:
    def allows(key: str, value: Any) -> bool:
        if isinstance(value, list):
            return any(allows(key, member) for member in value)
        if value is None:
            return key not in entities
        return key in entities and (value == "*" or same(key, value, entities[key]))

    return all(allows(key, value) for key, value in wanted.items())


def _never_preprocessed(index: Index, participants: Sequence[str], copies: list[Run], wanted: Filter) -> dict[str, str]:
    if index.datasets.raw and len(participants) == len(index.participants):
        participants = list_participants(index.datasets.raw)  # with those on whom preprocessing failed
    known = {identify_run(run.entities) for run in copies}
    used = {path for run in copies for path in (run.raw_bold, *run.events)}
    wanted = {key: value for key, value in wanted.items() if key in RUN_KEYS}
    names, by_person = [], group(copies, lambda run: run.participant)
    for participant in participants:
        files, own = index.list_acquired(participant), by_person.get(participant, [])
        known |= {identify_run(file.entities) for file in files if file.path in used}
        if not files and participant not in index.participants:
            names.append(f"sub-{participant}")
        for file in files:
            # Events that several runs inherit are no run themselves.
            is_shared = file.suffix == "events" and any(file.applies_to(run.entities) for run in own)
            if identify_run(file.entities) not in known and not is_shared and _matches(file.entities, wanted):
                known.add(identify_run(file.entities))
                names.append(file.path.name.rpartition("_")[0])
    return dict.fromkeys(names, "it has no preprocessed image")


def _split_commas(labels: Iterable[str]) -> list[str]:
    return [part for label in labels for part in label.replace(",", " ").split()]
