import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
from scipy.stats import spearmanr

from bids_decode.decoders.attention.maps import enlarge
from bids_decode.decoders.attention.model import AttentionModel
from bids_decode.decoders.plan import Plan
from bids_decode.errors import DataError, UsageError
from bids_decode.samples import UNSCORED
from bids_decode.settings.attention import AttentionOptions


def plan(*, n_states=3, recipe="default", causal=False, max_epochs=3, **options):
    return Plan(
        decoder="attention4d",
        n_states=n_states,
        rest=0 if n_states else None,
        recipe=recipe,
        causal=causal,
        attention=AttentionOptions(max_epochs=max_epochs, **options),
    )


def accuracy(model, runs):
    return np.mean(np.concatenate(model.predict(runs)).argmax(1) == np.concatenate([r.labels for r in runs]))


def network_alone(model):
    return AttentionModel(model.config, model.network, device="cpu")


@pytest.fixture(scope="module")
def model(plant_volumes):
    return AttentionModel.fit(plant_volumes(10), plan(max_epochs=5))


@pytest.fixture(scope="module")
def paper_model(plant_volumes):
    return AttentionModel.fit(plant_volumes(8, offset=50), plan(recipe="paper", max_epochs=2))


def test_it_decodes_new_runs_by_frame_and_by_block(model, plant_volumes):
    runs = plant_volumes(4, order=[0, 1, 2, 0, 2, 1], seed=1)
    assert accuracy(model, runs) > 0.9
    assert accuracy(network_alone(model), runs) > 0.8
    for run in runs:
        blocks, scores = zip(*model.vote(run), strict=True)
        assert blocks == (slice(10, 20), slice(20, 30), slice(40, 50), slice(50, 60))
        assert np.argmax(scores, axis=1).tolist() == [1, 2, 2, 1]
        np.testing.assert_allclose(np.sum(scores, axis=1), 1)


def test_the_majority_wins_the_vote(model, plant_volumes):
    for run in plant_volumes(4, effect=0, seed=2):
        winners = model.predict([run])[0][:, 1:].argmax(axis=1)
        for block, scores in model.vote(run):
            counts = np.bincount(winners[block], minlength=2)
            assert counts[scores.argmax() - 1] == counts.max()


def test_it_follows_another_tr(model, plant_volumes):
    assert accuracy(model, plant_volumes(2, tr=0.8, seed=1)) > 0.8


def test_predictions_ignore_labels_and_other_runs(model, plant_volumes):
    first, second = plant_volumes(2, seed=1)
    blind = replace(first, labels=np.full(60, UNSCORED))
    np.testing.assert_array_equal(model.predict([second, first])[1], model.predict([blind])[0])
    assert model.vote(blind) == []
    assert not model.explain([blind]).counts.any()


@pytest.mark.parametrize("name", ["model", "paper_model"])
def test_json_and_tensors_restore_it(name, request, plant_volumes):
    model, runs = request.getfixturevalue(name), plant_volumes(1, offset=1)
    tensors = safetensors.torch.load(safetensors.torch.save(model.tensors()))
    restored = AttentionModel.restore(json.loads(json.dumps(model.config)), tensors, device="cpu")
    assert restored.config == model.config
    np.testing.assert_array_equal(restored.predict(runs), model.predict(runs))


def test_maps_point_at_the_planted_corners(model, plant_volumes):
    maps = model.explain(plant_volumes(10, seed=1))
    assert maps.counts.tolist() == [80, 80, 80]
    assert all(((stage > 0) & (stage < 1)).all() for stage in maps.attention)
    masks = enlarge(maps.attention[0], 0, (8, 6, 1))
    contrast = np.abs(masks - masks[0]).mean(axis=1)
    for found in (maps.attribution, contrast):
        assert found[1, :2, :2].mean() > 1.5 * found[1, 4:].mean()
        assert found[2, -2:, -2:].mean() > 1.5 * found[2, :4].mean()


def test_without_attention_there_is_only_attribution(plant_volumes):
    runs = plant_volumes(1, order=[0, 1])
    maps = AttentionModel.fit(runs, plan(max_epochs=1, no_attention=True, stem="3d")).explain(runs)
    assert maps.attention == []
    assert maps.attribution[1].any() and not maps.attribution[2].any()


