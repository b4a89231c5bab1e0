"""scikit-learn estimators of the decoders. A sample is a run, so that splitters keep runs whole."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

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
    is_file,
    is_image,
    limit_coverage,
    name_units,
    order_columns,
    read_signals,
)
from bids_decode.decoders.base import model_class
from bids_decode.decoders.plan import Plan
from bids_decode.errors import DataError, UsageError
from bids_decode.events import REST
from bids_decode.resources import choose_device
from bids_decode.samples import UNSCORED, Samples
from bids_decode.settings import Settings
from bids_decode.signals.chain import Chain
from bids_decode.spaces import boxes
from bids_decode.spaces.volume import VolumeSpace


@dataclass(eq=False, repr=False, kw_only=True)
class _Decoder(BaseEstimator, ABC):
    n_axes: ClassVar[int]

    tr: float
    recipe: str = "default"
    causal: bool = False
    mask: Any = None
    options: dict[str, Any] | None = None
    random_seed: int = 0
    device: str | None = None

    def _settings(self) -> Settings:
        shared = {name: getattr(self, name) for name in ("decoder", "recipe", "causal", "random_seed", "device")}
        return Settings.from_options(**shared, **self.options or {})

    @abstractmethod
    def _find_chain(self, runs: list[Run], settings: Settings) -> Chain:
        """The chain that turns runs like these into the decoder's input."""

    def _place(self, run: Run) -> Run:
        """The run as the chain can read it."""
        return order_columns(run, self.columns_)

    def _read(self, run: Run) -> Samples:
        return read_signals(self._place(run), self.chain_, tr=self.tr, cleaning=self._settings().cleaning)

    def _read_all(self, X: Sequence[Run]) -> Iterator[Samples]:
        check_is_fitted(self, "model_")
        check_aligned(runs := as_list(X, n_axes=self.n_axes), self.reference_)
        return map(self._read, runs)

    def fit(self, X: Sequence[Run], y: Sequence[Any], groups: Sequence[Any] | None = None) -> Self:
        """`y` has each run's state in each frame, after the lag, and None where unknown (see `read_states`).

        `groups` names each run's person, so that validation holds out whole people.
        """
        settings, runs = self._settings(), as_list(X, n_axes=self.n_axes)
        states, units = self._list_states(runs, y), name_units(groups, len(runs))
        self.columns_ = find_columns(runs)
        self.classes_ = np.array(sorted(pd.Series(np.concatenate(states)).dropna().unique().tolist()))
        if len(self.classes_) < 2:
            raise DataError(f"Two states or more are needed, and y has {self.classes_.tolist()}.")
        chain, self.reference_ = self._find_chain(runs, settings), check_aligned(runs)
        conditions = [own[pd.notna(own) & (own != REST)].tolist() for own in states]
        self.chain_ = limit_coverage(chain, list(map(self._place, runs)), conditions)
        known = pd.Index(self.classes_.tolist(), dtype=object)
        samples = [
            self._label(self._read(run), known.get_indexer(own), str(unit))
            for run, own, unit in zip(runs, states, units, strict=True)
        ]
        plan = Plan.of(settings, self.classes_.tolist(), device=choose_device(settings.execution))
        self.model_ = model_class(plan.decoder).fit(samples, plan)
        return self

    def predict_proba(self, X: Sequence[Run]) -> list[np.ndarray]:
        """For each run, (n_frames, n_states) probabilities in the order of `classes_`."""
        return [self.model_.predict([run])[0] for run in self._read_all(X)]

    def predict(self, X: Sequence[Run]) -> list[np.ndarray]:
        return [self.classes_[probabilities.argmax(axis=1)] for probabilities in self.predict_proba(X)]

    def score(self, X: Sequence[Run], y: Sequence[Any]) -> float:
        """The share of usable frames with a known state that are predicted rightly."""
        samples = list(self._read_all(X))
        predicted = [self.classes_[self.model_.predict([own])[0].argmax(axis=1)] for own in samples]
        states = self._list_states(predicted, y)
        if list(map(len, states)) != list(map(len, predicted)):
            raise DataError(f"The runs have {list(map(len, predicted))} frames, and y has {list(map(len, states))}.")
        truth = np.concatenate(states)
        scored = pd.notna(truth) & np.concatenate([own.usable for own in samples])
        return float((np.concatenate(predicted) == truth)[scored].mean())

    @staticmethod
    def _list_states(runs: Sequence[Run], y: Sequence[Any]) -> list[np.ndarray]:
        states = [np.asarray(own, object) for own in ([y] if np.ndim(next(iter(y))) == 0 else y)]
        if len(states) != len(runs):
            raise DataError(f"X has {len(runs)} run(s), and y the states of {len(states)}.")
        return states

    @staticmethod
    def _label(run: Samples, states: np.ndarray, unit: str) -> Samples:
        if len(states) != len(run.usable):
            raise DataError(f"A run has {len(run.usable)} frames, with time first, and {len(states)} states in y.")
        return replace(run, labels=np.where(run.usable, states, UNSCORED), unit=unit)


@dataclass(eq=False, repr=False)
class SequenceDecoder(_Decoder):
    """The LSTM, linear or forest decoder of (n_frames, n_features) signals, or of the voxels of images.

    Each run is detrended and z-scored. `options` takes further command-line options, such as `{"cell": "gru"}`.
    """

    n_axes = 2
    decoder: str = "lstm"

    def _find_chain(self, runs: list[Run], settings: Settings) -> Chain:
        return Chain(space=find_space(runs, self.mask), causal=self.causal)


class AttentionDecoder(_Decoder):
    """The 4D attention decoder of aligned images, or of (n_frames, nx, ny, nz) arrays.

    `options` takes further command-line options, such as `{"max_epochs": 5}`.
    """

    n_axes = 4
    decoder = "attention4d"

    def _find_chain(self, runs: list[Run], settings: Settings) -> Chain:
        brain = find_space(runs, self.mask)
        if not isinstance(brain, VolumeSpace):
            raise UsageError("AttentionDecoder reads volumes. Use SequenceDecoder for signals and surfaces.")
        self.brain_ = brain
        box, pooling = boxes.frame([brain], recipe=self.recipe, options=settings.attention)
        grid, weights = boxes.pool(box, pooling)
        return Chain(space=box, weights=weights, grid=grid, causal=self.causal, raw=self.recipe == "paper")

    def _place(self, run: Run) -> Run:
        scan = as_scan(run)
        is_placed = is_file(scan.data) or is_image(scan.data)
        return run if is_placed else replace(scan, data=self.brain_.wrap(np.asarray(scan.data)))
