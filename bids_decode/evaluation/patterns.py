"""What sets each condition apart: at every feature, its mean estimate less the mean of the other conditions' means."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bids_decode.errors import DataError
from bids_decode.evaluation.explanation import measure_agreement
from bids_decode.evaluation.group import flip_signs
from bids_decode.evaluation.significance import correct_by_maximum

BATCH_VALUES = 1_000_000
BATCH_CONTRASTS = 1_000  # enough that preparing a batch of features costs little beside its product with them
RANK_TOLERANCE = 1e-9
LEAST_RESIDUAL = 1e-6  # of a feature's sum of squares: float32 cannot resolve less
BATCH_SLOPES = 100  # permutations at once


@dataclass(frozen=True)
class Patterns:
    """(n_conditions, n_features) each, NaN where unknown. `p_fwe` is two-sided, and corrected for both axes.

    `agreement` is the correlation between the patterns of two independent halves of the data.
    """

    pattern: np.ndarray
    t: np.ndarray
    p_fwe: np.ndarray
    agreement: float


def measure_pattern(X: np.ndarray, labels: np.ndarray, runs: np.ndarray, *, n_conditions: int) -> np.ndarray:
    """One person's (n_conditions, n_features) pattern, from (n_trials, n_features) estimates. No test is made.

    `labels` are from 0 to `n_conditions` - 1, and a condition without trials gets NaN. Each run has a level of its
    own, so that a condition gains nothing from being common in a run whose estimates are all high.
    """
    pattern = np.full((n_conditions, X.shape[1]), np.nan, np.float32)
    present, codes = np.unique(labels, return_inverse=True)
    if len(present) > 1:
        levels = _choose_levels(codes, runs)
        weights = _weigh_trials(codes[None], levels, len(present))[0][0]
        for features, values in _batch_features(X, levels, len(present)):
            pattern[present, features] = weights @ values * len(present) / (len(present) - 1)
    return pattern


def patterns_within(X: np.ndarray, labels: np.ndarray, runs: np.ndarray, *, n_conditions: int) -> Patterns:
    """One person's pattern and its test. `labels` is (n_rows, n_trials): the true conditions, then permutations.

    The halves are alternate runs, or the earlier and the later trials of a single run.
    """
    if labels.shape[1:] != X.shape[:1] or len(runs) != len(X):
        raise DataError(f"Estimates {X.shape}, labels {labels.shape} and runs {runs.shape} do not fit together.")
    conditions = np.unique(labels)
    codes = np.searchsorted(conditions, labels)
    levels = _choose_levels(codes[0], runs)
    t, maxima = np.full((n_conditions, X.shape[1]), np.nan, np.float32), np.zeros(len(labels))
    step = max(1, BATCH_CONTRASTS // len(conditions))
    for start in range(0, len(labels), step):
        rows = slice(start, start + step)
        for features, relabelled in _compute_t(X, codes[rows], levels, len(conditions)):
            maxima[rows] = np.maximum(maxima[rows], np.abs(relabelled).max(axis=(1, 2)))
            if start == 0:
                t[conditions, features] = relabelled[0]
    pattern = measure_pattern(X, labels[0], runs, n_conditions=n_conditions)
    t[np.isnan(pattern)] = np.nan

    run_numbers = np.unique(runs, return_inverse=True)[1]
    first = run_numbers % 2 == 0 if run_numbers.any() else np.arange(len(X)) < len(X) / 2
    halves = [measure_pattern(X[own], labels[0, own], runs[own], n_conditions=n_conditions) for own in (first, ~first)]
    return Patterns(pattern, t, correct_by_maximum(np.abs(t), maxima), _correlate(*halves))


def measure_slopes(X: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """(1, n_features) how much centred (n_trials, n_features) estimates rise for one SD of the centred `amounts`."""
    return (amounts @ X / (len(X) * amounts.std() or np.nan))[None]


def slopes_within(X: np.ndarray, amounts: np.ndarray) -> Patterns:
    """One person's slopes and their test. `amounts` is (n_rows, n_trials): the true numbers, then permutations."""
    directions = amounts / np.linalg.norm(amounts, axis=1, keepdims=True).clip(1e-12)
    sizes = np.linalg.norm(X, axis=0).clip(1e-12)
    r, step = directions[0] @ X / sizes, BATCH_SLOPES
    maxima = [
        np.abs(directions[start : start + step] @ X / sizes).max(axis=1) for start in range(0, len(amounts), step)
    ]
    t = r * np.sqrt((len(X) - 2) / (1 - r**2).clip(1e-12))
    halves = (measure_slopes(X[half], amounts[0, half]) for half in np.array_split(np.arange(len(X)), 2))
    p_fwe = correct_by_maximum(np.abs(r), np.concatenate(maxima))
    return Patterns(measure_slopes(X, amounts[0]), t[None], p_fwe[None], _correlate(*halves))


