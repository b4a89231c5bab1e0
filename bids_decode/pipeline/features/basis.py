"""The template stage: one basis for the whole study, adopted if it is stored and built otherwise."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from bids_decode.inputs.study import Study
from bids_decode.outputs import names
from bids_decode.outputs.atomic import encode_json
from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.outputs.decoder import Decoder
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.adoption import check_fits
from bids_decode.pipeline.context import Context
from bids_decode.pipeline.features import builders, frozen
from bids_decode.pipeline.features.alignment import check_images
from bids_decode.pipeline.features.coverage import narrow_basis
from bids_decode.pipeline.features.kinds import choose_kind
from bids_decode.resources import using_threads

logger = logging.getLogger(__name__)


def ensure_basis(context: Context, study: Study, draw_sample: Callable[[], Study], *, at_group: bool) -> Basis:
    """`draw_sample` gives the seeded sample of the whole study that a new basis is built from."""
    kind, label = choose_kind(context.settings, study)
    path = frozen.locate_basis(context, study, label)
    is_usable = partial(frozen.is_usable, context, study, path, kind, draw_sample if at_group else None)
    if not is_usable():
        with FileLock(context.store.root / "logs/template.lock"), using_threads(1):
            if not is_usable():  # another job may have built it meanwhile
                _build(context, draw_sample(), path, kind, label)
    basis = load_basis(path.with_suffix(".safetensors"))
    check_fits(basis, study, what=str(basis.path))
    return suit_basis(context, basis, study, draw_sample, at_group=at_group)


def suit_basis(
    context: Context,
    basis: Basis,
    study: Study,
    draw_sample: Callable[[], Study],
    *,
    at_group: bool,
    source: Decoder | None = None,
) -> Basis:
    """Refuse images that do not fit the basis, and narrow it where their coverage could give the answer away."""
    check_images(context, basis, study)
    return narrow_basis(context, basis, study, draw_sample, at_group=at_group, source=source)


def _build(context: Context, sample: Study, path: Path, kind: str, label: str) -> None:
    options, earlier = frozen.list_options(context, kind), None
    if kind == "networks" and (stored := context.store.intact(path)):  # built again, with the options that it had
        options |= {name: stored["Options"][name] for name in frozen.ADOPTED_IF_UNSET if options[name] is None}
        context = replace(context, settings=context.settings.with_options(n_networks=options["n_networks"]))
        earlier = load_basis(path.with_suffix(".safetensors")) if options["mask"] or options["mesh"] else None
    runs = builders.list_template_runs(context, sample) if kind == "networks" else []
    logger.info(
        "Building the %s from %d participant(s).",
        "template" if runs else "mask",
        len({run.participant for run in runs} or sample.tasks),
    )
    sources = context.sources(*(runs or builders.list_mask_runs(sample)))
    with context.store.writing(path, frozen.fingerprint_basis(context, sample, kind), sources) as draft:
        file = path.with_suffix(".safetensors")
        draft.add_bare(file, builders.build_basis(context, sample, kind, label, earlier))
        basis = load_basis(draft.temporaries[file])
        draft.record |= {
            "Options": options,
            "Owner": frozen.find_owner(sample, kind),
            "Runs": {run.name: context.digest(run) for run in runs},
            "Denoising": sorted({run.denoise for run in runs}),
            "TemplateHash": basis.hash,
            "NumberOfFeatures": basis.n_features,
        }
        if kind == "networks":
            logger.info("The template has %d networks.", basis.n_features)
            _add_images(context.store.root, draft, basis, task=builders.name_task(runs))


def _add_images(root: Path, draft: Draft, basis: Basis, *, task: str) -> None:
    entities = {"tpl": basis.space_name, "task": task, "atlas": basis.label}
    for part in basis.space.encode(basis.networks().weights, basis.names):
        path = root / names.place(entities | part.entities, f"probseg{part.extension}")
        draft.add(path, part.write, **builders.describe_maps(basis, draft.sources))
    if basis.space.format == "volume":
        atlas = {"Name": "Group functional networks of this study", "License": "That of the source data"}
        draft.add_bare(root / f"atlas-{basis.label}_description.json", encode_json(atlas))


def import_basis(context: Context, basis: Basis) -> Basis:
    """A model's basis, copied among the outputs so that reports can be rebuilt without the model."""
    path = context.store.root / names.place(
        {"tpl": basis.space_name, "seg": basis.label, "desc": basis.hash[:8]}, "basis.json"
    )
    if not context.store.current(path, basis.hash):
        with context.store.writing(path, basis.hash, []) as draft:
            draft.add(path.with_suffix(".safetensors"), basis.path.read_bytes(), Description="Copied from a model.")
    return load_basis(path.with_suffix(".safetensors"))
