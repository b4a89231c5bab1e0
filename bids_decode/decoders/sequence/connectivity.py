"""Ridge regression of a trait on a run's covariance. Z-scored signals have no mean that could carry it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV

from bids_decode.samples import Samples

EIGENVALUE_FLOOR = 0.05  # a run with fewer frames than components still has a logarithm
PENALTIES = np.logspace(-2, 2, 9)  # times the total variance of the predictors
METHOD = "ridge regression on the matrix logarithm of each run's whitened covariance, in windows of one length"


def fit_ridge(runs: Sequence[Samples]) -> dict[str, np.ndarray]:
    """The ridge's arrays, from runs of whitened components. A person's runs are averaged.

    The logarithm of a sample covariance depends on the number of frames, so the ridge would read how much data a
    person has. Every run is therefore described by windows as long as the shortest, and without the mean of the
    diagonal, which also follows how independent the frames are that censoring has left.
    """
    n_frames, people = min(int(run.usable.sum()) for run in runs), defaultdict(list)
    for run in runs:
        people[run.unit, run.target].append(describe_run(run.values[:][run.usable], n_frames))
    predictors = np.array([np.mean(rows, axis=0) for rows in people.values()], float)
    targets = np.array([target for _, target in people], float)
    weights, bias = np.zeros(predictors.shape[1:] + targets.shape[1:]), targets.mean(axis=0)
    if (variance := predictors.var(axis=0).sum()) > 0:
        ridge = RidgeCV(alphas=variance * PENALTIES).fit(predictors, targets)
        weights, bias = ridge.coef_.T, ridge.intercept_
    return {"ridge_weights": weights, "ridge_bias": np.array([bias]), "ridge_frames": np.array([n_frames])}


def describe_run(components: np.ndarray, n_frames: int) -> np.ndarray:
    logarithm = _average_logarithm(components, n_frames)
    return _upper_triangle(logarithm - np.eye(len(logarithm)) * logarithm.diagonal().mean())


def estimate_trait(ridge: dict[str, np.ndarray], components: np.ndarray, usable: np.ndarray) -> Any:
    """One run's estimate. A stored ridge without `ridge_frames` reads the run as one window.

    The weights of the diagonal sum to zero, so its mean need not be removed.
    """
    (n_frames,) = ridge.get("ridge_frames", [len(usable)])
    predictors = _upper_triangle(_average_logarithm(components[usable], n_frames))
    return predictors @ ridge["ridge_weights"] + ridge["ridge_bias"][0]


def _average_logarithm(frames: np.ndarray, n_frames: int) -> np.ndarray:
    """The covariance in the tangent space at the training mean, over evenly spread windows of `n_frames`."""
    n_windows = max(1, math.ceil(len(frames) / n_frames))
    total = np.zeros((frames.shape[1],) * 2)
    for start in np.linspace(0, max(0, len(frames) - n_frames), n_windows).round().astype(int):
        window = frames[start : start + n_frames].astype(float)
        variances, vectors = np.linalg.eigh(window.T @ window / max(len(window), 1))
        total += (vectors * np.log(variances + EIGENVALUE_FLOOR)) @ vectors.T
    return total / n_windows


def _upper_triangle(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.triu_indices(len(matrix))].astype(np.float32)
