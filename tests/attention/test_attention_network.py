import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.attention_plain import PlainNetwork
from bids_decode.decoders.attention.grid import choose_pooling
from bids_decode.decoders.attention.maps import enlarge
from bids_decode.decoders.attention.network import Architecture, Network, Stem4d
from bids_decode.decoders.attention.transfer import transfer_weights
from bids_decode.decoders.devices import MEMORY_HEADROOM, count_fitting
from bids_decode.settings.attention import AttentionOptions

SMALL = {"widths": (4, 8), "n_blocks": 1, "n_readouts": 5, "relative": False}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_paper_network_has_the_papers_size():
    network = Network(Architecture(grid=(80, 96, 88), n_outputs=7))
    assert [count(stage) for stage in network.stages] == [169_760, 487_744, 1_283_968, 5_132_032]
    assert count(network) == 7_074_659


def convolve_4d(clips, weight, bias):
    """out[f, s, x, y, z] = b[f] + sum of w[f, t, i, j, k] in[2s + t, 2x + i - 1, 2y + j - 1, 2z + k - 1]."""
    n_filters, n_taps = weight.shape[:2]
    padded = functional.pad(clips, (1, 1) * 3)
    lengths = [clips.shape[1] - n_taps + 1, *clips.shape[2:]]
    out = bias.view(n_filters, 1, 1, 1, 1)
    for tap in itertools.product(range(n_taps), range(3), range(3), range(3)):
        window = [slice(start, start + length, 2) for start, length in zip(tap, lengths, strict=True)]
        out = out + weight[:, *tap].view(n_filters, 1, 1, 1, 1) * padded[:, None, *window]
    return out.flatten(1, 2)


@pytest.mark.parametrize(
    ("n_frames", "n_taps", "grid"), [(15, 3, (6, 7, 5)), (7, 5, (5, 4, 1)), (8, 2, (1, 4, 3)), (8, 3, (3, 1, 4))]
)
def test_stem_is_the_4d_convolution_in_values_and_gradients(n_frames, n_taps, grid):
    torch.manual_seed(0)
    stem = Stem4d(Architecture(grid=grid, n_outputs=2, n_samples=n_frames, temporal_kernel=n_taps)).double()
    clips = torch.randn(2, n_frames, *grid, dtype=torch.float64, requires_grad=True)
    newest = clips[:, (n_frames - n_taps) % 2 :]
    ours, direct = stem(clips), convolve_4d(newest, stem.weight.unflatten(2, (3, 3, 3)), stem.bias.sum(1))
    torch.testing.assert_close(ours, direct)
    probe, leaves = torch.randn_like(direct), [clips, stem.weight, stem.bias]
    torch.testing.assert_close(*(torch.autograd.grad(out, leaves, probe) for out in (ours, direct)))


def test_whole_network_equals_the_plain_transcription():
    torch.manual_seed(0)
    grid = (18, 10, 7)
    ours, plain = Network(Architecture(grid=grid, n_outputs=7)), PlainNetwork(7)
    with torch.no_grad():
        ours.stem.weight.copy_(torch.cat([tap.weight.flatten(2) for tap in plain.stem.taps], dim=1))
        ours.stem.bias.copy_(torch.stack([tap.bias for tap in plain.stem.taps], dim=1))
        for mine, theirs in zip(list(ours.parameters())[2:], list(plain.parameters())[6:], strict=True):
            mine.copy_(theirs)
    clips = torch.rand(3, 15, *grid, dtype=torch.float64) * (torch.rand(grid) > 0.3) * 900
    results = []
    for network in (ours.double(), plain.double()):
        torch.manual_seed(1)
        logits = network(clips)
        logits.square().sum().backward()
        results.append([logits, [parameter.grad for parameter in network.stages.parameters()]])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("grid", [(1, 1, 1), (9, 5, 1), (3, 10, 7)])
@pytest.mark.parametrize("variant", [{}, {"attention": False}, {"stem": "3d"}, {"temporal_kernel": 7}])
def test_every_variant_trains_all_its_weights_on_any_grid(grid, variant):
    network = Network(Architecture(grid=grid, n_outputs=3, n_samples=11, widths=(2, 2, 2, 2), **variant))
    logits = network(torch.rand(2, 11, *grid))
    logits.sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_an_empty_clip_is_not_divided_by_zero():
    network = Network(Architecture(grid=(4, 4, 4), n_outputs=2, widths=(2,))).eval()
    assert network(torch.zeros(1, 15, 4, 4, 4)).isfinite().all()


@pytest.mark.parametrize("stem", ["4d", "3d"])
def test_transfer_keeps_all_but_the_head_and_follows_the_input(stem):
    source = Network(Architecture(grid=(8, 8, 8), n_outputs=3, stem=stem, **SMALL))
    same = Network(source.sizes)
    transfer_weights(source, same)
    differing = [key for key, value in source.state_dict().items() if not value.equal(same.state_dict()[key])]
    assert differing == ["head.weight", "head.bias"]
    other = Network(Architecture(grid=(16, 5, 1), n_outputs=2, n_samples=7, stem=stem, **SMALL))
    transfer_weights(source, other)
    assert other.stages[1].entry.first[0].weight.equal(source.stages[1].entry.first[0].weight)
    assert other(torch.randn(2, 7, 16, 5, 1)).shape == (2, 2)


@pytest.mark.parametrize("n_halvings", [0, 1, 2, 3])
def test_enlarge_puts_a_cell_where_its_convolutions_are_centred(n_halvings):
    shape = (25, 18, 1)
    centres = torch.tensor(np.indices(shape), dtype=torch.float32)[:, None]
    middle_tap = functional.pad(torch.ones(1, 1, 1, 1, 1), (1, 1) * 3)
    for _ in range(n_halvings):
        centres = functional.conv3d(centres, middle_tap, stride=2, padding=1)
    expected = np.minimum(np.indices(shape), centres.amax((2, 3, 4), keepdim=True)[:, 0].numpy())
    np.testing.assert_allclose(enlarge(centres[:, 0].numpy(), n_halvings, shape), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "sizes", "recipe", "voxel_size", "expected"),
    [
        ((73, 90, 76), (2, 2, 2), "default", None, (4, 4, 4)),
        ((73, 90, 76), (2, 2, 2), "paper", None, (1, 1, 1)),
        ((73, 90, 76), (2, 2, 2), "paper", 4, (2, 2, 2)),
        ((73, 90, 76), (2, 2, 2), "default", 0, (1, 1, 1)),
        ((70, 90, 25), (2, 2, 6), "default", None, (4, 4, 1)),
        ((37, 19, 1), (3.1, 3.75, 3.75), "default", None, (1, 1, 1)),
        ((200, 200, 1), (1, 1, 1), "default", None, (2, 2, 1)),
    ],
)
def test_pooling(shape, sizes, recipe, voxel_size, expected):
    options = AttentionOptions(voxel_size=voxel_size)
    assert choose_pooling(shape, sizes, recipe=recipe, options=options) == expected


def test_a_fitting_batch_is_counted_from_what_backward_keeps():
    network = torch.nn.Sequential(torch.nn.PReLU(), torch.nn.Tanh())
    kept = 2 * 4 * 10_000  # the input and the output
    assert count_fitting(network, torch.ones(1, 10_000), n_bytes=7.5 * kept * MEMORY_HEADROOM) == 7
