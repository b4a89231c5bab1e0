import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference
from sklearn.linear_model import LinearRegression

from bids_decode.decoders import reordering
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.units import assign_folds, hold_out
from bids_decode.evaluation import controls, explanation, metrics
from bids_decode.evaluation.fitting import choose_lag
from bids_decode.samples import Samples, find_blocks


def record(labels, values=None, unit="a"):
    labels = np.asarray(labels)
    return Samples(np.zeros((len(labels), 1)) if values is None else values, labels, labels >= 0, 1.0, unit)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 3)), min_size=1).filter(lambda rows: max(rows)[0] >= 0))
def test_scores_equal_scikit_learns(rows):
    truth, predicted = np.array(rows).T
    confusion, scored = metrics.count_confusion(truth, predicted, 4), truth >= 0
    assert metrics.accuracy(confusion) == pytest.approx(reference.accuracy_score(truth[scored], predicted[scored]))
    assert metrics.balanced_accuracy(confusion) == pytest.approx(
        reference.balanced_accuracy_score(truth[scored], predicted[scored])
    )
    assert metrics.chance(confusion) == pytest.approx(np.bincount(truth[scored]).max() / scored.sum())


@pytest.mark.parametrize("n_people", [3, 20])
def test_the_interval_covers_the_truth(n_people):
    rng = np.random.default_rng(0)
    totals, shares = rng.integers(300, 500, n_people), rng.normal(0.7, 0.05, (1000, n_people))
    intervals = [metrics.find_interval(totals * own, totals) for own in shares]
    assert 0.93 <= np.mean([low <= 0.7 <= high for low, high in intervals]) <= 0.97
    expected = stats.ttest_1samp(shares[0], 0).confidence_interval()
    assert metrics.find_interval(shares[0], np.ones(n_people)) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("n_people", [3, 20])
def test_the_balanced_interval_covers_the_truth(n_people):
    rng, recalls = np.random.default_rng(0), np.array([0.8, 0.4, 0.3, 0])
    totals = rng.integers(15, 25, (n_people, 4)) * [10, 1, 1, 0]  # the last state never occurs
    shares = recalls + rng.normal(0, 0.05, (1000, n_people, 1)) + rng.normal(0, 0.05, (1000, n_people, 4))
    intervals = [metrics.find_interval(totals * own, totals) for own in shares]
    assert 0.93 <= np.mean([low <= 0.5 <= high for low, high in intervals]) <= 0.97


def test_rank_correlation_equals_scipys():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40).round(1)
    y = -0.6 * x + rng.normal(size=40)
    expected = stats.spearmanr(x, y)
    assert metrics.correlate_ranks(x, y, seed=0) == pytest.approx(tuple(expected), abs=0.004)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 20)), min_size=1, max_size=8), st.integers(0, 99))
def test_reordering_keeps_every_frame_and_every_block_whole(blocks, seed):
    labels = np.repeat(*np.array(blocks).T)
    order = reordering.shuffle_blocks(labels, np.random.default_rng(seed))
    assert sorted(order) == list(range(len(labels)))
    for block in find_blocks(labels):
        positions = np.flatnonzero((order >= block.start) & (order < block.stop))
        assert np.ptp(positions) == len(positions) - 1
        assert (np.diff(order[positions]) != 1).sum() <= (3 if len(positions) >= 8 else 0)


def test_the_clock_gives_the_commonest_state_at_each_frame():
    clock = controls.fit_clock(list(map(np.array, [[0, 1, 2, -1], [0, 1, 1, -1], [1, 1, 2]])), 3)
    assert controls.read_clock(clock, 6).tolist() == [0, 1, 2, 1, 1, 1]


@given(st.integers(2, 30), st.integers(2, 10), st.integers(0, 99))
def test_splits_are_even_whole_and_independent_of_order(n_units, n_folds, seed):
    units = [f"u{index}" for index in range(n_units)]
    folds = assign_folds(units, n_folds, seed=seed)
    assert folds == assign_folds(units[::-1] * 2, n_folds, seed=seed)
    assert np.ptp(np.bincount(list(folds.values()))[1:]) <= 1
    kept, held = hold_out([record([0], unit=unit) for unit in units * 2], 0.2, seed=seed)
    assert kept and held and not {r.unit for r in kept} & {r.unit for r in held}


def test_the_chosen_lag_is_the_planted_one():
    rng = np.random.default_rng(0)
    states = [np.repeat(rng.integers(0, 3, 30), 5) for _ in range(4)]
    signals = [np.float32(np.eye(3)[np.roll(own, 4)] + rng.normal(0, 0.5, (150, 3))) for own in states]

    def label_runs(lag):
        return [record(np.roll(states[i], round(lag)), signals[i], str(i)) for i in range(4)]

    assert choose_lag(label_runs, Plan(decoder="lstm", n_states=3)) == 4


def test_explained_variance_equals_scikit_learns():
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, (50, 3))
    y = x @ rng.normal(size=(3, 2)) + rng.normal(size=(50, 2))
    expected = reference.r2_score(y, LinearRegression().fit(x, y).predict(x), multioutput="raw_values")
    np.testing.assert_allclose(explanation.explain_variance(x, y), expected)
