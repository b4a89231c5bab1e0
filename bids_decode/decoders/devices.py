"""Keeping a device busy: precision, batches that arrive ahead of time, and batches that fit."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import nn

Batch = tuple[torch.Tensor, torch.Tensor]

# Gradients, cuDNN's workspace and waiting batches come on top of what the backward pass keeps.
MEMORY_HEADROOM = 2.5


def is_gpu(device: str) -> bool:
    return torch.device(device).type == "cuda"


def half_precision(device: str, *, enabled: bool = True) -> torch.autocast:
    """Mixed precision on a GPU. Not bfloat16: its steps of 0.8% would swallow a BOLD change of 1%."""
    return torch.autocast("cuda", torch.float16, enabled=enabled and is_gpu(device))


def stream_batches(
    draw_batch: Callable[[int], Batch], steps: range, *, device: str, n_threads: int
) -> Generator[Batch, None, None]:
    """Each step's batch on `device`, in order. With `n_threads`, that many are drawn ahead of time."""
    if not n_threads:
        for step in steps:
            inputs, targets = draw_batch(step)
            yield inputs.to(device), targets.to(device)
        return
    copying = torch.cuda.Stream(device) if is_gpu(device) else None
    computing = torch.cuda.current_stream(device) if is_gpu(device) else None

    def fetch(step: int) -> Batch:
        # A stream of its own lets the copy overlap the step before. It is complete when `to` returns.
        with torch.cuda.stream(copying):
            inputs, targets = (tensor.to(device) for tensor in draw_batch(step))
        if computing is not None:
            inputs.record_stream(computing)
            targets.record_stream(computing)
        return inputs, targets

    def set_device() -> None:
        # A new thread starts on the first GPU, and would take memory there when it pins a batch.
        if copying is not None:
            torch.cuda.set_device(copying.device)

    with ThreadPoolExecutor(n_threads, initializer=set_device) as pool:
        waiting: deque[Future[Batch]] = deque()
        for step in steps:
            waiting.append(pool.submit(fetch, step))
            if len(waiting) > n_threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def count_fitting(network: nn.Module, example: torch.Tensor, *, n_bytes: int) -> int:
    """How many inputs like `example`, a batch of one, `network` can train on within `n_bytes`."""
    kept: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    network.eval()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x), half_precision(str(example.device)):
        network(example)
    return int(n_bytes / MEMORY_HEADROOM / sum(kept.values()))
