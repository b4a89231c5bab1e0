"""The network's first layer, which scores each state by how the signals fluctuate together.

States that last minutes, or have been high-pass filtered, differ in covariance and not in mean. Recurrent cells need
far more data than a study has to learn a covariance, so this layer is fitted in closed form, as common spatial
patterns are. With z a frame in one band of frequencies, and l_j the log of a state's variance along the filter f_j
over the variance in all states, the state's log likelihood is

    sum_j [ (1 - exp(-l_j)) (f_j . z)^2 - l_j ] / 2
"""

from collections.abc import Callable, Sequence

import numpy as np

from bids_decode.decoders.units import assign_folds
from bids_decode.samples import UNSCORED, Samples

LAG_SECONDS = 2.0  # the sum of two frames so far apart is the slow band, and their difference the fast one
N_BANDS, N_FOLDS = 2, 4
N_FILTERS, FEWEST_FILTERS = 96, 4  # in each band: for all states together, and for each
VARIANCE_FLOOR = 0.05  # of the mean variance
LEAST_RATIO = 0.1  # of variances; a state with few frames seems to have none in some directions
TINY = 1e-6


def fit_filters(runs: Sequence[Samples], n_states: int, *, seed: int) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """The layer's arrays, and each run's scores from a fit that never saw its unit. The runs hold components."""
    folds, width = assign_folds([run.unit for run in runs], N_FOLDS, seed=seed), runs[0].values.shape[1]
    grams = {fold: np.zeros((n_states, N_BANDS, width, width), np.float32) for fold in folds.values()}
    counts = {fold: np.zeros(n_states) for fold in grams}
    for run in runs:
        bands = _split_bands(run.values[:], _delay(run.values[:], run.tr))
        labels = np.where(bands.any(axis=(0, 2)), run.labels, UNSCORED)
        for state in np.unique(labels[labels != UNSCORED]):
            own = bands[:, labels == state]
            grams[folds[run.unit]][state] += own.mT @ own
            counts[folds[run.unit]][state] += own.shape[1]
    gram, count = np.sum(list(grams.values()), axis=0), np.sum(list(counts.values()), axis=0)
    fits = {fold: _solve(gram - grams[fold], count - counts[fold]) for fold in grams}
    return _solve(gram, count), [score_run(fits[folds[run.unit]], run.values[:], run.tr) for run in runs]


def score_run(arrays: dict[str, np.ndarray], components: np.ndarray, tr: float) -> np.ndarray:
    """(n_frames, n_states) log likelihoods. A masked frame is zero in `components`."""
    return _score(arrays, _split_bands(components, _delay(components, tr)))


def stream_scores(arrays: dict[str, np.ndarray], tr: float) -> Callable[[np.ndarray], np.ndarray]:
    """`score_run` for one frame after another."""
    recent = np.zeros((_count_lag(tr) + 1, arrays["filters"].shape[1]), np.float32)

    def step(components: np.ndarray) -> np.ndarray:
        recent[:-1], recent[-1] = recent[1:], components
        return _score(arrays, _split_bands(recent[-1:], recent[:1]))[0]

    return step


def _count_lag(tr: float) -> int:
    return max(1, round(LAG_SECONDS / tr))


def _delay(components: np.ndarray, tr: float) -> np.ndarray:
    return np.pad(components, ((_count_lag(tr), 0), (0, 0)))[: len(components)]


def _split_bands(now: np.ndarray, before: np.ndarray) -> np.ndarray:
    """(n_bands, n_frames, n_components), or zero where either frame is masked.

    Each frame gets unit size, since its size follows head motion and how much cleaning took from it.
    """
    bands = np.stack([now + before, now - before]) * (
        now.any(axis=1, keepdims=True) & before.any(axis=1, keepdims=True)
    )
    return bands / np.sqrt(np.square(bands).mean(axis=2, keepdims=True) + TINY)


def _score(arrays: dict[str, np.ndarray], bands: np.ndarray) -> np.ndarray:
    energies = np.square(bands @ arrays["filters"]) * arrays["filter_gains"][:, None]
    scores = energies.sum(axis=0).reshape(bands.shape[1], len(arrays["filter_bias"]), -1).sum(axis=2)
    return (scores + arrays["filter_bias"]) * bands.any(axis=2, keepdims=True).any(axis=0)


def _solve(grams: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """From (n_states, n_bands, width, width) sums of products. The filters' columns are grouped by state."""
    pooled = grams.sum(axis=0) / max(counts.sum(), 1)
    variances, vectors = np.linalg.eigh(pooled)
    whiten = vectors / np.sqrt(variances + VARIANCE_FLOOR * variances.mean() + TINY)[:, None]
    excess = (grams - counts[:, None, None, None] * pooled) / counts.clip(1)[:, None, None, None]
    ratios, rotations = np.linalg.eigh((whiten.mT @ excess @ whiten).astype(np.float32))
    logs = np.log((1 + ratios).clip(LEAST_RATIO))
    # Most directions differ by sampling noise alone, so all are shrunk by their typical size.
    logs = np.sign(logs) * (np.abs(logs) - np.sqrt(np.square(logs).mean(axis=-1, keepdims=True))).clip(0)
    largest = np.argsort(-np.abs(logs), axis=-1, kind="stable")[..., : max(N_FILTERS // len(counts), FEWEST_FILTERS)]
    logs = np.take_along_axis(logs, largest, axis=-1)
    filters = whiten @ np.take_along_axis(rotations, largest[:, :, None], axis=-1)
    return {
        "filters": np.concatenate(filters, axis=-1, dtype=np.float32),
        "filter_gains": np.concatenate((1 - np.exp(-logs)) / 2, axis=-1, dtype=np.float32),
        "filter_bias": (-logs.sum(axis=(1, 2)) / 2).astype(np.float32),
    }
