import itertools

import numpy as np
import pytest
from scipy import stats

from benchmarks.where_data import permute_within_runs, read_working_memory
from bids_decode.errors import DataError
from bids_decode.evaluation import group, patterns
from bids_decode.evaluation.group import count_significant, flip_signs
from bids_decode.evaluation.patterns import measure_pattern, patterns_across, patterns_within

RUNS = np.arange(48) // 12


def make_person(seed, *, effect=0.0, n_permutations=0):
    """Three conditions, whose counts differ between runs. Condition 1 raises feature 0."""
    rng = np.random.default_rng(seed)
    labels = permute_within_runs(rng.integers(3, size=len(RUNS)), RUNS, n_permutations, rng)
    X = rng.normal(size=(len(RUNS), 30)) + 5 * rng.normal(size=(4, 30))[RUNS]
    X[labels[0] == 1, 0] += effect
    return X.astype(np.float32), labels


def test_one_persons_pattern_is_the_contrast_of_a_linear_model(monkeypatch):
    monkeypatch.setattr(patterns, "BATCH_VALUES", 400)
    monkeypatch.setattr(patterns, "BATCH_CONTRASTS", 10)
    X, labels = make_person(0, effect=1, n_permutations=19)
    contrasts = np.hstack([1.5 * np.eye(3) - 0.5, np.zeros((3, 3))])
    effects, t = [], []
    for y in labels:
        design = np.hstack([np.eye(3)[y], np.eye(4)[RUNS, 1:]])
        betas, squares, *_ = np.linalg.lstsq(design, X)
        variances = np.diag(contrasts @ np.linalg.inv(design.T @ design) @ contrasts.T)
        effects.append(contrasts @ betas)
        t.append(effects[-1] / np.sqrt(np.outer(variances, squares / (48 - 6))))
    result = patterns_within(X, labels, RUNS, n_conditions=3)
    assert result.pattern == pytest.approx(effects[0], abs=1e-4)
    assert result.t == pytest.approx(t[0], abs=1e-4)
    assert result.p_fwe == pytest.approx((np.abs(t).max(axis=(1, 2)) >= np.abs(t[0])[..., None]).mean(axis=2))


def test_a_planted_feature_is_found_beside_a_constant_one_and_an_absent_condition():
    X, labels = make_person(1, effect=5, n_permutations=99)
    X[:, 1] = 0.1
    result = patterns_within(X, labels, RUNS, n_conditions=4)
    assert set(np.nonzero(result.p_fwe < 0.05)[1]) == {0}
    assert result.pattern[1, 0] == pytest.approx(5, abs=0.7)
    assert result.agreement > 0.5
    assert (result.p_fwe[:3, 1] == 1).all()
    assert np.isnan([result.pattern[3], result.t[3], result.p_fwe[3]]).all()


def test_conditions_that_fill_whole_runs_have_a_pattern_but_no_finding():
    X, labels = make_person(2)[0], np.tile(RUNS % 2, (20, 1))
    result = patterns_within(X, labels, RUNS, n_conditions=2)
    assert result.pattern[1] == pytest.approx(X[RUNS % 2 == 1].mean(axis=0) - X[RUNS % 2 == 0].mean(axis=0), abs=1e-4)
    assert (result.p_fwe == 1).all()
    assert np.isnan(result.agreement)


def test_one_run_is_halved_in_time():
    X, labels = np.random.default_rng(0).normal(size=(40, 200)), np.arange(40)[None] % 2
    X[:20] += labels.T[:20] * np.linspace(-5, 5, 200)
    X[20:] -= labels.T[20:] * np.linspace(-5, 5, 200)
    assert patterns_within(X, labels, np.zeros(40), n_conditions=2).agreement < -0.9


def test_noise_seldom_has_a_pattern():
    people = [make_person(seed, n_permutations=19) for seed in range(200)]
    alone = [patterns_within(X, labels, RUNS, n_conditions=3) for X, labels in people]
    assert 0.01 <= np.mean([result.p_fwe.min() <= 0.05 for result in alone]) <= 0.09
    assert abs(np.nanmean([result.agreement for result in alone])) < 0.04
    studies = np.random.default_rng(0).standard_t(3, size=(300, 10, 3, 30))
    together = [patterns_across(study, n_permutations=99, seed=seed) for seed, study in enumerate(studies)]
    assert 0.01 <= np.mean([result.p_fwe.min() <= 0.05 for result in together]) <= 0.08


