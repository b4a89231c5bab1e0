"""Whitening by the training runs' covariance, and then by each run's own.

People differ in which mixtures of signals fluctuate, and by how much. With Z a run in the training set's
whitened components and C its own covariance there, Z (a C + (1 - a) I)^-1 turns down what is loud in this run.
No label is read, and in the offline form the order of the frames does not matter.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from bids_decode.samples import Samples

MAX_COMPONENTS = 128  # a run has too few frames to estimate the covariance of many more
VARIANCE_FLOOR = 0.2  # of the mean variance: the faintest components are not raised to the level of the rest
OWN_SHARE = 0.3  # a, for runs of at least FULL_SECONDS; shorter ones get less in proportion
FULL_SECONDS = 240.0
PRIOR_SECONDS = 430.0  # of a run's past that weigh as much as the training set, in the causal form
UPDATE_SECONDS = 14.0  # length of the chunks in which frames join the causal covariance


def fit_components(runs: Sequence[Samples]) -> dict[str, np.ndarray]:
    """`basis` (n_features, n_components) gives components of mean variance 1; `loadings` leads back."""
    gram = np.zeros((runs[0].values.shape[1],) * 2)
    for run in runs:
        values = run.values[:].astype(float)
        gram += values.T @ values
    gram /= sum(run.usable.sum() for run in runs)
    variances, vectors = linalg.eigh(gram, subset_by_index=[max(0, len(gram) - MAX_COMPONENTS), len(gram) - 1])
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(variances))])
    floored = variances + VARIANCE_FLOOR * gram.diagonal().mean() + 1e-12
    scales = np.sqrt(floored * max(np.mean(variances / floored), 1e-3))
    basis = (vectors / scales).astype(np.float32)
    return {"basis": basis, "loadings": find_loadings(basis)}


def find_loadings(basis: np.ndarray) -> np.ndarray:
    """The pseudo-inverse of a basis whose columns are orthogonal."""
    return (basis / np.square(basis).sum(axis=0)).T


def whiten_features(run: Samples, arrays: dict[str, np.ndarray], *, causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """The features with their leading components whitened by the run itself, and those components.

    `arrays` holds what `fit_components` gave.
    """
    components = run.values[:] @ arrays["basis"]
    own = whiten_causally(components, run.tr) if causal else whiten_run(components, run.usable, run.tr)
    return run.values[:] + (own - components) @ arrays["loadings"], own


def whiten_run(Z: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
    """(n_frames, n_components) Z (a C + (1 - a) I)^-1, with C = Z'Z / n_usable from the whole run."""
    return Z @ find_filter(Z, usable, tr)


def find_filter(Z: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
    """The (n_components, n_components) matrix of `whiten_run`."""
    n_usable = max(int(usable.sum()), 1)
    a = OWN_SHARE * min(1, n_usable * tr / FULL_SECONDS)
    mixed = Z.T @ Z * (a / n_usable) + (1 - a) * np.eye(Z.shape[1])
    return np.linalg.inv(mixed).astype(np.float32)


class RunningWhitener:
    """The causal form. Frames join the covariance in chunks, one chunk late.

    Were they to join at once, the present state's own response would be turned down.
    """

    def __init__(self, n_components: int, tr: float) -> None:
        self.chunk = max(1, round(UPDATE_SECONDS / tr))
        self._precision = np.eye(n_components, dtype=np.float32) * np.float32(tr / PRIOR_SECONDS)
        self._filter = np.eye(n_components, dtype=np.float32)
        self._waiting = np.zeros((2 * self.chunk, n_components), np.float32)
        self._n_waiting = self.chunk

    def push(self, components: np.ndarray) -> np.ndarray:
        """Whiten the next frame, or the next `chunk` frames of a run that is given in whole chunks."""
        if self._n_waiting == len(self._waiting):
            self._absorb(self._waiting[: self.chunk])
            self._waiting[: self.chunk], self._n_waiting = self._waiting[self.chunk :], self.chunk
        self._waiting[self._n_waiting : self._n_waiting + len(components)] = components
        self._n_waiting += len(components)
        return components @ self._filter

    def _absorb(self, frames: np.ndarray) -> None:
        gain = frames @ self._precision  # Woodbury's identity
        self._precision -= gain.T @ (np.linalg.inv(np.eye(len(frames), dtype=np.float32) + gain @ frames.T) @ gain)
        # A filter of constant size: an output that grew or shrank over the run would be a clock.
        self._filter = self._precision * (len(self._precision) ** 0.5 / np.linalg.norm(self._precision))


def whiten_causally(components: np.ndarray, tr: float) -> np.ndarray:
    """(n_frames, n_components): what a `RunningWhitener` gives for a whole run."""
    whitener = RunningWhitener(components.shape[1], tr)
    starts = range(0, len(components), whitener.chunk)
    return np.concatenate([whitener.push(components[start : start + whitener.chunk]) for start in starts])
