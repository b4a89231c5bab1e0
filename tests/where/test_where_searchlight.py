import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score

from benchmarks.where_data import leave_runs_out, permute_within_runs, read_objects
from bids_decode.errors import DataError
from bids_decode.evaluation import searchlight as module
from bids_decode.evaluation.searchlight import count_affordable_permutations, searchlight
from bids_decode.spaces.spheres import find_spheres


def make_trials(shares=(1, 1, 1), *, n_trials=72, n_locations=120, effect=0.0, n_permutations=0, seed=0):
    """Four runs. The first ten locations carry the effect."""
    rng = np.random.default_rng(seed)
    runs = np.arange(n_trials) * 4 // n_trials
    conditions = np.resize(np.repeat(np.arange(len(shares)), shares), n_trials)
    labels = permute_within_runs(conditions, runs, n_permutations, rng)
    X = rng.normal(size=(n_trials, n_locations)) + rng.normal(size=(n_trials, 1))
    X[:, :10] += effect * rng.normal(size=(len(shares), 10))[conditions]
    return X.astype(np.float32), labels, runs


def make_sets(n_locations, *ranges):
    return sparse.csr_array(np.array([np.isin(np.arange(n_locations), columns) for columns in ranges]))


def decode_plainly(Z, y, splits):
    """One scikit-learn fit for each split, which never sees a test label."""
    used = np.any([train | test for train, test in splits], axis=0)
    ridge = np.clip(used.sum() / Z.shape[1], *module.RIDGE_LIMITS) * Z[used].var(axis=0).sum()
    truth, guesses = [], []
    for train, test in splits:
        Y, n = np.eye(y.max() + 1)[y[train]], train.sum()
        counts, centred = Y.sum(axis=0), Z[train] - Z[train].mean(axis=0)
        T = ridge * np.linalg.inv(centred @ centred.T + ridge * np.eye(n)) - 1 / n
        left_out = (np.diag(T.diagonal()) - T) @ Y / T.diagonal().mean()
        own = (Y * left_out).sum(axis=0) / counts - (counts - 1) / (n - 1)
        scores = Ridge(ridge).fit(Z[train], Y).predict(Z[test]) - counts / n - own / 2
        truth += list(y[test])
        guesses += list((scores / counts).argmax(axis=1))
    return balanced_accuracy_score(truth, guesses)


