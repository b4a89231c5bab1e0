"""The template stage: one basis for the whole study, adopted if it is stored and built otherwise."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from bids_decode.errors import OutputError, UsageError
from bids_decode.features.base import check_fits
from bids_decode.features.kinds import find_box
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.outputs.workspace import Slot, Workspace
from bids_decode.pipeline.adoption import brings_basis
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.preparation.coverage import narrow_basis
from bids_decode.pipeline.preparation.signals import mark_own
from bids_decode.resources import run_jobs, using_threads
from bids_decode.spaces.alignment import Volume, check_against_mask, check_against_run
from bids_decode.spaces.volume import VolumeSpace

ALIGNMENT_REVISION = 1


def check_basis(call: Call) -> None:
    """Whatever can be refused before a basis is built."""
    call.features.check(len(call.study.tasks if call.at_group or call.source else call.study.index.participants))
    if call.source and brings_basis(call.settings):
        _check_causal(call, call.source.basis)
    elif call.store.intact(path := _locate(call)):
        stored = load_basis(path.with_suffix(".safetensors"))
        if stored.kind != call.features.kind:
            raise OutputError(f"{stored.path} holds {stored.kind} of the same name. Choose another output folder.")
        call.features.check_replaceable(path)
        _check_causal(call, stored)


def check_basis_files(call: Call) -> None:
    """A dry run's share of building the basis. A stored template keeps the mask and meshes that it was built with."""
    if call.source and brings_basis(call.settings):
        return
    if not (call.features.kind == "networks" and call.store.intact(_locate(call))):
        call.features.check_files(call.sample)


def find_basis(call: Call) -> Basis:
    is_imported = call.source and brings_basis(call.settings)
    basis = _import(call.store, call.source.basis) if call.source and is_imported else ensure_basis(call)
    _check_causal(call, basis)
    _check_images(call, basis)
    return narrow_basis(call, basis, call.source.task if call.source and is_imported else None)


def _serves(call: Call, path: Path) -> bool:
    record = call.store.intact(path)
    return record is not None and call.features.serves(record, (lambda: call.sample) if call.at_group else None)


def _locate(call: Call) -> Path:
    """A variant reads the shared basis if that serves it, and never replaces it."""
    entities, store = call.features.home | {"seg": call.features.label}, call.store
    shared, own = (
        store.root / names.place(names.add_variant(entities, v), "basis.json") for v in (None, store.variant)
    )
    return shared if own == shared or _serves(call, shared) else own


def ensure_basis(call: Call) -> Basis:
    path = _locate(call)
    if not _serves(call, path):
        with FileLock(call.store.root / "logs/template.lock"), using_threads(1):
            if not _serves(call, path):  # another job may have built it meanwhile
                call.features.check_replaceable(path)
                call.features.write(path, call.sample)
    basis = load_basis(path.with_suffix(".safetensors"))
    check_fits(basis, call.study, what=str(basis.path))
    return basis


def _import(store: Workspace, basis: Basis) -> Basis:
    """A model's basis, copied among the outputs so that reports can be rebuilt without the model."""
    path = store.root / names.place({"tpl": basis.space_name, "seg": basis.label, "desc": basis.hash[:8]}, "basis.json")
    if not store.current(path, basis.hash):
        with store.writing(path, basis.hash, []) as draft:
            draft.add(path.with_suffix(".safetensors"), basis.path.read_bytes(), Description="Copied from a model.")
    return load_basis(path.with_suffix(".safetensors"))


def _check_causal(call: Call, basis: Basis) -> None:
    sources = set(basis.about.get("contents", ())) if call.settings.decoding.causal else set()
    if sources and (own := [run.name for run in call.study.runs if call.store.identify(run) in sources]):
        raise UsageError(
            f"--causal is set, but the template came from {own[0]}, which would be scored. "
            "Build one with --causal in another output folder."
        )


def _check_images(call: Call, basis: Basis) -> None:
    """Check that a frame of each run is aligned with the mask and the person's first run. A pass is recorded."""
    store, study, jobs = call.store, call.study, []
    for label, own in study.tasks.items() if isinstance(basis.space, VolumeSpace) else ():
        runs = list({run.name: run for run in [*own, *study.network_runs.get(label, ())]}.values())
        images = [(store.identify(run), run.header.affine, _choose_frame(run)) for run in runs]
        entities, folder = {"sub": label, "seg": basis.label + mark_own(basis, call.settings)}, store.work / "alignment"
        slot = store.shared_slot(entities, "passed.json", ALIGNMENT_REVISION, basis.hash, images, folder=folder)
        if not store.is_current(slot):
            jobs.append((store, basis, runs, call.settings.features.mask, slot))
    run_jobs(_check_participant, jobs, call.settings.execution, title="Alignment")


def _choose_frame(run: CheckedRun) -> int:
    return int(run.usable[run.timing.stored].argmax())


def _check_participant(
    store: Workspace, basis: Basis, runs: Sequence[CheckedRun], mask: str | None, slot: Slot
) -> None:
    space, first = find_box(basis, runs, mask), None
    assert isinstance(space, VolumeSpace)
    for run in runs:
        volume = Volume.of_file(run.run.bold[0], _choose_frame(run))
        check_against_mask(volume, space)
        if first:
            check_against_run(volume, first)
        first = first or volume
    with store.writing(*slot, []):
        pass