def test_a_groups_pattern_is_read_from_disk_and_allows_for_missing_conditions(tmp_path):
    people = (make_person(seed, effect=-3) for seed in range(14))
    values = np.array([measure_pattern(X, labels[0], RUNS, n_conditions=4) for X, labels in people])
    values[:3, 2] = np.nan
    np.save(tmp_path / "patterns.npy", values)
    result = patterns_across(np.load(tmp_path / "patterns.npy", mmap_mode="r"), n_permutations=999, seed=0)
    assert result.t[:3] == pytest.approx(stats.ttest_1samp(values[:, :3], 0, nan_policy="omit").statistic, abs=1e-4)
    assert result.pattern[1, 0] == pytest.approx(-3, abs=0.3)
    assert set(np.nonzero(result.p_fwe < 0.05)[1]) == {0}
    assert np.isnan([result.pattern[3], result.t[3], result.p_fwe[3]]).all()
    assert result.agreement > 0.8


@pytest.mark.parametrize("two_sided", [False, True])
def test_few_people_get_the_exact_test_of_the_largest_t(two_sided, monkeypatch):
    monkeypatch.setattr(group, "BATCH_VALUES", 300)
    values = np.random.default_rng(0).integers(-3, 6, size=(7, 9)) / 12  # accuracies have ties
    signs = np.array(list(itertools.product((1, -1), repeat=7)))
    t = stats.ttest_1samp(signs[:, :, None] * values, 0, axis=1).statistic
    statistic = (np.abs(t) if two_sided else t).round(9)
    result = flip_signs(values, n_permutations=1000, seed=0, two_sided=two_sided)
    assert result.t == pytest.approx(t[0])
    assert result.p == pytest.approx((statistic >= statistic[0]).mean(axis=0))
    assert result.p_fwe == pytest.approx((statistic.max(axis=1, keepdims=True) >= statistic[0]).mean(axis=0))


def test_columns_with_equal_or_few_values_do_not_hide_an_effect():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 60))
    values[2:, 10:] = np.nan
    values[:, 0] += 3
    values[:, 1:4] = 0.1, 0, np.nan
    values[1:, 4] = np.nan
    result = flip_signs(values, n_permutations=999, seed=0)
    assert list(result.n_people[:5]) == [12, 12, 12, 0, 1]
    assert list(np.flatnonzero(result.p_fwe < 0.05)) == [0, 1]
    assert result.p[2] == 1
    assert np.isnan([result.p[3:5], result.p_fwe[3:5]]).all()
    assert np.isnan(result.t[1:5]).all()


def test_signs_hold_their_level_on_skewed_accuracies():
    studies = np.random.default_rng(0).binomial(16, 1 / 8, size=(300, 12, 50)) / 16 - 1 / 8
    smallest = [flip_signs(study, n_permutations=99, seed=seed).p_fwe.min() for seed, study in enumerate(studies)]
    assert np.mean(np.array(smallest) <= 0.05) <= 0.07


def test_people_with_different_features_are_refused():
    with pytest.raises(DataError, match="same shape"):
        patterns_across([np.zeros((2, 6)), np.zeros((3, 4))], n_permutations=9, seed=0)


def test_the_share_of_significant_people_has_the_exact_interval():
    share = count_significant(np.array([0.01, 0.02, 0.049, 0.05, np.nan, *[0.5] * 6]))
    assert (share.n_significant, share.n_people, share.share) == (3, 10, 0.3)
    assert share.interval == pytest.approx((stats.beta.ppf(0.025, 3, 8), stats.beta.ppf(0.975, 4, 7)))
    assert count_significant(np.array([np.nan])).interval == (0, 1)


def test_halves_of_real_people_agree(real_data):
    people = [measure_pattern(one.X, one.labels, one.runs, n_conditions=8) for one in read_working_memory(real_data)]
    assert patterns_across(people, n_permutations=0, seed=0).agreement >= 0.8
