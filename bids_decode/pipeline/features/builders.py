"""Building each kind of basis from a sample of the study."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bids_decode.errors import DataError, MissingInputError, UsageError
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study, group_by_participant
from bids_decode.networks.maps import scale_to_peak
from bids_decode.outputs.basis import Basis, encode_basis, load_basis
from bids_decode.outputs.maps import name_space
from bids_decode.pipeline.adoption import check_fits
from bids_decode.pipeline.context import Context
from bids_decode.pipeline.features.cache import check_room
from bids_decode.pipeline.features.readings import count_summary_bytes, read_cleaned, stash_summary
from bids_decode.resources import choose_device, count_cpus, count_network_bytes, count_workers
from bids_decode.spaces import atlases, boxes, library
from bids_decode.spaces.base import Space
from bids_decode.spaces.masks import Source, choose_space, read_maps
from bids_decode.spaces.volume import VolumeSpace

MESH_PARTS = ("coordinates", "faces")


def list_mask_runs(sample: Study) -> list[CheckedRun]:
    """Each person's first run of each task, rest too, as tasks may cover different parts of the brain."""
    firsts: dict[tuple[str, str], CheckedRun] = {}
    for run in chain(*sample.tasks.values(), *sample.network_runs.values()):
        firsts.setdefault((run.participant, run.run.task), run)
    return list(firsts.values())


def list_template_runs(context: Context, sample: Study) -> list[CheckedRun]:
    """Rest runs alone if half of the sample has one, and none for a template from elsewhere."""
    runs = [] if context.settings.features.template else [run for own in sample.network_runs.values() for run in own]
    rest = [run for run in runs if run.run.is_rest]
    return rest if 2 * len({run.participant for run in rest}) >= len(sample.network_runs) else runs


def name_task(runs: Sequence[CheckedRun]) -> str:
    tasks = {run.run.task for run in runs}
    return tasks.pop() if len(tasks) == 1 else "all"


def describe_maps(basis: Basis, sources: Sequence[str]) -> dict[str, Any]:
    return {"LabelMap": list(basis.names), "TemplateHash": basis.hash, "SpatialReference": sources[0]}


def find_space(context: Context, runs: Sequence[CheckedRun], space_name: str) -> Space:
    mask = context.settings.features.mask
    if mask and Path(mask).suffix:
        _check_named_space(Path(mask), space_name)
    sources = [Source(run.run.bold, run.run.mask, run.run.task) for run in runs]
    return name_space(choose_space(sources, mask=mask, space_name=space_name), space_name)


def find_own_brain(context: Context, runs: Sequence[CheckedRun], space_name: str) -> VolumeSpace:
    space = find_space(context, runs, space_name)
    assert isinstance(space, VolumeSpace)
    return space


def build_basis(context: Context, sample: Study, kind: str, label: str, earlier: Basis | None = None) -> bytes:
    """An `earlier` template gives the mask and the meshes, unless the options name them."""
    options = context.settings.features
    if options.template and (stored := find_stored_template(options.template)):
        check_fits(stored, sample, what=f"--template {options.template}")
        if stored.kind != "networks" or options.mask:
            raise UsageError(f"--template {options.template} must hold networks, and brings its own mask.")
        return stored.path.read_bytes()
    encode = partial(encode_basis, kind=kind, label=label, space_name=sample.space_name)
    if kind == "clips":
        return encode(**_frame_clips(context, sample), arrays={})
    space = (
        earlier.space
        if earlier and not options.mask
        else find_space(context, list_mask_runs(sample), sample.space_name)
    )
    # Only networks need a mesh; the report uses one if it is given.
    meshes: dict[str, Any] = {}
    if earlier and not options.mesh:
        meshes = {hemi: [earlier.array(f"{name}.{hemi}") for name in MESH_PARTS] for hemi in space.mesh_sizes}
    elif kind == "networks" or options.mesh:
        meshes = library.load_meshes(space.mesh_sizes, options.mesh, sample.space_name)
    arrays = {f"{name}.{hemi}": mesh[i] for hemi, mesh in meshes.items() for i, name in enumerate(MESH_PARTS)}
    if kind == "parcels":
        parcels = sample.runs[0].header.names
        centres = atlases.read_centres(context.datasets.preprocessed, label, parcels)
        return encode(space=space, names=parcels, about={}, arrays={} if centres is None else {"centres": centres})
    if kind == "voxels":
        return encode(space=space, about={}, arrays=arrays)
    if kind == "atlas":
        maps, regions, n_empty = atlases.read_atlas(space, _find_atlas(str(options.atlas), sample))
        return encode(space=space, names=regions, about={"n_empty": n_empty}, arrays=arrays, maps=maps)
    weights, about, coupling = _find_networks(context, sample, space, {hemi: mesh[1] for hemi, mesh in meshes.items()})
    numbered = [f"network{number:0{len(str(len(weights)))}}" for number in range(1, len(weights) + 1)]
    return encode(space=space, names=numbered, about=about, arrays=arrays | coupling, maps=sparse.csr_array(weights))


