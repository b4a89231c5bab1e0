"""The chosen runs of a study, checked."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from tqdm import tqdm

from bids_decode.errors import DataError, MissingInputError, NothingMatchedError, UserError
from bids_decode.inputs.columns import check_rules
from bids_decode.inputs.events import LabelMap, read_events_table
from bids_decode.inputs.flavours import UNALIGNED, Preference, space_name
from bids_decode.inputs.inspection import CheckedRun, inspect_run
from bids_decode.inputs.pairing import Index
from bids_decode.inputs.problems import Problems, list_reasons
from bids_decode.inputs.selection import Chosen, choose_runs
from bids_decode.inputs.tasks import TaskEvents, check_tasks
from bids_decode.lists import group
from bids_decode.settings import Settings
from bids_decode.settings.study import Labelling
from bids_decode.spaces.formats import format_of
from bids_decode.spaces.header import Header
from bids_decode.spaces.parcels import ParcelSpace

AFFINE_TOLERANCE = 0.01  # mm


@dataclass(frozen=True)
class Study:
    """The runs that passed the checks.

    tasks : the runs to decode, by participant; in a study of rest alone, its rest runs
    network_runs : the runs that each participant's networks come from
    left_out : the reason for each run or participant that is not used
    """

    index: Index
    chosen: Chosen
    label_map: LabelMap
    tasks: dict[str, list[CheckedRun]]
    network_runs: dict[str, list[CheckedRun]]
    left_out: dict[str, str]

    def of(self, participants: Sequence[str]) -> Self:
        kept = set(participants)
        tasks, network_runs = ({k: v for k, v in runs.items() if k in kept} for runs in (self.tasks, self.network_runs))
        return replace(self, tasks=tasks, network_runs=network_runs)

    @property
    def runs(self) -> list[CheckedRun]:
        return [run for own in self.tasks.values() for run in own]

    @property
    def is_rest_only(self) -> bool:
        return self.chosen.runs[0].is_rest

    @property
    def format(self) -> str:
        return format_of(self.chosen.runs[0].bold[0])

    @property
    def space_name(self) -> str:
        cohort = self.chosen.space.get("cohort")
        return space_name(self.chosen.space) + (f"+{cohort}" if cohort else "")

    @property
    def is_aligned(self) -> bool:
        return self.format == "parcels" or self.space_name not in UNALIGNED


def check_study(
    index: Index,
    participants: Sequence[str],
    settings: Settings,
    *,
    label_map: LabelMap,
    preference: Preference,
    problems: Problems,
) -> Study:
    """Inspect the selected runs of `participants`. Faults go to `problems`, and those runs are not listed."""
    chosen = choose_runs(index, participants, settings.selection, preference=preference)
    with_networks = settings.choose_features(format_of(chosen.runs[0].bold[0])) == "networks"
    is_rest_only = chosen.runs[0].is_rest
    reads_events = settings.decoder.sample == "trial" or not (settings.decoding.model or settings.decoding.trait)
    events_needed = reads_events and not is_rest_only
    is_whole = len(participants) == len(index.participants) or len(participants) > 1
    has_events = any(run.events for run in chosen.runs if not run.is_rest)
    if events_needed and not has_events and (is_whole or not index.datasets.raw):
        problems.errors.append(_explain_no_events(index, chosen))
    if len(participants) == len(index.participants):
        problems.errors += _check_patterns(chosen, settings.labelling)
    left_out, kept, by_task = dict(chosen.left_out), list[CheckedRun](), defaultdict[str, TaskEvents](TaskEvents)
    for run in tqdm(chosen.runs, desc="Checking runs", delay=2, leave=False, disable=None):
        if run.is_rest and not (with_networks or is_rest_only):
            continue
        task = by_task[run.task]
        checked = inspect_run(run, settings, label_map=label_map, problems=problems, event_problems=task.problems)
        if checked and (reason := checked.left_out or (events_needed and _lacks_events(checked))):
            left_out[run.name] = reason
        elif checked:
            (kept if run.is_rest else task.runs).append(checked)
    usable, unusable = check_tasks(by_task, settings, label_map, problems)
    kept += [usable[run.name] for run in chosen.runs if run.name in usable]
    left_out |= unusable
    tasks, rest = (group_by_participant([run for run in kept if run.run.is_rest == flag]) for flag in (False, True))
    tasks = rest if is_rest_only else tasks
    network_runs = {label: rest.get(label, own) for label, own in tasks.items()} if with_networks else {}
    is_fitted = not (settings.features.template and settings.networks.network_fit == "group")
    if with_networks and is_fitted and settings.decoding.causal:
        for label in [label for label in tasks if label not in rest]:
            first = tasks[label][0].run.scan
            network_runs[label] = [run for run in tasks[label] if run.run.scan == first]
            tasks[label] = [run for run in tasks[label] if run.run.scan != first]
            left_out |= {
                run.name: "with --causal and no separate rest run, it gives the networks" for run in network_runs[label]
            }
    tasks = {label: own for label, own in tasks.items() if own}
    if not tasks and not problems.errors:
        kind = DataError if is_whole else NothingMatchedError
        problems.errors.append(kind(f"No run is left to decode:{list_reasons(left_out)}"))
    network_runs = {label: own for label, own in network_runs.items() if label in tasks}
    study = Study(index, chosen, label_map, tasks, network_runs, left_out)
    if is_whole and settings.labelling.test_select and not problems.errors:
        problems.errors += _check_selections(study.runs)
    for own in (runs := study.runs):
        with problems.collect():
            ParcelSpace(runs[0].header.names).check_names(own.run.bold[0], own.header.names)
    for label in tasks:
        problems.errors += _compare_grids([*tasks[label], *network_runs.get(label, ())])
    return study


def _lacks_events(checked: CheckedRun) -> str | None:
    if checked.run.is_rest or checked.events is not None:
        return None
    if checked.rows and not any(row.is_selected for row in checked.rows):
        return f"no row of {checked.run.events[0].name} matches --select"
    return f"{checked.run.events[0].name} has no labelled event" if checked.run.events else "it has no events file"


def _check_patterns(chosen: Chosen, labelling: Labelling) -> Iterator[UserError]:
    if labelling.select or labelling.test_select:
        with contextlib.suppress(UserError):  # a file that cannot be read is reported with its run
            tables = list(map(read_events_table, dict.fromkeys(run.events for run in chosen.runs if run.events)))
            yield from check_rules(tables, "--select", labelling.select)
            yield from check_rules(tables, "--test-select", labelling.test_select)


def _check_selections(runs: list[CheckedRun]) -> Iterator[UserError]:
    trials = [trial for run in runs for trial in run.trials]
    n_trained, n_tested = sum(trial.trains for trial in trials), sum(trial.tests for trial in trials)
    if not (n_trained and n_tested):
        yield NothingMatchedError(
            f"--select and --test-select leave {n_trained} trial(s) to train on and {n_tested} to test on. "
            "Rows that are tested are never trained on."
        )


def _explain_no_events(index: Index, chosen: Chosen) -> MissingInputError:
    if index.datasets.is_hcp:
        return MissingInputError("No events for the task runs: their folders have no EVs/*.txt. Download those too.")
    raw, name = index.datasets.raw, chosen.runs[0].name
    unfound = "the preprocessed dataset has none, and no raw dataset was found"
    where = f"{raw} has none such as {name}_events.tsv" if raw else unfound
    return MissingInputError(f"No events for the task runs: {where}. Name the raw dataset with --raw.")


def group_by_participant(runs: Sequence[CheckedRun]) -> dict[str, list[CheckedRun]]:
    return group(runs, lambda run: run.participant)


def _same_grid(first: Header, second: Header) -> bool:
    if first.affine is None or second.affine is None:
        return True
    return first.shape == second.shape and np.allclose(first.affine, second.affine, atol=AFFINE_TOLERANCE)


def _compare_grids(runs: list[CheckedRun]) -> Iterator[DataError]:
    """An error for each of one person's runs that is in native space and on another grid than the first."""
    for run in runs:
        if "space" not in run.run.space and not _same_grid(run.header, runs[0].header):
            yield DataError(
                f"{run.run.bold[0]} is in native space, on another grid than {runs[0].name}, "
                "so the two are not aligned. Choose a --space such as T1w."
            )
