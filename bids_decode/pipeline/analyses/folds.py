"""Which model predicts each run: never one that has seen its person."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from scipy.cluster.hierarchy import DisjointSet

from bids_decode.decoders.units import assign_folds
from bids_decode.errors import UsageError
from bids_decode.evaluation.splits import Split, list_splits
from bids_decode.inputs.participants import read_groups
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.model import Member, StoredModel
from bids_decode.pipeline.analyses.identity import Identities, identify_events, identify_files
from bids_decode.targets.base import Target, UntrainableError

NEVER_HELD_OUT = -1


@dataclass(frozen=True, kw_only=True)
class Folds:
    """By run name: the `unit` that is kept together, and the `fold` that holds it out.

    splits : one for each model, the final one last
    unscored : runs that every model has seen
    """

    unit: dict[str, str]
    fold: dict[str, int]
    split_by: str
    splits: list[Split]
    unscored: set[str] = field(default_factory=set)
    members: list[Member] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def held_out(self) -> list[Split]:
        return [split for split in self.splits if split.test]


def _name_units(identities: Identities, target: Target) -> tuple[dict[str, str], str]:
    """Each run's unit, and what kind of unit that is."""
    people, column = sorted({run.participant for run in target.runs}), identities.group_column
    groups = read_groups(identities.store.datasets, column, people) if column else {}
    if len(people) == 1:
        return {run.name: run.run.scan for run in target.runs}, "run"
    units = {run.name: groups.get(run.participant) or f"sub-{run.participant}" for run in target.runs}
    return units, column or "participant"


def split_for_training(identities: Identities, target: Target, *, n_folds: int, seed: int) -> Folds:
    """With a source to fine-tune, its people keep the folds that never saw them."""
    units, split_by = _name_units(identities, target)
    units, notes = _join_copies(identities, target, units, split_by)
    trained, tested = ({units[name] for name in names} for names in (target.trained, target.tested))
    if target.splits_in_time:
        members = _list_members(identities, target, dict.fromkeys(units, NEVER_HELD_OUT), split_by)
        whole = Split(0, train=list(units), test=list(units))
        return Folds(unit=units, fold=dict.fromkeys(units, 0), split_by=split_by, splits=[whole], members=members)
    if len(trained) < 2 and trained & tested:
        raise UntrainableError(
            f"Task {target.task} has one {split_by} to train on ({target.runs[0].run.bold[0].name}), so nothing can "
            "be held out to score a decoder. It needs two participants, or two runs of one, that are not copies."
        )
    if not (trained & tested or target.scores_training_runs):
        n_folds = 1  # one model learns from all the training runs
    n_used = min(n_folds, len(trained))
    fresh = assign_folds(set(units.values()) - trained, n_used, seed=seed)
    if n_used > 1:
        fresh |= assign_folds(trained, n_used, seed=seed, strata=target.stratify(units))
    else:
        fresh |= dict.fromkeys(trained, NEVER_HELD_OUT)
    by_unit, starts, inherited = fresh, dict[int, int](), list[Member]()
    if identities.source:
        by_unit, starts, inherited = _inherit_folds(identities, target, identities.source, units, fresh)
        notes += identities.people[1]
    fold = {name: by_unit[unit] for name, unit in units.items()}
    splits = list_splits(fold, target.trained)
    if len(splits) != n_folds:
        too_few = f"there are only {n_used} to split by {split_by}"
        cause = too_few if by_unit == fresh else "they follow the source model's"
        notes.append(f"{len(splits)} folds are used and not {n_folds}, as {cause}.")
    notes += target.list_gaps(splits)
    splits.append(Split(0, train=[name for name in fold if name in target.trained], test=[]))
    splits = [replace(split, start=starts.get(split.fold, 0)) for split in splits]
    members = _list_members(identities, target, fold, split_by) + inherited
    return Folds(unit=units, fold=fold, split_by=split_by, splits=splits, members=members, notes=notes)


