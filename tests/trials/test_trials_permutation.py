"""The permutation test and the controls."""

from dataclasses import replace

import numpy as np
from scipy import stats
from trial_studies import RESPONSE, by_run, make_runs

from bids_decode.evaluation.trials.controls import score_controls
from bids_decode.evaluation.trials.orders import count_permutations, find_orders, permute
from bids_decode.evaluation.trials.permutation import run_permutations


def test_p_is_uniform_when_conditions_are_identical():
    studies = [make_runs(seed, 3, 18, effect=0) for seed in range(40)]
    p = [run_permutations(runs, by_run(runs), RESPONSE, n_permutations=39).p for runs in studies]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_labels_are_permuted_within_runs_and_alike_where_an_order_is_shared():
    first, other = make_runs(n_runs=2)
    dropped = replace(first, labels=np.r_[-1, first.labels[1:]])
    orders = find_orders([first, other, dropped])
    one, two, three = np.split(permute(orders, 20, np.random.default_rng(0)), [36, 72], axis=1)
    assert len(orders) == 2
    assert (np.sort(one) == np.sort(first.labels)).all()
    assert (one[:, 1:] == three).all()
    assert 0.2 < (one == two).mean() < 0.5


def test_streaks_are_permuted_whole():
    run = replace(make_runs(n_runs=1)[0], labels=np.repeat([0, 1, 2, 1, 0, 2], 6))
    orders = find_orders([run])
    assert not np.ptp(permute(orders, 20, np.random.default_rng(0)).reshape(20, 6, 6), axis=2).any()
    assert count_permutations(orders, 1000) == 15  # 6! / (2! 2! 2!) orders, and 3! ways to name the conditions


def test_each_control_finds_its_own_confound_and_no_other():
    rng = np.random.default_rng(0)
    plain = [replace(run, motion=rng.normal(size=(len(run.values), 6))) for run in make_runs(spacing=10)]

    def move(run):
        nods = RESPONSE.convolve(run.onsets, run.durations, run.times) @ np.eye(6)[run.labels]
        return replace(run, motion=run.motion + 50 * nods)

    studies = {
        "position": [replace(run, labels=plain[0].labels) for run in plain],
        "duration": [replace(run, durations=1.0 + run.labels) for run in plain],
        "motion": [move(run) for run in plain],
    }
    for confound, runs in studies.items():
        controls = score_controls(runs, by_run(runs), 3, RESPONSE)
        assert controls.pop(confound) > 0.9
        assert max(controls.values()) < 0.5
