"""A model that the command line trained, applied from Python."""

import os
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from bids_decode.api.frames import Run, as_scan, is_file, order_columns, read_scan
from bids_decode.api.labels import Events, EventsReader, by_onset
from bids_decode.api.networks import clean_runs
from bids_decode.api.stream import Stream
from bids_decode.errors import DataError, UsageError
from bids_decode.evaluation.fitting import Fit
from bids_decode.evaluation.traits import score_each_group
from bids_decode.features.trials import build_trial_run
from bids_decode.inputs.confounds import MOTION
from bids_decode.outputs.fingerprints import identify_content
from bids_decode.outputs.model import match_members, open_model
from bids_decode.pipeline.preflight import choose_label_map
from bids_decode.resources import choose_device
from bids_decode.samples import Samples
from bids_decode.settings import Settings
from bids_decode.signals.chain import Chain
from bids_decode.signals.signature import make_signature
from bids_decode.spaces.formats import read_header, with_other_hemisphere
from bids_decode.spaces.masks import read_maps


class TrainedModel:
    """A run is a file, a 4D image, an (n_frames, n_locations) array, (n_frames, n_features) raw signals, or a `Scan`.

    `networks` is a person's maps: what `fit_networks` returns, or their probseg file. Without them the
    group's maps are used.
    """

    def __init__(self, folder: Path, *, participant: str | None, device: str) -> None:
        self._stored, self._device = open_model(folder), device
        self._basis, self._models = self._stored.basis, dict[int, Fit]()
        self._settings, self._fold = self._stored.settings, 0
        if participant is not None:
            # The first members are of the study that it was last trained on.
            members, label = self._stored.members, str(participant).removeprefix("sub-")
            folds = {m.fold for m in members if (m.study, m.participant) == (members[0].study, label)}
            if not folds:
                raise UsageError(f"The training study has no participant {label!r}. For a new person, give none.")
            self._fold = self._require_one_fold(folds, label)

    @property
    def states(self) -> list[str]:
        """The columns of the probabilities; for groups of people, their names; for a number, the target's name."""
        return self._stored.states or self._stored.options.get("groups") or [self._stored.options["target"]]

    @property
    def features(self) -> list[str]:
        """Names of the networks or parcels, in order; empty for voxels."""
        return list(self._basis.names)

    @property
    def options(self) -> dict[str, Any]:
        """How it was trained: decoder, recipe, causal, denoise, lag and so on."""
        return self._stored.options | {"lag": self._lag}

    @cached_property
    def _lag(self) -> float:
        return self._stored.record(self._fold)["lag"]

    def fit_networks(self, person: Any, *, tr: float) -> np.ndarray:
        """A new person's (n_networks, n_locations) maps, from one rest run or a list of them."""
        from bids_decode.networks.personal import fit_person

        basis, space = self._basis, self._basis.space
        if basis.kind != "networks":
            raise UsageError(f"This model reads {basis.kind}, so it has no networks to fit.")
        options, adjacency = self._settings.networks, basis.neighbours()
        runs = partial(clean_runs, person, space, tr, self._settings.cleaning, basis.coverage("rest"))
        return fit_person(runs, basis.networks(), adjacency, options, device=self._device)[0].weights

    def predict_proba(
        self, run: Run, *, tr: float, networks: Any = None, events: Events | None = None, start: float = 0.0
    ) -> pd.DataFrame:
        """Each frame's probability of each state. A training scan is given to the fold model that held it out.

        A trial decoder needs the run's `events`, and gives a row for each trial, indexed by its onset. `start` is the
        time of the first frame on the events' clock.
        """
        if self._settings.decoder.sample == "frame" and (events is not None or start):
            raise UsageError("This model decodes frames, and reads no events. Load the desc-trials folder.")
        if self._settings.decoder.sample == "trial" and events is None:
            raise UsageError("This model decodes trials, and needs their times. Pass events=, a file or a DataFrame.")
        basis, scan, chain = self._basis, as_scan(run), self._chain(networks)
        if getattr(scan.data, "shape", ())[1:] == (len(basis.names),):  # signals, which need only cleaning
            chain = replace(chain, space=None, weights=None, covered=None if basis.has_maps else chain.covered)
            scan = order_columns(scan, list(basis.names))
        samples, confounds = read_scan(scan, chain, tr=tr, cleaning=self._settings.cleaning)
        fit = self._fit(self._find_fold(scan.data, samples))
        if events is None:
            outputs = fit.predict(samples)
            outputs = score_each_group(outputs) if "groups" in self._stored.options else outputs
            return pd.DataFrame(outputs, columns=self.states)
        label_map = choose_label_map(self._settings, self._stored)
        reader = EventsReader(self._settings.labelling, label_map, task=self._stored.task, needs_labels=False)
        (timed,) = reader.time_runs([(samples, confounds)], [events], start=start)
        is_clean = not (chain.causal or basis.is_volumes)
        trials: Any = build_trial_run(timed, samples.values, self.states, unit="", lag=fit.lag, is_clean=is_clean)
        return by_onset(fit.predict(trials), timed, self.states)

    def predict(
        self, run: Run, *, tr: float, networks: Any = None, events: Events | None = None, start: float = 0.0
    ) -> pd.Series:
        """The state of each frame or trial, or each frame's estimate of the trait."""
        outputs = self.predict_proba(run, tr=tr, networks=networks, events=events, start=start)
        return outputs.idxmax(axis=1) if len(self.states) > 1 else outputs.iloc[:, 0]

    def stream(self, *, tr: float, networks: Any = None) -> Stream:
        """Start one run in real time. The model must have been trained with --causal."""
        decoder = self._fit(self._fold).stream(tr)
        n_confounds = len(MOTION) if self._stored.options["denoise"] == "motion" else 0
        return Stream(self._chain(networks), decoder, tr=tr, n_confounds=n_confounds)

    def _chain(self, networks: Any) -> Chain:
        basis, weights = self._basis, None
        if basis.is_per_person:
            raise UsageError("This model crops each brain by its own masks. Apply it with run(..., model=...).")
        if networks is not None:
            weights = read_maps(basis.space, Path(networks)) if is_file(networks) else np.asarray(networks, np.float32)
            wanted = (len(basis.names), basis.space.n_locations) if basis.kind == "networks" else "none"
            if weights.shape != wanted:
                raise DataError(f"The model needs networks of shape {wanted}, not {weights.shape}.")
        return basis.chain(self._stored.task, causal=self._settings.decoding.causal, weights=weights)

    def _fit(self, fold: int) -> Fit:
        if fold not in self._models:
            self._models[fold] = self._stored.load_fit(fold, device=self._device)
        return self._models[fold]

    def _find_fold(self, run: Run, samples: Samples) -> int:
        members, signature = self._stored.members, make_signature(samples.values, samples.usable, samples.tr)
        folds = {member.fold for member in match_members(members, [signature])[0]}
        # Only a NIfTI image in memory can have come from a training file.
        file = run.get_filename() if isinstance(run, nib.Nifti1Image) else run
        if is_file(file) and Path(file).is_file():
            paths = with_other_hemisphere(Path(file))
            content = identify_content(paths, read_header(paths))
            folds |= {member.fold for member in members if content in member.files.values()}
        return self._require_one_fold(folds, str(file) if is_file(file) else "this run") if folds else self._fold

    @staticmethod
    def _require_one_fold(folds: set[int | None], name: str) -> int:
        if len(folds) > 1 or None in folds:
            raise UsageError(f"Every fold model has seen {name}, or part of it.")
        return folds.pop() or 0


def load_model(
    path: str | os.PathLike[str], *, participant: str | None = None, device: str | None = "cpu"
) -> TrainedModel:
    """Open a model's folder. For a `participant` of the training study, use the fold model that never saw them."""
    device = choose_device(Settings.from_options(device=device).execution)
    return TrainedModel(Path(path).expanduser(), participant=participant, device=device)
