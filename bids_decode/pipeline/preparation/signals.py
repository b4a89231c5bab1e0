"""The signals stage: one pass over each task run gives what the decoder reads, and its activation maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd

from bids_decode.decoders.trials.design import expect_delay
from bids_decode.decoders.trials.estimates import estimate_trials
from bids_decode.events import REST
from bids_decode.features.reading import read_run
from bids_decode.features.trials import build_trial_run, canonical_response
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.maps import add_maps
from bids_decode.outputs.workspace import Slot, Workspace
from bids_decode.samples import Frames
from bids_decode.settings import Settings
from bids_decode.settings.study import DEFAULT_LAG
from bids_decode.signals.activation import design_contrasts
from bids_decode.signals.chain import Chain
from bids_decode.signals.extraction import Extraction
from bids_decode.signals.signature import make_signature
from bids_decode.spaces.volume import VolumeSpace

REVISION, SIGNATURE_REVISION = 4, 1


@dataclass(frozen=True)
class CachedFrames:
    """Mapped only while it is read, so that a cohort holds neither memory nor open files."""

    path: Path

    @property
    def shape(self) -> tuple[int, ...]:
        return np.load(self.path, mmap_mode="r").shape

    def __getitem__(self, frames: Any) -> np.ndarray:
        return np.array(np.load(self.path, mmap_mode="r")[frames])


@dataclass(frozen=True)
class Signals:
    """A task run and where its results are. `activation` and `estimates` are asked for at a `lag`."""

    store: Workspace
    basis: Basis
    run: CheckedRun
    slot: Slot
    activation: Slot | None = None
    lag: float = DEFAULT_LAG
    estimates: Slot | None = None
    connectivity: Slot | None = None
    mark: str = ""

    @property
    def is_current(self) -> bool:
        return all(
            map(self.store.is_current, filter(None, [self.slot, self.activation, self.estimates, self.connectivity]))
        )

    def with_activation(self, lag: float) -> Self:
        run, basis = self.run, self.basis
        if not run.labels - {REST}:
            return self
        where = fingerprint(basis.space.describe(), basis.coverage(run.run.task))
        inputs = REVISION, where, self.store.digest(run), run.events, lag
        slot = self.store.shared_slot(self._entities | {"desc": f"activation{self.mark}"}, "statmap.json", *inputs)
        return replace(self, activation=slot, lag=lag)

    def with_estimates(self, lag: float) -> Self:
        run, basis = self.run, self.basis
        if not run.trials:
            return self
        entities = self._entities | {"seg": basis.label + self.mark, "desc": "trials"}
        inputs = REVISION, self.slot.fingerprint, run.trials, run.nuisance, lag
        return replace(self, estimates=self.store.shared_slot(entities, "statmap.json", *inputs), lag=lag)

    def with_connectivity(self) -> Self:
        """Between the networks, regions or parcels of a rest run."""
        if not (self.run.run.is_rest and self.basis.names):
            return self
        entities = self.run.run.entities | {"seg": self.basis.label, "stat": "pearsoncorrelation"}
        return replace(self, connectivity=self.store.shared_slot(entities, "relmat.json", self.slot.fingerprint))

    @property
    def _entities(self) -> dict[str, str]:
        run = self.run.run
        return run.entities | {key: run.space[key] for key in run.space.keys() & {"space"}}

    def load(self) -> Frames:
        self.slot.read()
        if self.basis.is_cached:
            return CachedFrames(self.slot.path.with_suffix(".npy"))
        return np.nan_to_num(_read_numbers(self.slot.path))

    def sign(self) -> str:
        """The run's signature, kept in the work folder so that a second call loads no signals."""
        store = self.store
        slot = store.slot(store.work / "signatures" / self.slot.path.name, SIGNATURE_REVISION, self.slot.fingerprint)
        if record := store.current(*slot):
            return record["Signature"]
        with store.writing(*slot, []) as draft:
            draft.record["Signature"] = make_signature(self.load(), self.run.usable, self.run.timing.tr)
        return draft.record["Signature"]

    def extract(self, chain: Chain) -> None:
        """Write whichever of the signals, the activation maps and the trials' estimates are not current."""
        store, run, found = self.store, self.run, None
        if self.activation and not store.is_current(self.activation):
            contrasts = design_contrasts(
                run.events or (),
                sorted(run.labels - {REST}),
                tr=run.timing.tr,
                start=run.timing.start,
                # Where states are not lagged, the onsets already allow for the response's delay.
                shift=self.lag - DEFAULT_LAG,
                usable=run.usable,
                regressors=run.confounds.regressors,
            )
            found = read_run(chain, run, contrasts.rows)
            with store.writing(*self.activation, store.sources(run, events=True)) as draft:
                draft.record["Description"] = "GLM amplitude of each state, in SDs of the signal."
                draft.record |= {"LabelMap": contrasts.states, "Baseline": contrasts.baseline, "Lag": self.lag}
                add_maps(draft, self.activation.path, self.basis.space, found.activation, contrasts.states)
        if not store.is_current(self.slot):
            self._write(found or read_run(chain, run), chain.grid)
        if self.estimates and not store.is_current(self.estimates):
            self._estimate(self.estimates, is_clean=not chain.causal)
        if self.connectivity and not store.is_current(self.connectivity):
            signals = pd.DataFrame(self.load()[run.usable], columns=self.basis.names)
            with store.writing(*self.connectivity, [store.uri(self.slot.path.with_suffix(".tsv"))]) as draft:
                table = signals.corr().rename_axis("feature").reset_index()
                draft.add_table(self.connectivity.path.with_suffix(".tsv"), table, NumberOfFrames=len(signals))

    def _estimate(self, slot: Slot, *, is_clean: bool) -> None:
        store, run, basis, delay = self.store, self.run, self.basis, expect_delay(self.lag)
        trials = build_trial_run(run, self.load(), [], unit="", lag=self.lag, is_clean=is_clean)
        estimates, _ = estimate_trials(trials, canonical_response(), delay)
        labels = [str(trial.label) for trial in run.trials]
        with store.writing(*slot, store.sources(run, events=True)) as draft:
            draft.record["Description"] = (
                "Each trial's response, in SDs of the signal; missing where too little of it was measured."
            )
            draft.record |= {"Onsets": [t.onset for t in run.trials], "Durations": trials.durations, "Delay": delay}
            if basis.names:
                draft.add_table(
                    slot.path.with_suffix(".tsv"), pd.DataFrame(estimates, columns=basis.names), LabelMap=labels
                )
            else:
                draft.record["Maps"] = add_maps(draft, slot.path, basis.space, estimates, labels)

    def read_estimates(self) -> np.ndarray:
        """(n_trials, n_features), with NaN for a trial that has too little data."""
        assert self.estimates
        path, record = self.estimates.path, self.estimates.read()
        if "Maps" in record:
            return self.basis.space.read([path.with_name(name) for name in record["Maps"]])
        return _read_numbers(path)

    def _write(self, found: Extraction, grid: VolumeSpace | None) -> None:
        store, run, path, values = self.store, self.run, self.slot.path, found.signals
        with store.writing(*self.slot, [*store.sources(run), store.uri(self.basis.path)]) as draft:
            draft.record |= {
                "RepetitionTime": run.timing.tr,
                "StartTime": run.timing.start,
                "Denoising": run.denoise,
                "TemplateHash": self.basis.hash,
                "NumberOfFlatFeatures": (~values.any(axis=0)).sum(),
                "NumberOfMissingLocations": found.n_dead,
            }
            if self.basis.is_cached:
                draft.add_bare(path.with_suffix(".npy"), lambda file: _write_cache(file, values, grid))
            else:
                table = pd.DataFrame(np.where(run.usable[:, None], values, np.nan), columns=self.basis.features)
                draft.add_table(path.with_suffix(".tsv"), table)


