"""The trial decoder as a scikit-learn estimator. A sample is a run, so that splitters keep runs whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bids_decode.api.frames import (
    Run,
    as_list,
    as_scan,
    check_aligned,
    find_columns,
    find_space,
    limit_coverage,
    name_units,
    order_columns,
    read_scan,
)
from bids_decode.api.labels import Events, EventsReader, by_onset
from bids_decode.decoders.trials import model
from bids_decode.decoders.trials.design import TrialRun, expect_delay
from bids_decode.decoders.trials.estimates import estimate_trials
from bids_decode.errors import DataError
from bids_decode.evaluation.metrics import balanced_accuracy, count_confusion
from bids_decode.events import order_states
from bids_decode.features.trials import build_trial_run, canonical_response
from bids_decode.inputs.events import LabelMap
from bids_decode.inputs.inspection import TimedRun
from bids_decode.samples import Frames
from bids_decode.settings import Settings
from bids_decode.settings.study import DEFAULT_LAG
from bids_decode.signals.chain import Chain


@dataclass(eq=False, repr=False, kw_only=True)
class TrialDecoder(BaseEstimator):
    """Tells which condition each trial was, from (n_frames, n_features) signals or the voxels of images.

    Each run comes with its events: a BIDS events file, or a DataFrame of one.

    start : the time of the first frame on the events' clock, which is the sidecar's StartTime
    lag : 0 if the onsets already allow for the haemodynamic delay
    options : further command-line options, such as `{"denoise": "simple"}`
    """

    tr: float
    start: float = 0.0
    lag: float = DEFAULT_LAG
    label_column: str | Sequence[str] = ()
    select: str | Sequence[str] = ()
    test_select: str | Sequence[str] = ()
    label_map: LabelMap | None = None
    mask: Any = None
    options: dict[str, Any] | None = None

    def fit(self, X: Sequence[Run], y: Sequence[Events], groups: Sequence[Any] | None = None) -> Self:
        """`y` has each run's events. `groups` names each run's person, so that validation holds out whole people."""
        self.columns_ = find_columns(runs := as_list(X))
        runs = [order_columns(run, self.columns_) for run in runs]
        units = [f"{unit:06}" if groups is None else str(unit) for unit in name_units(groups, len(runs))]
        chain, self.reference_ = Chain(space=find_space(runs, self.mask)), check_aligned(runs)
        read = self._read(runs, y, chain, people=units, needs_labels=True)
        conditions = [[str(trial.label) for trial in run.trials if trial.trains] for run, _ in read]
        self.classes_ = np.array(order_states({label for own in conditions for label in own}))
        if all(len(set(own)) < 2 for own in conditions):
            raise DataError(f"A run with two conditions or more is needed, and y has {self.classes_.tolist()}.")
        self.chain_ = limit_coverage(chain, runs, conditions)
        if self.chain_ is not chain:
            read = self._read(runs, y, self.chain_, people=units, needs_labels=True)
        training = [
            self._build(run, values, self.classes_.tolist(), unit).keep_labels(np.array([t.trains for t in run.trials]))
            for (run, values), unit in zip(read, units, strict=True)
        ]
        self.model_ = model.fit(training, len(self.classes_), canonical_response(), lag=self.lag)
        return self

    def predict_proba(self, X: Sequence[Run], events: Sequence[Events]) -> list[pd.DataFrame]:
        """For each run, a row for each trial, indexed by its onset, and a column for each of `classes_`.

        The events need only `onset` and `duration`. Labels only say which rows are trials, and which make a block.
        """
        return [
            by_onset(model.predict(self.model_, self._build(run, values)), run, self.classes_)
            for run, values in self._read_new(X, events, needs_labels=False)
        ]

    def predict(self, X: Sequence[Run], events: Sequence[Events]) -> list[pd.Series]:
        return [probabilities.idxmax(axis=1) for probabilities in self.predict_proba(X, events)]

    def score(self, X: Sequence[Run], y: Sequence[Events]) -> float:
        """The balanced accuracy over all runs' trials that are of a known condition and were measured well enough."""
        labels, predicted = [], []
        for run, values in self._read_new(X, y, needs_labels=True):
            trials = self._build(run, values, self.classes_.tolist())
            labels.append(trials.keep_labels(np.array([trial.tests for trial in run.trials])).labels)
            predicted.append(model.predict(self.model_, trials).argmax(axis=1))
        confusion = count_confusion(np.concatenate(labels), np.concatenate(predicted), len(self.classes_))
        if confusion.any(axis=1).sum() < 2:
            raise DataError(f"y has scored trials of fewer than two of the conditions {self.classes_.tolist()}.")
        return balanced_accuracy(confusion)

    def estimate(self, X: Sequence[Run], events: Sequence[Events]) -> list[pd.DataFrame]:
        """For each run, each trial's response in each feature, in SDs of the signal. It needs no `fit`.

        Rows are indexed by onset, and are NaN where too little of a response was measured.
        """
        runs, tables = as_list(X), []
        check_aligned(runs)
        read = self._read(runs, events, Chain(space=find_space(runs, self.mask)), needs_labels=False)
        for given, (run, values) in zip(runs, read, strict=True):
            estimates, _ = estimate_trials(self._build(run, values), canonical_response(), expect_delay(self.lag))
            tables.append(by_onset(estimates, run, getattr(as_scan(given).data, "columns", None)))
        return tables

    def _read_new(self, X: Sequence[Run], events: Any, *, needs_labels: bool) -> list[tuple[TimedRun, Frames]]:
        check_is_fitted(self, "model_")
        runs = [order_columns(run, self.columns_) for run in as_list(X)]
        check_aligned(runs, self.reference_)
        return self._read(runs, events, self.chain_, needs_labels=needs_labels)

    def _read(
        self, runs: list[Run], events: Any, chain: Chain, *, needs_labels: bool, people: list[str] | None = None
    ) -> list[tuple[TimedRun, Frames]]:
        own = {name: getattr(self, name) for name in ("lag", "label_column", "select", "test_select")}
        settings = Settings.from_options(decoder="trials", **own, **self.options or {})
        scans = [read_scan(run, chain, tr=self.tr, cleaning=settings.cleaning) for run in runs]
        reader = EventsReader(settings.labelling, self.label_map or {}, needs_labels=needs_labels)
        timed = reader.time_runs(scans, as_list(events), start=self.start, people=people)
        return [(run, samples.values) for run, (samples, _) in zip(timed, scans, strict=True)]

    def _build(self, run: TimedRun, values: Frames, conditions: Sequence[str] = (), unit: str = "") -> TrialRun:
        return build_trial_run(run, values, conditions, unit=unit, lag=self.lag)
