"""The permutations of ratings and traits, and the held-out predictions that stand for training again."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge

from bids_decode.decoders.trials.design import TrialRun
from bids_decode.decoders.trials.ratings import _leave_out
from bids_decode.evaluation import traits
from bids_decode.evaluation.trials.ratings import draw_amounts


def make_run(amounts, labels=0):
    """Trials 10 s apart. Those without a number are dropped."""
    kept, n_frames = np.isfinite(amounts), 5 * len(amounts)
    onsets, labels = 10.0 * np.flatnonzero(kept), np.resize(labels, len(amounts))[kept]
    frames = np.zeros((n_frames, 0))
    return TrialRun(frames, np.ones(n_frames, bool), frames, 2.0, onsets, 0 * onsets, labels, "", amounts=amounts[kept])


def test_ratings_stay_centred_in_their_run_and_condition():
    rng = np.random.default_rng(0)
    runs = [make_run(rng.normal(run, size=20) + 9 * (np.arange(20) % 2), [0, 1]) for run in range(3)]
    amounts, _, n_orders = draw_amounts(runs, 50, 0)
    np.testing.assert_allclose(amounts.reshape(51, 3, 10, 2).sum(axis=2), 0, atol=1e-4)
    np.testing.assert_allclose(amounts[0, :20:2], runs[0].amounts[::2] - runs[0].amounts[::2].mean(), atol=1e-5)
    assert n_orders == 3
    assert abs(np.corrcoef(amounts)[0, 1:].mean()) < 0.15


def test_conditions_with_two_trials_are_permuted_apart():
    rng = np.random.default_rng(0)
    amounts = draw_amounts([make_run(rng.normal(size=12), np.arange(6)) for _ in range(8)], 50, 0)[0]
    assert np.abs(np.corrcoef(amounts)[0, 1:]).max() < 0.8


def test_runs_with_one_order_share_permutations_though_trials_are_missing():
    order = np.random.default_rng(0).normal(size=30)
    kept = np.arange(30) % 7 != 2
    amounts, _, n_orders = draw_amounts([make_run(order), make_run(np.where(kept, order, np.nan))], 20, 0)
    assert n_orders == 1
    assert min(np.corrcoef(row[:30][kept], row[30:])[0, 1] for row in amounts) > 0.95


def test_a_shared_trend_stays_and_a_drift_stays_smooth():
    rng, trend = np.random.default_rng(0), np.linspace(3, -3, 40)
    amounts = draw_amounts([make_run(trend + rng.normal(size=40)) for _ in range(4)], 20, 0)[0]
    np.testing.assert_allclose(amounts @ np.tile(trend, 4), amounts[0] @ np.tile(trend, 4), rtol=1e-3)
    amounts = draw_amounts([make_run(rng.normal(size=40).cumsum(), [0, 1]) for _ in range(4)], 20, 0)[0]
    assert min(np.corrcoef(row[1:], row[:-1])[0, 1] for row in amounts) > 0.5


def test_a_ridge_that_leaves_out_units_equals_training_again():
    rng, units = np.random.default_rng(0), np.arange(12) // 3
    X, y = rng.normal(size=(12, 5)), rng.normal(size=12)
    root = X @ np.linalg.cholesky(np.linalg.inv(X.T @ X + 2 * np.eye(5)))
    expected = [
        Ridge(2, fit_intercept=False).fit(X[units != u], y[units != u]).predict(X[units == u]) for u in range(4)
    ]
    np.testing.assert_allclose(_leave_out(root, y, units), np.concatenate(expected))


def test_the_matrix_of_a_trait_equals_training_again_without_covariates():
    rng = np.random.default_rng(0)
    X, y, age = rng.normal(size=(12, 30)), rng.normal(size=12), rng.normal(size=(12, 1))
    H = traits._find_hat_matrices(X @ X.T, np.column_stack([np.ones(12), age]), list("aabbccddeeff"), 0)[0]
    X, left = (own - LinearRegression().fit(age[2:], own[2:]).predict(age) for own in (X, y))
    ridge = Ridge(traits.PENALTIES[0] * (X[2:] ** 2).sum(axis=1).mean()).fit(X[2:], left[2:])
    np.testing.assert_allclose((H @ y)[:2], ridge.predict(X[:2]))


def test_families_change_places_whole():
    units = np.array(list("aabbccdefggg"))
    orders = traits.permute_people(np.arange(12.0)[:, None], np.ones((12, 1)), units.tolist(), 100, 0)
    for order in orders:
        assert sorted(order) == list(range(12))
        assert np.array_equal(units[order] == units[order, None], units == units[:, None])
    assert set(orders[:, 0]) == set(range(6))


@pytest.mark.parametrize("source", ["families", "age"])
def test_a_trait_that_only_families_or_age_carry_is_seldom_significant(source):
    rng, found = np.random.default_rng(0), []
    for seed in range(30):
        families, age = np.arange(24) // 2, rng.normal(size=(24, 1))
        carrier = np.eye(12)[families] if source == "families" else age
        X, Y = (carrier @ rng.normal(size=(carrier.shape[1], n)) + 0.3 * rng.normal(size=(24, n)) for n in (20, 1))
        plain = np.ones((24, 1)), list(map(str, range(24)))
        told = (plain[0], list(map(str, families))) if source == "families" else (np.c_[plain[0], age], plain[1])
        found.append([traits.find_trait_p(X, Y, *own, n_permutations=99, seed=seed) < 0.05 for own in (plain, told)])
    unaware, aware = np.mean(found, axis=0)
    assert aware < 0.15 < 0.6 < unaware
