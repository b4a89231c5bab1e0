"""Whether a number for each trial can be predicted within people: the score, its test and its controls."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy
from scipy import linalg

from bids_decode.decoders.trials.design import Response, TrialRun
from bids_decode.decoders.trials.folds import TrialSplit
from bids_decode.evaluation.trials.controls import describe_motion
from bids_decode.evaluation.trials.permutation import MAX_COUNTED, PermutationTest, rank_best

STATISTIC = "the covariance of the numbers with held-out linear predictions, in SDs of its null, at the best delay"
FIXED_STATISTIC = "the covariance of the numbers with the predictions"
FEWEST_TRIALS = 3  # for a person to have an r
FEWEST_PEOPLE = 4  # for an interval over people
SAME_ORDER = 0.8  # runs whose numbers correlate this well, trial by trial, share one order
DRIFT_THRESHOLD = 2.0  # standard errors of the correlation between neighbouring trials, beyond which numbers drift
MOST_PLACES = 100  # in a run, that the position control tells apart
CONTROL_RIDGE = 0.1  # of the mean diagonal


def correlate_within(table: pd.DataFrame) -> pd.Series:
    """Each person's r between `observed` and `predicted`, both less the mean of the `condition` in that person.

    Predictions lose that mean in each `fold`. A model's level is the mean of its training runs, which is low just
    when the held-out run's is high, so pooled levels would give a negative r.
    """
    cells, people = table.groupby(["person", "condition"]), table["person"]
    observed = table["observed"] - cells["observed"].transform("mean")
    predicted = table["predicted"] - table.groupby(["person", "condition", "fold"])["predicted"].transform("mean")
    terms = pd.DataFrame({"product": observed * predicted, "observed": observed**2, "predicted": predicted**2, "n": 1})
    sums = terms.groupby(people, sort=False).sum()
    r = sums["product"] / np.sqrt(sums["observed"] * sums["predicted"].clip(1e-30))
    varies = (cells["observed"].transform("nunique") > 1).groupby(people, sort=False).any()
    return r.where((sums["n"] >= FEWEST_TRIALS) & varies)


def find_interval(r: pd.Series, n_trials: int) -> tuple[float, float]:
    """Student's 95% interval over people; for fewer than four, Fisher's over trials.

    Folds train one another's models, which doubles the variance of Fisher's z.
    """
    if len(r) >= FEWEST_PEOPLE:
        margin = scipy.stats.t.ppf(0.975, len(r) - 1) * r.sem()
        return max(r.mean() - margin, -1), min(r.mean() + margin, 1)
    margin = scipy.stats.norm.ppf(0.975) * np.sqrt(2 / max(n_trials - 3, 1))
    z = np.arctanh(np.clip(r.mean(), -0.999, 0.999))
    return np.tanh(z - margin), np.tanh(z + margin)


@dataclass(frozen=True)
class _Order:
    """The numbers of the longest run that has this order, and (n_permutations, n_trials) places to take them from."""

    onsets: np.ndarray
    numbers: np.ndarray
    sources: np.ndarray

    def match(self, onsets: np.ndarray, numbers: np.ndarray) -> np.ndarray | None:
        """The places of a run's trials, by their number or else by their time, as trials may have been dropped."""
        for places in np.arange(len(numbers)), np.searchsorted((self.onsets[1:] + self.onsets[:-1]) / 2, onsets):
            own = self.numbers[places] - self.numbers[places].mean()
            if own @ numbers > SAME_ORDER * np.linalg.norm(own) * np.linalg.norm(numbers):
                return places
        return None

    def permute(self, numbers: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The order's own numbers stand in for the trials that this run lacks."""
        filled = self.numbers * np.linalg.norm(numbers) / np.linalg.norm(self.numbers[places])
        filled[places] = numbers
        return filled[self.sources[:, places]]


def draw_amounts(runs: Sequence[TrialRun], n_permutations: int, seed: int) -> tuple[np.ndarray, int, int]:
    """(1 + n_permutations, n_scored_trials) centred numbers, the true ones first, then `n_distinct` and `n_orders`.

    1. A parabola in time, fitted to all runs, stays in place: the signals may well habituate as the numbers do.
    2. What it leaves is shuffled within each run and condition. If it drifts from trial to trial, it is rotated and
       reversed within each run instead, as a shuffle would make it less like the signals' own drifts.
    3. Runs that share an order get the same permutation. Trials that only train keep their numbers.
    """
    amounts = np.tile(np.concatenate([run.centre(run.amounts) for run in runs]), (1 + n_permutations, 1))
    is_tested = np.concatenate([(run.scored & run.tests)[run.scored] for run in runs])
    runs, numbers = [run.keep_labels(run.tests) for run in runs], amounts[0, is_tested]
    trends = linalg.orth(np.vstack([run.centre((run.onsets / run.times[-1])[:, None] ** [1, 2]) for run in runs]))
    left = numbers - numbers @ trends @ trends.T
    series = np.split(left, np.cumsum([run.scored.sum() for run in runs])[:-1])
    permuted, n_distinct, n_orders = _permute_runs(runs, series, n_permutations, np.random.default_rng(seed))
    # Like the true numbers, the permuted ones must hold no further trend.
    permuted -= permuted @ trends @ trends.T
    permuted *= np.linalg.norm(left) / np.linalg.norm(permuted, axis=1, keepdims=True).clip(1e-30)
    amounts[1:, is_tested] = numbers - left + permuted
    return amounts, n_distinct, n_orders


def _permute_runs(
    runs: Sequence[TrialRun], series: Sequence[np.ndarray], n_permutations: int, rng: np.random.Generator
) -> tuple[np.ndarray, int, int]:
    rows, orders, log_distinct = [np.zeros((n_permutations, len(own))) for own in series], list[_Order](), 0.0
    drifts = _measure_drift(series) > DRIFT_THRESHOLD
    for index in sorted((i for i, own in enumerate(series) if own.any()), key=lambda i: -len(series[i])):
        run, numbers = runs[index], series[index]
        onsets = run.onsets[run.scored]
        for order in orders:
            if (places := order.match(onsets, numbers)) is not None:
                break
        else:
            sources, log_count = _draw_sources(run.cells, n_permutations, rng, drifts=drifts)
            order, places = _Order(onsets, numbers, sources), np.arange(len(numbers))
            orders.append(order)
            log_distinct += log_count
        rows[index] = _restore_cells(order.permute(numbers, places), numbers, run.cells)
    return np.hstack(rows), round(math.exp(min(log_distinct, math.log(MAX_COUNTED)))), len(orders)


def _measure_drift(series: Sequence[np.ndarray]) -> float:
    """The correlation between neighbouring trials, in standard errors. Centring n numbers leaves -1 / n of it."""
    excess = [len(y) * (y[1:] @ y[:-1]) / (y @ y) + 1 for y in series if y.any()]
    return sum(excess) / math.sqrt(max(sum(map(len, series)), 1))


def _draw_sources(
    cells: np.ndarray, n_permutations: int, rng: np.random.Generator, *, drifts: bool
) -> tuple[np.ndarray, float]:
    """(n_permutations, n_trials) indices, and the logarithm of how many such permutations there are."""
    n_trials, sources = len(cells), np.tile(np.arange(len(cells)), (n_permutations, 1))
    if drifts:
        directions, shifts = rng.choice([1, -1], (n_permutations, 1)), rng.integers(n_trials, size=(n_permutations, 1))
        return (directions * sources + shifts) % n_trials, math.log(2 * n_trials)
    for cell in np.unique(cells):
        sources[:, cells == cell] = rng.permuted(sources[:, cells == cell], axis=1)
    return sources, sum(math.lgamma(size + 1) for size in np.bincount(cells))


def _restore_cells(permuted: np.ndarray, numbers: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each cell is given back its mean of zero and its spread, which numbers from other cells have changed."""
    for cell in np.unique(cells):
        own = permuted[:, cells == cell]
        own -= own.mean(axis=1, keepdims=True)
        norms = np.linalg.norm(own, axis=1, keepdims=True).clip(1e-30)
        permuted[:, cells == cell] = own / norms * np.linalg.norm(numbers[cells == cell])
    return permuted


def permute_fixed(
    runs: Sequence[TrialRun], predicted: np.ndarray, *, n_permutations: int, seed: int
) -> PermutationTest:
    """The test of a model that was trained elsewhere, whose predictions no permutation of these numbers changes."""
    amounts, n_distinct, n_orders = draw_amounts(runs, n_permutations, seed)
    return replace(rank_best((amounts @ predicted)[None], n_distinct, n_orders, FIXED_STATISTIC), retrained=False)


def rank_amounts(
    runs: Sequence[TrialRun],
    estimates: Iterable[np.ndarray],
    splits: Sequence[TrialSplit],
    *,
    n_permutations: int,
    seed: int,
) -> PermutationTest:
    """The score is sum_folds (X_test' y_test) . (X_train' y_train), so training again costs one product."""
    amounts, n_distinct, n_orders = draw_amounts(runs, n_permutations, seed)
    scores = [
        sum(((amounts[:, train] @ X[train]) * (amounts[:, test] @ X[test])).sum(axis=1) for train, test in splits)
        for X in estimates
    ]
    return rank_best(np.array(scores), n_distinct, n_orders, STATISTIC)


def predict_by_controls(
    runs: Sequence[TrialRun], splits: Sequence[TrialSplit], response: Response
) -> dict[str, np.ndarray]:
    """Held-out predictions for the scored trials, from each trial's place in the run, its duration and head motion."""
    n_most = max(len(run.onsets) for run in runs)
    n_places = min(n_most, MOST_PLACES)
    describers = {
        "position": lambda run: np.column_stack(
            [np.eye(n_places)[np.arange(len(run.onsets)) * n_places // n_most], run.onsets / run.times[-1]]
        ),
        "duration": lambda run: run.durations[:, None],
    }
    if all(run.motion.size for run in runs):
        describers["motion"] = lambda run: describe_motion(run, response)
    y = np.concatenate([run.centre(run.amounts) for run in runs])
    predicted = {}
    for name, describe in describers.items():
        X = np.vstack([run.centre(describe(run)) for run in runs]).astype(float)
        predicted[name] = np.full(len(y), np.nan)
        for train, test in splits:
            gram = X[train].T @ X[train]
            ridge = (CONTROL_RIDGE * gram.diagonal().mean() + 1e-9) * np.eye(len(gram))
            predicted[name][test] = X[test] @ np.linalg.solve(gram + ridge, X[train].T @ y[train])
    return predicted
