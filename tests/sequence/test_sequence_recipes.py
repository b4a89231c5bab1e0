"""The recipes: the default's accuracy and its blindness to the schedule, and the paper's settings."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.sequence_data import REST, clean, score, simulate
from bids_decode.decoders import forest
from bids_decode.decoders.linear import LinearModel
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent import clips, fitting
from bids_decode.decoders.recurrent.model import RecurrentModel
from bids_decode.decoders.recurrent.paper import PaperRecipe
from bids_decode.decoders.reordering import reorder
from bids_decode.errors import UsageError
from bids_decode.samples import UNSCORED, Samples
from bids_decode.settings.sequence import SequenceOptions


def plan(*, causal=False, recipe="default", **options):
    return Plan(
        decoder="lstm", n_states=5, rest=REST, causal=causal, recipe=recipe, sequence=SequenceOptions(**options)
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("design", "gain"), [({"tr": 3}, 0.08), ({"block": 2, "gap": 3, "effect": 2}, 0.0)])
def test_the_default_beats_the_linear_baseline(design, gain, causal):
    runs = clean(simulate(21, **design), causal=causal)
    lstm, linear = (
        score(kind.fit(runs[:6], plan(causal=causal, max_steps=100)), runs[6:])
        for kind in (RecurrentModel, LinearModel)
    )
    assert lstm > linear + gain


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("design", [{"block": 20, "gap": 3, "seconds": 110}, {"block": 6, "gap": 1, "seconds": 80}])
def test_pure_noise_under_one_schedule_scores_at_chance(design, causal):
    runs = clean(simulate(90, effect=0, one_schedule=True, **design), causal=causal)
    model = RecurrentModel.fit(runs[:30], plan(causal=causal, max_steps=200))
    assert score(model, runs[30:], balanced=True) < 0.2 + 0.04


def test_the_networks_drift_over_a_run_is_not_taken_for_two_long_states():
    noise = clean(simulate(40, effect=0, seconds=360, n_features=30, seed=6))
    runs = [replace(run, labels=np.repeat([0, 1], 90)) for run in noise]
    model = RecurrentModel.fit(runs[:20], replace(plan(), n_states=2, rest=None))
    assert score(model, runs[20:]) < 0.5 + 0.08
    assert "got no weight, as it failed" in model.config["summary"]


def test_a_causal_model_trains_on_a_run_that_is_masked_after_its_first_seconds():
    (run,) = clean(simulate(1, seconds=40), causal=True)
    usable = np.arange(20) < 5
    run = replace(run, values=run.values * usable[:, None], labels=np.where(usable, 1, UNSCORED), usable=usable)
    assert (RecurrentModel.fit([run], plan(causal=True, max_steps=1)).predict([run])[0].argmax(axis=1) == 1).all()


def test_one_training_order_does_not_tie_the_default_to_it():
    same = clean(simulate(24, one_schedule=True))
    model, rng = RecurrentModel.fit(same[:12], plan()), np.random.default_rng(0)
    assert score(model, [reorder(run, rng) for run in same[12:]]) > score(model, same[12:]) - 0.03
    assert score(model, clean(simulate(12))) > score(model, same[12:]) - 0.08


@pytest.mark.parametrize("block", [6, 10, 45])
def test_blocks_of_a_length_that_training_never_saw_are_decoded(block):
    training, other = clean(simulate(8)), clean(simulate(30, block=block))[8:]
    lstm, linear = (score(kind.fit(training, plan()), other, balanced=True) for kind in (RecurrentModel, LinearModel))
    assert lstm > linear - 0.01


def test_the_papers_settings():
    runs = clean(simulate(2, tr=0.72, seconds=291.6, n_features=90))
    course = PaperRecipe({}, False).prepare(runs[:1], runs[1:], plan(recipe="paper"))
    schedule = course.schedule
    assert (schedule.n_steps, schedule.learning_rate, schedule.weight_decay) == (200_000, 0.001, 0)
    assert (schedule.decay, schedule.decay_after, schedule.decay_factor) == ("steps", 50_000, 0.1)
    inputs, labels = course.draw_clips(np.random.default_rng(0))
    assert inputs.shape == (32, 40, 90)
    for clip, own in zip(inputs, labels, strict=True):
        (start,) = [n for n in range(0, 366, 20) if np.array_equal(runs[0].values[n : n + 40], clip)]
        np.testing.assert_array_equal(own, runs[0].labels[start : start + 40])


def test_a_shortened_paper_model_follows_the_papers_equations():
    runs = clean(simulate(2, seconds=60))
    model = RecurrentModel.fit(runs, plan(recipe="paper", max_steps=8))
    assert "forward LSTM (2 layers of 128 cells) was trained for 8 steps" in model.config["summary"]
    assert "every 2 steps (the paper: every 50,000)" in model.config["summary"]
    weights = {name.removeprefix("network."): tensor.numpy() for name, tensor in model.tensors().items()}
    below = runs[0].values
    for layer in range(2):
        w, u, b, c = (weights[f"cells.{name}_l{layer}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        hidden, memory, rows = np.zeros(128), np.zeros(128), []
        for frame in below:
            sums = (w @ frame + u @ hidden + b + c).reshape(4, 128)
            enter, forget, _, leave = 1 / (1 + np.exp(-sums))
            memory = forget * memory + enter * np.tanh(sums[2])
            rows.append(hidden := leave * np.tanh(memory))
        below = np.array(rows)
    np.testing.assert_allclose(model.hidden_states(runs[0]), below, atol=1e-5)
    odds = np.exp(below @ weights["head.weight"].T + weights["head.bias"])
    np.testing.assert_allclose(model.predict(runs)[0], odds / odds.sum(axis=1, keepdims=True), atol=1e-5)


def test_shuffling_time_takes_away_the_gain_from_time():
    runs = clean(simulate(16))
    plain, shuffled = (RecurrentModel.fit(runs[:6], plan(shuffle_time=flag)) for flag in (False, True))
    assert score(shuffled, runs[6:]) < score(plain, runs[6:]) - 0.08
    assert "training frames in random order" in shuffled.config["summary"]


def test_the_search_picks_the_size_that_can_learn(monkeypatch):
    monkeypatch.setattr(fitting, "WIDTHS", (1, 48, 2))
    runs, searching = clean(simulate(5, effect=2)), plan(recipe="paper", search=True, n_layers=1, max_steps=80)
    assert RecurrentModel.fit(runs, searching).config["network"]["hidden_size"] == 48
    with pytest.raises(UsageError, match="--search"):
        RecurrentModel.fit(runs[:1], searching)


def test_the_forests_search_finds_the_window_that_holds_the_answer(monkeypatch):
    monkeypatch.setattr(forest, "TREES", (3, 10))
    monkeypatch.setattr(forest, "WINDOWS", (2, 5))
    values = np.random.default_rng(0).standard_normal((4, 200, 1), np.float32)
    runs = [
        Samples(v, np.roll(v[:, 0] > 0, 4).astype(int), np.ones(200, bool), 1.0, str(n)) for n, v in enumerate(values)
    ]
    model = forest.ForestModel.fit(runs[:3], replace(plan(search=True), n_states=2))
    assert model.config["window"] == 5
    assert score(model, runs[3:]) > 0.9


def one_hot_runs():
    return [replace(run, values=np.eye(5, dtype=np.float32)[run.labels]) for run in simulate(8, one_schedule=True)]


def successions(labels):
    """How often each task is followed by each other one, rest aside."""
    counts = np.zeros((5, 5))
    for clip in labels:
        tasks = clip[(clip != REST) & (clip != UNSCORED)]
        np.add.at(counts, (tasks[:-1], tasks[1:]), 1)
    return counts[1:, 1:][~np.eye(4, dtype=bool)]


@pytest.mark.parametrize("spliced", [False, True])
def test_clips_keep_frames_with_their_labels_and_hold_no_order(spliced):
    rng = np.random.default_rng(0)
    unbroken = clips.cut_clips(one_hot_runs(), n_frames=40, stride=1)
    draw = (
        clips.splice_clips(one_hot_runs(), n_frames=40, rng=rng)
        if spliced
        else clips.swap_states(unbroken, np.arange(1, 5), 5)
    )
    inputs, labels = (np.concatenate(parts) for parts in zip(*(draw(rng) for _ in range(40)), strict=True))
    np.testing.assert_array_equal(inputs.argmax(axis=2), labels)
    assert successions(unbroken(rng)[1]).min() == 0
    assert successions(labels).min() > 0.4 * successions(labels).mean()
