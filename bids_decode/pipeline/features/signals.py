"""The signals stage: one pass over each task run gives what the decoder reads, and its activation maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_decode.events import REST
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.maps import add_maps
from bids_decode.pipeline.context import Context, Slot
from bids_decode.pipeline.features.builders import find_own_brain
from bids_decode.pipeline.features.cache import CachedFrames, is_cached, write_cache
from bids_decode.samples import Frames
from bids_decode.settings.study import DEFAULT_LAG
from bids_decode.signals.activation import Contrasts, design_contrasts
from bids_decode.signals.cleaning import prepare
from bids_decode.signals.extraction import Extraction, Source, extract
from bids_decode.signals.weighting import Weights
from bids_decode.spaces import boxes
from bids_decode.spaces.base import Space
from bids_decode.spaces.volume import VolumeSpace

REVISION = 3


@dataclass(frozen=True)
class Signals:
    """A task run and where its results are. `activation` is None where nothing will ask for it."""

    run: CheckedRun
    slot: Slot
    activation: Slot | None

    def load(self) -> Frames:
        self.slot.read()
        if self.slot.path.name.endswith("_timeseries.json"):
            return pd.read_csv(self.slot.path.with_suffix(".tsv"), sep="\t", dtype=np.float32).fillna(0).to_numpy()
        return CachedFrames(self.slot.path.with_suffix(".npy"))


def locate_signals(context: Context, basis: Basis, runs: Sequence[CheckedRun], networks: Slot | None) -> list[Signals]:
    """For one participant's task runs."""
    decoding, located = context.settings.decoding, []
    variant = {"seg": basis.label} | ({"desc": "causal"} if decoding.causal else {})
    # Each unaligned brain is cropped by its own masks.
    masks = [run.run.mask and context.checksum(run.run.mask) for run in runs] if basis.is_per_person else None
    explained = basis.kind != "clips" and not (decoding.no_explanation or decoding.target)
    for run in runs:
        path = names.place(run.run.entities | variant, "timeseries.json")
        if is_cached(basis):
            path = context.store.work / "frames" / f"{names.join_entities(run.run.entities | variant)}.json"
        digest = context.digest(run)
        slot = context.slot(
            path, REVISION, basis.hash, networks and networks.fingerprint, masks, digest, decoding.causal
        )
        activation = None
        if explained and run.labels - {REST}:
            entities = run.run.entities | {key: run.run.space[key] for key in run.run.space.keys() & {"space"}}
            path = names.place(entities | {"desc": "activation"}, "statmap.json")
            where = fingerprint(basis.space.describe(), basis.coverage(run.run.task))
            inputs = (where, digest, run.events, context.settings.labelling.nominal_lag)
            activation = context.slot(path, REVISION, *inputs)
        located.append(Signals(run, slot, activation))
    return located


def find_box(context: Context, basis: Basis, runs: Sequence[CheckedRun]) -> Space:
    """The locations read from one participant's runs."""
    if not (isinstance(basis.space, VolumeSpace) and basis.is_per_person):
        return basis.space
    brain = boxes.reorient(find_own_brain(context, runs, basis.space_name))
    return boxes.centre_box(brain, basis.space.mask.shape, basis.space.voxel_sizes)


def extract_signals(context: Context, basis: Basis, space: Space, signals: Signals, weights: Weights | None) -> None:
    """Write whichever of a run's signals and activation maps are not current."""
    run, coarse, contrasts = signals.run, None, None
    if basis.kind == "clips" and isinstance(space, VolumeSpace):
        coarse, weights = boxes.pool(space, basis.about["pooling"])
    if signals.activation and not context.is_current(signals.activation):
        contrasts = _design_contrasts(context, run)
    source, rows = Source.of_files(space, run.run.bold), contrasts.rows if contrasts else None
    covered = basis.coverage(run.run.task)
    if covered is not None and basis.is_per_person and isinstance(space, VolumeSpace):
        covered = covered[space.mask.ravel()]
    found = extract(
        source, weights=weights, usable=run.usable, stored=run.timing.stored, contrasts=rows, covered=covered
    )
    if signals.activation and contrasts:
        with context.store.writing(*signals.activation, context.sources(run, events=True)) as draft:
            draft.record["Description"] = "GLM amplitude of each state, in SDs of the signal."
            draft.record |= {"LabelMap": contrasts.states, "Baseline": contrasts.baseline}
            add_maps(draft, signals.activation.path, space, found.activation, contrasts.states)
    if not context.is_current(signals.slot):
        _write_signals(context, basis, signals, found, coarse)


def _design_contrasts(context: Context, run: CheckedRun) -> Contrasts:
    return design_contrasts(
        run.events or (),
        sorted(run.labels - {REST}),
        tr=run.timing.tr,
        start=run.timing.start,
        # Where states are not lagged, the onsets already allow for the response's delay.
        shift=context.settings.labelling.nominal_lag - DEFAULT_LAG,
        usable=run.usable,
        regressors=run.confounds.regressors,
    )


def _write_signals(
    context: Context, basis: Basis, signals: Signals, found: Extraction, grid: VolumeSpace | None
) -> None:
    run, slot = signals.run, signals.slot
    values = prepare(
        found.signals,
        tr=run.timing.tr,
        usable=run.usable,
        regressors=run.confounds.regressors,
        causal=context.settings.decoding.causal,
        raw=basis.is_raw,
        name=str(run.run.bold[0]),
    )
    with context.store.writing(*slot, [*context.sources(run), context.store.uri(basis.path)]) as draft:
        draft.record |= {
            "RepetitionTime": run.timing.tr,
            "StartTime": run.timing.start,
            "Denoising": run.denoise,
            "TemplateHash": basis.hash,
            "NumberOfFlatFeatures": (~values.any(axis=0)).sum(),
            "NumberOfMissingLocations": found.n_dead,
        }
        if is_cached(basis):
            draft.add_bare(slot.path.with_suffix(".npy"), lambda file: write_cache(file, values, grid))
        else:
            table = pd.DataFrame(np.where(run.usable[:, None], values, np.nan), columns=basis.features)
            draft.add_table(slot.path.with_suffix(".tsv"), table)
