"""Cleaning signals without reading a future frame."""

import numpy as np

from bids_decode.errors import DataError

BASELINE_SECONDS = 70.0  # shorter cancels the response to a long block, longer lets drift through
RIDGE_FRAMES = 5.0  # keeps the confound fit defined while there are fewer frames than confounds


class RunningCleaner:
    """Baseline removal, confound regression and scaling of one run, from the frames seen so far.

    1. A Kalman filter follows each signal's and confound's baseline. It starts as a running mean and settles
       into an exponential mean over `BASELINE_SECONDS`.
    2. What is left of the signals is regressed on what is left of the confounds.
    3. The residual is divided by its running root mean square.

    Each stage corrects for its own uncertainty, so white noise has unit variance from the second frame on.
    The units of signals and confounds do not matter.
    """

    def __init__(self, n_features: int, tr: float, *, n_confounds: int = 0) -> None:
        self._n_features, self._n_confounds = n_features, n_confounds
        self._wander = (tr / BASELINE_SECONDS) ** 2  # of the baseline in a frame, over the noise's variance
        self._baseline: np.ndarray | None = None
        self._uncertainty = 1.0
        self._n_frames = 0
        self._products = np.zeros((n_confounds, n_features + n_confounds))
        self._squares = np.zeros(n_features)

    def step(self, values: np.ndarray, confounds: np.ndarray | None = None, usable: bool = True) -> np.ndarray:
        """The next (n_features,) frame, cleaned; zeros for an unusable frame and for the first usable one.

        Missing (NaN) confounds, such as the first frame's derivatives, count as zero.
        """
        if self._baseline is not None:
            self._uncertainty += self._wander
        if not usable:
            return np.zeros(self._n_features, np.float32)
        frame = self._join(values, confounds)
        if self._baseline is None:
            self._baseline = frame
            return np.zeros(self._n_features, np.float32)
        self._n_frames += 1
        surprise, variance = frame - self._baseline, 1 + self._uncertainty
        self._uncertainty /= variance
        self._baseline += self._uncertainty * surprise
        residual = surprise / variance**0.5
        if self._n_confounds:
            residual = self._regress(residual)
        self._squares += residual**2
        return (residual / np.sqrt(self._squares / self._n_frames + 1e-300)).astype(np.float32)

    def _join(self, values: np.ndarray, confounds: np.ndarray | None) -> np.ndarray:
        confounds = np.empty(0) if confounds is None else np.asarray(confounds, float)
        if (np.shape(values), confounds.shape) != ((self._n_features,), (self._n_confounds,)):
            raise DataError(
                f"A frame needs {self._n_features} signals and {self._n_confounds} confounds, but they have "
                f"the shapes {np.shape(values)} and {confounds.shape}."
            )
        frame = np.concatenate([values, np.where(np.isnan(confounds), 0, confounds)])
        if not np.isfinite(frame).all():
            raise DataError("A frame holds values that are not finite. Mark it as unusable.")
        return frame

    def _regress(self, frame: np.ndarray) -> np.ndarray:
        """The recursive residual. The fit includes this frame, so a first large movement cannot blow up."""
        signals, confounds = frame[: self._n_features], frame[self._n_features :]
        self._products += confounds[:, None] * frame
        cross, gram = self._products[:, : self._n_features], self._products[:, self._n_features :]
        ridge = gram.diagonal() * RIDGE_FRAMES / self._n_frames
        gain = np.linalg.solve(gram + np.diag(np.where(ridge > 0, ridge, 1)), confounds)
        variance = 1 - 2 * gain @ confounds + gain @ gram @ gain  # of this residual, for white noise
        return (signals - gain @ cross) / variance**0.5


def clean_causally(
    values: np.ndarray, tr: float, *, confounds: np.ndarray | None = None, usable: np.ndarray | None = None
) -> np.ndarray:
    """(n_frames, n_features) float32: what a `RunningCleaner` gives for each frame of a run in turn."""
    confounds = np.empty((len(values), 0)) if confounds is None else confounds
    usable = np.ones(len(values), bool) if usable is None else usable
    cleaner = RunningCleaner(values.shape[1], tr, n_confounds=confounds.shape[1])
    cleaned = np.empty(values.shape, np.float32)
    for frame in range(len(values)):
        cleaned[frame] = cleaner.step(values[frame], confounds[frame], usable[frame])
    return cleaned