def mark_own(basis: Basis, settings: Settings) -> str:
    """The mark in the names of files that come from a person's own basis. Parcels are the same for everyone."""
    return "Within" if settings.decoding.within_participant and basis.kind != "parcels" else ""


def locate_signals(
    store: Workspace, basis: Basis, runs: Sequence[CheckedRun], networks: Slot | None, settings: Settings
) -> list[Signals]:
    """For one participant's task runs. Activation comes in the same pass, if its lag is known by then."""
    decoding, labelling, located = settings.decoding, settings.labelling, []
    mark = mark_own(basis, settings)
    named = {"seg": basis.label + mark} | ({"desc": "causal"} if decoding.causal else {})
    folder = store.work / "frames" if basis.is_cached else None
    # Each unaligned brain is cropped by its own masks.
    masks = [run.run.mask and store.checksum(run.run.mask) for run in runs] if basis.is_per_person else None
    is_explained = not (basis.is_volumes or decoding.no_explanation or labelling.lag == "auto")
    for run in runs:
        inputs = REVISION, basis.hash, networks and networks.fingerprint, masks, store.digest(run), decoding.causal
        slot = store.shared_slot(run.run.entities | named, "timeseries.json", *inputs, folder=folder)
        signals = Signals(store, basis, run, slot, mark=mark).with_connectivity()
        signals = signals if basis.is_volumes else signals.with_estimates(labelling.nominal_lag)
        located.append(signals.with_activation(labelling.nominal_lag) if is_explained else signals)
    return located


def _read_numbers(record: Path) -> np.ndarray:
    """The table beside a record. pandas would convert it to float32 column by column, which is slow."""
    return pd.read_csv(record.with_suffix(".tsv"), sep="\t", dtype=float, low_memory=False).to_numpy(np.float32)


def _write_cache(file: IO[bytes], values: np.ndarray, grid: VolumeSpace | None) -> None:
    if grid is None:
        np.save(file, values)
        return
    header = {"descr": "<f2", "fortran_order": False, "shape": (len(values), *map(int, grid.mask.shape))}
    np.lib.format.write_array_header_1_0(file, header)
    for frame in values:
        file.write(grid.unmask(frame.astype("<f2")).data)
