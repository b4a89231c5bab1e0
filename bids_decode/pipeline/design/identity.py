"""Which runs of this study belong to people whom a model has seen."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from bids_decode.errors import UserError
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.participants import find_relatives
from bids_decode.inputs.study import Study
from bids_decode.outputs.decoder import Decoder, Member
from bids_decode.outputs.fingerprints import identify_content
from bids_decode.pipeline.context import Context
from bids_decode.spaces.formats import read_header


def list_files(context: Context, runs: Sequence[CheckedRun]) -> dict[str, str]:
    """The content of each run, by its file's name after the participant's label."""
    return {_unlabelled(run.run.bold[0].name): context.identify(run) for run in runs}


def _unlabelled(name: str) -> str:
    return name.partition("_")[2] if name.startswith("sub-") else name


def match_people(context: Context, study: Study, model: Decoder) -> tuple[dict[str, list[Member]], list[str]]:
    """The members that each participant is, and notes on labels that are shared without proof.

    Equal content proves it, whatever the label. A label alone counts when the DOI, or another participant's
    files, show that this is the same study. A new person counts as the members of their family or site.
    """
    members, column = model.members, context.settings.decoding.group_column or model.options.get("group_column")
    people, by_content = defaultdict(list), defaultdict(set)
    for member in members:
        people[member.study, member.participant].append(member)
        for content in member.files.values():
            by_content[content].add((member.study, member.participant))
    names = {name for member in members for name in member.files}

    @cache
    def prove(label: str) -> set[tuple[str, str]]:
        chosen = study.tasks.get(label, []) + study.network_runs.get(label, [])
        contents = {*map(context.identify, chosen), *_identify_unselected(context, study, label, names)}
        return {person for content in contents for person in by_content.get(content, ())}

    @cache
    def is_this_study(other: str) -> bool:
        shared = (label for label in study.index.participants if (other, label) in people)
        return other == context.datasets.identify() or any((other, label) in prove(label) for label in shared)

    namesakes = [person for person in people if person[1] in study.tasks and person not in prove(person[1])]
    found = {label: set(prove(label)) for label in study.tasks}
    verdicts = defaultdict(list)
    for other, label in namesakes:
        found[label] |= {(other, label)} if is_this_study(other) else set()
        verdicts["the same people, as the study is the same" if is_this_study(other) else "other people"].append(label)
    relatives = find_relatives(context.datasets, column) if column and members[0].scan is None else {}
    present = set(study.index.participants)
    for label in [label for label, own in found.items() if not own]:
        found[label] = {person for other in relatives.get(label, ()) if other in present for person in prove(other)}
    notes = [
        f"The model also knows sub-{', sub-'.join(labels)}, from other files. They count as {verdict}."
        for verdict, labels in verdicts.items()
    ]
    return {
        label: [member for person in sorted(own) for member in people[person]] for label, own in found.items()
    }, notes


def _identify_unselected(context: Context, study: Study, participant: str, names: set[str]) -> list[str]:
    """A model trained on other runs of a person than those now selected has still seen that person."""
    contents = []
    for run in study.index.list_runs(participant):
        if _unlabelled(run.bold[0].name) in names:
            try:
                contents.append(identify_content(run.bold, read_header(run.bold), memory=context.store.memory))
            except UserError:
                continue  # not downloaded or damaged, and not in use
    return contents


def find_seen(context: Context, run: CheckedRun, person: Sequence[Member]) -> list[Member]:
    """Those of a person's members that cover this run. A one-person model has seen runs, not the person."""
    content = context.identify(run)
    return [m for m in person if m.scan in (None, run.run.scan) or content in m.files.values()]
