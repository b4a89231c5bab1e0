"""Many threads read people, and one at a time has its tensors on the GPU, whose memory may hold no more."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

_GPU = threading.Lock()


def taking_turn(device: str) -> AbstractContextManager[Any]:
    return nullcontext() if device == "cpu" else _GPU
