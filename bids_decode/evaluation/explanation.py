"""What a sequence decoder relies on, after Li and Fan (2019)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from bids_decode.evaluation import metrics
from bids_decode.samples import Samples

if TYPE_CHECKING:
    from bids_decode.decoders.base import Model

N_TOP = 10  # features that are listed as the most sensitive
VALUES_AT_ONCE = 5e6  # in the copies of a run that are predicted together
N_EMBEDDED = 500  # frames in a t-SNE
WINDOW_SECONDS = 29.0  # the paper's 40 frames


def measure_sensitivity(model: "Model", run: Samples) -> np.ndarray:
    """(n_features, n_states) right frames of each state that are lost when each feature is zeroed."""
    values = run.values[:]
    n_features, hits = values.shape[1], []
    features = np.arange(-1, n_features)  # -1 zeroes nothing
    for zeroed in np.array_split(features, min(math.ceil(len(features) * values.size / VALUES_AT_ONCE), len(features))):
        copies = [replace(run, values=values * (np.arange(n_features) != feature)) for feature in zeroed]
        for outputs in model.predict(copies):
            hits.append(metrics.count_confusion(run.labels, outputs.argmax(axis=1), outputs.shape[1]).diagonal())
    return hits[0] - np.array(hits[1:])


def find_principal_direction(drops: np.ndarray) -> tuple[np.ndarray, float]:
    """The first principal direction of (n_people, n_features) drops in accuracy, and its share of them.

    The drops are not centred: what everyone shares is the very thing sought.
    """
    _, sizes, directions = np.linalg.svd(drops, full_matrices=False)
    sign = 1 if directions[0] @ drops.sum(axis=0) >= 0 else -1
    return sign * directions[0] * (sizes[0] > 0), float(metrics.divide(sizes[0] ** 2, (sizes**2).sum()))


def measure_agreement(maps: Iterable[np.ndarray]) -> float:
    """The mean Pearson r over all pairs of maps; NaN unless two of them vary."""
    varying = [values.ravel() for values in maps if values.size and np.isfinite(values).all() and np.ptp(values)]
    pairs = [np.corrcoef(first, second)[0, 1] for first, second in combinations(varying, 2)]
    return float(np.mean(pairs)) if pairs else np.nan


def explain_variance(predictors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(n_targets,) R squared of least squares, with an intercept, on (n_samples, n_predictors)."""
    x, y = (values - values.mean(axis=0, dtype=float) for values in (predictors, targets))
    residuals = y - x @ np.linalg.lstsq(x.T @ x, x.T @ y, rcond=None)[0]
    return 1 - metrics.divide((residuals**2).sum(axis=0), (y**2).sum(axis=0))


def look_inside(model: "Model", runs: Sequence[Samples], n_states: int, *, seed: int) -> dict[str, np.ndarray]:
    """t-SNE of inputs and hidden states, and how each cell follows each state, on held-out runs.

    embedded_labels : (n_points,)
    embedded_frames, embedded_windows, embedded_hidden : (n_points, 2)
    cell_correlations : (n_cells, n_states)
    cell_traces : (n_frames, n_cells) of the first run
    """
    hidden = [model.hidden_states(run) for run in runs]  # type: ignore[attr-defined]
    labels = np.concatenate([run.labels for run in runs])
    scored = np.flatnonzero(labels >= 0)
    points = np.sort(np.random.default_rng(seed).permutation(scored)[:N_EMBEDDED])
    frames, cells = np.vstack([run.values[:] for run in runs]), np.vstack(hidden)
    place_in_run = np.concatenate([np.arange(len(run.labels)) for run in runs])
    back = np.minimum(np.arange(max(1, round(WINDOW_SECONDS / runs[0].tr))), place_in_run[points, None])
    views = {"frames": frames[points], "windows": frames[points[:, None] - back].reshape(len(points), -1)}
    arrays = {f"embedded_{name}": _embed(view, seed) for name, view in (views | {"hidden": cells[points]}).items()}
    x, y = (_standardise(values) for values in (cells[scored], labels[scored, None] == np.arange(n_states)))
    return arrays | {"embedded_labels": labels[points], "cell_correlations": x.T @ y / len(x), "cell_traces": hidden[0]}


def _embed(points: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(points) - 1) / 3)
    return TSNE(perplexity=perplexity, init="random", max_iter=400, random_state=seed).fit_transform(points)


def _standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-12)
