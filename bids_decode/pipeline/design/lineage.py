"""Folds for fine-tuning: each starts from a source model that never saw its test people."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from bids_decode.errors import UsageError
from bids_decode.outputs.decoder import Decoder, Member
from bids_decode.pipeline.design.identity import Identities
from bids_decode.pipeline.design.tasks import Task


@dataclass(frozen=True)
class Lineage:
    """folds : by unit
    starts : the source fold that each new model starts from, where that is not the final one
    members : whom the new model has seen through its source
    """

    folds: dict[str, int]
    starts: dict[int, int] = field(default_factory=dict)
    members: list[Member] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def inherit_folds(
    identities: Identities, task: Task, source: Decoder, units: dict[str, str], fresh: dict[str, int]
) -> Lineage:
    """`units` gives each run's unit, and `fresh` the folds that they would have with no source."""
    seen, notes = defaultdict(set), identities.people[1]
    for run in task.runs:
        for member in identities.find_seen(run):
            seen[units[run.name]].add(member.fold)
    if clash := next((unit for unit, folds in seen.items() if len(folds) > 1 or None in folds), None):
        raise UsageError(
            f"Every model to fine-tune has seen {clash}, or part of it. Leave it out, or train from scratch."
        )
    fixed = {unit: folds.pop() or 0 for unit, folds in seen.items()}
    if len(shared := set(fixed.values())) <= 1:
        # One source model saw none of them, so every new model starts from it.
        start = max(shared, default=0)
        members = [replace(member, fold=None) for member in source.members if member.fold != start]
        return Lineage(fresh, dict.fromkeys([0, *fresh.values()], start), members, notes)
    folds = dict(fixed)
    for unit in sorted(fresh.keys() - fixed.keys()):
        sizes = Counter(folds.values())
        folds[unit] = min(sorted(shared), key=sizes.__getitem__)
    members = [member if member.fold in shared else replace(member, fold=None) for member in source.members]
    return Lineage(folds, {fold: fold for fold in shared}, members, notes)
