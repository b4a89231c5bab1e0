"""The linear path beside the network: a discriminant of single volumes.

1. Volumes are read at the delay from their labels at which the states' means differ most.
2. Each voxel is weighted by a power of the variance between those means.
3. The leading principal components of the weighted voxels are whitened by each run's own covariance.
4. A shrinkage discriminant scores them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from bids_decode.decoders.attention.clips import spread
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.reordering import bridge_gaps
from bids_decode.decoders.sequence import whitening
from bids_decode.decoders.sequence.discriminant import BETAS, DRIFT_DEGREE, fit_discriminant
from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.units import assign_folds
from bids_decode.samples import UNSCORED, Samples

DELAYS = range(-4, 5)  # seconds
POWERS = (1.0, 0.5, 0.0)  # weighting helps most where data are fewest, so a single unit gets the first
N_FOLDS = 3
N_COMPONENTS = 128
MOST_VOXELS, MOST_FRAMES = 20_000, 1000  # from which the components are found
FAINTEST = 1e-5  # of the largest component's variance; less is rounding error


@dataclass(frozen=True)
class LinearPath:
    """`arrays` holds the `delay`, the flat indices of the `voxels`, their (n_voxels, n_components) `projection`,
    the whitening's arrays, and the discriminant's `weights`, `bias` and `prior`.
    """

    arrays: dict[str, np.ndarray]
    causal: bool

    def score(self, run: Samples) -> np.ndarray:
        """(n_frames, n_states) log likelihoods, which are zero where the delayed volume is masked or missing."""
        run = _project(run, self.arrays)
        features = whitening.whiten_features(run, self.arrays, causal=self.causal)[0]
        scores = features @ self.arrays["weights"] + self.arrays["bias"]
        scores = (scores - scores.mean(axis=1, keepdims=True)) * run.usable[:, None]
        return _shift(scores, round(self.arrays["delay"][0] / run.tr), fill=0)

    def attribute(self, runs: Sequence[Samples]) -> np.ndarray:
        """(n_states, nx, ny, nz) gradient times input of each state's score, as a mean over that state's frames.

        A run's covariance counts as a constant. For a causal path, that of the whole run stands in for the past's.
        """
        arrays, n_states = self.arrays, len(self.arrays["prior"])
        weights = arrays["weights"] - arrays["weights"].mean(axis=1, keepdims=True)
        maps, counts = np.zeros((n_states, math.prod(runs[0].values.shape[1:])), np.float32), np.zeros((n_states, 1))
        for run in runs:
            volumes = _read_voxels(run, arrays["voxels"])
            own = whitening.find_filter(volumes @ arrays["projection"] @ arrays["basis"], run.usable, run.tr)
            whitened = weights + arrays["basis"] @ (own - np.eye(len(own))) @ arrays["loadings"] @ weights
            members = indicate(_label_volumes(run, arrays["delay"][0]), n_states).T
            maps[:, arrays["voxels"]] += (members @ volumes) * (arrays["projection"] @ whitened).T
            counts += members.sum(axis=1, keepdims=True)
        maps /= counts.clip(1)
        return maps.reshape(n_states, *runs[0].values.shape[1:])

    def describe(self) -> str:
        (delay,), (power,) = self.arrays["delay"], self.arrays["power"]
        when = f" {abs(delay):g} s {'after' if delay > 0 else 'before'} the predicted frame" if delay else ""
        how = f", weighted by their between-state variance to the power of {power:g}" if power else ""
        own = f", after whitening by the covariance of {'the past frames of ' * self.causal}each run"
        return (
            f"Beside it, a shrinkage linear discriminant scored the single volume{when}. It read "
            f"{self.arrays['projection'].shape[1]} principal components of {len(self.arrays['voxels']):,} voxels{how}"
            f"{own if self.arrays['loadings'].any() else ''}."
        )


def fit_linear_path(runs: Sequence[Samples], plan: Plan) -> tuple[LinearPath, list[np.ndarray]]:
    """The path, and each run's scores by a path that never saw its unit. A single unit is scored by the path itself."""
    delay = _choose_delay(runs, plan)
    folds = assign_folds([run.unit for run in runs], N_FOLDS, seed=plan.seed)
    if len(folds) == 1:
        path = _fit(runs, delay, POWERS[0], plan)
        return path, [path.score(run) for run in runs]
    held_out = {}
    for power in POWERS:
        # The voxels' weights come from the labels, so each fold needs its own.
        paths = {k: _fit([r for r in runs if folds[r.unit] != k], delay, power, plan) for k in set(folds.values())}
        held_out[power] = [paths[folds[run.unit]].score(run) for run in runs]
    power = min(POWERS, key=lambda power: _measure_loss(held_out[power], runs))
    return _fit(runs, delay, power, plan), held_out[power]


