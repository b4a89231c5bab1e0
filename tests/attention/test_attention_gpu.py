from dataclasses import replace

import numpy as np
import pytest
import torch

from bids_decode.decoders.attention.model import AttentionModel
from bids_decode.decoders.attention.network import Architecture, Network
from bids_decode.decoders.devices import half_precision, stream_batches
from bids_decode.decoders.plan import Plan
from bids_decode.settings.attention import AttentionOptions

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]

PLAN = Plan(decoder="attention4d", n_states=3, rest=0, attention=AttentionOptions(max_epochs=8), device="cuda")


def relative_error(found, expected):
    return np.linalg.norm(np.ravel(found) - np.ravel(expected)) / np.linalg.norm(np.ravel(expected))


def test_mixed_precision_agrees_with_the_cpu():
    torch.manual_seed(0)
    network = Network(Architecture(grid=(24, 28, 20), n_outputs=7, dropout=0))
    clips, results = (1 + torch.randn(8, 15, 24, 28, 20)).half(), []
    for device in ("cpu", "cuda"):
        network.to(device).zero_grad()
        with half_precision(device):
            logits = network(clips.to(device)).float()
        logits.square().sum().backward()
        gradient = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
        results.append((logits.detach().cpu().numpy(), gradient.cpu().numpy()))
    (cpu_logits, cpu_gradient), (gpu_logits, gpu_gradient) = results
    assert relative_error(gpu_logits, cpu_logits) < 0.05
    assert np.corrcoef(gpu_gradient, cpu_gradient)[0, 1] > 0.9


@pytest.mark.parametrize(("recipe", "grid"), [("default", (8, 6, 1)), ("paper", (8, 6, 5))])
def test_a_model_from_the_gpu_gives_the_same_on_the_cpu(plant_volumes, recipe, grid):
    runs = plant_volumes(14, grid=grid, offset=20 * (recipe == "paper"))
    on_gpu = AttentionModel.fit(runs[:10], replace(PLAN, recipe=recipe))
    on_cpu = AttentionModel.restore(on_gpu.config, on_gpu.tensors(), device="cpu")
    predicted = on_gpu.predict(runs[10:])
    np.testing.assert_allclose(predicted, on_cpu.predict(runs[10:]), atol=0.02)
    found, expected = on_gpu.explain(runs[10:]), on_cpu.explain(runs[10:])
    assert relative_error(found.attention[0], expected.attention[0]) < 0.01
    assert relative_error(found.attribution, expected.attribution) < 0.2
    if recipe == "default":
        assert np.mean(np.argmax(predicted, axis=2) == [run.labels for run in runs[10:]]) > 0.8


def test_prefetched_batches_arrive_whole_and_in_order():
    def draw(step):
        return torch.full((1 << 22,), step).pin_memory(), torch.tensor([step])

    batches = stream_batches(draw, range(40), device="cuda", n_threads=4)
    seen = torch.stack([torch.stack([inputs.min(), inputs.max(), step[0]]) for inputs, step in batches])
    assert seen.cpu().equal(torch.arange(40)[:, None].expand(40, 3))
