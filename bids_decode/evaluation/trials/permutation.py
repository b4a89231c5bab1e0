"""Can the conditions be told apart? A linear decoder is trained again under each permutation of the labels.

Its inputs are made without labels, so they serve every permutation. The one choice that labels inform, that of the
delay and the set of features, is made anew each time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bids_decode.decoders.trials.common import estimate_evenly, fit_common, separate
from bids_decode.decoders.trials.design import CANONICAL_LAG, Response, TrialRun, list_coarse_delays
from bids_decode.decoders.trials.folds import TrialSplit, list_folds
from bids_decode.decoders.trials.noise import Whitened, fit_basis, whiten
from bids_decode.decoders.trials.screening import MAX_ELEMENTS, MAX_FEATURES, rank_responsive, sample_filter
from bids_decode.evaluation.trials.orders import count_permutations, draw_labels

STATISTIC = "the held-out score of the true condition from a linear decoder, in SDs of its null, at the best delay"
MAX_COUNTED = 10**12  # distinct permutations; counting stops here
PRIOR_TRIALS = 3  # for each component: how many trials weigh as much in their covariance as the identity does
SUMS_AT_ONCE = 50_000  # numbers, which stay in a CPU's cache; small studies score many permutations in one product
TIE = 1e-4  # of the largest score; smaller differences are float32's rounding


@dataclass(frozen=True)
class PermutationTest:
    """`p` belongs to `statistic`, which `name` describes. It cannot be expected below 1 / `n_distinct`.

    n_distinct : permutations that the design allows, up to MAX_COUNTED; renaming the conditions makes no new one
    n_orders : distinct orders of conditions; fewer than the runs where runs share one
    """

    p: float
    statistic: float
    null_mean: float
    n_permutations: int
    n_distinct: int
    n_orders: int
    name: str = STATISTIC
    retrained: bool = True


def run_permutations(
    runs: Sequence[TrialRun],
    folds: Sequence[np.ndarray],
    response: Response,
    *,
    n_permutations: int = 1000,
    lag: float = CANONICAL_LAG,
    seed: int = 0,
) -> PermutationTest:
    """p = (1 + permutations that score at least as high as the true labels) / (1 + `n_permutations`)."""
    folds = [own for own, run in zip(folds, runs, strict=True) if run.scored.any()]
    runs = [run for run in runs if run.scored.any()]
    labels, orders = draw_labels(runs, n_permutations, seed)
    splits = list_folds(runs, folds, response)
    scores = np.array([score_labels(X, labels, splits) for X in list_estimates(runs, response, lag)])
    return rank_best(scores, count_permutations(orders, MAX_COUNTED), len(orders))


def rank_best(scores: np.ndarray, n_distinct: int, n_orders: int, name: str = STATISTIC) -> PermutationTest:
    """From (n_choices, 1 + n_permutations) scores, of which each row of labels takes its best."""
    # The true labels count as one permutation more, so that standardising treats all alike.
    rounding = TIE * np.abs(scores).max(axis=1, keepdims=True) + 1e-12
    spreads = scores.std(axis=1, keepdims=True) + rounding
    best = ((scores - scores.mean(axis=1, keepdims=True)) / spreads).max(axis=0)
    p = np.mean(best >= best[0] - (rounding / spreads).max())
    return PermutationTest(float(p), float(best[0]), float(best[1:].mean()), len(best) - 1, n_distinct, n_orders, name)


def permute_fixed(
    runs: Sequence[TrialRun], predictions: Sequence[np.ndarray], *, n_permutations: int, seed: int
) -> PermutationTest:
    """The test of a model that was trained elsewhere, whose predictions no permutation of these labels would change."""
    labels, orders = draw_labels(runs, n_permutations, seed)
    predicted = np.concatenate([own[run.scored] for run, own in zip(runs, predictions, strict=True)])
    counts = np.bincount(labels[0]).clip(1)
    scores = ((labels == predicted) / counts[labels]).sum(axis=1) / len(np.unique(labels[0]))
    p, n_distinct = np.mean(scores >= scores[0] - TIE / len(predicted)), count_permutations(orders, MAX_COUNTED)
    return PermutationTest(
        float(p), scores[0], scores[1:].mean(), n_permutations, n_distinct, len(orders), "balanced accuracy", False
    )


def score_labels(X: np.ndarray, labels: np.ndarray, splits: Sequence[TrialSplit]) -> np.ndarray:
    """For each row of `labels`: sum_folds sum_c (sum of c's test rows of X) . (sum of c's training rows) / n_c.

    That is the score which a nearest-mean decoder gives to the true conditions. It is quadratic in the labels, so
    it takes sums over cells of trials that are alike in the folds which test them and the folds which they train.
    """
    roles, cells = np.unique(np.array([2 * test + train for train, test in splits]), axis=1, return_inverse=True)
    pairs = ((roles == 2).T.astype(np.float32)) @ (roles == 1)  # how often a cell is tested while another trains
    n_labels, scores = labels.max() + 1, []
    n_sums = len(pairs) * n_labels
    at_once = max(1, SUMS_AT_ONCE // (n_sums * X.shape[1]))
    for batch in np.split(labels, range(at_once, len(labels), at_once)):
        rows = (n_sums * np.arange(len(batch))[:, None] + cells * n_labels + batch).T.ravel()
        starts, shape = len(batch) * np.arange(len(X) + 1), (len(batch) * n_sums, len(X))
        members = sparse.csc_array((np.ones(len(rows), np.float32), rows, starts), shape=shape)
        sums = (members @ X).reshape(len(batch), len(pairs), -1)
        agreement = (pairs @ sums * sums).sum(axis=1).reshape(len(batch), n_labels, -1).sum(axis=2)
        counts = np.bincount(rows, minlength=shape[0]).reshape(len(batch), -1, n_labels).sum(axis=1)
        scores.append((agreement / counts.clip(1)).sum(axis=1))
    return np.concatenate(scores)


def list_estimates(runs: Sequence[TrialRun], response: Response, lag: float) -> Iterator[np.ndarray]:
    """(n_scored_trials, n) arrays, for each delay: from whitened features and, on wide data, from many plain ones."""
    is_wide = runs[0].values.shape[1] > MAX_FEATURES
    ranked = rank_responsive(runs, response, lag) if is_wide else np.arange(runs[0].values.shape[1])
    basis = fit_basis(run.values[:][:, ranked[:MAX_FEATURES]] for run in runs)
    whitened = [whiten(run, run.values[:][:, ranked[:MAX_FEATURES]] @ basis) for run in runs]
    common = fit_common(whitened, response)
    many = np.sort(ranked[: MAX_ELEMENTS // sum(run.scored.sum() for run in runs)])

    def read_many(run: TrialRun) -> Whitened:
        values = run.values[:].take(many, axis=1)
        temporal = sample_filter(run, values)
        return Whitened(run, temporal(values), temporal)

    for delay in list_coarse_delays(lag):
        X = np.vstack([estimate_evenly(*separate(own, response, common, delay))[own.run.scored] for own in whitened])
        variances, vectors = np.linalg.eigh(X.T @ X)
        variances = variances.clip(0) + PRIOR_TRIALS * variances.sum() / len(X) + 1e-12
        yield _compress_columns(X @ (vectors / np.sqrt(variances)))
        if len(many) > 2 * MAX_FEATURES:
            rows = (estimate_evenly(*separate(read_many(run), response, common, delay))[run.scored] for run in runs)
            yield _compress_columns(np.vstack(list(rows)))


def _compress_columns(X: np.ndarray) -> np.ndarray:
    """Rows with the same products with each other, in no more columns than there are rows."""
    if X.shape[1] <= len(X):
        return X
    sizes, vectors = np.linalg.eigh(X @ X.T)
    return np.ascontiguousarray(vectors * np.sqrt(sizes.clip(0)))
