"""Weighing whether a run holds any task, on simulated studies."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import load, save

from benchmarks.sequence_data import REST, clean, read_hcp, simulate
from benchmarks.sequence_no_task import draw_white, remove_mean
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.temporal.no_task import NoTaskModel
from bids_decode.evaluation.fitting import Fit, fit_decoder
from bids_decode.evaluation.held_out import evaluate
from bids_decode.samples import UNSCORED
from bids_decode.settings.sequence import SequenceOptions


def study(n_people, *, causal=False, **options):
    return clean(simulate(n_people, **{"effect": 1} | options), causal=causal)


def fit(runs, decoder="linear", **settings):
    plan = Plan(decoder=decoder, n_states=5, **{"rest": REST, "sequence": SequenceOptions(max_steps=10)} | settings)
    return fit_decoder(lambda lag: runs, plan, lag=6)


def reload(own):
    return Fit.restore(json.loads(json.dumps(own.describe())), load(save(own.tensors())), device="cpu")


def censor(run, frames):
    usable = ~np.isin(np.arange(len(run.labels)), frames)
    labels = np.where(usable, run.labels, UNSCORED)
    return replace(run, values=run.values * usable[:, None], labels=labels, usable=usable)


@pytest.fixture(scope="module")
def tasks():
    return study(16)


@pytest.fixture(scope="module")
def noise():
    return study(16, effect=0)[10:]


@pytest.fixture(scope="module")
def fitted(tasks):
    return reload(fit(tasks[:10]))


@pytest.mark.parametrize("decoder", ["lstm", "linear", "forest"])
def test_noise_is_rest_and_task_runs_keep_their_predictions(tasks, noise, decoder):
    own = reload(fit(tasks[:10], decoder))
    runs = [*noise, *clean(draw_white(noise))]
    assert np.mean(np.argmax(own.model.predict(runs), axis=2) != REST) > 0.03
    for run in runs:
        assert (own.predict(run).argmax(axis=1) == REST).all()
        np.testing.assert_allclose(own.predict(run).sum(axis=1), 1, atol=1e-5)
    for run in tasks[10:]:
        np.testing.assert_array_equal(own.predict(run), own.model.predict([run])[0])


def test_the_states_keep_their_ratios_in_a_run_with_no_task(fitted, noise):
    weighed, alone = fitted.predict(noise[0])[:, 1:], fitted.model.predict(noise[:1])[0][:, 1:]
    np.testing.assert_allclose(weighed, (1 - fitted.predict_no_task(noise[0])) * alone, rtol=1e-4, atol=1e-12)
    assert weighed.sum() > 0


@pytest.mark.parametrize("design", [{"tr": 1}, {"tr": 3}, {"block": 10}, {"block": 40}, {"seconds": 150}])
def test_another_design_still_holds_the_task(fitted, design):
    assert max(map(fitted.predict_no_task, study(4, **design))) < 0.5


def test_masked_frames_are_no_evidence(fitted, tasks):
    assert fitted.predict_no_task(censor(tasks[10], range(40, 150))) < 0.5
    assert fitted.predict_no_task(censor(tasks[10], range(150))) == pytest.approx(0.02, abs=1e-4)


@pytest.mark.parametrize("effect", [0, 0.1])
def test_a_model_with_little_signal_does_not_collapse_to_rest(effect):
    runs = study(30, effect=effect)
    own = fit(runs[:10])
    assert max(map(own.predict_no_task, runs[10:])) < 0.5
    assert own.no_task.config["recall"] < 0.5


@pytest.mark.parametrize("settings", [{"rest": None}, {"recipe": "paper", "decoder": "lstm"}])
def test_with_no_rest_state_or_the_papers_recipe_it_is_only_said(tasks, noise, settings):
    own = reload(fit(tasks[:10], **settings))
    assert own.predict_no_task(noise[0]) > 0.5
    np.testing.assert_array_equal(own.predict(noise[0]), own.model.predict(noise[:1])[0])


def test_too_few_runs_give_no_probability(tasks):
    one_unit = [replace(run, unit="01") for run in tasks[:4]]
    assert [fit(runs).predict_no_task(tasks[10]) for runs in (tasks[:2], one_unit)] == [None, None]


def test_the_controls_give_up_the_same_run(fitted, tasks, noise):
    without, held = (evaluate(fitted, run, seed=[0]) for run in (noise[0], tasks[10]))
    for control in ("linear", "reordered"):
        assert without[control][:, REST].sum() == without[control].sum()
        assert held[control].trace() > 0.6 * held[control].sum()


@pytest.mark.parametrize("decoder", ["lstm", "linear"])
def test_a_causal_model_reads_no_later_frame_and_equals_its_stream(decoder):
    own = reload(fit(study(12, causal=True, effect=2), decoder, causal=True))
    run, stream = censor(study(1, causal=True, effect=0, seconds=400)[0], [0, 20, 21]), own.stream(2.0)
    whole, no_task = own.predict(run), own.no_task.predict([run])[0]
    assert no_task[0] < 0.5 < no_task[150]
    np.testing.assert_allclose(own.predict(run.take(np.arange(151))), whole[:151], atol=1e-4)
    streamed = [stream.step(*frame) for frame in zip(run.values, run.usable, strict=True)]
    np.testing.assert_allclose(streamed, whole, atol=1e-4)


def test_real_noise_is_told_from_both_orders_of_blocks(real_data):
    lr, rl = (read_hcp(real_data / "hcp-wm", direction) for direction in ("LR", "RL"))
    model = NoTaskModel.fit(clean(lr[:60]), Plan(decoder="lstm", n_states=9, rest=REST))
    assert np.max(model.predict(clean(lr[60:] + rl[60:]))) < 0.5
    assert np.mean(np.array(model.predict(clean(remove_mean(lr)[60:]))) > 0.5) >= 0.9