def _find_networks(
    context: Context, sample: Study, space: Space, faces: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, Any], dict[str, np.ndarray]]:
    settings = context.settings
    if path := settings.features.template:
        _check_named_space(path, sample.space_name)
        weights = scale_to_peak(atlases.as_weights(read_maps(space, path), path))
        if len(weights) < 2 or not weights.any(axis=1).all():
            raise DataError(f"--template {path} needs two maps or more, each with some weight in the mask.")
        return weights, {"n_people": 0, "from": "elsewhere", "participants": [], "contents": []}, {}
    from bids_decode.networks.template import MOST_AUTO_NETWORKS, choose_template_rank, fit_template

    runs = list_template_runs(context, sample)
    cohort, rank = group_by_participant(runs), choose_template_rank(settings.networks)
    people = [partial(read_cleaned, space, own) for own in cohort.values()]
    stashes = [stash_summary(context, space, own, rank=rank) for own in cohort.values()]
    sizes = [count_summary_bytes(space, own, rank=rank) for own in cohort.values()]
    n_waiting = sum(file.stat().st_size for own in stashes if (file := own.path.with_suffix(".safetensors")).is_file())
    check_room(context.store.work, sum(sizes) - n_waiting, what="Keeping the template's summaries")
    seed, device = settings.decoding.random_seed, choose_device(settings.execution)
    n_bytes = count_network_bytes(space.n_locations, max(len(run.usable) for run in runs), MOST_AUTO_NETWORKS)
    n_jobs = count_workers(settings.execution, len(people), n_bytes)
    template = fit_template(
        people,
        space.neighbours(faces),
        settings.networks,
        seed=seed,
        device=device,
        n_jobs=n_jobs,
        n_threads=count_cpus(settings.execution),
        stashes=stashes,
    )
    about = {
        "n_people": template.n_people,
        "participants": list(cohort),
        "contents": list(map(context.identify, runs)),
        "rank": template.rank,
        "from": "rest" if all(run.run.is_rest for run in runs) else "task",
    }
    return template.weights, about, {} if template.coupling is None else {"coupling": template.coupling}


def _frame_clips(context: Context, sample: Study) -> dict[str, Any]:
    groups = [list_mask_runs(sample)] if sample.is_aligned else list(sample.tasks.values())
    grids = [find_own_brain(context, runs, sample.space_name) for runs in groups]
    recipe = context.settings.decoding.recipe
    box, pooling = boxes.frame(grids, recipe=recipe, options=context.settings.attention)
    about = {"pooling": pooling, "raw": recipe == "paper", "per_person": not sample.is_aligned}
    return {"space": box, "about": about | {"grid": grids[0].mask.shape, "affine": grids[0].affine}}


def find_stored_template(path: Path) -> Basis | None:
    """Our own template, named by its basis file or by the image beside that, keeps its mask and coupling."""
    if path.suffix == ".safetensors":
        return load_basis(path)
    found = re.match(r"(tpl-[^_]+)_.*atlas-networks_probseg\.", path.name)
    beside = found and path.with_name(f"{found[1]}_seg-networks_basis.safetensors")
    return load_basis(beside) if beside and beside.is_file() and path.is_file() else None


def _find_atlas(atlas: str, sample: Study) -> Path:
    if not Path(atlas).suffix and sample.format != "volume":
        raise UsageError(f"Atlases by name are volumes. For {sample.format} data, give --atlas a file of that format.")
    path = Path(atlas) if Path(atlas).suffix else library.find_atlas(atlas, sample.space_name)
    if path is None:
        raise MissingInputError(f"--atlas {atlas} is no image file, and no name such as Schaefer400 or DiFuMo256.")
    _check_named_space(path, sample.space_name)
    return path


def _check_named_space(path: Path, space_name: str) -> None:
    named = re.search(r"(?:^|_)space-([a-zA-Z0-9]+)", path.name) or re.match(r"tpl-([a-zA-Z0-9]+)", path.name)
    if named and named[1] != space_name.partition("+")[0]:
        raise UsageError(f"{path} is in {named[1]}, but the runs are in {space_name}. Choose runs with --space.")
