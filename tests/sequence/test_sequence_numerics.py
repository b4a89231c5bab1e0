"""The numerical parts, each against an independent computation."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier

from benchmarks.sequence_data import clean, simulate
from bids_decode.decoders.forest import flatten_forest, vote
from bids_decode.decoders.sequence import discriminant, timing, whitening
from bids_decode.decoders.temporal import durations, inference
from bids_decode.errors import DataError
from bids_decode.signals.causal import RunningCleaner, clean_causally

seeds = st.integers(0, 2**32 - 1)
quick = settings(max_examples=20, deadline=None, derandomize=True)


def random_chains(rng, n_states, longest):
    blocks = np.c_[np.arange(3 * n_states) % n_states, rng.integers(1, longest + 1, (3 * n_states, 2))]
    return durations.build_chains(blocks.astype(float), n_states, 1.0)


def transition_matrix(chain):
    n_states, n_ages = chain.hazard.shape
    matrix = np.zeros((n_states, n_ages, n_states, n_ages))
    for state, age in product(range(n_states), range(n_ages)):
        matrix[state, age, state, min(age + 1, n_ages - 1)] += 1 - chain.hazard[state, age]
        matrix[state, age, :, 0] += chain.hazard[state, age] * chain.successors[state]
    return matrix.reshape(n_states * n_ages, -1)


@quick
@given(seeds, st.integers(1, 4), st.integers(1, 40))
def test_the_chains_equal_a_plain_forward_backward_pass(seed, n_states, n_frames):
    rng = np.random.default_rng(seed)
    chains, likelihoods = random_chains(rng, n_states, 9), np.exp(2 * rng.normal(size=(n_frames, n_states)))
    matrix = block_diag(*map(transition_matrix, chains))
    states = np.concatenate([np.arange(n_states).repeat(chain.hazard.shape[1]) for chain in chains])
    emissions = likelihoods[:, states]
    settled = np.linalg.matrix_power((matrix + np.eye(len(matrix))) / 2, 4096)  # each chain forgets its start
    forward = [(settled[0] + settled[-1]) * emissions[0]]
    backward = [np.ones(len(matrix))]
    for frame in range(1, n_frames):
        forward.append(forward[-1] @ matrix * emissions[frame])
        backward.insert(0, matrix @ (backward[0] * emissions[-frame]))
    for causal, joint in ((True, np.array(forward)), (False, np.multiply(forward, backward))):
        expected = joint @ np.eye(n_states)[states] / joint.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(inference.infer_states(chains, likelihoods, causal=causal)[0], expected, atol=1e-9)


@quick
@given(seeds, st.integers(2, 5), st.integers(1, 400))
def test_without_evidence_the_chain_cannot_tell_the_time(seed, n_states, longest):
    chains = random_chains(np.random.default_rng(seed), n_states, longest)
    probabilities, _ = inference.infer_states(chains, np.ones((200, n_states)), causal=True)
    assert np.ptp(probabilities, axis=0).max() < 1e-9


def test_the_discriminant_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(discriminant, "SHRINKAGES", (0.3,))
    monkeypatch.setattr(discriminant, "BETAS", (1.0,))
    runs = clean(simulate(4))

    def reference(runs):
        data = np.concatenate([run.values for run in runs]), np.concatenate([run.labels for run in runs])
        return LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(*data)

    ours, theirs = discriminant.fit_discriminant(runs, 5, seed=0), reference(runs)
    np.testing.assert_allclose(ours.weights, theirs.coef_.T, atol=1e-4)
    np.testing.assert_allclose(ours.bias + ours.prior, theirs.intercept_, atol=1e-4)
    others = reference(runs[1:])
    np.testing.assert_allclose(
        ours.held_out[0], others.decision_function(runs[0].values) - np.log(others.priors_), atol=1e-3
    )


def test_a_drift_that_everyone_shares_gets_less_weight():
    runs = clean(simulate(12, one_schedule=True, seconds=140))
    rng, drift = np.random.default_rng(0), np.linspace(-1, 1, 70) ** 2
    runs = [replace(run, values=np.c_[run.values, 2 * drift + rng.normal(size=70)]) for run in runs]
    fits = (discriminant.fit_discriminant(runs, 5, seed=0, drift_degree=n).weights for n in (0, 3))
    # Relative to the other features' weights, as each fit chooses its own temperature.
    plain, wary = (weights[-1].std() / weights[:-1].std() for weights in fits)
    assert wary < 0.7 * plain


@quick
@given(seeds, st.integers(1, 60), st.integers(1, 12))
def test_running_whitening_equals_inverting_the_past(seed, n_frames, n_components):
    frames, tr = np.random.default_rng(seed).standard_normal((n_frames, n_components), np.float32), 3.5
    chunk = whitening.RunningWhitener(n_components, tr).chunk
    for index, whitened in enumerate(whitening.whiten_causally(frames, tr)):
        past = frames[: max(index // chunk - 1, 0) * chunk]
        inverse = np.linalg.inv(past.T @ past + np.eye(n_components) * whitening.PRIOR_SECONDS / tr)
        expected = frames[index] @ inverse * np.sqrt(n_components / np.sum(inverse**2))
        np.testing.assert_allclose(whitened, expected, atol=1e-4)


@quick
@given(seeds)
def test_whitening_a_run_is_blind_to_the_order_of_frames(seed):
    rng = np.random.default_rng(seed)
    frames, order, usable = rng.standard_normal((50, 6), np.float32), rng.permutation(50), np.ones(50, bool)
    np.testing.assert_allclose(
        whitening.whiten_run(frames[order], usable, 2), whitening.whiten_run(frames, usable, 2)[order], atol=1e-5
    )


@quick
@given(seeds, st.integers(1, 80))
def test_flattened_trees_vote_as_scikit_learn_does(seed, n_rows):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n_rows + 30, 4), np.float32)
    forest = RandomForestClassifier(5, random_state=0).fit(rows[:n_rows], rng.choice([0, 2, 3], n_rows))
    np.testing.assert_allclose(
        vote(flatten_forest(forest, 5), rows)[:, forest.classes_], forest.predict_proba(rows), atol=1e-6
    )


@quick
@given(st.floats(0.7, 3), st.floats(0.7, 3))
def test_resampling_keeps_a_slow_wave_in_place(tr, new_tr):
    resampled = timing.resample(np.sin(np.arange(100) * tr / 12)[:, None], tr, new_tr)[2:-2, 0]
    np.testing.assert_allclose(resampled, np.sin((np.arange(len(resampled)) + 2) * new_tr / 12), atol=0.015)


@quick
@given(seeds, st.integers(1, 39))
def test_cleaning_reads_no_future_frame_nor_a_censored_one_nor_units(seed, cut):
    rng = np.random.default_rng(seed)
    values, confounds, usable = rng.normal(size=(40, 3)), rng.normal(size=(40, 6)), rng.random(40) < 0.8
    whole = clean_causally(values, 2, confounds=confounds, usable=usable)
    changed = np.where(usable[:, None], values * [1e-4, 1, 1e4] + 500, np.nan)
    early = clean_causally(changed[:cut], 2, confounds=1e3 * confounds[:cut] + 1, usable=usable[:cut])
    np.testing.assert_allclose(early, whole[:cut], atol=1e-4)
    assert not whole[~usable].any()


@pytest.mark.parametrize("n_confounds", [0, 24])
def test_cleaned_white_noise_keeps_its_variance_from_the_start(n_confounds):
    rng = np.random.default_rng(0)
    cleaned = clean_causally(rng.normal(100, 5, (150, 4000)), 1, confounds=rng.normal(size=(150, n_confounds)))
    np.testing.assert_allclose(cleaned[1:].std(axis=1), 1, atol=0.2 if n_confounds else 0.05)


def test_cleaning_removes_motion_and_drift_and_keeps_the_signal():
    rng = np.random.default_rng(0)
    signal, motion = rng.normal(size=(400, 1)), rng.normal(size=(400, 6)).cumsum(axis=0)
    values = signal + motion @ rng.normal(size=(6, 1)) + 0.005 * np.arange(400)[:, None]
    motion = np.c_[motion, np.zeros(400), np.r_[np.nan, np.diff(motion[:, 0])]]
    with_motion, without = (
        np.corrcoef(clean_causally(values, 2, confounds=c)[100:, 0], signal[100:, 0])[0, 1] for c in (motion, None)
    )
    assert with_motion > 0.85 > 0.4 > without


def test_a_constant_signal_cleans_to_zero_and_bad_frames_are_refused():
    assert not clean_causally(np.full((20, 2), 1234.567), 2).any()
    cleaner = RunningCleaner(2, 2.0, n_confounds=1)
    with pytest.raises(DataError, match="2 signals and 1 confounds"):
        cleaner.step(np.zeros(2))
    with pytest.raises(DataError, match="not finite"):
        cleaner.step(np.array([1, np.inf]), np.zeros(1))
