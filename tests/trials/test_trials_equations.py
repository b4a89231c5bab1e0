"""The numerics against direct transcriptions of their equations, and against scikit-learn."""

import numpy as np
import pytest
from scipy import linalg, special
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from trial_studies import RESPONSE, make_runs

from bids_decode.decoders.trials.estimates import estimate_trials
from bids_decode.decoders.trials.model import infer
from bids_decode.decoders.trials.noise import Filter
from bids_decode.evaluation.trials.permutation import score_labels
from bids_decode.evaluation.trials.scores import score_trials


def test_regressors_are_boxcars_convolved_with_the_response():
    onsets, durations, times = np.array([3.0, 10.5]), np.array([2.0, 12.0]), np.arange(0, 60, 0.1)
    boxcars = (times[:, None] >= onsets - 1e-9) & (times[:, None] < onsets + durations - 1e-9)
    expected = np.column_stack([np.convolve(own, RESPONSE.values)[: len(times)] for own in boxcars.T])
    expected /= RESPONSE.values.clip(0).sum()
    np.testing.assert_allclose(RESPONSE.convolve(onsets, durations, times), expected, atol=0.015)
    np.testing.assert_allclose(RESPONSE.add_up(np.c_[onsets, durations], times), expected.sum(axis=1), atol=0.015)


def test_the_filter_gives_the_residuals_of_generalised_least_squares():
    rng = np.random.default_rng(0)
    nuisance, Y = rng.normal(size=(40, 3)), rng.normal(size=(40, 2))
    A = linalg.toeplitz(np.r_[1, -0.5, 0.2, np.zeros(37)], np.r_[1, np.zeros(39)])
    temporal = Filter.of(np.array([0.5, -0.2]), 40).absorb(np.c_[nuisance, nuisance[:, 0]])
    np.testing.assert_allclose(temporal(Y), A @ (Y - nuisance @ np.linalg.lstsq(A @ nuisance, A @ Y)[0]), atol=1e-9)
    np.testing.assert_allclose(temporal.weigh_frames(Y), A.T @ Y, atol=1e-6)


def test_inference_solves_the_mean_field_equation():
    rng = np.random.default_rng(0)
    M, E = 0.5 * rng.normal(size=(3, 5)), rng.normal(size=(6, 3))
    S, G = linalg.toeplitz([1, 0.4, 0.1, 0, 0, 0]), M @ M.T
    q = infer(E, S, G, 0.7)
    for i in range(6):
        neighbours = sum(S[i, j] * q[j] @ G for j in range(6) if j != i)
        expected = special.softmax(0.7 * (E[i] - S[i, i] * np.diag(G) / 2 - neighbours))
        np.testing.assert_allclose(q[i], expected, atol=1e-4)


def test_each_permutation_scores_as_a_nearest_mean_decoder_trained_again():
    rng = np.random.default_rng(0)
    X, labels, index = rng.normal(size=(30, 4)).astype(np.float32), rng.integers(3, size=(5, 30)), np.arange(30)
    splits = [(np.abs(index - centre) > 7, np.abs(index - centre) < 5) for centre in (4.5, 14.5, 24.5)]
    expected = [
        sum(
            X[test & (own == c)].sum(axis=0) @ X[train & (own == c)].sum(axis=0) / (own == c).sum()
            for train, test in splits
            for c in range(3)
        )
        for own in labels
    ]
    np.testing.assert_allclose(score_labels(X, labels, splits), expected, atol=1e-4)


def test_scores_agree_with_scikit_learn():
    runs, rng = make_runs(n_trials=20), np.random.default_rng(0)
    probabilities = [special.softmax(rng.normal(size=(20, 3)) + np.eye(3)[run.labels], axis=1) for run in runs]
    labels, stacked = np.concatenate([run.labels for run in runs]), np.vstack(probabilities)
    scores = score_trials(runs, probabilities)
    assert scores.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, stacked.argmax(axis=1)))
    assert scores.auc == pytest.approx(roc_auc_score(labels, stacked, multi_class="ovr"))
    assert scores.interval[0] < scores.balanced_accuracy < scores.interval[1]


@pytest.mark.parametrize("duration", [1.0, 60.0])
def test_estimates_are_peaks_in_the_units_of_the_signal(duration):
    run = make_runs(n_runs=1, n_trials=8, spacing=150, durations=(duration,))[0]
    rng, regressors = np.random.default_rng(0), RESPONSE.convolve(run.onsets, run.durations, run.times)
    sizes = rng.normal(3, 1, size=(8, 20))
    run.values[:] = regressors / regressors.max() @ sizes + 0.01 * rng.normal(size=run.values.shape)
    np.testing.assert_allclose(estimate_trials(run, RESPONSE, 0)[0], sizes, atol=0.4)
