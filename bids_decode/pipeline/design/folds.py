"""Which model predicts each run: never one that has seen its person."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from scipy.cluster.hierarchy import DisjointSet

from bids_decode.decoders.units import assign_folds
from bids_decode.errors import UsageError
from bids_decode.inputs.participants import read_groups
from bids_decode.outputs.decoder import Decoder, Member
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.pipeline.context import Context
from bids_decode.pipeline.design.identity import Identities, list_events, list_files
from bids_decode.pipeline.design.lineage import Lineage, inherit_folds
from bids_decode.pipeline.design.tasks import Task, UntrainableError

NEVER_HELD_OUT = -1


@dataclass(frozen=True, kw_only=True)
class Folds:
    """By run name: the `unit` that is kept together, and the `fold` that holds it out (0 for the final model).

    unscored : runs that every model has seen
    starts : the fold of the source that each model is fine-tuned from, where that is not the final one
    """

    unit: dict[str, str]
    fold: dict[str, int]
    split_by: str
    unscored: set[str] = field(default_factory=set)
    starts: dict[int, int] = field(default_factory=dict)
    members: list[Member] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def numbers(self) -> list[int]:
        return sorted(set(self.fold.values()) - {NEVER_HELD_OUT})


def name_units(context: Context, task: Task) -> tuple[dict[str, str], str]:
    """Each run's unit, and what kind of unit that is."""
    people, column = sorted({run.participant for run in task.runs}), context.settings.decoding.group_column
    groups = read_groups(context.datasets, column, people) if column else {}
    if len(people) == 1:
        return {run.name: run.run.scan for run in task.runs}, "run"
    units = {run.name: groups.get(run.participant) or f"sub-{run.participant}" for run in task.runs}
    return units, column or "participant"


def count_folds(context: Context, task: Task, units: dict[str, str], split_by: str) -> int:
    """One only where a single unit trains and others are tested."""
    trained, tested = ({units[name] for name in names} for names in (task.trained, task.tested))
    if len(trained) < 2 and trained & tested:
        raise UntrainableError(
            f"Task {task.name} has one {split_by} to train on ({task.runs[0].run.bold[0].name}), so nothing can be "
            "held out to score a decoder. It needs two participants, or two runs of one, that are not copies."
        )
    return min(context.settings.decoding.folds, len(trained))


def split(identities: Identities, task: Task) -> Folds:
    """Folds for training. With a source to fine-tune, its people keep the folds that never saw them."""
    context, source = identities.context, identities.source
    decoding = context.settings.decoding
    units, split_by = name_units(context, task)
    units, notes = _join_copies(identities, task, units, split_by)
    n_folds, trained = count_folds(context, task, units, split_by), {units[name] for name in task.trained}
    by_unit = assign_folds(set(units.values()) - trained, n_folds, seed=decoding.random_seed)
    by_unit |= (
        assign_folds(trained, n_folds, seed=decoding.random_seed)
        if n_folds > 1
        else dict.fromkeys(trained, NEVER_HELD_OUT)
    )
    lineage = inherit_folds(identities, task, source, units, by_unit) if source else Lineage(by_unit)
    folds = Folds(unit=units, fold={name: lineage.folds[unit] for name, unit in units.items()}, split_by=split_by)
    if len(folds.numbers) != decoding.folds:
        cause = (
            "they follow the source model's"
            if lineage.folds != by_unit
            else f"there are only {n_folds} to split by {split_by}"
        )
        notes.append(f"{len(folds.numbers)} folds are used and not {decoding.folds}, as {cause}.")
    members = _list_members(identities, task, folds) + lineage.members
    notes += lineage.notes + _find_absent_states(context, task, folds)
    return replace(folds, starts=lineage.starts, members=members, notes=notes)


def _join_copies(
    identities: Identities, task: Task, units: dict[str, str], split_by: str
) -> tuple[dict[str, str], list[str]]:
    """Versions of a scan share a fold, or one would be scored by a model trained on it.

    People who share a scan of any task are one person.
    """
    by_person = {} if split_by == "run" else {run.participant: units[run.name] for run in task.runs}
    joined, notes = DisjointSet(sorted(set(units.values()))), []
    for first, second in identities.copies:
        pair = [units.get(run.name) or by_person.get(run.participant) for run in (first, second)]
        if all(pair) and joined.merge(*pair):
            notes.append(f"{second.name} is a copy or a version of {first.name}; they are kept in one fold.")
    return {name: joined[unit] for name, unit in units.items()}, notes


def _list_members(identities: Identities, task: Task, folds: Folds) -> list[Member]:
    context, study = identities.context, identities.study
    name = context.datasets.identify() or fingerprint(sorted(map(context.identify, task.runs)))
    members = {}
    for run in task.runs:
        scan, fold = run.run.scan if folds.split_by == "run" else None, folds.fold[run.name]
        if (run.participant, scan) in members:
            continue
        own = [other for other in study.tasks[run.participant] if scan in (None, other.run.scan)]
        files = list_files(context, own if scan else own + study.network_runs.get(run.participant, []))
        members[run.participant, scan] = Member(
            study=name,
            participant=run.participant,
            scan=scan,
            files=files,
            fold=None if fold == NEVER_HELD_OUT else fold,
            events=list_events(context, own),
            signatures=identities.list_signatures(own),
        )
    return list(members.values())


def _people(task: Task) -> Iterable[str]:
    return dict.fromkeys(run.participant for run in task.runs)


def _find_absent_states(context: Context, task: Task, folds: Folds) -> list[str]:
    if task.states is None:
        return []
    lag, found_in = context.settings.labelling.nominal_lag, {state: set[int]() for state in task.states}
    for run in task.runs:
        for state in run.count_frames(lag) if run.name in task.trained else ():
            found_in[state].add(folds.fold[run.name])
    return [
        f"{state} is missing from the training runs of {f'fold {min(own)}' if own else 'every fold'}, "
        f"so its frames there count as errors."
        for state, own in found_in.items()
        if len(own) < 2 and NEVER_HELD_OUT not in own
    ]


def assign(identities: Identities, task: Task, model: Decoder) -> Folds:
    """For applying `model`: the fold model of each person whom it has seen, and the final one for others."""
    study, basis, (people, notes) = identities.study, model.basis, identities.people
    if basis.kind != "clips" and not study.is_aligned and (other := [p for p in _people(task) if not people[p]]):
        raise UsageError(
            f"The model's {basis.kind} lie in one person's own {basis.space_name} space, and no file shows that "
            f"sub-{other[0]} is that person. Brains that are not aligned cannot share a model."
        )
    seen = {run.name: {m.fold for m in identities.find_seen(run)} for run in task.runs}
    unscored = {name for name, folds in seen.items() if len(folds) > 1 or None in folds}
    notes = notes + [f"{name} is predicted but not scored: every fold model has seen it." for name in sorted(unscored)]
    fold = {name: 0 if name in unscored else max(filter(None, folds), default=0) for name, folds in seen.items()}
    units, split_by = name_units(identities.context, task)
    return Folds(unit=units, fold=fold, split_by=split_by, unscored=unscored, notes=notes)