@pytest.mark.parametrize("causal", [False, True])
def test_noise_with_a_shared_schedule_scores_at_chance(plant_volumes, causal):
    # Runs this short put most frames near an end, where padding would give the position away.
    runs = plant_volumes(50, effect=0, order=[1, 0, 2])
    model = AttentionModel.fit(runs[:20], plan(causal=causal))
    assert accuracy(model, runs[20:]) < 1 / 3 + 0.07


@pytest.mark.parametrize("options", [{}, {"clip_frames": 4}])
def test_causal_predictions_end_on_their_frame(plant_volumes, options):
    run, other = plant_volumes(2, tr=0.8)
    model = AttentionModel.fit([run], plan(causal=True, max_epochs=1, **options))
    changed = replace(run, values=np.concatenate([run.values[:70], other.values[70:]]))
    before, after = model.predict([run, changed])
    np.testing.assert_array_equal(before[:70], after[:70])
    assert (before[70] != after[70]).any()


def test_regression_ranks_new_people_in_the_traits_units(plant_volumes):
    runs = plant_volumes(24, effect=0, order=[0, 0])
    for run, level in zip(runs, np.random.default_rng(0).normal(size=24), strict=True):
        run.values[:, :3] += level
    runs = [replace(r, labels=r.labels - 1, target=100 + 15 * r.values[:, :3].mean(dtype=float)) for r in runs]
    model = AttentionModel.fit(runs[:16], plan(n_states=None, max_epochs=8))
    estimates, truth = np.mean(model.predict(runs[16:]), axis=(1, 2)), [run.target for run in runs[16:]]
    assert spearmanr(estimates, truth).statistic > 0.8
    assert np.abs(estimates - truth).mean() < 8
    (attribution,) = model.explain(runs[16:]).attribution
    assert attribution[:3].mean() > attribution[3:].mean()


def test_fine_tuning_beats_scratch_and_leaves_its_source_alone(model, plant_volumes):
    before = model.tensors()
    runs = plant_volumes(8, grid=(9, 7, 1), tr=1.0, order=[1, 2], seed=3)
    runs = [replace(run, labels=2 - run.labels) for run in runs]
    few = replace(plan(n_states=2, max_epochs=6), rest=None)
    tuned, fresh = (AttentionModel.fit(runs[:1], few, start=start) for start in (model, None))
    assert accuracy(tuned, runs[1:]) > 0.8
    assert accuracy(network_alone(tuned), runs[1:]) > max(0.8, accuracy(network_alone(fresh), runs[1:]))
    assert "fine-tuned" in tuned.config["summary"]
    assert all(value.equal(before[key]) for key, value in model.tensors().items())


def test_the_paper_recipe_counts_epochs_in_blocks_and_ignores_scale(paper_model, plant_volumes):
    assert [sorted(row) for row in paper_model.history] == [["step", "training_loss", "validation_loss"]] * 2
    assert "4 stages" in paper_model.config["summary"]
    (run,) = plant_volumes(1, offset=50)
    np.testing.assert_allclose(*paper_model.predict([run, replace(run, values=run.values * 4)]), atol=1e-5)
    assert len(paper_model.explain([run]).attention) == 4


def test_the_paper_recipe_transfers_to_trials_with_margins(paper_model, plant_volumes):
    runs = plant_volumes(2, grid=(5, 5, 3), tr=4.0, offset=50, order=[0, 1, 0, 2, 0])
    tuned = AttentionModel.fit(runs, plan(recipe="paper", max_epochs=1, trial_margin=1), start=paper_model)
    assert tuned.clip.n_samples == 7
    assert [block for block, _ in tuned.vote(runs[0])] == [slice(5, 10), slice(15, 20)]


def test_refusals(model, paper_model, plant_volumes):
    runs = plant_volumes(2)
    with pytest.raises(UsageError, match="--clip-frames"):
        AttentionModel.check_start(model.config, plan(clip_frames=2))
    with pytest.raises(UsageError, match="--no-attention"):
        AttentionModel.check_start(model.config, plan(no_attention=True))
    AttentionModel.check_start(model.config, plan(clip_frames=3))
    AttentionModel.check_tr(model.config, 1.0)
    with pytest.raises(DataError, match="another TR"):
        AttentionModel.check_tr(paper_model.config, 1.0)
    with pytest.raises(DataError, match="No usable training frame"):
        AttentionModel.fit([replace(runs[0], labels=np.full(60, UNSCORED))], plan())
    with pytest.raises(DataError, match="another grid"):
        model.predict(plant_volumes(1, grid=(8, 7, 1)))
    with pytest.raises(DataError, match="another TR"):
        paper_model.predict(plant_volumes(1, tr=1.0))
