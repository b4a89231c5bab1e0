"""The signals stage: one pass over each task run gives what the decoder reads, and its activation maps."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from bids_decode.decoding.labels import REST
from bids_decode.decoding.recording import Frames
from bids_decode.errors import OutputError
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.builders import find_own_brain
from bids_decode.pipeline.context import Context, Slot
from bids_decode.pipeline.resources import count_network_bytes
from bids_decode.settings.study import DEFAULT_LAG
from bids_decode.signals.activation import design_contrasts
from bids_decode.signals.cleaning import prepare
from bids_decode.signals.extraction import Source, extract
from bids_decode.signals.weighting import Weights
from bids_decode.spaces import boxes
from bids_decode.spaces.base import Space
from bids_decode.spaces.volume import VolumeSpace

REVISION = 1
WIDEST_TABLE = 2000  # more voxels than this are cached as an array, not written as a table


@dataclass(frozen=True)
class Signals:
    """A task run and where its results are. `activation` is None where nothing will ask for it."""

    run: CheckedRun
    slot: Slot
    activation: Slot | None

    def load(self) -> Frames:
        self.slot.read()
        table = self.slot.path.with_suffix(".tsv")
        if self.slot.path.name.endswith("_timeseries.json"):
            return pd.read_csv(table, sep="\t", dtype=np.float32).fillna(0).to_numpy()
        return CachedFrames(self.slot.path.with_suffix(".npy"))


@dataclass(frozen=True)
class CachedFrames:
    """Mapped only while it is read, so that a cohort holds neither memory nor open files."""

    path: Path

    @property
    def shape(self) -> tuple[int, ...]:
        return np.load(self.path, mmap_mode="r").shape

    def __getitem__(self, frames: Any) -> np.ndarray:
        return np.array(np.load(self.path, mmap_mode="r")[frames])


def is_cached(basis: Basis) -> bool:
    return basis.kind == "clips" or (basis.kind == "voxels" and basis.space.n_locations > WIDEST_TABLE)


def locate_signals(context: Context, basis: Basis, runs: Sequence[CheckedRun], networks: Slot | None) -> list[Signals]:
    """For one participant's task runs."""
    decoding, located = context.settings.decoding, []
    variant = {"seg": basis.label} | ({"desc": "causal"} if decoding.causal else {})
    # Each unaligned brain is cropped by its own masks.
    masks = [run.run.mask and context.checksum(run.run.mask) for run in runs] if basis.about.get("per_person") else None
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
            inputs = (fingerprint(basis.space.describe()), digest, run.events, context.settings.labelling.nominal_lag)
            activation = context.slot(path, REVISION, *inputs)
        located.append(Signals(run, slot, activation))
    return located


def find_box(context: Context, basis: Basis, runs: Sequence[CheckedRun]) -> Space:
    """The locations read from one participant's runs."""
    if not (isinstance(basis.space, VolumeSpace) and basis.about.get("per_person")):
        return basis.space
    brain = boxes.reorient(find_own_brain(context, runs, basis.space_name))
    return boxes.centre_box(brain, basis.space.mask.shape, basis.space.voxel_sizes)


def check_disk(context: Context, basis: Basis, runs: Sequence[CheckedRun]) -> None:
    """Refuse before the first image is read if the cache of `runs` cannot fit."""
    frame_bytes = 4 * basis.space.n_locations
    if isinstance(basis.space, VolumeSpace) and basis.kind == "clips":
        frame_bytes = 2 * boxes.pool(basis.space, basis.about["pooling"])[0].mask.size
    needed = frame_bytes * sum(len(run.usable) for run in runs)
    folder = next(folder for folder in (context.store.work, *context.store.work.parents) if folder.exists())
    if needed > (free := shutil.disk_usage(folder).free):
        raise OutputError(
            f"The frame cache needs {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Name a larger disk with --work-dir."
        )


