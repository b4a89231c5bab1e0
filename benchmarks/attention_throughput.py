"""Clips per second in training, for the CPU and GPU benchmarks."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from benchmarks.attention_plain import PlainNetwork
from bids_decode.decoders.attention.clips import Clip
from bids_decode.decoders.attention.examples import Examples, list_block_instances
from bids_decode.decoders.attention.network import Architecture, Network
from bids_decode.decoders.devices import is_gpu
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.training import Acceleration, Schedule, train
from bids_decode.samples import Samples

PAPER_GRID = (80, 96, 88)


def make_examples(grid: Sequence[int], device: str) -> Examples:
    """Seven blocks of 20 frames of random intensities, in host memory."""
    values = (1 + 0.1 * torch.randn(140, *grid)).half().numpy()
    runs = [Samples(values, np.repeat(np.arange(7), 20), np.ones(140, bool), 0.72, "01")]
    clip = Clip(n_samples=15)
    return Examples(runs, list_block_instances(runs, clip, margin=0), clip, pinned=is_gpu(device))


def time_plain(examples: Examples, *, device: str, batch_size: int, n_warm: int, n_timed: int) -> dict[str, float]:
    """The plain network on one batch that is already on the device, so that it pays nothing for reading."""
    network = PlainNetwork(7).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-4)
    clips, targets = (tensor.to(device).float() for tensor in examples.draw(range(batch_size), seed=0))
    loss, figures = _timed_loss(device, batch_size, n_warm, n_timed)
    for _ in range(n_warm + n_timed + 1):
        optimizer.zero_grad()
        loss(network(clips), targets).backward()
        optimizer.step()
    return figures


def time_ours(
    examples: Examples, acceleration: Acceleration, *, device: str, batch_size: int, n_warm: int, n_timed: int
) -> dict[str, float]:
    """Our network in our training loop, reading every batch from host memory."""
    loss, figures = _timed_loss(device, batch_size, n_warm, n_timed)
    train(
        Network(Architecture(grid=examples.runs[0].values.shape[1:], n_outputs=7)).to(device),
        draw_batch=lambda step: examples.draw(range(step * batch_size, (step + 1) * batch_size), seed=0),
        loss=loss,
        validate=None,
        schedule=Schedule(n_steps=n_warm + n_timed + 1, learning_rate=1e-4, check_every=10**6),
        plan=Plan(decoder="attention4d", n_states=7, device=device),
        acceleration=acceleration,
    )
    return figures


def _timed_loss(
    device: str, batch_size: int, n_warm: int, n_timed: int
) -> tuple[Callable[[torch.Tensor, torch.Tensor], torch.Tensor], dict[str, float]]:
    """A loss that is called once a step, and the figures that it fills in. A CPU is timed in CPU seconds."""
    clock = time.perf_counter if is_gpu(device) else time.process_time
    figures: dict[str, float] = {}
    started, step = clock(), 0

    def loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        nonlocal started, step
        if step in (n_warm, n_warm + n_timed):
            if is_gpu(device):
                torch.cuda.synchronize()
            if step == n_warm:
                figures["warm-up s"], started = clock() - started, clock()
            else:
                figures["clips/s"] = n_timed * batch_size / (clock() - started)
        step += 1
        return functional.cross_entropy(outputs, targets.long())

    return loss, figures
