"""The one training loop of every neural decoder."""

import copy
import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn
from tqdm.auto import tqdm

from bids_decode.decoders import distributed
from bids_decode.decoders.devices import Batch, half_precision, is_gpu, stream_batches
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.progress import Progress
from bids_decode.errors import DataError, UsageError

logger = logging.getLogger(__name__)

Forward = Callable[[torch.Tensor], torch.Tensor]
History = list[dict[str, float]]
SECONDS_BETWEEN_CHECKPOINTS = 60.0
WARM_UP_SHARE = 0.1  # of the steps of a one-cycle schedule


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """`decay_after` counts steps for "steps" and stale checks for "plateau"; `patience` counts checks."""

    n_steps: int
    learning_rate: float
    check_every: int
    decay: Literal["one-cycle", "steps", "plateau"] = "one-cycle"
    decay_after: int = 0
    decay_factor: float = 0.1
    weight_decay: float = 0.0
    max_gradient_norm: float | None = None
    patience: int | None = None


@dataclass(frozen=True, kw_only=True)
class Acceleration:
    """Ways to run a large network faster; a small one is better off without them.

    n_threads : threads that draw batches ahead, so `draw_batch` must not use torch's random numbers
    shared : under torchrun, `draw_batch` gives this process's part of a batch and `validate` its part of
        the loss. Otherwise every process does the whole fit.
    """

    mixed_precision: bool = False
    compiled: bool = False
    n_threads: int = 0
    shared: bool = False


PLAIN = Acceleration()


def train(
    network: nn.Module,
    *,
    draw_batch: Callable[[int], Batch],
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    validate: Callable[[], float] | None,
    schedule: Schedule,
    plan: Plan,
    acceleration: Acceleration = PLAIN,
) -> History:
    """Fit `network`, which is on `plan.device`, and leave it at its lowest validation loss, in eval mode.

    `draw_batch(step)` gives inputs and targets that depend on the step alone, so a fit can resume from
    `plan.checkpoints`. Dropout and noise follow from the state of torch's generator at the call.
    """
    shared = acceleration.shared and distributed.count_processes() > 1
    seed = int(torch.randint(2**31, ()))
    optimizer = torch.optim.AdamW(
        network.parameters(), lr=schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    scaler = torch.amp.GradScaler(enabled=acceleration.mixed_precision and is_gpu(plan.device))
    progress = Progress(f"{schedule} from seed {seed}", network, optimizer, scaler)
    _resume(progress, plan, shared=shared)
    forward: Forward = network
    if shared:
        forward = nn.parallel.DistributedDataParallel(network)
    if acceleration.compiled:
        forward = _compile(forward)
    generators = [torch.default_generator]
    if is_gpu(plan.device):
        generators.append(torch.cuda.default_generators[torch.empty(0, device=plan.device).get_device()])
    rank = distributed.own_rank() if shared else 0
    steps = range(progress.step, schedule.n_steps)
    batches = stream_batches(draw_batch, steps, device=plan.device, n_threads=acceleration.n_threads)
    precision = half_precision(plan.device, enabled=acceleration.mixed_precision)
    saved_at = time.monotonic()
    network.train()
    with closing(batches):
        for step in tqdm(steps, desc="training", leave=False, disable=True if rank else None, delay=2):
            # Seeding each step spares a checkpoint the generators of every process.
            for generator in generators:
                generator.manual_seed(seed + step + rank * schedule.n_steps)
            inputs, targets = next(batches)
            with precision:
                value = loss(forward(inputs), targets)
            _descend(progress, value, schedule)
            if progress.step % schedule.check_every == 0 or progress.step == schedule.n_steps:
                _check(progress, validate, schedule, shared=shared)
                if progress.n_stale == schedule.patience:
                    break
            due = time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS
            if due and plan.checkpoints is not None and distributed.is_leader():
                plan.checkpoints.save(progress.to_tensors())
                saved_at = time.monotonic()
    if progress.best_weights:
        network.load_state_dict(progress.best_weights)
    optimizer.zero_grad()
    network.eval()
    return progress.history


def _compile(plain: Forward) -> Forward:
    """torch compiles at the first call, and only then finds out whether it has a compiler, Python.h and Triton."""
    chosen = torch.compile(plain, dynamic=False)

    def forward(inputs: torch.Tensor) -> torch.Tensor:
        nonlocal chosen
        try:
            return chosen(inputs)
        except Exception as error:  # of many kinds; one that is not the compiler's comes again below
            if chosen is plain:
                raise
            logger.warning("Training goes on uncompiled, as torch.compile failed: %s", str(error).partition("\n")[0])
            chosen = plain
            return plain(inputs)

    return forward


def _resume(progress: Progress, plan: Plan, *, shared: bool) -> None:
    if plan.checkpoints is not None and (saved := plan.checkpoints.load()):
        progress.resume(saved, device=plan.device)
    if shared and len(set(distributed.gather(progress.step))) > 1:
        raise UsageError("The processes found different checkpoints. Use folders that all nodes share.")
    if progress.step:
        logger.info("Resuming training after step %d", progress.step)


def _descend(progress: Progress, loss: torch.Tensor, schedule: Schedule) -> None:
    optimizer, scaler = progress.optimizer, progress.scaler
    optimizer.param_groups[0]["lr"] = _learning_rate(schedule, progress.step, progress.n_plateaus)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    if schedule.max_gradient_norm:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(progress.network.parameters(), schedule.max_gradient_norm)
    scaler.step(optimizer)
    scaler.update()
    progress.losses.append(loss.detach())
    progress.step += 1


def _check(progress: Progress, validate: Callable[[], float] | None, schedule: Schedule, *, shared: bool) -> None:
    """Add a row to the history, and keep the weights if they are the best so far."""
    network = progress.network
    losses = {"training_loss": torch.stack(progress.losses).mean().item()}
    progress.losses.clear()
    if shared:
        # Each process gathers batch-norm statistics from its own clips; afterwards all hold the leader's.
        for buffer in network.buffers():
            torch.distributed.broadcast(buffer, 0)
        losses["training_loss"] /= distributed.count_processes()
    if validate is not None:
        network.eval()
        with torch.no_grad():
            losses["validation_loss"] = validate()
        network.train()
    if shared:
        losses = {key: sum(distributed.gather(part)) for key, part in losses.items()}
    if not math.isfinite(losses["training_loss"]):
        raise DataError(
            f"The training loss is not finite at step {progress.step}. Look for extreme values in the data."
        )
    progress.history.append({"step": progress.step, **losses})
    if validate is None:
        return
    progress.n_stale += 1
    if losses["validation_loss"] < progress.best_loss:
        progress.best_loss, progress.n_stale = losses["validation_loss"], 0
        progress.best_weights = copy.deepcopy(network.state_dict())
    elif schedule.decay == "plateau" and progress.n_stale % schedule.decay_after == 0:
        progress.n_plateaus += 1


def _learning_rate(schedule: Schedule, step: int, n_plateaus: int) -> float:
    if schedule.decay == "one-cycle":
        progress = (step + 0.5) / schedule.n_steps
        return schedule.learning_rate * min(progress / WARM_UP_SHARE, (1 + math.cos(math.pi * progress)) / 2)
    n_decays = n_plateaus if schedule.decay == "plateau" else step // schedule.decay_after
    return schedule.learning_rate * schedule.decay_factor**n_decays
