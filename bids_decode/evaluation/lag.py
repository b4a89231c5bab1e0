"""Whether the signals follow the events at the lag in use."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.sequence.whitening import fit_components
from bids_decode.samples import Samples

EARLIEST, LATEST = -10.0, 20.0  # seconds; onsets that were logged late need a negative lag
CLOSE_SECONDS = 3.0  # responses differ by this much between regions and people
CLOSE_SHARE = 0.8  # of the best fit
SIGNIFICANCE = 0.001  # strict, as the best of many lags is tested


def find_better_lag(
    runs: Sequence[Samples], label_runs: Callable[[float], list[np.ndarray]], lag: float
) -> float | None:
    """The lag at which the states differ most, if that is clearly not `lag`. `label_runs(lag)` gives each run's labels.

    A run's fit is sum_k s_k . m_k, where s_k sums its whitened frames of state k, and m_k is the mean of that state in
    the other units. Noise therefore gives zero at every lag.
    """
    units = np.unique([run.unit for run in runs], return_inverse=True)[1]
    if units.max() == 0 or len(runs) < 3:
        return None
    basis, tr = fit_components(runs)["basis"], float(np.median([run.tr for run in runs]))
    components, step = [run.values[:] @ basis for run in runs], tr * max(1, round(1 / tr))
    lags = np.r_[lag, step * np.arange(np.ceil(EARLIEST / step), LATEST / step)]
    fits = np.array([_fit_runs(components, label_runs(own), units) for own in lags])
    means = fits.mean(axis=1)
    # A periodic design fits as well a period later, so of the peaks that are nearly as high the nearest is taken.
    is_peak = np.r_[False, means[1:] >= np.maximum(np.r_[means[2:], -np.inf], np.r_[-np.inf, means[1:-1]])]
    peaks = np.flatnonzero(is_peak & (means >= CLOSE_SHARE * means.max()))
    if not peaks.size:
        return None
    best = min(peaks, key=lambda index: abs(lags[index] - lag))
    if abs(lags[best] - lag) <= CLOSE_SECONDS or means[0] >= CLOSE_SHARE * means[best]:
        return None
    # Each pair of runs counts twice, once in the fit of each, which doubles the variance of the mean.
    t = min(own.mean() / (scipy.stats.sem(own) * 2**0.5) for own in (fits[best], fits[best] - fits[0]))
    return round(float(lags[best]), 2) if scipy.stats.t.sf(t, len(runs) - 1) < SIGNIFICANCE else None


def _fit_runs(components: Sequence[np.ndarray], labels: Sequence[np.ndarray], units: np.ndarray) -> np.ndarray:
    n_states = 1 + max(own.max() for own in labels)
    members = [indicate(own, n_states) for own in labels]
    sums = np.array([own.T @ values for own, values in zip(members, components, strict=True)])
    counts = np.array([own.sum(axis=0) for own in members])
    others = (units[:, None] != units).astype(np.float32)
    means = np.tensordot(others, sums, 1) / (others @ counts).clip(1)[..., None]
    return (sums * means).sum(axis=(1, 2)) / counts.sum(axis=1).clip(1)
