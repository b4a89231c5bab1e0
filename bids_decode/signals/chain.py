"""The one way from a run's frames to what a decoder reads, for the command, the estimators, models and streams."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bids_decode.errors import DataError
from bids_decode.signals.causal import RunningCleaner, clean_causally
from bids_decode.signals.cleaning import clean
from bids_decode.signals.extraction import Extraction, Source, extract
from bids_decode.signals.weighting import Weights
from bids_decode.spaces.base import Space
from bids_decode.spaces.volume import VolumeSpace

LEAST_BASELINE = 3  # mean over SD in time: dozens for intensities, and near zero for denoised signals


@dataclass(frozen=True, kw_only=True)
class Chain:
    """Locations are read, averaged into features, and cleaned.

    space : None for arrays of signals, which lie nowhere
    weights : (n_features, n_locations); with none, each location is a feature
    grid : where the features lie, if the decoder reads them as volumes
    covered : (n_locations,) those that count, if not all
    causal : cleaning reads no future frame
    raw : intensities are kept as they are, for the paper's 4D recipe
    """

    space: Space | None
    weights: Weights | None = None
    grid: VolumeSpace | None = None
    covered: np.ndarray | None = None
    causal: bool = False
    raw: bool = False

    def read(
        self,
        source: Source,
        *,
        tr: float,
        usable: np.ndarray,
        regressors: np.ndarray,
        stored: np.ndarray | None = None,
        contrasts: np.ndarray | None = None,
    ) -> Extraction:
        """A whole run, in one pass. `extract` describes `stored` and `contrasts`."""
        stored = np.ones(len(usable), bool) if stored is None else stored
        found = extract(
            source, weights=self.weights, usable=usable, stored=stored, contrasts=contrasts, covered=self.covered
        )
        if self.raw:
            return replace(found, signals=_scale_intensities(found.signals, usable, source.name))
        if self.causal:
            return replace(found, signals=clean_causally(found.signals, tr, confounds=regressors, usable=usable))
        return replace(found, signals=clean(found.signals, tr=tr, usable=usable, regressors=regressors))

    def stream(self, *, tr: float, n_confounds: int) -> Callable[[np.ndarray, np.ndarray | None, bool], np.ndarray]:
        """A function of the next frame's locations or raw signals, its confounds and whether it is usable."""
        assert self.space
        n_features = self.space.n_locations if self.weights is None else self.weights.shape[0]
        cleaner = RunningCleaner(n_features, tr, n_confounds=n_confounds)

        def step(values: np.ndarray, confounds: np.ndarray | None, usable: bool) -> np.ndarray:
            if self.covered is not None and values.shape == self.covered.shape:
                values = np.where(self.covered, values, 0)
            if self.weights is not None and values.shape == self.weights.shape[1:]:
                values = self.weights @ np.nan_to_num(values, posinf=0, neginf=0)
            if values.shape != (n_features,):
                raise DataError(f"A frame needs {n_features} signals or a 3D image; this has shape {values.shape}.")
            return cleaner.step(values, confounds, usable)

        return step


def _scale_intensities(values: np.ndarray, usable: np.ndarray, name: str) -> np.ndarray:
    """The paper's clips are divided by their own mean later; this only keeps intensities within float16."""
    frames = values[np.flatnonzero(usable)[:: 1 + len(values) // 32]]
    mean, spread = frames.mean(axis=0), frames.std(axis=0)
    if (baseline := np.median(mean[spread > 0] / spread[spread > 0])) < LEAST_BASELINE:
        raise DataError(
            f"{name} has had its mean removed: a typical voxel lies {baseline:.1f} SDs above zero. The paper's recipe "
            "divides by the mean intensity, so it needs images that are not denoised. Use those, or --recipe default."
        )
    first = values[usable.argmax()]
    values[~usable] = first
    return values / np.abs(first[first != 0]).mean()
