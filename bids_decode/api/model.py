"""A model that the command line trained, applied from Python."""

import os
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from bids_decode.api.frames import Run, as_scan, is_file, read_signals
from bids_decode.api.networks import clean_runs
from bids_decode.api.stream import Stream
from bids_decode.errors import DataError, UsageError
from bids_decode.evaluation.fitting import Fit
from bids_decode.inputs.confounds import MOTION
from bids_decode.outputs.decoder import load_decoder, match_members
from bids_decode.outputs.fingerprints import identify_content
from bids_decode.resources import choose_device
from bids_decode.samples import Samples
from bids_decode.settings import Settings
from bids_decode.signals.causal import RunningCleaner
from bids_decode.signals.signature import make_signature
from bids_decode.signals.weighting import Weights
from bids_decode.spaces import boxes
from bids_decode.spaces.formats import read_header, with_other_hemisphere
from bids_decode.spaces.masks import read_maps
from bids_decode.spaces.volume import VolumeSpace


class TrainedModel:
    """A run is a file, a 4D image, an (n_frames, n_locations) array, (n_frames, n_features) raw signals, or a `Scan`.

    `networks` is a person's maps: what `fit_networks` returns, or their probseg file. Without them the
    group's maps are used.
    """

    def __init__(self, folder: Path, *, participant: str | None, device: str) -> None:
        self._decoder, self._device = load_decoder(folder), device
        self._basis, self._models = self._decoder.basis, dict[int, Fit]()
        self._settings, self._fold = Settings().with_options(**self._decoder.options), 0
        if participant is not None:
            # The first members are of the study that it was last trained on.
            members, label = self._decoder.members, str(participant).removeprefix("sub-")
            folds = {m.fold for m in members if (m.study, m.participant) == (members[0].study, label)}
            if not folds:
                raise UsageError(f"The training study has no participant {label!r}. For a new person, give none.")
            self._fold = self._only(folds, label)

    @property
    def states(self) -> list[str]:
        """The columns of the probabilities; for a trait, its name."""
        return self._decoder.states or [self._decoder.options["target"]]

    @property
    def features(self) -> list[str]:
        """Names of the networks or parcels, in order; empty for voxels."""
        return list(self._basis.names)

    @property
    def options(self) -> dict[str, Any]:
        """How it was trained: decoder, recipe, causal, denoise, lag and so on."""
        return self._decoder.options | {"lag": self._lag}

    @cached_property
    def _lag(self) -> float:
        return self._decoder.record(self._fold)["lag"]

    def fit_networks(self, person: Any, *, tr: float) -> np.ndarray:
        """A new person's (n_networks, n_locations) maps, from one rest run or a list of them."""
        from bids_decode.networks.personal import fit_person

        basis, space = self._basis, self._basis.space
        if basis.kind != "networks":
            raise UsageError(f"This model reads {basis.kind}, so it has no networks to fit.")
        options, adjacency = self._settings.networks, basis.neighbours()
        runs = partial(clean_runs, person, space, tr, self._settings.cleaning, basis.coverage("rest"))
        return fit_person(runs, basis.networks(), adjacency, options, device=self._device)[0].weights

    def predict_proba(self, run: Run, *, tr: float, networks: Any = None) -> pd.DataFrame:
        """Each frame's probability of each state. A scan that it trained on gets the fold model that did not."""
        basis, scan, grid = self._basis, as_scan(run), None
        is_signals = getattr(scan.data, "shape", ())[1:] == (len(basis.names),)
        weights = None if is_signals else self._weights(networks)
        if isinstance(basis.space, VolumeSpace) and basis.kind == "clips":
            if basis.is_per_person:
                raise UsageError("This model crops each brain by its own masks. Apply it with run(..., model=...).")
            grid, weights = boxes.pool(basis.space, basis.about["pooling"])
        if isinstance(scan.data, pd.DataFrame) and set(scan.data.columns) == set(basis.names):
            scan = replace(scan, data=scan.data[list(basis.names)])
        recording = read_signals(
            scan,
            None if is_signals else basis.space,
            tr=tr,
            weights=weights,
            cleaning=self._settings.cleaning,
            causal=self._settings.decoding.causal,
            raw=basis.is_raw,
            grid=grid,
            covered=None if is_signals and basis.has_maps else basis.coverage(self._decoder.task),
        )
        return pd.DataFrame(self._fit(self._find_fold(scan.data, recording)).predict(recording), columns=self.states)

    def predict(self, run: Run, *, tr: float, networks: Any = None) -> pd.Series:
        """Each frame's state, or its estimate of the trait."""
        outputs = self.predict_proba(run, tr=tr, networks=networks)
        return outputs.idxmax(axis=1) if self._decoder.states else outputs.iloc[:, 0]

    def stream(self, *, tr: float, networks: Any = None) -> Stream:
        """Start one run in real time. The model must have been trained with --causal."""
        model = self._fit(self._fold).model
        if not hasattr(model, "stream"):
            raise UsageError("Only the lstm, linear and forest decoders stream.")
        weights = self._weights(networks)
        n_features = self._basis.space.n_locations if weights is None else weights.shape[0]
        n_confounds = len(MOTION) if self._decoder.options["denoise"] == "motion" else 0
        cleaner, covered = (
            RunningCleaner(n_features, tr, n_confounds=n_confounds),
            self._basis.coverage(self._decoder.task),
        )
        return Stream(self._basis.space, weights, cleaner, model.stream(tr=tr), covered)

    def _weights(self, networks: Any) -> Weights | None:
        basis = self._basis
        if networks is None:
            return basis.maps() if basis.has_maps else None
        weights = read_maps(basis.space, Path(networks)) if is_file(networks) else np.asarray(networks, np.float32)
        if basis.kind != "networks" or weights.shape != (len(basis.names), basis.space.n_locations):
            wanted = (len(basis.names), basis.space.n_locations) if basis.kind == "networks" else "none"
            raise DataError(f"The model needs networks of shape {wanted}, not {weights.shape}.")
        return weights

    def _fit(self, fold: int) -> Fit:
        if fold not in self._models:
            self._models[fold] = self._decoder.load_fit(fold, device=self._device)
        return self._models[fold]

    def _find_fold(self, run: Run, recording: Samples) -> int:
        members, signature = self._decoder.members, make_signature(recording.values, recording.usable, recording.tr)
        folds = {member.fold for member in match_members(members, [signature])[0]}
        # Models train on no other kind of image.
        file = run.get_filename() if isinstance(run, nib.Nifti1Image) else run
        if is_file(file) and Path(file).is_file():
            paths = with_other_hemisphere(Path(file))
            content = identify_content(paths, read_header(paths))
            folds |= {member.fold for member in members if content in member.files.values()}
        return self._only(folds, str(file) if is_file(file) else "this run") if folds else self._fold

    @staticmethod
    def _only(folds: set[int | None], name: str) -> int:
        if len(folds) > 1 or None in folds:
            raise UsageError(f"Every fold model has seen {name}, or part of it.")
        return folds.pop() or 0


def load_model(
    path: str | os.PathLike[str], *, participant: str | None = None, device: str | None = "cpu"
) -> TrainedModel:
    """Open a model's folder. For a `participant` of the training study, use the fold model that never saw them."""
    device = choose_device(Settings.from_options(device=device).execution)
    return TrainedModel(Path(path).expanduser(), participant=participant, device=device)
