"""Planted conditions are found, identical ones are not, and held-out data never shape a model."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from trial_studies import RESPONSE, by_run, decode, make_patterns, make_run, make_runs

from benchmarks.trials_data import cross_validate
from bids_decode.decoders.trials.estimates import estimate_trials
from bids_decode.decoders.trials.folds import cut_stretches, split
from bids_decode.decoders.trials.model import TrialModel, fit, predict
from bids_decode.decoders.trials.noise import fit_basis
from bids_decode.evaluation.trials.controls import score_controls
from bids_decode.evaluation.trials.permutation import run_permutations


def assert_same(first, second):
    assert first.config == second.config
    for name, array in first.arrays.items():
        np.testing.assert_array_equal(array, second.arrays[name])


def analyse(runs, n_conditions=3, folds=None):
    """Every step of an analysis; returns the balanced accuracy and p."""
    folds = folds or by_run(runs)
    assert all(0 <= score <= 1 for score in score_controls(runs, folds, n_conditions, RESPONSE).values())
    for run in runs:
        estimates, scorable = estimate_trials(run, RESPONSE, 0)
        assert np.isfinite(estimates[scorable]).all()
    test = run_permutations(runs, folds, RESPONSE, n_permutations=39)
    return decode(runs, n_conditions, folds).balanced_accuracy, test.p


@pytest.mark.parametrize(
    "design", [{"spacing": 2.5}, {"durations": (0.0,)}, {"spacing": 30, "durations": (14.0,), "n_trials": 6}]
)
def test_planted_conditions_are_decoded(design):
    accuracy, p = analyse(make_runs(**design))
    assert accuracy > 0.85
    assert p == 1 / 40


def test_one_run_is_decoded_in_stretches():
    runs = make_runs(n_runs=1, n_trials=90)
    accuracy, p = analyse(runs, folds=[cut_stretches(runs[0])])
    assert accuracy > 0.85
    assert p == 1 / 40


def test_far_more_features_than_frames_are_decoded():
    runs = make_runs(0, 2, 4, 4, spacing=30, durations=(22.0,), n_features=500, effect=0.5, common=0.5)
    assert decode(runs, 4).balanced_accuracy > 0.9


def test_a_new_run_is_whitened_like_few_training_frames():
    training, new = np.random.default_rng(0).normal(size=(2, 60, 300))
    assert np.var(new @ fit_basis([training])) < 3  # the training frames' is 1


def test_patterns_that_are_fainter_than_in_training_are_decoded():
    rng, onsets, labels = np.random.default_rng(0), np.arange(10, 280, 30.0), np.arange(9) % 3
    patterns = make_patterns(rng, n_features=60, effect=1, common=1)
    runs = [make_run(rng, onsets, np.full(9, 20.0), labels, size * patterns) for size in (2, 2, 0.15)]
    assert np.mean(predict(fit(runs[:2], 3, RESPONSE), runs[2]).argmax(axis=1) == labels) > 0.75


@pytest.mark.parametrize("delay", [-5, 0, 3])
def test_the_delay_is_found(delay):
    assert fit(make_runs(delay=delay), 3, RESPONSE).config["delay"] == pytest.approx(delay, abs=1)


@pytest.mark.parametrize("durations", [(1.0,), (1.0, 3.0)])
def test_identical_conditions_score_chance_whatever_their_durations(durations):
    studies = [make_runs(seed, 3, 40, 2, spacing=7, durations=durations, effect=0) for seed in range(8)]
    assert np.mean([decode(runs, 2).balanced_accuracy for runs in studies]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("n_features", [20, 700])
def test_a_held_out_run_does_not_shape_its_model(n_features):
    runs, other = make_runs(n_runs=2, n_features=n_features), make_runs(1, 1, n_features=n_features)[0]
    models = cross_validate(runs, by_run(runs), 3, RESPONSE)[1]
    altered = cross_validate([other, runs[1]], by_run(runs), 3, RESPONSE)[1]
    assert_same(models[1], altered[1])
    assert not np.array_equal(models[2].arrays["patterns"], altered[2].arrays["patterns"])


@pytest.mark.parametrize("n_features", [20, 700])
def test_a_held_out_stretch_does_not_shape_its_model(n_features):
    run = make_runs(n_runs=1, n_trials=80, n_features=n_features)[0]
    tested = cut_stretches(run, 5) == 3
    reached = (run.times > run.onsets[tested].min() - 5) & (run.times < run.onsets[tested].max() + 18)
    labels = np.where(tested, (run.labels + 1) % 3, run.labels)
    altered = replace(run, values=run.values + np.float32(9) * reached[:, None], labels=labels)
    assert_same(*(fit([split(own, tested, RESPONSE)[0]], 3, RESPONSE) for own in (run, altered)))


def test_a_stored_model_predicts_the_same_without_labels():
    *training, test = make_runs()
    model = fit(training, 3, RESPONSE)
    stored = TrialModel(json.loads(json.dumps(model.config)), model.arrays)
    np.testing.assert_array_equal(predict(stored, replace(test, labels=np.full(36, -1))), predict(model, test))


def test_the_order_of_rows_does_not_matter():
    *training, test = make_runs(effect=1)
    model = fit(training, 3, RESPONSE)
    reverse = replace(test, onsets=test.onsets[::-1], durations=test.durations[::-1])
    np.testing.assert_allclose(predict(model, reverse)[::-1], predict(model, test), atol=1e-4)


def test_over_a_hundred_conditions():
    accuracy, p = analyse(make_runs(n_runs=3, n_trials=120, n_conditions=120, n_features=60, spacing=6), 120)
    assert accuracy > 0.5
    assert p == 1 / 40


def test_a_rare_condition_is_found_and_an_unseen_one_gets_no_probability():
    rng = np.random.default_rng(0)
    patterns, labels = make_patterns(rng, 4), np.repeat([0, 1, 2], [34, 4, 2])
    onsets = 8 + np.cumsum(rng.uniform(3, 7, 40))
    orders = [rng.permutation(np.r_[labels[1:], 0 if index else 3]) for index in range(5)]
    runs = [make_run(rng, onsets, np.ones(40), own, patterns, unit=str(i)) for i, own in enumerate(orders)]
    probabilities = cross_validate(runs, by_run(runs), 4, RESPONSE)[0]
    assert not probabilities[0][:, 3].any()
    np.testing.assert_allclose(np.vstack(probabilities).sum(axis=1), 1)
    assert decode(runs, 4).confusion[2, 2] >= 8


def test_simultaneous_trials_get_the_same_answer():
    rng = np.random.default_rng(0)
    patterns, onsets = make_patterns(rng), np.repeat(8 + np.cumsum(rng.uniform(4, 8, 24)), 2)
    runs = [make_run(rng, onsets, np.ones(48), rng.integers(3, size=48), patterns, unit=unit) for unit in "abcd"]
    accuracy, p = analyse(runs)
    assert accuracy > 0.55  # a pair of two conditions can only be half right, which caps it at about 2 / 3
    assert p == 1 / 40
    probabilities = predict(fit(runs[1:], 3, RESPONSE), runs[0])
    np.testing.assert_allclose(probabilities[::2], probabilities[1::2], atol=1e-6)


@pytest.mark.parametrize("n_trials", [0, 1, 2])
def test_a_run_with_almost_no_trials_does_no_harm(n_trials):
    *runs, last = make_runs()
    last = replace(last, onsets=last.onsets[:n_trials], durations=np.ones(n_trials), labels=last.labels[:n_trials])
    assert predict(fit(runs, 3, RESPONSE), last).shape == (n_trials, 3)
    assert analyse([*runs, last])[0] > 0.85


def test_censored_trials_get_equal_probabilities():
    *training, test = make_runs()
    model = fit(training, 3, RESPONSE)
    for usable in test.times < 60, test.times < 0:
        probabilities = predict(model, replace(test, values=test.values * usable[:, None], usable=usable))
        np.testing.assert_allclose(probabilities[test.onsets > 65], 1 / 3)


def test_a_stretch_that_leaves_nothing_to_train_on_is_refused():
    runs = make_runs(n_runs=1, n_trials=3)
    with pytest.raises(ValueError, match="No training run"):
        decode(runs, folds=[cut_stretches(runs[0])])


@pytest.mark.parametrize("n_features", [1, 20])
def test_signals_that_are_all_zero_find_nothing(n_features):
    runs = [replace(run, values=0 * run.values) for run in make_runs(n_features=n_features, durations=(1.0, 3.0))]
    assert analyse(runs) == (pytest.approx(1 / 3), 1)


def test_a_few_voxels_are_found_among_many_in_bounded_memory():
    rng, runs = np.random.default_rng(0), make_runs(n_runs=3, n_trials=24)
    noise = [rng.standard_normal((len(run.values), 50_000), np.float32) for run in runs]
    runs = [replace(run, values=np.hstack([run.values, own])) for run, own in zip(runs, noise, strict=True)]
    tracemalloc.start()
    model = fit(runs, 3, RESPONSE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isin(np.arange(20), model.arrays["features"]).sum() >= 12
    assert peak < 8 * runs[0].values.nbytes
