"""Which runs are versions of one scan, and which belong to people whom a model has seen."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from bids_decode.errors import UserError
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.participants import find_relatives
from bids_decode.inputs.run import Run
from bids_decode.inputs.study import Study
from bids_decode.outputs.fingerprints import fingerprint, identify_content
from bids_decode.outputs.model import Member, StoredModel, match_members
from bids_decode.outputs.workspace import Workspace
from bids_decode.signals.signature import match_signatures
from bids_decode.spaces.formats import read_header

Person = tuple[str, str]  # a study, and a label within it
OTHERS = "other people"


@dataclass(frozen=True)
class Identities:
    """What is known of who is who. `signatures` are by run name, and there are none before the signals exist."""

    store: Workspace
    study: Study
    source: StoredModel | None
    group_column: str | None
    signatures: dict[str, str]

    @cached_property
    def copies(self) -> list[tuple[CheckedRun, CheckedRun]]:
        """Pairs of runs with the same content, or whose signatures show them to be versions of one scan."""
        runs, firsts = self.study.runs, dict[str, int]()
        pairs = {(firsts.setdefault(self.store.identify(run), index), index) for index, run in enumerate(runs)}
        pairs.update(match_signatures(self.list_signatures(runs)))
        return [(runs[first], runs[second]) for first, second in sorted(pairs) if first != second]

    def list_signatures(self, runs: Iterable[CheckedRun]) -> list[str]:
        return [self.signatures[run.name] for run in runs] if self.signatures else []

    @cached_property
    def versions(self) -> dict[str, list[Member]]:
        """By run name, the source's members who have a version of its scan."""
        found = match_members(self.source.members if self.source else [], list(self.signatures.values()))
        return defaultdict(list, zip(self.signatures, found, strict=True))

    @cached_property
    def people(self) -> tuple[dict[str, list[Member]], list[str]]:
        """The source's members that each participant is, and notes on labels that are shared without proof."""
        assert self.source
        return _match_people(self, self.source)

    def find_seen(self, run: CheckedRun) -> list[Member]:
        """The source's members that cover this run. A one-person model has seen runs, not the person."""
        content, versions = self.store.identify(run), self.versions[run.name]
        person = self.people[0][run.participant]
        return [m for m in person if m.scan in (None, run.run.scan) or content in m.files.values() or m in versions]


def identify_files(store: Workspace, runs: Sequence[CheckedRun]) -> dict[str, str]:
    """The content of each run, by its file's name after the participant's label."""
    return {_unlabelled(run.run.bold[0].name): store.identify(run) for run in runs}


def _unlabelled(name: str) -> str:
    return name.partition("_")[2] if name.startswith("sub-") else name


def identify_events(store: Workspace, runs: Sequence[CheckedRun]) -> list[str]:
    """Digests of each run's events: of its files, and of a schedule that outlasts a new start, format or wording."""
    digests = set(_checksum_events(store, [run.run for run in runs]))
    for run in filter(lambda run: run.rows, runs):
        start, order = run.rows[0].onset, dict[str | None, int]()
        schedule = [(round(row.onset - start, 2), order.setdefault(row.label, len(order))) for row in run.rows]
        digests.add(fingerprint(schedule))
    return sorted(digests)


def _checksum_events(store: Workspace, runs: Iterable[Run]) -> list[str]:
    present = (run.events for run in runs if run.events and not run.is_rest and all(f.is_file() for f in run.events))
    return [fingerprint(list(map(store.checksum, files))) for files in present]


def _match_people(known: Identities, model: StoredModel) -> tuple[dict[str, list[Member]], list[str]]:
    """The members of `model` that each participant is, and notes on the doubtful cases.

    Equal content or a version of a scan proves a match, whatever the label; so do the same label and events.
    A label alone counts when the DOI or another participant shows that this is the same study, or when the model
    has no signatures to show that it is not. A new person counts as the members of their family or site.
    """
    store, study, members = known.store, known.study, model.members
    column = known.group_column or model.options.get("group_column")
    people, by_content, namesakes = defaultdict(list), defaultdict(set), defaultdict(set)
    for member in members:
        people[member.study, member.participant].append(member)
        namesakes[member.participant].add((member.study, member.participant))
        for content in member.files.values():
            by_content[content].add((member.study, member.participant))
    names = {name for member in members for name in member.files}

    @cache
    def prove(label: str) -> set[Person]:
        runs = study.tasks.get(label, [])
        contents = {*map(store.identify, runs + study.network_runs.get(label, []))}
        contents.update(_identify_unselected(store, study, label, names))
        proven = {person for content in contents for person in by_content.get(content, ())}
        proven |= {(member.study, member.participant) for run in runs for member in known.versions[run.name]}
        if unproven := namesakes[label] - proven:
            events = {*identify_events(store, runs), *_checksum_events(store, study.index.list_runs(label))}
            proven |= {person for person in unproven if any(events.intersection(m.events) for m in people[person])}
        return proven

    @cache
    def is_this_study(other: str) -> bool:
        shared = (label for label in study.index.participants if (other, label) in people)
        return other == store.datasets.identify() or any((other, label) in prove(label) for label in shared)

    def judge(person: Person) -> str:
        if is_this_study(person[0]):
            return "the same people, as the study is the same"
        # Assuming a match is the safe side, except in one person's own space, which a stranger must not use.
        if (study.is_aligned or model.basis.is_per_person) and not any(m.signatures for m in people[person]):
            return "the same people, as the model has nothing to tell them apart by"
        return OTHERS

    def identify(label: str) -> set[Person]:
        return prove(label) | {person for person in namesakes[label] - prove(label) if judge(person) != OTHERS}

    found, verdicts = {label: identify(label) for label in study.tasks}, defaultdict(list)
    for label in study.tasks:
        for person in sorted(namesakes[label] - prove(label)):
            verdicts[judge(person)].append(label)
    relatives = find_relatives(store.datasets, column) if column and members[0].scan is None else {}
    present = set(study.index.participants)
    for label in [label for label, own in found.items() if not own]:
        found[label] = {person for other in relatives.get(label, ()) if other in present for person in identify(other)}
    notes = [
        f"The model also knows sub-{', sub-'.join(labels)}, from other files. They count as {verdict}."
        for verdict, labels in verdicts.items()
    ]
    matched = {label: [member for person in sorted(own) for member in people[person]] for label, own in found.items()}
    return matched, notes


def _identify_unselected(store: Workspace, study: Study, participant: str, names: set[str]) -> list[str]:
    """A model trained on other runs of a person than those now selected has still seen that person."""
    contents = []
    for run in study.index.list_runs(participant):
        if _unlabelled(run.bold[0].name) in names:
            try:
                contents.append(identify_content(run.bold, read_header(run.bold), memory=store.memory))
            except UserError:
                continue  # not downloaded or damaged, and not in use
    return contents