def extract_signals(context: Context, basis: Basis, space: Space, signals: Signals, weights: Weights | None) -> None:
    """Write whichever of a run's signals and activation maps are not current."""
    run, coarse = signals.run, None
    if basis.kind == "clips" and isinstance(space, VolumeSpace):
        coarse, weights = boxes.pool(space, basis.about["pooling"])
    states, contrasts = sorted(run.labels - {REST}), None
    if signals.activation and not context.is_current(signals.activation):
        # Where states are not lagged, the onsets already allow for the response's delay.
        timing = {
            "tr": run.timing.tr,
            "start": run.timing.start,
            "shift": context.settings.labelling.nominal_lag - DEFAULT_LAG,
        }
        contrasts = design_contrasts(
            run.events or (), states, usable=run.usable, regressors=run.confounds.regressors, **timing
        )
    source = Source.of_files(space, run.run.bold)
    found = extract(source, weights=weights, usable=run.usable, stored=run.timing.stored, contrasts=contrasts)
    if signals.activation and contrasts is not None:
        with context.store.writing(*signals.activation, context.sources(run, events=True)) as draft:
            draft.record |= {"Description": "GLM amplitude of each state, in SDs of the signal.", "LabelMap": states}
            add_maps(draft, signals.activation.path, space, found.activation, states)
    if context.is_current(signals.slot):
        return
    causal, raw = context.settings.decoding.causal, bool(basis.about.get("raw"))
    values = prepare(
        found.signals, tr=run.timing.tr, usable=run.usable, regressors=run.confounds.regressors, causal=causal, raw=raw
    )
    with context.store.writing(*signals.slot, [*context.sources(run), context.store.uri(basis.path)]) as draft:
        draft.record |= {"RepetitionTime": run.timing.tr, "StartTime": run.timing.start, "Denoising": run.denoise}
        draft.record |= {"TemplateHash": basis.hash, "NumberOfFlatFeatures": (~values.any(axis=0)).sum()}
        draft.record |= {"NumberOfMissingLocations": found.n_dead}
        if is_cached(basis):
            draft.add_bare(signals.slot.path.with_suffix(".npy"), lambda file: _write_cache(file, values, coarse))
        else:
            table = pd.DataFrame(np.where(run.usable[:, None], values, np.nan), columns=name_features(basis))
            draft.add_table(signals.slot.path.with_suffix(".tsv"), table)


def add_maps(
    draft: Draft, record: Path, space: Space, maps: np.ndarray, labels: Sequence[str], **about: Any
) -> list[str]:
    """Add maps named like the JSON file `record`, and return their names."""
    files = []
    for part in space.encode(maps, labels):
        stem = record.stem
        if hemi := part.entities.get("hemi"):
            key = next(key for key in ("_space-", "_stat-", "_desc-") if key in stem)
            stem = stem.replace(key, f"_hemi-{hemi}{key}")
        files.append(stem + part.extension)
        draft.add(record.with_name(files[-1]), part.write, LabelMap=list(labels), **about)
    return files


def name_features(basis: Basis) -> list[str]:
    return list(basis.names) or [f"voxel{index}" for index in range(1, basis.space.n_locations + 1)]


def _write_cache(file: IO[bytes], values: np.ndarray, grid: VolumeSpace | None) -> None:
    if grid is None:
        np.save(file, values)
        return
    header = {"descr": "<f2", "fortran_order": False, "shape": (len(values), *map(int, grid.mask.shape))}
    np.lib.format.write_array_header_1_0(file, header)
    for frame in values:
        file.write(grid.unmask(frame.astype("<f2")).data)


def count_bytes(basis: Basis, task_runs: Sequence[CheckedRun], network_runs: Sequence[CheckedRun]) -> float:
    """Roughly the memory that preparing one participant takes."""
    held = [*network_runs, *(task_runs if is_cached(basis) else ())]
    n_frames, n_networks = max((len(run.usable) for run in held), default=0), len(basis.names) * bool(network_runs)
    return count_network_bytes(basis.space.n_locations, n_frames, n_networks) + 50 * math.prod(
        task_runs[0].header.shape
    )
