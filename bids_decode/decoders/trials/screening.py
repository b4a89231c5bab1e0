"""Choosing features where there are too many for a covariance matrix. One run is in memory at a time."""

from collections.abc import Sequence

import numpy as np

from bids_decode.decoders.trials.common import model_trials
from bids_decode.decoders.trials.design import Response, TrialRun, indicate, list_coarse_delays, model_others
from bids_decode.decoders.trials.noise import Filter, normalise

MAX_FEATURES = 600
MAX_ELEMENTS = 20_000_000  # of a table of sums over features: 80 MB
N_SAMPLED = 500  # features that suffice for the autoregressive model
RIDGE = 0.1  # in trials; X'X is nearly singular, as the conditions' common part is removed


def sample_filter(run: TrialRun, values: np.ndarray) -> Filter:
    return Filter.fit(run, np.ascontiguousarray(values[:, :: max(1, values.shape[1] // N_SAMPLED)]))


def rank_responsive(runs: Sequence[TrialRun], response: Response, lag: float) -> np.ndarray:
    """Features, from the one that follows the trials most to the one that does least. No label is read.

    The score is the share of a feature's variance that single trials explain, plus that which their sum explains.
    """
    delays = list_coarse_delays(lag)
    scores = np.zeros((len(delays), runs[0].values.shape[1]))
    for run in runs:
        values = run.values[:]
        temporal = sample_filter(run, values)
        filtered = normalise(temporal(values))
        for score, delay in zip(scores, delays, strict=True):
            R = model_trials(run, temporal, response, delay).astype(np.float32)
            score += ((R.T @ filtered) ** 2).sum(axis=0) / np.sqrt(max(R.shape[1], 1))
            score += (normalise(R.sum(axis=1)) @ filtered) ** 2
    return np.argsort(-scores.max(axis=0), kind="stable")


def select_features(runs: Sequence[TrialRun], conditions: np.ndarray, response: Response, lag: float) -> np.ndarray:
    """The features in which conditions differ most at any delay.

    With X the conditions' regressors less their common part, and sums over runs, a feature's score is
    y'X (X'X + RIDGE I)^-1 X'y.
    """
    n_features = runs[0].values.shape[1]
    if n_features <= MAX_FEATURES:
        return np.arange(n_features)
    delays = list_coarse_delays(lag)
    n_candidates = max(MAX_ELEMENTS // len(conditions), MAX_FEATURES)
    is_crowded = n_features > n_candidates
    candidates = np.sort(rank_responsive(runs, response, lag)[:n_candidates]) if is_crowded else np.arange(n_features)
    grams = np.zeros((len(delays), len(conditions), len(conditions)))
    products = np.zeros((len(delays), len(conditions), len(candidates)), np.float32)
    for run in runs:
        values = run.values[:][:, candidates] if is_crowded else run.values[:]
        temporal = sample_filter(run, values)
        filtered = normalise(temporal(values))
        present = np.flatnonzero(np.isin(conditions, run.labels))
        for gram, product, delay in zip(grams, products, delays, strict=True):
            common = response.add_up(np.column_stack([run.onsets, run.durations]), run.times - delay)
            without = temporal.absorb(np.column_stack([common, model_others(run, response, run.times - delay)]))
            X = model_trials(run, without, response, delay) @ indicate(run.labels, conditions[present])
            gram[np.ix_(present, present)] += X.T @ X
            product[present] += X.T.astype(np.float32) @ filtered
    inverses = np.linalg.inv(grams + RIDGE * np.eye(len(conditions))).astype(np.float32)
    scores = np.array([(inverse @ own * own).sum(axis=0) for inverse, own in zip(inverses, products, strict=True)])
    return np.sort(candidates[np.argsort(-scores.max(axis=0), kind="stable")[:MAX_FEATURES]])
