"""Many threads read people, and one at a time has its tensors on the GPU, whose memory may hold no more."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

_GPU = threading.Lock()


def taking_turn(device: str | torch.device) -> AbstractContextManager[Any]:
    return nullcontext() if str(device) == "cpu" else _GPU
