"""An estimate of each trial's response, for other tools."""

import numpy as np

from bids_decode.decoders.trials.design import Response, TrialRun, find_scorable, model_others
from bids_decode.decoders.trials.screening import sample_filter

RIDGE = 0.1  # l, as a share of a trial regressor's mean sum of squares


def estimate_trials(run: TrialRun, response: Response, delay: float) -> tuple[np.ndarray, np.ndarray]:
    """(n_trials, n_features) float32 estimates, and (n_trials,) whether a trial has enough data. No label is read.

    B minimises ||Y - R B||^2 + l ||B - mean row of B||^2 after whitening in time, so a trial that is hard to tell
    from its neighbours leans towards the run's mean response. Every trial's response is scaled to a peak of 1, so B
    is in SDs of the signal. A trial without enough data gets NaN.
    """
    values, times = run.values[:], run.times - delay
    temporal = sample_filter(run, values).absorb(model_others(run, response, times))
    peaks = response.convolve(0 * run.onsets, run.durations, np.arange(0, response.length, 0.1)).max(axis=0)
    R = temporal(response.convolve(run.onsets, run.durations, times) / peaks)
    S, n_trials = R.T @ R, max(len(run.onsets), 1)
    penalty = RIDGE * S.trace() / n_trials * (np.eye(len(S)) - 1 / n_trials)
    estimates = temporal.weigh_frames(R @ np.linalg.pinv(S + penalty, hermitian=True, rtol=1e-9)).T @ values
    scorable = find_scorable(run, response, delay)
    estimates[~scorable] = np.nan
    return estimates, scorable
