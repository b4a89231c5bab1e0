"""Holding each participant's images against the mask and against one another, before any is read whole."""

from collections.abc import Sequence

from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study
from bids_decode.outputs.basis import Basis
from bids_decode.pipeline.context import Context, Slot
from bids_decode.pipeline.features.signals import find_box
from bids_decode.resources import run_jobs
from bids_decode.spaces.alignment import Volume, check_against_mask, check_against_run
from bids_decode.spaces.volume import VolumeSpace

REVISION = 1


def check_images(context: Context, basis: Basis, study: Study) -> None:
    """One frame of each run is read, once: a record in the work folder says who has passed."""
    jobs = []
    for label, own in study.tasks.items() if isinstance(basis.space, VolumeSpace) else ():
        runs = list({run.name: run for run in [*own, *study.network_runs.get(label, ())]}.values())
        path = context.store.work / "alignment" / f"sub-{label}_seg-{basis.label}.json"
        images = [(context.identify(run), run.header.affine, _choose_frame(run)) for run in runs]
        if not context.is_current(slot := context.slot(path, REVISION, basis.hash, images)):
            jobs.append((context, basis, runs, slot))
    if jobs:
        run_jobs(_check_participant, jobs, context.settings.execution, title="Alignment")


def _choose_frame(run: CheckedRun) -> int:
    return int(run.usable[run.timing.stored].argmax())


def _check_participant(context: Context, basis: Basis, runs: Sequence[CheckedRun], slot: Slot) -> None:
    space, first = find_box(context, basis, runs), None
    assert isinstance(space, VolumeSpace)
    for run in runs:
        volume = Volume.of_file(run.run.bold[0], _choose_frame(run))
        check_against_mask(volume, space)
        if first:
            check_against_run(volume, first)
        first = first or volume
    with context.store.writing(*slot, []):
        pass