def _join_copies(
    identities: Identities, target: Target, units: dict[str, str], split_by: str
) -> tuple[dict[str, str], list[str]]:
    """Versions of a scan share a fold, or one would be scored by a model trained on it.

    People who share a scan of any task are one person.
    """
    by_person = {} if split_by == "run" else {run.participant: units[run.name] for run in target.runs}
    joined, notes = DisjointSet(sorted(set(units.values()))), []
    for first, second in identities.copies:
        pair = [units.get(run.name) or by_person.get(run.participant) for run in (first, second)]
        if all(pair) and joined.merge(*pair):
            notes.append(f"{second.name} is a copy or a version of {first.name}; they are kept in one fold.")
    return {name: joined[unit] for name, unit in units.items()}, notes


def _inherit_folds(
    identities: Identities, target: Target, source: StoredModel, units: dict[str, str], fresh: dict[str, int]
) -> tuple[dict[str, int], dict[int, int], list[Member]]:
    """Each unit's fold, the source fold that each new model starts from, and whom it has seen through that.

    `fresh` are the folds that the units would have with no source.
    """
    seen = defaultdict(set)
    for run in target.runs:
        for member in identities.find_seen(run):
            seen[units[run.name]].add(member.fold)
    if clash := next((unit for unit, folds in seen.items() if len(folds) > 1 or None in folds), None):
        raise UsageError(
            f"Every model to fine-tune has seen {clash}, or part of it. Leave it out, or train from scratch."
        )
    folds = {unit: own.pop() or 0 for unit, own in seen.items()}
    if len(shared := set(folds.values())) <= 1:
        # One source model saw none of them, so every new model starts from it.
        start = max(shared, default=0)
        members = [replace(member, fold=None) for member in source.members if member.fold != start]
        return fresh, dict.fromkeys([0, *fresh.values()], start), members
    for unit in sorted(fresh.keys() - folds.keys()):
        folds[unit] = min(sorted(shared), key=Counter(folds.values()).__getitem__)
    members = [member if member.fold in shared else replace(member, fold=None) for member in source.members]
    return folds, {fold: fold for fold in shared}, members


def _list_members(identities: Identities, target: Target, folds: dict[str, int], split_by: str) -> list[Member]:
    store, study = identities.store, identities.study
    name = store.datasets.identify() or fingerprint(sorted(map(store.identify, target.runs)))
    members = {}
    for run in target.runs:
        scan, fold = run.run.scan if split_by == "run" else None, folds[run.name]
        if (run.participant, scan) in members:
            continue
        own = [other for other in study.tasks[run.participant] if scan in (None, other.run.scan)]
        members[run.participant, scan] = Member(
            study=name,
            participant=run.participant,
            scan=scan,
            files=identify_files(store, own if scan else own + study.network_runs.get(run.participant, [])),
            fold=None if fold == NEVER_HELD_OUT else fold,
            events=identify_events(store, own),
            signatures=identities.list_signatures(own),
        )
    return list(members.values())


def split_for_applying(identities: Identities, target: Target, model: StoredModel) -> Folds:
    """The fold model of each person whom `model` has seen, and the final one for others."""
    basis, (people, notes) = model.basis, identities.people
    strangers = [run.participant for run in target.runs if not people[run.participant]]
    if strangers and not (identities.study.is_aligned or basis.is_per_person):
        raise UsageError(
            f"The model's {basis.kind} lie in one person's own {basis.space_name} space, and no file shows that "
            f"sub-{strangers[0]} is that person. Brains that are not aligned cannot share a model."
        )
    seen = {run.name: {member.fold for member in identities.find_seen(run)} for run in target.runs}
    unscored = {name for name, folds in seen.items() if len(folds) > 1 or None in folds}
    notes = notes + [f"{name} is predicted but not scored: every fold model has seen it." for name in sorted(unscored)]
    fold = {name: 0 if name in unscored else max(filter(None, folds), default=0) for name, folds in seen.items()}
    units, split_by = _name_units(identities, target)
    return Folds(unit=units, fold=fold, split_by=split_by, splits=list_splits(fold, ()), unscored=unscored, notes=notes)
