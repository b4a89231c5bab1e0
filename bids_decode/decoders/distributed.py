"""Several processes that train one network, as torchrun starts them. Without torchrun there is one."""

import atexit
import os
from datetime import timedelta

import torch
from torch import distributed

from bids_decode.errors import UsageError

# The other processes wait while the leader prepares data or writes results, which can take hours.
LONGEST_WAIT = timedelta(days=2)


def join_group(device: str) -> str:
    """Join the processes named in torchrun's environment, if any, and return this one's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return device
    backend = "gloo"
    if device.startswith("cuda"):
        index = int(os.environ["LOCAL_RANK"])
        if index >= torch.cuda.device_count():
            raise UsageError(
                f"torchrun started more processes on this node than its {torch.cuda.device_count()} GPUs. "
                "Set --nproc-per-node to the number of GPUs."
            )
        device, backend = f"cuda:{index}", "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        distributed.init_process_group(backend, timeout=LONGEST_WAIT)
        atexit.register(distributed.destroy_process_group)
    return device


def count_processes() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def own_rank() -> int:
    return distributed.get_rank() if count_processes() > 1 else 0


def is_leader() -> bool:
    """Whether this is the one process that writes files."""
    return own_rank() == 0


def gather(value: float) -> list[float]:
    """Every process's `value`, in order of rank."""
    values = torch.zeros(count_processes(), dtype=torch.float64)
    values[own_rank()] = value
    if count_processes() > 1:
        distributed.all_reduce(values)
    return values.tolist()
