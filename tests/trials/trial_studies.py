"""Small simulated studies: patterns planted in autocorrelated noise, with a response that the decoder is not given."""

import numpy as np
from scipy import signal, stats

from benchmarks.trials_data import cross_validate
from bids_decode.decoders.trials.design import Response, TrialRun
from bids_decode.evaluation.trials.scores import score_trials

LAGS = np.arange(0, 32, 0.1)
RESPONSE = Response(stats.gamma.pdf(LAGS, 6) - stats.gamma.pdf(LAGS, 16) / 6, 0.1)
TR = 2.0


def evoke(onsets, durations, times, delay=0.0):
    """(n_frames, n_trials) boxcars convolved with a gamma density that peaks at 5 s and has no undershoot."""
    since = times[:, None] - onsets - delay
    return stats.gamma.cdf(since, 9, scale=0.625) - stats.gamma.cdf(since - np.maximum(durations, 1), 9, scale=0.625)


def make_run(rng, onsets, durations, labels, patterns, *, unit="a", delay=0.0, n_frames=None):
    """The last row of `patterns` is common to all trials."""
    n_frames = n_frames or int((np.max(onsets + durations, initial=60) + 20) / TR)
    values = signal.lfilter([1], [1, -0.4], rng.normal(size=(n_frames, patterns.shape[1])), axis=0)
    values += evoke(onsets, durations, np.arange(n_frames) * TR, delay) @ (patterns[labels] + patterns[-1])
    values = stats.zscore(values).astype(np.float32)
    return TrialRun(values, np.ones(n_frames, bool), np.zeros((n_frames, 0)), TR, onsets, durations, labels, unit)


def make_patterns(rng, n_conditions=3, n_features=20, effect=4.0, common=4.0):
    return rng.normal(size=(n_conditions + 1, n_features)) * np.r_[[effect] * n_conditions, common][:, None]


def make_runs(seed=0, n_runs=4, n_trials=36, n_conditions=3, *, spacing=4.0, durations=(1.0,), delay=0.0, **sizes):
    rng = np.random.default_rng(seed)
    patterns, runs = make_patterns(rng, n_conditions, **sizes), []
    for index in range(n_runs):
        onsets = 8 + np.cumsum(spacing * rng.uniform(0.6, 1.4, n_trials))
        labels = rng.permutation((index * n_trials + np.arange(n_trials)) % n_conditions)
        own = np.resize(durations, n_conditions)[labels]
        runs.append(make_run(rng, onsets, own, labels, patterns, unit=str(index), delay=delay))
    return runs


def by_run(runs):
    return [np.full(len(run.onsets), index + 1) for index, run in enumerate(runs)]


def decode(runs, n_conditions=3, folds=None):
    return score_trials(runs, cross_validate(runs, folds or by_run(runs), n_conditions, RESPONSE)[0])
