"""What the three sequence decoders promise alike, on simulated studies."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

from benchmarks.sequence_data import REST, clean, score, simulate
from bids_decode.decoders.base import model_class
from bids_decode.decoders.plan import Plan
from bids_decode.errors import DataError, UsageError
from bids_decode.samples import UNSCORED
from bids_decode.settings.sequence import SequenceOptions

KINDS = {
    "linear": ("linear", "default", {}),
    "forest": ("forest", "default", {}),
    "windows": ("forest", "paper", {"forest_window": 3}),
    "lstm": ("lstm", "default", {"max_steps": 30}),
    "gru": ("lstm", "default", {"max_steps": 30, "cell": "gru", "n_layers": 2, "hidden_size": 8}),
    "paper": ("lstm", "paper", {"max_steps": 100, "hidden_size": 48}),
}
MAIN_KINDS = ["linear", "windows", "lstm"]


def fit(kind, runs, *, n_states=5, start=None, **settings):
    decoder, recipe, options = KINDS[kind]
    plan = Plan(
        decoder=decoder, n_states=n_states, rest=REST, recipe=recipe, sequence=SequenceOptions(**options), **settings
    )
    return model_class(decoder).fit(runs, plan, start=start)


def study(n_people=6, *, causal=False, **options):
    return clean(simulate(n_people, **{"effect": 3, "seconds": 200} | options), causal=causal)


def censor(run, frames):
    usable = ~np.isin(np.arange(len(run.labels)), frames)
    return replace(
        run, values=run.values * usable[:, None], labels=np.where(usable, run.labels, UNSCORED), usable=usable
    )


def shorten(run, n_frames):
    return replace(run, values=run.values[:n_frames], labels=run.labels[:n_frames], usable=run.usable[:n_frames])


def reload(model, device="cpu"):
    return type(model).restore(json.loads(json.dumps(model.config)), load(save(model.tensors())), device=device)


@pytest.fixture(scope="module", params=[(kind, causal) for kind in KINDS for causal in (False, True)], ids=str)
def fitted(request):
    kind, causal = request.param
    runs = study(9, causal=causal)
    return fit(kind, runs[:6], causal=causal), runs[6:]


def test_new_people_are_decoded(fitted):
    model, runs = fitted
    assert score(model, runs) > 0.6  # always answering rest gives 0.4
    for probabilities in model.predict(runs):
        assert probabilities.shape == (100, 5)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_a_stored_model_predicts_the_same(fitted):
    model, runs = fitted
    np.testing.assert_array_equal(reload(model).predict(runs), model.predict(runs))


def test_a_run_depends_on_neither_its_labels_nor_other_runs(fitted):
    model, runs = fitted
    runs = [runs[0], shorten(runs[1], 1), shorten(runs[1], 37), censor(runs[1], range(100)), runs[2]]
    for run, together in zip(runs, model.predict(runs), strict=True):
        alone = model.predict([replace(run, labels=np.full_like(run.labels, UNSCORED))])[0]
        assert np.isfinite(alone).all()
        np.testing.assert_allclose(alone, together, atol=1e-5)


def test_only_causal_models_stream_and_they_agree_with_whole_runs(fitted):
    model, runs = fitted
    if not model.config["causal"]:
        with pytest.raises(UsageError, match="--causal"):
            model.stream()
        return
    run, stream = censor(runs[0], [0, 20, 21, 50]), reload(model).stream()
    streamed = [stream.step(*frame) for frame in zip(run.values, run.usable, strict=True)]
    np.testing.assert_allclose(streamed, model.predict([run])[0], atol=1e-4)
    with pytest.raises(DataError, match="not finite"):
        stream.step(np.full(20, np.nan))
    with pytest.raises(DataError, match="20 features"):
        stream.step(np.zeros(19))


def test_other_features_are_refused(fitted):
    model, runs = fitted
    with pytest.raises(DataError, match="20 features"):
        model.predict([replace(runs[0], values=runs[0].values[:, 1:])])


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_the_seed_decides_the_fit_whatever_the_threads(kind):
    runs, before, fits = study(3), torch.get_num_threads(), []
    for n_threads in (1, 2):
        torch.set_num_threads(n_threads)
        fits.append(save(fit(kind, runs, seed=3).tensors()))
    torch.set_num_threads(before)
    assert fits[0] == fits[1]


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("block", [2, 20])
def test_a_state_that_training_lacks_is_never_predicted(kind, block):
    runs = study(4, block=block)
    assert fit(kind, runs[:3], n_states=6).predict(runs[3:])[0][:, 5].max() < 1e-6


@pytest.mark.parametrize("kind", ["linear", "lstm"])
def test_nor_is_it_where_no_known_state_fits(kind):
    seen, unseen = study(1, n_features=400), study(1, n_features=400, seed=1)
    assert fit(kind, seen, n_states=6).predict(unseen)[0][:, 5].max() < 1e-6


@pytest.mark.parametrize("kind", [*MAIN_KINDS, "paper"])
def test_awkward_training_runs(kind):
    runs, slow = study(14), study(1, tr=3)[0]
    awkward = [runs[0], censor(runs[1], range(5, 100, 7)), shorten(runs[0], 3), censor(runs[3], range(100)), slow]
    assert score(fit(kind, awkward), runs[4:]) > score(fit(kind, runs[:2]), runs[4:]) - 0.1


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("n_frames", [1, 12, 100])
@pytest.mark.parametrize("causal", [False, True])
def test_a_single_training_run(kind, n_frames, causal):
    runs = study(2, causal=causal)
    assert np.isfinite(fit(kind, [shorten(runs[0], n_frames)], causal=causal).predict(runs)).all()


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_nothing_to_learn_from_is_an_error(kind):
    with pytest.raises(DataError, match="No usable training frame"):
        fit(kind, [censor(study(1)[0], range(100))])


class Lazy:
    """Stands for a run on disk: its 20 signals lie among many columns of noise."""

    def __init__(self, values, seed):
        self.values, self.seed, self.shape = values, seed, (len(values), 3000)

    def __getitem__(self, frames):
        wide = np.random.default_rng(self.seed).standard_normal(self.shape, np.float32)
        wide[:, 7::150] = self.values
        return wide[frames]


@pytest.mark.parametrize("kind", ["linear", "lstm"])
def test_wide_input_keeps_the_features_that_matter(kind):
    runs = [replace(run, values=Lazy(run.values, seed)) for seed, run in enumerate(study(8))]
    model = fit(kind, runs[:6])
    assert set(range(7, 3000, 150)) <= set(model.tensors()["features"].tolist())
    assert "1,000 of 3,000" in model.config["summary"]
    assert score(model, runs[6:]) > 0.6


@pytest.mark.parametrize("kind", ["windows", "lstm"])
def test_another_tr_is_resampled_or_refused(kind):
    model = fit(kind, study())
    for tr in (0.8, 3.0):
        assert score(model, study(9, tr=tr)[6:]) > 0.7
    with pytest.raises(DataError, match="times apart"):
        model.predict(study(1, tr=0.3))
    causal = fit(kind, study(2, causal=True), causal=True)
    with pytest.raises(DataError, match="future"):
        causal.predict(study(1, tr=1))
    with pytest.raises(DataError, match="future"):
        causal.stream(tr=1)
    with pytest.raises(DataError, match="future"):
        causal.check_tr(causal.config, 1)


@pytest.mark.parametrize("kind", ["lstm", "paper"])
def test_fine_tuning_keeps_the_cells_and_takes_new_states(kind):
    source, runs = fit(kind, study()), study(8, n_tasks=2, tr=1.5, seed=1)
    before = save(source.tensors())
    tuned = fit(kind, runs[:5], n_states=3, start=source, seed=1)
    assert score(reload(tuned), runs[5:]) > 0.7
    weights = [model.tensors()["network.cells.weight_hh_l0"].ravel() for model in (source, tuned)]
    assert np.corrcoef(weights)[0, 1] > 0.5
    assert save(source.tensors()) == before
    assert "fine-tuned" in tuned.config["summary"]


@pytest.mark.parametrize("options", [{"cell": "gru"}, {"n_layers": 2}, {"hidden_size": 8}])
def test_fine_tuning_refuses_other_layers_than_the_models(options):
    plain, gru = fit("lstm", study(2)), fit("gru", study(2))
    plan = Plan(decoder="lstm", n_states=5, sequence=SequenceOptions(**options))
    gru.check_start(gru.config, plan)
    with pytest.raises(UsageError, match="keeps the layers"):
        plain.check_start(plain.config, plan)


def plant_trait(n_people):
    """A trait that sets how closely two z-scored signals move together, and nothing else."""
    rng, runs = np.random.default_rng(0), []
    for run in study(n_people, n_features=8, effect=0):
        coupling, values = rng.uniform(-0.9, 0.9), rng.standard_normal((100, 8), np.float32)
        values[:, 1] = coupling * values[:, 0] + np.sqrt(1 - coupling**2) * values[:, 1]
        runs.append(replace(run, values=values, labels=np.full(100, UNSCORED), target=100 + 15 * coupling))
    return runs


@pytest.mark.parametrize("kind", ["linear", "lstm", "paper"])
def test_a_trait_is_read_from_covariance(kind):
    runs = plant_trait(60)
    estimates = np.array(reload(fit(kind, runs[:40], n_states=None)).predict(runs[40:]))
    assert estimates.shape == (20, 100, 1)
    errors = estimates.mean(axis=(1, 2)) - [run.target for run in runs[40:]]
    assert np.sqrt(np.mean(errors**2)) < (10 if kind == "paper" else 3)  # the trait's SD is 7.8


@pytest.mark.parametrize("kind", ["linear", "lstm"])
def test_a_trait_from_one_person_is_that_persons(kind):
    runs = plant_trait(2)
    np.testing.assert_allclose(fit(kind, runs[:1], n_states=None).predict(runs), runs[0].target, rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("kind", ["lstm", "gru", "paper"])
@pytest.mark.parametrize("causal", [False, True])
def test_cpu_and_gpu_agree(kind, causal):
    runs = study(12, causal=causal)
    on_cpu, on_gpu = (fit(kind, runs[:6], causal=causal, device=device) for device in ("cpu", "cuda"))
    assert score(on_gpu, runs[6:]) == pytest.approx(score(on_cpu, runs[6:]), abs=0.02)
    # cuDNN multiplies in TensorFloat-32, which keeps three digits.
    np.testing.assert_allclose(reload(on_cpu, "cuda").predict(runs), on_cpu.predict(runs), atol=5e-3)
    np.testing.assert_allclose(on_gpu.hidden_states(runs[0]), reload(on_gpu).hidden_states(runs[0]), atol=1e-2)
    if causal:
        stream = on_gpu.stream()
        np.testing.assert_allclose([stream.step(v) for v in runs[0].values], on_gpu.predict(runs)[0], atol=5e-3)
