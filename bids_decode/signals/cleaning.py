"""Confound regression, detrending and z-scoring, on a time axis that censoring leaves whole."""

import numpy as np
from scipy import linalg

SECONDS_PER_DRIFT_ORDER = 180
CHUNK_COLUMNS = 4096
FLAT = 1e-4  # share of a signal's spread that cleaning must leave; less is rounding error
COLLINEAR = 1e-10  # of the largest singular value


def list_drifts(n_frames: int, tr: float) -> np.ndarray:
    """(n_frames, order) polynomials: a line, and one more order for every three minutes after the first three."""
    order = max(1, int(n_frames * tr / SECONDS_PER_DRIFT_ORDER))
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, n_frames), order)[:, 1:]


def clean(values: np.ndarray, *, tr: float, usable: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Overwrite (n_frames, n_features) float32 `values` with their z-scored residuals.

    Unusable frames, and features that are constant or not finite, become zero.
    """
    nuisance = _orthonormalise(np.hstack([regressors, list_drifts(len(values), tr)])[usable])
    for start in range(0, values.shape[1], CHUNK_COLUMNS):
        chunk = values[:, start : start + CHUNK_COLUMNS]
        kept = chunk[usable]
        kept[:, ~np.isfinite(kept).all(axis=0)] = 0
        kept -= kept[0].copy()  # makes a constant exactly zero, and keeps float32's digits for the changes
        kept -= kept.mean(axis=0)
        residuals = kept - nuisance @ (nuisance.T @ kept)
        spread = residuals.std(axis=0, ddof=1)
        chunk[usable] = residuals / np.where(spread > FLAT * np.abs(kept).max(axis=0), spread, np.float32(np.inf))
    values[~usable] = 0
    return values


def _orthonormalise(design: np.ndarray) -> np.ndarray:
    """(n_frames, rank) float32 basis of the centred columns. Constant and collinear ones add nothing to it."""
    design = design - design[0]
    design -= design.mean(axis=0)
    lengths = np.linalg.norm(design, axis=0)  # squared rotations are tiny beside tissue signals, and count as much
    return linalg.orth(design[:, lengths > 0] / lengths[lengths > 0], rcond=COLLINEAR).astype(np.float32)
