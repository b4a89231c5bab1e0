"""Training a network on examples, in the way that suits the device."""

import math

import torch
from torch.nn import functional

from bids_decode.decoders import distributed
from bids_decode.decoders.attention import recipes
from bids_decode.decoders.attention.clips import split_evenly, spread
from bids_decode.decoders.attention.examples import Examples
from bids_decode.decoders.attention.network import Network
from bids_decode.decoders.devices import count_fitting, half_precision, is_gpu, stream_batches
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.training import Acceleration, History, Schedule, train

MOST_VALIDATION_FRAMES = 512
MOST_READERS = 8
# Input values in a whole fit, above which compiling saves more time than it takes.
WORTH_COMPILING = 1e12
AMPERE = (8, 0)  # the oldest kind of GPU that Triton supports


def choose_batch_size(network: Network, plan: Plan) -> int:
    """Clips in a step over all processes. Each gets the same number, and two at least for batch norm."""
    n_processes = distributed.count_processes()
    own = math.ceil((plan.attention.batch_size or recipes.BATCH_SIZES[plan.recipe]) / n_processes)
    if plan.attention.batch_size is None and is_gpu(plan.device):
        example = torch.ones(1, network.sizes.n_samples, *network.sizes.grid, device=plan.device)
        # All of the memory, not what is free now, so that a resumed fit chooses the same.
        n_bytes = torch.cuda.get_device_properties(plan.device).total_memory
        own = int(min(own, *distributed.gather(count_fitting(network, example, n_bytes=n_bytes))))
    return max(own, 2) * n_processes


def choose_acceleration(n_values: float, device: str) -> Acceleration:
    """For a fit that passes `n_values` input values through the network."""
    if not is_gpu(device):
        return Acceleration(shared=True)
    return Acceleration(
        mixed_precision=True,
        compiled=n_values > WORTH_COMPILING and torch.cuda.get_device_capability(device) >= AMPERE,
        n_threads=min(MOST_READERS, torch.get_num_threads()),
        shared=True,
    )


def fit_network(network: Network, training: Examples, validation: Examples | None, plan: Plan) -> tuple[History, str]:
    """Train `network` in place. Return the history, and words that say how it was trained."""
    batch_size, sizes = choose_batch_size(network, plan), network.sizes
    schedule = recipes.choose_schedule(training, batch_size, plan)
    n_values = schedule.n_steps * batch_size * sizes.n_samples * math.prod(sizes.grid)
    acceleration = choose_acceleration(n_values, plan.device)
    rank, n_processes = distributed.own_rank(), distributed.count_processes()
    smoothing = 0.0 if plan.recipe == "paper" else recipes.LABEL_SMOOTHING

    def draw_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
        positions = range(step * batch_size + rank, (step + 1) * batch_size, n_processes)
        return training.draw(positions, seed=plan.seed)

    def loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if plan.n_states is None:
            return functional.mse_loss(outputs[:, 0], targets)
        return functional.cross_entropy(outputs, targets.long(), label_smoothing=smoothing)

    def validate() -> float:
        assert validation is not None
        instances = validation.instances
        if plan.recipe != "paper":
            instances = spread(instances, MOST_VALIDATION_FRAMES)
        parts = list(split_evenly(instances[rank::n_processes], batch_size // n_processes))
        batches = stream_batches(
            lambda index: validation.read_middles(parts[index]),
            range(len(parts)),
            device=plan.device,
            n_threads=acceleration.n_threads,
        )
        with half_precision(plan.device):
            total = sum(loss(network(clips), targets).item() * len(clips) for clips, targets in batches)
        return total / len(instances)

    history = train(
        network,
        draw_batch=draw_batch,
        loss=loss,
        validate=validate if validation else None,
        schedule=schedule,
        plan=plan,
        acceleration=acceleration,
    )
    return history, _describe(history, len(training.instances), batch_size, schedule, plan)


def _describe(history: History, n_instances: int, batch_size: int, schedule: Schedule, plan: Plan) -> str:
    if plan.recipe == "paper":
        source = f"random windows of {n_instances:,} {'blocks' if plan.n_states else 'runs'}"
        optimiser = f"Adam at {schedule.learning_rate:g}, divided by 5 after a plateau of 15 epochs"
    else:
        source = f"{n_instances:,} clips{', half of them from reordered runs,' if plan.n_states else ''}"
        optimiser = f"one-cycle AdamW peaking at {schedule.learning_rate:g}"
    text = f"on {source} for {schedule.n_steps:,} steps of {batch_size} clips ({optimiser})"
    if is_gpu(plan.device):
        text += ", in mixed precision"
    if distributed.count_processes() > 1:
        text += f", over {distributed.count_processes()} processes"
    if "validation_loss" not in history[-1]:
        return f"{text}; the last weights were kept."
    best = min(history, key=lambda row: row["validation_loss"])
    return f"{text}; the weights of step {best['step']:,} had the lowest validation loss and were kept."
