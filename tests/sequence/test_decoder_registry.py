"""Every option that the registry gives a decoder changes its fit, and those that would not are refused."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.sequence_data import clean, simulate
from bids_decode.decoders import forest
from bids_decode.decoders.attention.grid import choose_pooling
from bids_decode.decoders.base import model_class
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent import fitting
from bids_decode.settings import Settings
from bids_decode.settings.decoders import DECODERS

QUICK = {"max_steps": 4, "max_epochs": 1}
CHANGED = {
    "recipe": "paper",
    "cell": "gru",
    "n_layers": 2,
    "hidden_size": 5,
    "max_steps": 5,
    "search": True,
    "shuffle_time": True,
    "forest_window": 2,
    "no_attention": True,
    "stem": "3d",
    "temporal_kernel": 5,
    "clip_frames": 5,
    "trial_margin": 1,
    "voxel_size": 4,
    "max_epochs": 2,
    "batch_size": 8,
}


@cache
def predict(decoder, **options):
    settings = Settings().with_options(decoder=decoder, **QUICK | options)
    runs = clean(simulate(3, seconds=60, n_features=16, n_tasks=2, block=8, gap=4))
    if DECODERS[decoder].reads_volumes:
        x, y, _ = choose_pooling((4, 4, 1), (2, 2, 2), recipe=settings.decoding.recipe, options=settings.attention)
        runs = [replace(run, values=run.values.reshape(-1, 4, 4, 1)[:, ::x, ::y].astype(np.float16)) for run in runs]
    plan = Plan.of(settings, ["rest", "left", "right"], device="cpu")
    model = model_class(decoder).fit(runs[:2], plan)
    if getattr(model, "ensemble", None):  # validation gives so brief a fit no weight
        model.ensemble = replace(model.ensemble, weight=1.0)
    return model.predict(runs[2:])[0]


@pytest.mark.parametrize(("decoder", "option"), [(name, own) for name in DECODERS for own in DECODERS[name].options])
def test_each_option_changes_the_predictions(decoder, option, monkeypatch):
    monkeypatch.setattr(fitting, "WIDTHS", (2, 3))
    monkeypatch.setattr(forest, "TREES", (3, 5))
    assert not np.array_equal(predict(decoder, **{option: CHANGED[option]}), predict(decoder))


@pytest.mark.parametrize("decoder", [name for name, spec in DECODERS.items() if spec.options])
def test_the_same_options_give_the_same_predictions(decoder):
    np.testing.assert_array_equal(predict.__wrapped__(decoder), predict.__wrapped__(decoder))


@pytest.mark.parametrize(
    ("decoder", "options"),
    [
        ("linear", {"target": "age", "causal": True}),
        ("lstm", {"target": "age", "causal": True}),
        ("lstm", {"search": True, "fine_tune": "model"}),
        ("lstm", {"search": True, "n_layers": 1, "hidden_size": 8}),
        ("attention4d", {"recipe": "paper", "causal": True}),
        ("attention4d", {"stem": "3d", "temporal_kernel": 5}),
        ("attention4d", {"clip_frames": 4, "temporal_kernel": 5}),
        ("attention4d", {"trial_margin": 0, "target": "age"}),
        ("attention4d", {"trial_margin": 1, "clip_frames": 7}),
    ],
)
def test_options_conflict_together_and_not_without_any_one(decoder, options):
    defaults, conflicts = Settings().as_options(), DECODERS[decoder].conflicts
    assert len(list(conflicts(defaults | options))) == 1
    for name in options:
        assert not list(conflicts(defaults | options | {name: defaults[name]}))
