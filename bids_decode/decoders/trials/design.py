"""A run with its trials, and the regressors that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from bids_decode.samples import UNSCORED, Frames

# Seconds by which the canonical response may be shifted. Onsets that already allow for it need about -6.
EARLIEST, LATEST = -7.0, 4.0
CANONICAL_LAG = 6.0  # the lag of frame labels that goes with an unshifted response
IMPULSE = 0.1  # seconds; shorter events last this long
GRID = 0.2  # seconds between the samples of a summed response
OVERSAMPLING = 4  # samples for each frame, in the sum of squares of a whole response
FADED = 0.05  # of the peak: the response is over once it stays below this, undershoot included
MIN_COVERAGE = 0.3  # of a response's sum of squares, which must lie in usable frames for its trial to be scored


@dataclass(frozen=True)
class TrialRun:
    """One run. Times are seconds from the first frame.

    values : (n_frames, n_features) float32, regressed on `nuisance`, z-scored, and zero in unusable frames
    usable : (n_frames,) False for censored frames
    nuisance : (n_frames, k) confounds and drifts; a constant is implied
    onsets, durations : (n_trials,) in any order
    labels : (n_trials,) index of each trial's condition; UNSCORED where it is unknown or not to be scored
    unit : what splits keep together
    others : groups of (onset, duration) rows that are no trials; each group is one regressor of no interest
    motion : (n_frames, 6) or (n_frames, 0) head position, for the control alone
    withheld : indices of trials that share the common response but get no prediction; `folds.split` sets them
    trains, tests : (n_trials,) which trials may train a model and which may test one, or True for all
    amounts : (n_trials,) the number to predict, if there is one
    """

    values: Frames
    usable: np.ndarray
    nuisance: np.ndarray
    tr: float
    onsets: np.ndarray
    durations: np.ndarray
    labels: np.ndarray
    unit: str
    others: Sequence[np.ndarray] = ()
    motion: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    withheld: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    trains: np.ndarray | bool = True
    tests: np.ndarray | bool = True
    amounts: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def times(self) -> np.ndarray:
        return np.arange(len(self.usable)) * self.tr

    @property
    def scored(self) -> np.ndarray:
        return self.labels != UNSCORED

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """The scored rows of (n_trials, ...) values, less the mean of their condition in this run."""
        rows, cells = rows[self.scored].astype(np.float32), self.cells
        for cell in np.unique(cells):
            rows[cells == cell] -= rows[cells == cell].mean(axis=0)
        return rows

    @property
    def cells(self) -> np.ndarray:
        """A number for each scored trial, shared by those of one condition and, in cross-decoding, one side."""
        return (4 * self.labels + 2 * self.scored * self.tests + self.scored * self.trains)[self.scored]

    def keep_labels(self, kept: np.ndarray | bool) -> Self:
        return replace(self, labels=np.where(kept, self.labels, UNSCORED))


@dataclass(frozen=True)
class Response:
    """The response h to an impulse, sampled every `step` seconds from 0. Its scale does not matter."""

    values: np.ndarray
    step: float

    @cached_property
    def length(self) -> float:
        return float(np.flatnonzero(np.abs(self.values) >= FADED * self.values.max())[-1] * self.step)

    @cached_property
    def _integral(self) -> tuple[np.ndarray, np.ndarray]:
        return (np.arange(len(self.values)) + 0.5) * self.step, np.cumsum(self.values) / self.values.clip(0).sum()

    def convolve(self, onsets: np.ndarray, durations: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(*times.shape, n_events): r(t) = H(t - onset) - H(t - onset - duration), with H the integral of h."""
        since = times.ravel() - onsets[:, None]
        ended = since - np.maximum(durations, IMPULSE)[:, None]
        rows = np.interp(since, *self._integral, left=0) - np.interp(ended, *self._integral, left=0)
        return rows.T.reshape(*times.shape, len(onsets))

    def add_up(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The summed response to (onset, duration) rows, in the shape of `times`.

        It is one convolution on a grid, which costs no more for many rows or many times.
        """
        onsets, durations = np.reshape(rows, (-1, 2)).T
        grid = np.arange(times.min() - len(self.values) * self.step, times.max() + GRID, GRID)
        acted = _integrate_steps(onsets, grid) - _integrate_steps(onsets + np.maximum(durations, IMPULSE), grid)
        kernel = np.diff(
            np.interp((np.arange(len(self.values) * self.step / GRID + 1) - 0.5) * GRID, *self._integral, left=0)
        )
        return np.interp(times, grid[1:] - GRID / 2, np.convolve(np.diff(acted) / GRID, kernel)[: len(grid) - 1])


def _integrate_steps(starts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """sum_i max(0, t - start_i) at each time."""
    starts = np.sort(starts)
    n_begun = np.searchsorted(starts, times)
    return n_begun * times - np.r_[0, np.cumsum(starts)][n_begun]


def list_delays(lag: float) -> np.ndarray:
    """Delays to try, a second apart. A `lag` near or beyond an end of the usual range widens it."""
    expected = round(expect_delay(lag))
    return np.arange(min(EARLIEST, expected - 1), max(LATEST, expected + 1) + 1, dtype=float)


def list_coarse_delays(lag: float) -> np.ndarray:
    """Every third of them, where each costs much. A response is broad enough for that."""
    return list_delays(lag)[1::3]


def expect_delay(lag: float) -> float:
    return lag - CANONICAL_LAG


def model_others(run: TrialRun, response: Response, times: np.ndarray) -> np.ndarray:
    """(*times.shape, n_groups) regressors of the rows that are no trials."""
    columns = [response.add_up(rows, times)[..., None] for rows in run.others]
    return np.concatenate([np.zeros((*times.shape, 0)), *columns], axis=-1)


def find_scorable(run: TrialRun, response: Response, delay: float = 0.0) -> np.ndarray:
    """(n_trials,) whether enough of each trial's response lies inside the run and in usable frames."""
    seen = response.convolve(run.onsets, run.durations, run.times[run.usable] - delay)
    times = np.arange(0, run.durations.max(initial=0) + response.length, run.tr / OVERSAMPLING)
    whole = response.convolve(np.zeros(len(run.onsets)), run.durations, times)
    return (seen**2).sum(axis=0) > MIN_COVERAGE * (whole**2).sum(axis=0) / OVERSAMPLING


def indicate(labels: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """Z: (n_trials, len(conditions)) ones and zeros."""
    return (labels[:, None] == conditions).astype(float)
