"""The general linear model behind the activation maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_decode.events import REST, Event, label_frames
from bids_decode.signals.cleaning import list_drifts

OVERSAMPLING = 8
SUBSTEPS = 50  # nilearn's responses start one of their own steps late, so they are asked for on a finer grid
MEAN_OF_STATES = "mean of the states"
# How many times noisier than the differences between states their shared level may be.
NOISIEST_BASELINE = 4


@dataclass(frozen=True)
class Contrasts:
    """(n_states, n_frames) `rows` whose product with a time series is each state's amplitude above `baseline`."""

    states: Sequence[str]
    rows: np.ndarray
    baseline: str


def sample_response(step: float) -> np.ndarray:
    """SPM's haemodynamic response to an impulse, every `step` seconds from 0. It sums to 1."""
    from nilearn.glm.first_level import spm_hrf  # slow to import

    response = spm_hrf(step, SUBSTEPS)[::SUBSTEPS]
    return response / response.sum()


def convolve_haemodynamics(neural: np.ndarray, response: np.ndarray) -> np.ndarray:
    """BOLD from (n_samples, n_series) activity and an impulse response on the same steps."""
    return np.apply_along_axis(np.convolve, 0, neural, response)[: len(neural)]


def design_contrasts(
    events: Sequence[Event],
    states: Sequence[str],
    *,
    tr: float,
    start: float,
    shift: float,
    usable: np.ndarray,
    regressors: np.ndarray,
) -> Contrasts:
    """Least-squares amplitudes above rest or, if the events leave too little rest to measure, above their mean.

    The response begins `shift` seconds after each event. Drifts and `regressors` are in the model too.
    """
    n_frames, step = len(usable), tr / OVERSAMPLING
    labels = label_frames(events, states, n_frames=n_frames * OVERSAMPLING, tr=step, start=start, lag=shift)
    boxcars = labels[:, None] == np.arange(len(states))
    responses = convolve_haemodynamics(boxcars, sample_response(step))[::OVERSAMPLING]
    design = np.hstack([responses, regressors, list_drifts(n_frames, tr), np.ones((n_frames, 1))])
    occurs = responses[usable].any(axis=0)[:, None]
    rows = np.linalg.pinv(design * usable[:, None])[: len(states)] * occurs
    if occurs.sum() > 1:
        shared = rows.sum(axis=0) / occurs.sum()
        differences = (rows - shared) * occurs
        is_noisy = np.linalg.norm(shared) > NOISIEST_BASELINE * np.linalg.norm(differences) / np.sqrt(occurs.sum())
        if is_noisy or abs(shared.sum()) > 1e-6:  # the latter where the states add up to a constant
            return Contrasts(states, differences, MEAN_OF_STATES)
    return Contrasts(states, rows, REST)