def _fit(runs: Sequence[Samples], delay: float, power: float, plan: Plan) -> LinearPath:
    assert plan.n_states is not None
    (between,) = _compare_states(runs, [delay], plan.n_states)
    voxels = np.sort(np.argsort(-between, kind="stable")[: np.clip(np.count_nonzero(between > 0), 1, MOST_VOXELS)])
    arrays = {"delay": np.array([delay]), "power": np.array([power]), "voxels": voxels}
    arrays["projection"] = _find_components(runs, voxels, between[voxels].astype(np.float32) ** power)
    runs = [replace(_project(run, arrays), labels=_label_volumes(run, delay)) for run in runs]
    arrays |= whitening.fit_components(runs)
    if len({run.unit for run in runs}) == 1:
        # Components of one unit hold its own response above all, and its own whitening would turn just that down.
        arrays["loadings"] = np.zeros_like(arrays["loadings"])
    runs = [replace(run, values=whitening.whiten_features(run, arrays, causal=plan.causal)[0]) for run in runs]
    linear = fit_discriminant(runs, plan.n_states, seed=plan.seed, drift_degree=DRIFT_DEGREE)
    return LinearPath(arrays | {"weights": linear.weights, "bias": linear.bias, "prior": linear.prior}, plan.causal)


def _choose_delay(runs: Sequence[Samples], plan: Plan) -> float:
    assert plan.n_states is not None
    tr = max(run.tr for run in runs)
    delays = sorted({tr * round(delay / tr) for delay in DELAYS if delay <= 0 or not plan.causal}, key=abs)
    # A delay moves some labels onto masked frames or off the run. Each run must keep some.
    delays = [delay for delay in delays if all((_label_volumes(run, delay) != UNSCORED).any() for run in runs)]
    # Squares let the few voxels that respond outweigh the many that do not.
    return delays[np.square(_compare_states(runs, delays, plan.n_states)).sum(axis=1).argmax()]


def _compare_states(runs: Sequence[Samples], delays: Sequence[float], n_states: int) -> np.ndarray:
    """(n_delays, n_voxels) variance between the states' means."""
    counts = np.zeros((len(delays), n_states, 1))
    sums = np.zeros((len(delays), n_states, math.prod(runs[0].values.shape[1:])))
    for run in runs:
        members = np.stack([indicate(_label_volumes(run, delay), n_states).T for delay in delays])
        counts += members.sum(axis=2, keepdims=True)
        sums += members @ _read_voxels(run)
    total = counts.sum(axis=1, keepdims=True).clip(1)
    deviations = sums / counts.clip(1) - sums.sum(axis=1, keepdims=True) / total
    return (counts / total * deviations**2).sum(axis=1)


def _find_components(runs: Sequence[Samples], voxels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(n_voxels, n_components) from plain voxels to the components of the weighted ones, of mean variance 1."""
    runs = [runs[index] for index in spread(np.arange(len(runs)), MOST_FRAMES)]
    frames = [run.values[spread(np.flatnonzero(run.usable), MOST_FRAMES // len(runs))] for run in runs]
    weights = weights / (weights.max() or 1)
    X = np.concatenate([own.reshape(len(own), -1)[:, voxels] for own in frames]) * weights
    variances, vectors = linalg.eigh(X @ X.T / len(X), subset_by_index=[max(0, len(X) - N_COMPONENTS), len(X) - 1])
    variances = variances.clip(np.finfo(np.float32).eps)
    kept = variances >= FAINTEST * variances[-1]
    scales = np.sqrt(len(X) * variances[kept] * variances[kept].mean())
    return weights[:, None] * (X.T @ (vectors[:, kept] / scales))


def _project(run: Samples, arrays: dict[str, np.ndarray]) -> Samples:
    return replace(run, values=_read_voxels(run, arrays["voxels"]) @ arrays["projection"])


def _read_voxels(run: Samples, voxels: np.ndarray | slice = slice(None)) -> np.ndarray:
    return run.values[:].reshape(len(run.usable), -1)[:, voxels].astype(np.float32)


def _shift(values: np.ndarray, n_frames: int, *, fill: float) -> np.ndarray:
    """Row i is row i + `n_frames` of `values`, or `fill` where there is none."""
    rows, shifted = np.arange(len(values)) + n_frames, np.full_like(values, fill)
    present = (rows >= 0) & (rows < len(values))
    shifted[present] = values[rows[present]]
    return shifted


def _label_volumes(run: Samples, delay: float) -> np.ndarray:
    """The state of the frame that each volume is read for. A usable volume counts even if that frame is masked."""
    return np.where(run.usable, _shift(bridge_gaps(run), -round(delay / run.tr), fill=UNSCORED), UNSCORED)


def _measure_loss(scores: Sequence[np.ndarray], runs: Sequence[Samples]) -> float:
    """Cross-entropy, at the temperature that suits the scores best."""
    judged = np.concatenate([own[run.scored] for own, run in zip(scores, runs, strict=True)])
    labels = np.concatenate([run.labels[run.scored] for run in runs])
    prior = np.log(np.bincount(labels, minlength=judged.shape[1]) + 1)
    return min(-special.log_softmax(b * judged + prior, axis=1)[np.arange(len(labels)), labels].mean() for b in BETAS)
