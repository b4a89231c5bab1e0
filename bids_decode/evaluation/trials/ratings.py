"""Whether a number for each trial can be predicted within people: the score, its test and its controls."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from bids_decode.decoders.trials.design import Response, TrialRun
from bids_decode.decoders.trials.folds import list_folds
from bids_decode.evaluation.trials.controls import describe_motion
from bids_decode.evaluation.trials.permutation import MAX_COUNTED, PermutationTest, list_estimates, rank_best

STATISTIC = "the covariance of the numbers with held-out linear predictions, in SDs of its null, at the best delay"
FEWEST_TRIALS = 3
SAME_ORDER = 0.9  # runs whose numbers correlate this well, trial by trial, share one order
SMOOTH = 2.0  # standard errors of the correlation between neighbouring trials, beyond which numbers drift
MOST_PLACES = 100  # in a run, that the position control tells apart
CONTROL_RIDGE = 0.1  # of the mean diagonal


def correlate_within(table: pd.DataFrame) -> pd.Series:
    """Each person's r between `observed` and `predicted`, both less the mean of the `condition` in that person."""
    columns = ["observed", "predicted"]
    centred = table[columns] - table.groupby(["person", "condition"])[columns].transform("mean")
    sums = centred.assign(product=centred.prod(axis=1), **{name: centred[name] ** 2 for name in columns}).groupby(
        table["person"], sort=False
    )
    totals = sums.sum()
    r = totals["product"] / np.sqrt(totals["observed"] * totals["predicted"].clip(1e-30))
    return r.where((sums.size() >= FEWEST_TRIALS) & (totals["observed"] > 1e-12))


def find_interval(r: pd.Series, n_trials: int) -> tuple[float, float]:
    """Student's 95% interval over people; for fewer than four, Fisher's over trials.

    Folds train one another's models, which doubles the variance of Fisher's z.
    """
    if len(r) >= 4:
        margin = stats.t.ppf(0.975, len(r) - 1) * r.sem()
        return max(r.mean() - margin, -1), min(r.mean() + margin, 1)
    margin, z = stats.norm.ppf(0.975) * np.sqrt(2 / max(n_trials - 3, 1)), np.arctanh(np.clip(r.mean(), -0.999, 0.999))
    return np.tanh(z - margin), np.tanh(z + margin)


def draw_amounts(runs: Sequence[TrialRun], n_permutations: int, seed: int) -> tuple[np.ndarray, int, int]:
    """(1 + n_permutations, n_scored_trials) centred numbers, the true ones first; and how many ways and orders.

    They are permuted within each run and condition, and runs that share an order get the same permutation. Numbers
    that drift from trial to trial are rotated and reversed instead, as a shuffle would make them less like the
    signals' own drifts. Trials that only train keep theirs.
    """
    rng, rows, log_ways = np.random.default_rng(seed), [], 0.0
    drawn: dict[int, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    drifts = _measure_drift(runs) > SMOOTH
    for run in runs:
        y, cells = run.centre(run.amounts), run.cells
        rows.append(np.tile(y, (1 + n_permutations, 1)))
        for cell in np.unique(cells[(run.scored & run.tests)[run.scored]]):
            trials = np.flatnonzero(cells == cell)
            own = y[trials] / (np.linalg.norm(y[trials]) or 1)
            order = next((order for first, order in drawn[len(own)] if abs(first @ own) > SAME_ORDER), None)
            if order is None:
                order = _draw_orders(len(own), n_permutations, rng, drifts=drifts)
                drawn[len(own)].append((own, order))
                log_ways += own.any() * (math.log(2 * len(own)) if drifts else math.lgamma(len(own) + 1))
            rows[-1][1:, trials] = y[trials][order]
    n_ways = round(math.exp(min(log_ways, math.log(MAX_COUNTED))))
    return np.hstack(rows), n_ways, sum(map(len, drawn.values()))


def _measure_drift(runs: Sequence[TrialRun]) -> float:
    """The correlation between neighbouring trials, in standard errors. Centring n numbers leaves -1 / n of it."""
    series = [run.centre(run.amounts) for run in runs]
    excess = [len(y) * (y[1:] @ y[:-1]) / (y @ y) + 1 for y in series if y.any()]
    return sum(excess) / math.sqrt(sum(map(len, series)))


def _draw_orders(n_trials: int, n_permutations: int, rng: np.random.Generator, *, drifts: bool) -> np.ndarray:
    places = np.tile(np.arange(n_trials), (n_permutations, 1))
    if not drifts:
        return rng.permuted(places, axis=1)
    directions, shifts = rng.choice([1, -1], (n_permutations, 1)), rng.integers(n_trials, size=(n_permutations, 1))
    return (directions * places + shifts) % n_trials


def permute_amounts(
    runs: Sequence[TrialRun],
    folds: Sequence[np.ndarray],
    response: Response,
    *,
    n_permutations: int,
    lag: float,
    seed: int,
) -> PermutationTest:
    """The score is sum_folds (X_test' y_test) . (X_train' y_train), so training again costs one product."""
    amounts, n_ways, n_orders = draw_amounts(runs, n_permutations, seed)
    splits, scores = list_folds(runs, folds, response), []
    for X in list_estimates(runs, response, lag):
        scores.append(
            sum(((amounts[:, train] @ X[train]) * (amounts[:, test] @ X[test])).sum(axis=1) for train, test in splits)
        )
    return rank_best(np.array(scores), n_ways, n_orders, STATISTIC)


def predict_by_controls(
    runs: Sequence[TrialRun], folds: Sequence[np.ndarray], response: Response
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
    y, splits, predicted = (
        np.concatenate([run.centre(run.amounts) for run in runs]),
        list_folds(runs, folds, response),
        {},
    )
    for name, describe in describers.items():
        X, predicted[name] = (
            np.vstack([run.centre(describe(run)) for run in runs]).astype(float),
            np.full(len(y), np.nan),
        )
        for train, test in splits:
            gram = X[train].T @ X[train]
            ridge = (CONTROL_RIDGE * gram.diagonal().mean() + 1e-9) * np.eye(len(gram))
            predicted[name][test] = X[test] @ np.linalg.solve(gram + ridge, X[train].T @ y[train])
    return predicted