TRIAL = np.arange(72)
SPLITS = {
    "runs": leave_runs_out(TRIAL // 18),
    "gaps": [(abs(TRIAL - middle) > 10, abs(TRIAL - middle) < 7) for middle in (8, 30, 52)],
    "cross": [(train & (TRIAL % 18 < 9), test & (TRIAL % 18 > 10)) for train, test in leave_runs_out(TRIAL // 18)],
}


@pytest.mark.parametrize("splits", SPLITS.values(), ids=SPLITS)
@pytest.mark.parametrize("size", [3, 30, 120])
def test_every_row_of_labels_scores_as_in_separate_fits(splits, size):
    X, labels, _ = make_trials((1, 2, 3), effect=0.5, n_permutations=3)
    result = searchlight(X, labels, splits, make_sets(120, range(size)), device="cpu")
    expected = [decode_plainly(X[:, :size].astype(float), y, splits) - 1 / 3 for y in labels]
    assert result.maxima == pytest.approx(expected, abs=1e-6)
    assert result.score[0] + result.chance == pytest.approx(expected[0] + 1 / 3, abs=1e-6)


def test_batches_units_and_baselines_change_nothing(monkeypatch):
    X, labels, runs = make_trials(effect=0.5, n_permutations=19)
    sets = make_sets(120, range(2), range(120), range(5, 50), range(100, 110))
    whole = searchlight(X, labels, leave_runs_out(runs), sets, device="cpu")
    monkeypatch.setattr(module, "CPU_BATCH_VALUES", 500)
    in_parts = searchlight(1e3 * X + 1e4, 2 * labels + 5, leave_runs_out(runs), sets, device="cpu")
    for name in "score", "p", "p_fwe", "maxima":
        assert getattr(in_parts, name) == pytest.approx(getattr(whole, name), abs=1e-6)


@pytest.mark.parametrize(("shares", "n_trials"), [((1, 1), 40), ((1, 9), 120), ((1,) * 100, 400)])
def test_the_planted_set_is_found(shares, n_trials):
    X, labels, runs = make_trials(shares, n_trials=n_trials, effect=3, n_permutations=39)
    sets = make_sets(120, range(10), range(10, 20), range(20, 120))
    result = searchlight(X, labels, leave_runs_out(runs), sets, device="cpu")
    assert result.chance == pytest.approx(1 / len(shares))
    assert result.score[0] + result.chance > 0.9
    assert result.p_fwe[0] == 1 / 40
    assert result.score.argmax() == 0
    assert (result.p <= result.p_fwe).all()


def test_a_rare_condition_is_recognised_in_a_large_region():
    X, labels, runs = make_trials((1, 9), n_trials=80, n_locations=5000)
    X += 0.3 * labels.T * np.random.default_rng(1).normal(size=5000)
    result = searchlight(X, labels, leave_runs_out(runs), make_sets(5000, range(5000)), device="cpu")
    assert result.score[0] > 0.45


def test_noise_is_seldom_found_in_sets_of_any_size():
    sets = make_sets(120, range(1), range(1, 6), range(6, 30), range(30, 120))
    results = []
    for seed in range(150):
        X, labels, runs = make_trials((1, 2), n_trials=24, n_permutations=19, seed=seed)
        results.append(searchlight(X, labels, leave_runs_out(runs), sets, device="cpu"))
    assert np.mean([result.p_fwe.min() <= 0.05 for result in results]) <= 0.09
    assert np.abs(np.mean([result.score for result in results], axis=0)).max() < 0.03


def test_rounding_does_not_reveal_the_test_labels_of_constant_sets():
    X, labels, runs = make_trials((1, 2, 3), n_permutations=9)
    X[:, :2] = 0.1
    X[runs > 0, 2:4] = 0
    result = searchlight(X, labels, leave_runs_out(runs), make_sets(120, [], [0, 1]), device="cpu")
    assert list(result.score) == [0, 0]
    assert list(result.p_fwe) == [1, 1]
    untrained = searchlight(X, labels, leave_runs_out(runs)[:1], make_sets(120, [2, 3]), device="cpu")
    assert untrained.maxima == pytest.approx(0, abs=1e-6)


def test_chance_allows_for_conditions_that_are_not_trained_or_not_tested():
    X, labels, runs = make_trials(effect=3)
    sets, y = make_sets(120, range(10)), labels[0]
    untested = searchlight(X, labels, [(runs > 0, (runs == 0) & (y > 0))], sets, device="cpu")
    assert (untested.chance, untested.score[0]) == pytest.approx((1 / 3, 2 / 3), abs=1e-6)
    untrained = searchlight(X, labels, [((runs > 0) & (y > 0), runs == 0)], sets, device="cpu")
    assert (untrained.chance, untrained.score[0]) == pytest.approx((1 / 3, 1 / 3), abs=1e-6)


def test_missing_estimates_are_allowed_only_outside_the_splits():
    X, labels, runs = make_trials(effect=3)
    X[runs == 3], sets = np.nan, make_sets(120, range(10))
    assert searchlight(X, labels, [(runs < 2, runs == 2)], sets, device="cpu").score[0] > 0.6
    with pytest.raises(DataError, match="not finite"):
        searchlight(X, labels, leave_runs_out(runs), sets, device="cpu")
    with pytest.raises(DataError, match="no trial can be both"):
        searchlight(X, labels, [(runs < 2, runs == 1)], sets, device="cpu")


def test_larger_problems_afford_fewer_permutations():
    small, large = leave_runs_out(np.arange(72) % 4), leave_runs_out(np.arange(300) % 4)
    sizes = (100, 3, small), (40_000, 3, small), (40_000, 8, small), (40_000, 8, large)
    counts = [count_affordable_permutations(*size) for size in sizes]
    assert counts[0] > counts[1] > counts[2] > counts[3] > 0


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("size", [10, 120])
def test_the_gpu_agrees_with_the_cpu(size):
    X, labels, runs = make_trials((1, 2, 3), effect=0.5, n_permutations=19)
    sets = make_sets(120, range(size), range(3))
    on_cpu, on_gpu = (searchlight(X, labels, leave_runs_out(runs), sets, device=name) for name in ("cpu", "cuda"))
    assert on_gpu.maxima == pytest.approx(on_cpu.maxima, abs=1e-6)


def test_real_objects_are_decoded_low_at_the_back_of_the_brain(real_data):
    trials, space = read_objects(real_data)
    spheres = find_spheres(space, 8, {})[::10]
    score = searchlight(trials.X, trials.labels[None], trials.splits, spheres, device="cpu").score
    positions = np.argwhere(space.mask)[::10] @ space.affine[:3, :3].T
    _, forward, up = positions[np.argsort(score)[-20:]].mean(axis=0) - positions.mean(axis=0)
    assert score.max() > 0.6
    assert forward < -30
    assert up < 0
