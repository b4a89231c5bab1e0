"""Storage for the decoders that are not neural networks."""

from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.base import Model


class ArrayModel(Model):
    """A decoder whose learned values are named arrays. It runs on the CPU, whatever the device."""

    def __init__(self, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.config, self.arrays = config, arrays

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        return cls(config, {name: tensor.cpu().numpy() for name, tensor in tensors.items()})

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array).contiguous() for name, array in self.arrays.items()}
