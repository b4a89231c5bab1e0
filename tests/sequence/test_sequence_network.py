"""What the default decoder's network adds to its linear scores, and what the temporal stage does with both."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.sequence_data import REST, clean, score, simulate, simulate_connectivity
from bids_decode.decoders.linear import LinearModel
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent import fluctuations
from bids_decode.decoders.recurrent.model import RecurrentModel
from bids_decode.decoders.reordering import bridge_gaps
from bids_decode.decoders.temporal.stage import TemporalStage, fit_stage
from bids_decode.evaluation.latency import measure_latency
from bids_decode.evaluation.scoring import Outcome
from bids_decode.samples import UNSCORED, Samples
from bids_decode.settings.sequence import SequenceOptions


def fit(runs, *, n_states=5, rest=REST, causal=False, start=None, kind=RecurrentModel, **options):
    plan = Plan(decoder="lstm", n_states=n_states, rest=rest, causal=causal, sequence=SequenceOptions(**options))
    return kind.fit(runs, plan, start=start)


@pytest.mark.parametrize("design", [{}, {"coupling": 0, "rhythm": 0.5}], ids=["connectivity", "rhythm"])
def test_only_the_network_finds_states_that_have_one_mean(design):
    runs = clean(simulate_connectivity(30, seed=1, **design))
    model = fit(runs[:10], n_states=4, rest=None, max_steps=100)
    assert score(model, runs[10:], balanced=True) > 0.85
    assert score(model.without_network(), runs[10:], balanced=True) < 0.25 + 0.08
    assert "quadratic layer" in model.config["summary"]


def test_a_model_of_fluctuations_streams_and_is_fine_tuned():
    runs = clean(simulate_connectivity(8, tr=1, seconds=400, block=50, coupling=1), causal=True)
    model = fit(runs[:6], n_states=4, rest=None, causal=True, max_steps=60)
    assert score(model, runs[6:]) > 0.6
    usable = np.arange(400) % 17 > 0
    run, stream = replace(runs[6], values=runs[6].values * usable[:, None], usable=usable), model.stream()
    streamed = [stream.step(*frame) for frame in zip(run.values, usable, strict=True)]
    np.testing.assert_allclose(streamed, model.predict([run])[0], atol=1e-4)
    others = clean(simulate(6, n_features=30, effect=2), causal=True)
    assert score(fit(others[:4], causal=True, start=model, max_steps=30), others[4:]) > 0.7


def test_the_first_layer_gives_gaussian_log_likelihoods():
    rng = np.random.default_rng(0)
    filters, logs = np.linalg.qr(rng.normal(size=(2, 3, 3)))[0], rng.normal(size=(2, 3))
    arrays = {"filters": filters, "filter_gains": (1 - np.exp(-logs)) / 2, "filter_bias": -logs.sum()[None] / 2}
    frames = rng.normal(size=(2, 3))
    bands = [band / np.sqrt(np.mean(band**2)) for band in (frames[1] + frames[0], frames[1] - frames[0])]
    expected = sum(
        stats.multivariate_normal(cov=f * np.exp(own) @ f.T).logpdf(band) - stats.norm.logpdf(band).sum()
        for f, own, band in zip(filters, logs, bands, strict=True)
    )
    np.testing.assert_allclose(fluctuations.score_run(arrays, frames, 2.0)[:, 0], [0, expected], atol=1e-4)


@pytest.mark.parametrize("nuisance", ["censoring", "loudness"])
def test_a_nuisance_that_follows_the_states_is_not_taken_for_fluctuations(nuisance):
    rng, runs = np.random.default_rng(0), []
    for run in clean(simulate_connectivity(12, coupling=0)):
        is_hit = (run.labels == 0) & (rng.random(len(run.labels)) < 0.4)
        if nuisance == "censoring":
            run = replace(run, labels=np.where(is_hit, UNSCORED, run.labels), usable=~is_hit)
        runs.append(replace(run, values=run.values * np.where(is_hit, 2 * run.usable, 1)[:, None].astype("f4")))
    assert "quadratic layer" not in fit(runs, n_states=4, rest=None, max_steps=1).config["summary"]


def test_brief_events_are_not_all_called_rest_and_the_network_parts_them():
    runs = clean(simulate(16, tr=0.7, seconds=150, block=1.4, gap=3, effect=1.5))
    model, linear = fit(runs[:6], max_steps=150), fit(runs[:6], kind=LinearModel)
    with_it, without = (score(own, runs[6:], balanced=True) for own in (model, model.without_network()))
    assert with_it > without + 0.1
    assert without > score(linear, runs[6:], balanced=True) + 0.05


@pytest.mark.parametrize("block", [2, 20])
def test_one_training_run_is_no_worse_than_single_frames(block):
    runs = clean(simulate(1, n_runs=9, n_features=300, seconds=150, block=block, effect=1))
    lstm, linear = (
        score(fit(runs[:1], kind=k, max_steps=5), runs[1:], balanced=True) for k in (RecurrentModel, LinearModel)
    )
    assert lstm > linear - 0.01


def test_the_stage_calibrates_scores_that_are_too_sure():
    rng, labels = np.random.default_rng(0), np.tile([0, 1, 2], 8).repeat(10)
    runs = []
    for unit in range(40):
        noise = rng.normal(size=(24, 3)).repeat(10, axis=0) + rng.normal(size=(240, 3))
        runs.append(Samples(5 * (np.eye(3)[labels] + noise), labels, np.ones(240, bool), 2.0, str(unit)))
    stage = TemporalStage(fit_stage(runs[:20], np.log(np.full(3, 1 / 3)), causal=False), causal=False)
    stated = np.concatenate([stage.apply(run.values, run.usable, run.tr) for run in runs[20:]])
    right = stated.argmax(axis=1) == np.tile(labels, 20)
    assert right.mean() > np.mean([run.values.argmax(axis=1) == labels for run in runs[20:]]) + 0.03
    assert stated.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.05)


def time_changes(predicted, *, masked=()):
    """Of four blocks of 20 s, at a lag of 6 s."""
    usable = ~np.isin(np.arange(40), masked)
    run = Samples(None, np.where(usable, np.repeat([0, 1, 2, 0], 10), UNSCORED), usable, 2, "")
    known = {"run": "", "participant": "", "unit": "", "fold": 1, "usable": usable, "displacement": None}
    outcome = Outcome(**known, lag=6, tr=2, outputs=np.eye(3)[predicted], labels=run.labels, blocks=bridge_gaps(run))
    return measure_latency([outcome])


def test_latency_counts_from_the_change_and_ignores_flickers():
    predicted = np.repeat([0, 1, 0, 1, 2], [10, 1, 2, 6, 21])  # late after a flicker, early, and never
    assert time_changes(predicted) == {"median_seconds": (12 + 4) / 2, "share_recognised": 2 / 3, "n_changes": 3}


def test_a_constant_answer_recognises_no_change():
    assert time_changes(np.zeros(40, int)) == {"median_seconds": None, "share_recognised": 0, "n_changes": 3}


def test_masked_frames_do_not_shorten_the_latency():
    found = time_changes(np.repeat([0, 1, 2, 0], 10), masked=[10, 11, 20, 21])
    assert found == {"median_seconds": 6, "share_recognised": 1, "n_changes": 1}
