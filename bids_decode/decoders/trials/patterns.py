"""The conditions' patterns M, the noise covariance C, and how far both can be trusted on new data."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

MIN_EIGENVALUE = 0.05  # of X'X, in trials: a contrast with less data is not estimated
MIN_SIGNAL = 1.0  # the prior gives the patterns at least this multiple of their noise's sum of squares
PRIOR_TRIALS = 10  # for each component: how many trials' residuals weigh as much in C as all frames' do
PRIOR_FRAMES = 10  # for each component: how many frames weigh as much in C as the identity does
SCALES = (0.1, 1.5)  # bounds on k, which is mostly noise in a small study
MIN_VARIANCE = 0.05  # lower bound on v, which divides the weights
TINY = 1e-12


class Sums(NamedTuple):
    """All that is needed of some frames. X = R Z are the conditions' regressors, and B = R'Y the trials' data."""

    XX: np.ndarray
    XY: np.ndarray
    YY: np.ndarray
    BB: np.ndarray
    AB: np.ndarray  # A = R'X, so that B = A M + noise
    AA: np.ndarray
    n_frames: float
    n_trials: float

    @classmethod
    def of(cls, R: np.ndarray, Z: np.ndarray, Y: np.ndarray) -> Self:
        X = R @ Z
        A, B = R.T @ X, R.T @ Y
        return cls(X.T @ X, Z.T @ B, (Y.T @ Y).astype(float), B.T @ B, A.T @ B, A.T @ A, len(Y), (R**2).sum())


def add_up(parts: Iterable[Sums]) -> Sums:
    total: list = [0.0] * len(Sums._fields)
    for part in parts:
        total = [so_far + term for so_far, term in zip(total, part, strict=True)]
    return Sums(*total)


def fit_patterns(parts: Sequence[Sums]) -> tuple[np.ndarray, np.ndarray]:
    """k M, (n_conditions, n_components), and the weights k C^-1 M' / v, from parts of the training data.

    With each part held out in turn, its evidence E = B C^-1 M' is regressed on what the model expects, A G.
    The slope is k and the residual variance, relative to the expected, is v; both would be 1 for an exact model.
    """
    found, expected, squares = TINY, TINY, np.full(4, TINY)
    for held in parts:
        M, W = _solve(add_up(part for part in parts if part is not held))
        G = M @ W
        found, expected = found + (held.XY * W.T).sum(), expected + (held.XX * G).sum()
        # ||E||^2, <E, A G> and ||A G||^2, which give ||E - k A G||^2, and what the model expects of that.
        squares += (held.BB @ W * W).sum(), (held.AB @ W * G).sum(), (held.AA @ G * G).sum(), held.n_trials * G.trace()
    k = np.clip(found / expected, *SCALES)
    v = max(squares[:3] @ [1, -2 * k, k**2] / squares[3], MIN_VARIANCE)
    M, W = _solve(add_up(parts))
    return k * M, k * W / v


def _solve(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    """M = (X'X + I / t)^-1 X'Y, and C^-1 M'.

    The prior variance t of a pattern is what least squares finds beyond noise. Without it a rare condition's pattern
    would be mostly noise, and be large, and the condition would never be chosen.
    """
    sizes, vectors = np.linalg.eigh(sums.XX)
    kept = sizes > MIN_EIGENVALUE
    plain = vectors[:, kept] / sizes[kept] @ (vectors[:, kept].T @ sums.XY)
    C = _estimate_noise(sums, plain, max(sums.n_trials - kept.sum(), 0))
    share = PRIOR_FRAMES * len(C) / (PRIOR_FRAMES * len(C) + sums.n_frames)
    precision = np.linalg.inv((1 - share) * C + (share * C.diagonal().mean() + TINY) * np.eye(len(C)))
    explained = (plain @ precision * sums.XY).sum() / ((precision * C).sum() + TINY)  # pure noise gives kept.sum()
    t = max(explained - kept.sum(), MIN_SIGNAL * kept.sum(), TINY) / (sizes.sum() + TINY)
    M = np.linalg.solve(sums.XX + np.eye(len(sizes)) / t, sums.XY)
    M -= M.mean(axis=0)
    return M, precision @ M.T


def _estimate_noise(sums: Sums, M: np.ndarray, n_free: float) -> np.ndarray:
    """C. The trials' residuals hold what varies between trials and people; the frames' are far more numerous."""
    frames = (sums.YY - M.T @ sums.XY) / max(sums.n_frames, 1)
    trials = sums.BB - sums.AB.T @ M - M.T @ sums.AB + M.T @ sums.AA @ M
    frames *= (trials.trace() / (frames.trace() + TINY) + 1) / (n_free + 1)  # to the trials' mean variance
    return (trials + PRIOR_TRIALS * len(frames) * frames) / (n_free + PRIOR_TRIALS * len(frames))
