from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from benchmarks.sequence_data import clean, simulate
from bids_decode.decoders.attention.ensemble import Ensemble
from bids_decode.decoders.attention.linear import fit_linear_path
from bids_decode.decoders.attention.model import AttentionModel
from bids_decode.decoders.plan import Plan
from bids_decode.evaluation.held_out import evaluate_in_time
from bids_decode.samples import UNSCORED, Samples
from bids_decode.settings.attention import AttentionOptions

PLAN = Plan(decoder="attention4d", n_states=3, rest=0)


def accuracy(outputs, runs):
    return np.mean(np.concatenate(outputs).argmax(axis=1) == np.concatenate([run.labels for run in runs]))


def plant_waves(n_runs, *, seed):
    """In the first four columns, a wave of random phase runs one way in state 0 and the other way in state 1."""
    rng, runs = np.random.default_rng(seed), []
    for run in range(n_runs):
        states = rng.permutation([0, 1] * 4)
        labels, phases = np.repeat(states, 15), np.repeat(rng.random(len(states)), 15)
        cycles = (np.arange(len(labels)) / 6 + phases)[:, None] + (2 * labels[:, None] - 1) * np.arange(6) / 6
        values = rng.normal(size=(len(labels), 6, 8, 1))
        values[:, :, :4] += 1.5 * np.cos(2 * np.pi * cycles)[:, :, None, None]
        runs.append(Samples(values.astype(np.float16), labels, np.ones(len(labels), bool), 2.0, f"{run:02}"))
    return runs


def test_the_network_tells_directions_of_motion_that_the_linear_path_cannot():
    plan = replace(PLAN, n_states=2, rest=None, attention=AttentionOptions(max_epochs=3))
    model, runs = AttentionModel.fit(plant_waves(5, seed=0), plan), plant_waves(6, seed=1)
    restored = AttentionModel.restore(model.config, model.tensors(), device="cpu")
    assert model.config["network_weight"] > 0
    assert accuracy(restored.predict(runs), runs) > 0.9
    assert accuracy(restored.without_network().predict(runs), runs) < 0.65
    attribution = model.explain(runs).attribution
    assert (attribution[:, :, :4].mean(axis=(1, 2, 3)) > 5 * np.abs(attribution[:, :, 5:].mean(axis=(1, 2, 3)))).all()


@pytest.mark.parametrize(("n_frames", "causal", "delay"), [(-2, False, -4), (1, False, 2), (1, True, 0)])
def test_the_linear_path_finds_a_response_that_is_early_or_late(plant_volumes, n_frames, causal, delay):
    runs = [replace(run, values=np.roll(run.values, n_frames, axis=0)) for run in plant_volumes(6, effect=4)]
    path, _ = fit_linear_path(runs[:4], replace(PLAN, causal=causal))
    assert path.arrays["delay"] == delay
    assert (accuracy([path.score(run) for run in runs[4:]], runs[4:]) > 0.95) == (not causal)


def test_a_volume_counts_although_the_frame_that_it_is_read_for_is_masked(plant_volumes):
    usable, runs = np.arange(60) % 2 == 0, []  # so each volume is read for a masked frame
    for run in plant_volumes(5, effect=4):
        values = np.roll(run.values, -1, axis=0) * usable[:, None, None, None]
        runs.append(replace(run, values=values, labels=np.where(usable, run.labels, UNSCORED), usable=usable))
    with mock.patch("bids_decode.decoders.attention.linear.DELAYS", [-2]):
        ensemble = Ensemble.fit(runs[:3], set(), None, PLAN)
    right = [(ensemble.predict(run, None).argmax(axis=1) == run.labels)[usable] for run in runs[3:]]
    assert np.mean(right) > 0.7


def test_held_out_scores_of_noise_are_at_chance_however_many_voxels_there_are(plant_volumes):
    runs = plant_volumes(6, effect=0, grid=(16, 16, 12))
    path, held_out = fit_linear_path(runs, PLAN)
    assert accuracy(held_out, runs) < 1 / 3 + 0.08 < accuracy([path.score(run) for run in runs], runs)


def test_each_block_of_a_single_run_gets_one_vote(plant_volumes):
    (run,) = plant_volumes(1, grid=(4, 4, 1), effect=2, order=[1, 2, 0] * 4)
    plan = replace(PLAN, attention=AttentionOptions(max_epochs=1, batch_size=128))
    assert evaluate_in_time(run, run, plan, lag=0, seed=[0])["votes"].tolist() == [[0, 0, 0], [0, 4, 0], [0, 0, 4]]


def test_the_voxels_attributions_add_up_to_the_linear_score(plant_volumes):
    *training, run = plant_volumes(4)
    path, _ = fit_linear_path(training, PLAN)
    scores = path.score(run) - path.score(replace(run, values=0 * run.values))
    expected = [scores[run.labels == state, state].mean() for state in range(3)]
    np.testing.assert_allclose(path.attribute([run]).sum(axis=(1, 2, 3)), expected, atol=1e-3)


def test_one_training_run_is_enough_for_a_strong_response_in_few_voxels():
    runs = []
    for run in simulate(4, n_features=20, effect=1.2, seed=1):
        silent = np.random.default_rng(len(runs)).normal(size=(len(run.usable), 980))
        (run,) = clean([replace(run, values=np.c_[run.values, silent])])
        runs.append(replace(run, values=run.values.reshape(-1, 10, 10, 10)))
    ensemble = Ensemble.fit(runs[:1], set(), None, replace(PLAN, n_states=5))
    assert accuracy([ensemble.predict(run, None) for run in runs[1:]], runs[1:]) > 0.8