def patterns_across(per_person: Iterable[np.ndarray], *, n_permutations: int, seed: int) -> Patterns:
    """The mean of people's patterns from `measure_pattern`, tested by flipping their signs.

    The halves are alternate people. The patterns may be memory-mapped, as one array for all or one for each person.
    """
    people = list(per_person)
    shapes = {person.shape for person in people}
    if len(shapes) != 1:
        raise DataError(f"Each person needs a pattern of the same shape, but the shapes are {sorted(shapes)}.")
    shape = shapes.pop()
    test = flip_signs([person.ravel() for person in people], n_permutations=n_permutations, seed=seed, two_sided=True)
    agreement = _correlate(_average(people[::2], shape), _average(people[1::2], shape))
    return Patterns(test.mean.reshape(shape), test.t.reshape(shape), test.p_fwe.reshape(shape), agreement)


def _choose_levels(codes: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """(n_trials, n_levels) orthonormal columns: one a run, or one in all if conditions differ only between runs."""
    levels = runs[:, None] == np.unique(runs)
    indicators = codes[:, None] == np.unique(codes)
    if np.linalg.matrix_rank(np.hstack([levels, indicators]).astype(float)) < levels.shape[1] + indicators.shape[1] - 1:
        levels = np.ones((len(runs), 1), bool)
    return levels / np.sqrt(levels.sum(axis=0))


def _weigh_trials(codes: np.ndarray, levels: np.ndarray, n_conditions: int) -> tuple[np.ndarray, np.ndarray]:
    """Least squares for each row of labels: the weights W = G^+ D of the trials, and G = D D'.

    D is the (n_conditions, n_trials) indicators less the levels. The effects W x sum to 0 over the conditions, so one
    of them less the mean of the others is that effect times n_conditions / (n_conditions - 1).
    """
    indicators = codes[:, None, :] == np.arange(n_conditions)[:, None]
    D = indicators - indicators @ levels @ levels.T
    G = D @ D.mT
    W = np.linalg.pinv(G, rtol=RANK_TOLERANCE, hermitian=True) @ D
    return W.astype(np.float32), G.astype(np.float32)


def _batch_features(X: np.ndarray, levels: np.ndarray, n_contrasts: int) -> Iterator[tuple[slice, np.ndarray]]:
    """A few features at a time, with their estimates less the levels."""
    step = max(1, BATCH_VALUES // max(len(X), n_contrasts))
    first_of_level = levels.argmax(axis=0)[levels.argmax(axis=1)]
    for start in range(0, X.shape[1], step):
        values = X[:, start : start + step]
        if not np.isfinite(values).all():
            raise DataError("Some trials have estimates that are not finite.")
        values = values - values[first_of_level]  # a constant feature is then 0 with no rounding
        yield slice(start, start + step), (values - levels @ (levels.T @ values)).astype(np.float32)


def _compute_t(
    X: np.ndarray, codes: np.ndarray, levels: np.ndarray, n_conditions: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """A few features at a time, with their (n_rows, n_conditions, n_features) t. It is 0 at a constant feature.

    With b = W x, t_c = b_c / (||W_c|| s), where s^2 = (x'x - b' G b) / degrees of freedom.
    """
    W, G = _weigh_trials(codes, levels, n_conditions)
    freedom = max(len(X) - levels.shape[1] - (n_conditions - 1), 0)
    lengths = np.linalg.norm(W, axis=2, keepdims=True)
    scale = np.divide(freedom**0.5, lengths, out=np.zeros_like(lengths), where=lengths > RANK_TOLERANCE)
    for features, values in _batch_features(X, levels, len(codes) * n_conditions):
        values /= np.maximum(np.linalg.norm(values, axis=0), np.finfo(np.float32).tiny)
        effects = (W.reshape(-1, len(X)) @ values).reshape(len(codes), n_conditions, -1)
        residual = 1 - (effects * (G @ effects)).sum(axis=1, keepdims=True)
        yield features, effects * scale / np.sqrt(np.maximum(residual, LEAST_RESIDUAL))


def _average(people: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    total, count = np.zeros(shape), np.zeros(shape, np.int32)
    for pattern in people:
        total += np.nan_to_num(pattern)
        count += ~np.isnan(pattern)
    return np.divide(total, count, out=np.full(shape, np.nan), where=count > 0)


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    """Over all the conditions and features that both have."""
    known = ~np.isnan(first + second)
    return measure_agreement([first[known], second[known]])
