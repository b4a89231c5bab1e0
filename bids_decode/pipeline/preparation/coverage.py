"""Narrowing a basis to what all runs cover, where a run's coverage could give its labels away."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

from filelock import FileLock

from bids_decode.events import REST
from bids_decode.features.kinds import find_box
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.problems import Problems
from bids_decode.inputs.study import Study
from bids_decode.outputs import names
from bids_decode.outputs.basis import ALL_TASKS, Basis, encode_coverage, load_basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.store import Record
from bids_decode.outputs.workspace import Workspace
from bids_decode.pipeline.call import Call
from bids_decode.resources import count_cpus
from bids_decode.settings.run import Decoding
from bids_decode.signals import coverage
from bids_decode.signals.extraction import Source
from bids_decode.spaces.base import Space
from bids_decode.spaces.volume import VolumeSpace

logger = logging.getLogger(__name__)
REVISION = 1
MOST_CACHED_BOXES = 32  # people whose box is kept while their runs are measured
Groups = dict[str, list[CheckedRun]]


def narrow_basis(call: Call, basis: Basis, trained_task: str | None) -> Basis:
    """`basis` itself, or a copy that says which locations each task is read at. A model's basis has a `trained_task`.

    As with the basis, a participant's job takes what is stored on trust, and otherwise looks at the whole study.
    """
    settings, store, study = call.settings, call.store, call.study
    chosen = replace(settings.selection, participant_label=(), derivatives=None, raw=None)
    aim = (
        settings.decoding.across_tasks,
        bool(settings.decoding.trait),
        trained_task,
        store.variant,
        call.features.home,
    )
    path = store.work / "coverage" / f"{fingerprint(basis.label, aim)}.json"
    options = fingerprint(REVISION, basis.hash, repr((chosen, settings.labelling)))
    with FileLock(store.root / "logs/template.lock"):
        if (record := _recall(store, path, options)) is None or call.at_group:
            if not call.at_group and _group_runs(call.sample, settings.decoding):
                # Faults in other people's files are for their own jobs to report.
                study = call.check_others(study.index.participants, Problems())
            groups = _group_runs(study, settings.decoding)
            content = fingerprint({task: [_digest(store, run) for run in runs] for task, runs in groups.items()})
            if record is None or record["Fingerprint"] != content:
                record = {"Options": options} | _narrow(call, basis, study, groups, trained_task)
                with store.writing(path, content, []) as draft:
                    draft.record |= record
    for task, (share, least) in record["Shares"].items():
        level = logging.WARNING if 1 - share > coverage.LARGE_LOSS else logging.INFO
        logger.log(level, "task-%s: %s", task, coverage.describe_loss(share, least))
    return load_basis((store.root / record["Basis"]).with_suffix(".safetensors")) if record["Basis"] else basis


def _recall(store: Workspace, path: Path, options: str) -> Record | None:
    found = store.intact(path)
    is_whole = (
        found and found["Options"] == options and (not found["Basis"] or store.intact(store.root / found["Basis"]))
    )
    return found if is_whole else None


def _group_runs(study: Study, decoding: Decoding) -> Groups:
    """The runs that must be read at the same locations, by task."""
    groups = defaultdict(list)
    for run in study.runs:
        groups[ALL_TASKS if decoding.across_tasks else run.run.task].append(run)
    if not (decoding.across_tasks or decoding.trait):
        groups = defaultdict(list, {task: runs for task, runs in groups.items() if _differ(runs)})
    # Personal networks would pass on the coverage of the rest runs that they come from.
    for run in chain(*study.network_runs.values()) if groups else ():
        if run.run.is_rest and not study.is_rest_only:
            groups[run.run.task].append(run)
    return groups


def _differ(runs: Sequence[CheckedRun]) -> bool:
    return coverage.differ_in_states(
        [[e.label for e in run.events or () if e.label not in (None, REST)] for run in runs]
    )


def _digest(store: Workspace, run: CheckedRun) -> str:
    return fingerprint(run.name, store.identify(run), run.usable, run.run.mask and store.checksum(run.run.mask))


def _narrow(call: Call, basis: Basis, study: Study, groups: Groups, trained_task: str | None) -> Record:
    """Store the narrowed basis, if anything is lost, and return what to remember."""
    store, covered, shares = call.store, {}, dict[str, tuple[float, str]]()
    if trained_task and (trained := basis.coverage(trained_task)) is not None:  # here the task may have another name
        covered = {run.run.task: trained for run in study.runs}
    box = lru_cache(MOST_CACHED_BOXES)(lambda label: find_box(basis, study.tasks[label], call.settings.features.mask))
    with ThreadPoolExecutor(count_cpus(call.settings.execution)) as pool:
        for name, runs in groups.items():
            common, share, least = coverage.intersect(pool.map(partial(_measure, basis, box), runs))
            shares |= {name: (share, least)} if share < 1 else {}
            for task in sorted({name, *(run.run.task for run in runs)}):
                known = covered.get(task, basis.coverage(task))
                if known is not None or not common.all():
                    covered[task] = common if known is None else common & known
    if fingerprint(covered) == fingerprint({task: basis.coverage(task) for task in covered}):
        return {"Basis": None, "Shares": shares}
    digest, content = encode_coverage(basis, covered)
    path = names.place({"tpl": basis.space_name, "seg": basis.label, "desc": digest[:8]}, "basis.json")
    with store.writing(store.root / path, digest, [store.uri(basis.path)]) as draft:
        about = "The basis, with the locations that all runs cover."
        draft.add(draft.path.with_suffix(".safetensors"), content, Description=about)
    return {"Basis": Path(path).as_posix(), "Shares": shares}


def _measure(basis: Basis, box: Callable[[str], Space], run: CheckedRun) -> coverage.Coverage:
    space, usable = box(run.participant), run.usable[run.timing.stored]
    is_volume = isinstance(space, VolumeSpace)
    found = coverage.measure_coverage(run.name, Source.of_files(space, run.run.bold), usable, has_background=is_volume)
    if is_volume and run.run.mask:
        found = replace(found, brain=space.read([run.run.mask], nearest=True)[0] > 0)
    if basis.is_per_person and isinstance(space, VolumeSpace):  # only their boxes correspond
        found = coverage.Coverage(run.name, space.unmask(found.alive).ravel(), space.unmask(found.brain).ravel())
    return found
