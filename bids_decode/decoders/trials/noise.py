"""Whitening in space and in time. No label is read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, sparse

from bids_decode.decoders.trials.design import TrialRun

VARIANCE_FLOOR = 0.2  # of the mean variance: the faintest components are not raised to the level of the rest
OWN_SHARE = 0.3  # a, in `whiten_space`
FRAMES_EACH = 4  # a run with fewer frames for each component gets a smaller a, in proportion
MEMORY_SECONDS = 8.0  # how far back the autoregressive model looks
WHITE_FLOOR = 0.05  # of the variance, added to it so that a band that was filtered out is not raised again
ABSORBED = 1e-6  # share of a regressor's norm below which only rounding error is left of it


def fit_basis(signals: Iterable[np.ndarray], floor: float = VARIANCE_FLOOR) -> np.ndarray:
    """(n_features, n_features) principal components of the pooled runs, scaled to a mean variance of 1.

    Sampling alone spreads the variances by about n_features / n_frames of their mean, so the floor is at least that.
    A lower one would raise the components that these few frames happen to lack, and a new run would be mostly those.
    """
    gram, n_frames = np.zeros(()), 0
    for values in signals:
        gram, n_frames = gram + (values.T @ values).astype(float), n_frames + values.any(axis=1).sum()
    variances, vectors = np.linalg.eigh(gram / max(n_frames, 1))
    floored = variances + max(floor, len(gram) / max(n_frames, 1)) * variances.mean() + 1e-12
    return (vectors / np.sqrt(floored * max(np.mean(variances / floored), 1e-3))).astype(np.float32)


def whiten_space(components: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Y (a Y'Y / T + (1 - a) I)^-1, which turns down the mixtures of signals that are loud in this run.

    It equals (a Y Y' / T + (1 - a) I)^-1 Y, which is cheaper when there are fewer frames than components.
    """
    is_wide = components.shape[1] > len(components)
    rows = components if is_wide else components.T
    share = OWN_SHARE * min(1, len(components) / (FRAMES_EACH * components.shape[1]))
    mixed = rows @ rows.T * np.float32(share / max(usable.sum(), 1))
    mixed[np.diag_indices(len(rows))] += 1 - share
    whitened = np.linalg.inv(mixed) @ rows
    return whitened if is_wide else whitened.T


@dataclass(frozen=True)
class Filter:
    """Generalised least squares for one run: x -> (I - Q Q') A x, on data and on regressors alike.

    A : (n_frames, n_frames), which takes off each frame what an autoregressive model predicts for it
    absorbed : Q, (n_frames, rank) orthonormal columns that span the filtered regressors of no interest
    """

    A: sparse.csr_array
    absorbed: np.ndarray

    @classmethod
    def of(cls, coefficients: np.ndarray, n_frames: int) -> Self:
        """With nothing absorbed, and (A x)_t = x_t - sum_k coefficients[k - 1] x_(t - k)."""
        taps = np.append(1, -coefficients)
        A = sparse.diags_array(taps, offsets=-np.arange(len(taps)), shape=(n_frames, n_frames), format="csr")
        return cls(A, np.zeros((n_frames, 0)))

    @classmethod
    def fit(cls, run: TrialRun, values: np.ndarray) -> Self:
        """Yule and Walker's equations, pooled over `values`. Each censored frame has a regressor of its own."""
        n_frames = len(values)
        order = min(int(np.ceil(MEMORY_SECONDS / run.tr)), n_frames - 1)
        products = np.array([np.einsum("tf,tf->", values[k:], values[: n_frames - k]) for k in range(order + 1)], float)
        products[0] += WHITE_FLOOR * products[0] + 1e-12
        bare = cls.of(linalg.solve_toeplitz(products[:-1], products[1:]), n_frames)
        spikes = np.arange(n_frames)[:, None] == np.flatnonzero(~run.usable)
        nuisance = np.where(run.usable[:, None], run.nuisance - run.nuisance[run.usable.argmax()], 0)
        return bare.absorb(np.column_stack([np.ones(n_frames), nuisance, spikes]))

    def absorb(self, regressors: np.ndarray) -> Self:
        """This filter, with (n_frames, k) further regressors of no interest, which may be redundant."""
        left = self(regressors / np.linalg.norm(regressors, axis=0).clip(1e-12))
        vectors, sizes, _ = np.linalg.svd(left, full_matrices=False)
        return replace(self, absorbed=np.hstack([self.absorbed, vectors[:, sizes > ABSORBED]]))

    def __call__(self, series: np.ndarray) -> np.ndarray:
        """Time is the first axis."""
        filtered = self.A.astype(series.dtype, copy=False) @ series.reshape(len(series), -1)
        absorbed = self.absorbed.astype(series.dtype, copy=False)
        filtered -= absorbed @ (absorbed.T @ filtered)
        return filtered.reshape(series.shape)

    def weigh_frames(self, filtered: np.ndarray) -> np.ndarray:
        """A' x for filtered regressors x: its product with unfiltered data is that of x with filtered data."""
        return (self.A.T @ filtered).astype(np.float32)


@dataclass(frozen=True)
class Whitened:
    """A run's (n_frames, n_components) `values` after whitening in space and after `filter`."""

    run: TrialRun
    values: np.ndarray
    filter: Filter


def whiten(run: TrialRun, components: np.ndarray) -> Whitened:
    values = whiten_space(components, run.usable)
    temporal = Filter.fit(run, values)
    return Whitened(run, temporal(values), temporal)


def normalise(regressors: np.ndarray) -> np.ndarray:
    """Columns of norm 1, or of zeros where the filter has left nothing."""
    norms = np.linalg.norm(regressors, axis=0)
    return regressors / np.where(norms > ABSORBED, norms, np.inf)
