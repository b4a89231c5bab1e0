"""Linear discriminant analysis, with its shrinkage and its temperature chosen by cross-validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.units import assign_folds
from bids_decode.samples import Samples

ABSENT = -30.0  # log probability of a state that training never saw
N_FOLDS = 4
SHRINKAGES = (0.01, 0.1, 0.3, 0.6, 0.9)
BETAS = (0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)  # inverse temperatures, as a discriminant is overconfident
MAX_JUDGED_FRAMES = 8000  # enough to choose among those
DRIFT_DEGREE = 3  # a cubic of time follows fatigue, and is too slow to follow blocks
DRIFT_RIDGE = 0.5  # where time and state cannot be told apart, the states' means get the difference
DRIFT_WEIGHT = 2.0  # how many times over the drift's variance counts as noise


@dataclass(frozen=True)
class Discriminant:
    """`values @ weights + bias` is each state's log likelihood, up to a constant for the frame.

    weights : (n_features, n_states)
    bias, prior : (n_states,); the prior is the log share of each state among the training frames
    held_out : for each run, (n_frames, n_states) log likelihoods from a fit that never saw its unit
    held_out_weights : for each run, the weights of that fit
    """

    weights: np.ndarray
    bias: np.ndarray
    prior: np.ndarray
    shrinkage: float
    held_out: list[np.ndarray]
    held_out_weights: list[np.ndarray]


def fit_discriminant(runs: Sequence[Samples], n_states: int, *, seed: int, drift_degree: int = 0) -> Discriminant:
    """States share one covariance, which is shrunk towards a multiple of the identity.

    With one order of blocks, whatever changes slowly over a run (habituation, fatigue) looks like a difference
    between states. A `drift_degree` fits a polynomial of time beside the states' means, and counts the
    directions in which it moves as noise.
    """
    folds = assign_folds([run.unit for run in runs], N_FOLDS, seed=seed)
    grams: dict[int, np.ndarray] = {}
    for run in runs:
        grams[folds[run.unit]] = grams.get(folds[run.unit], 0) + _gram(run, n_states, drift_degree)
    total = np.sum(list(grams.values()), axis=0)
    counts = total.diagonal()[:n_states]
    prior = np.where(counts > 0, np.log(counts.clip(1) / counts.sum()), ABSENT).astype(np.float32)
    if len(grams) > 1:
        fits = {k: _solve(total - gram, n_states, drift_degree, SHRINKAGES) for k, gram in grams.items()}
        scores = [run.values[:] @ fits[folds[run.unit]][0] + fits[folds[run.unit]][1] for run in runs]
        best, beta = _choose(scores, runs, prior)
        shrinkage, held_out = SHRINKAGES[best], [beta * score[best] for score in scores]
        held_out_weights = [beta * fits[folds[run.unit]][0][best] for run in runs]
        (weights,), ((bias,),) = _solve(total, n_states, drift_degree, [shrinkage])
    else:  # nothing can be held out: a rule of thumb, and scores from the fit itself
        n_features = runs[0].values.shape[1]
        shrinkage, beta = round(0.1 + 0.8 * n_features / (n_features + counts.sum()), 2), 0.5
        (weights,), ((bias,),) = _solve(total, n_states, drift_degree, [shrinkage])
        held_out = [beta * (run.values[:] @ weights + bias) for run in runs]
        held_out_weights = [beta * weights] * len(runs)
    return Discriminant(beta * weights, beta * bias, prior, float(shrinkage), held_out, held_out_weights)


def _gram(run: Samples, n_states: int, degree: int) -> np.ndarray:
    """Sums of products, over the scored frames, of the columns [states, polynomials of time, features]."""
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(run.labels)), degree)
    drift = (polynomials * np.sqrt(2 * np.arange(degree + 1) + 1))[:, 1:]  # of unit variance
    columns = np.hstack([indicate(run.labels, n_states), drift, run.values[:]])[run.scored]
    return columns.T @ columns


def _solve(gram: np.ndarray, n_states: int, degree: int, shrinkages: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """(n_shrinkages, n_features, n_states) weights and (n_shrinkages, 1, n_states) biases.

    For a shrinkage s, weights = ((1 - s) noise + s sphere)^-1 means', and each bias is -mean . weights / 2.
    """
    n_terms = n_states + degree
    moments = gram / gram.diagonal()[:n_states].sum()
    ridge = np.diag([1e-9] * n_states + [DRIFT_RIDGE] * degree)
    means, drift = np.split(
        np.linalg.solve(moments[:n_terms, :n_terms] + ridge, moments[:n_terms, n_terms:]), [n_states]
    )
    explained = means.T @ (moments[:n_states, n_terms:] - moments[:n_states, :n_states] @ means / 2)
    noise = moments[n_terms:, n_terms:] - explained - explained.T + DRIFT_WEIGHT * drift.T @ drift
    sphere = np.eye(len(noise)) * max(noise.diagonal().mean(), 1e-3)
    weights = np.stack([linalg.cho_solve(linalg.cho_factor((1 - s) * noise + s * sphere), means.T) for s in shrinkages])
    biases, is_absent = (means.T * weights / -2).sum(axis=1, keepdims=True), gram.diagonal()[:n_states] == 0
    # A state with no frames gets the others' mean score. Its own would be zero, which can beat them all.
    for terms in (weights, biases):
        terms[..., is_absent] = terms[..., ~is_absent].mean(axis=-1, keepdims=True)
    return weights.astype(np.float32), biases.astype(np.float32)


def _choose(scores: Sequence[np.ndarray], runs: Sequence[Samples], prior: np.ndarray) -> tuple[int, float]:
    """The index of the shrinkage, and the inverse temperature, with the lowest held-out cross-entropy."""
    labels = np.concatenate([run.labels for run in runs])
    frames = np.flatnonzero(np.concatenate([run.scored for run in runs]))
    frames = frames[:: math.ceil(len(frames) / MAX_JUDGED_FRAMES)]
    judged = np.concatenate(scores, axis=1)[:, frames]
    likelihoods = [
        special.log_softmax(beta * judged + prior, axis=2)[:, np.arange(len(frames)), labels[frames]] for beta in BETAS
    ]
    row, column = divmod(int(np.mean(likelihoods, axis=2).argmax()), len(SHRINKAGES))
    return column, BETAS[row]
