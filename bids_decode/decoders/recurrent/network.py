"""The recurrent network, and how it is run on whole runs and on single frames."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from bids_decode.samples import Samples, group_alike

FRAMES_IN_A_PASS = 8000  # more would not stay in the cache
FIRST_TAP = 0.3  # the filter starts by passing this share of the present frame's scores, and no other frame's


class Network(nn.Module):
    """Recurrent layers and a linear head: (batch, n_frames, n_inputs) to (batch, n_frames, n_outputs).

    With `n_taps`, the first n_outputs inputs are linear scores of the states. They also bypass the cells,
    through one filter over time that all states share, so that the cells need only learn corrections.
    """

    def __init__(
        self,
        *,
        n_inputs: int,
        n_outputs: int,
        cell: str,
        n_layers: int,
        hidden_size: int,
        bidirectional: bool,
        n_taps: int = 0,
    ) -> None:
        super().__init__()
        sizes = {"n_inputs": n_inputs, "n_outputs": n_outputs, "n_layers": n_layers, "hidden_size": hidden_size}
        self.shape: dict[str, Any] = {**sizes, "cell": cell, "bidirectional": bidirectional, "n_taps": n_taps}
        kind = nn.GRU if cell == "gru" else nn.LSTM
        self.cells = kind(n_inputs, hidden_size, n_layers, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(hidden_size * (1 + bidirectional), n_outputs)
        self.n_ahead = n_taps // 2 if bidirectional else 0
        self.taps = nn.Parameter(FIRST_TAP * torch.eye(n_taps)[-1 - self.n_ahead]) if n_taps else None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.head(self.cells(inputs)[0])
        if self.taps is None:
            return outputs
        padding = (0, 0, len(self.taps) - 1 - self.n_ahead, self.n_ahead)
        scores = nn.functional.pad(inputs[..., : self.head.out_features], padding)
        return outputs + scores.unfold(1, len(self.taps), 1) @ self.taps


@torch.no_grad()
def apply_network(network: Network, runs: Sequence[Samples]) -> list[np.ndarray]:
    """(n_frames, n_outputs) for each run, whose values are the network's inputs."""
    outputs: dict[int, np.ndarray] = {}
    for indices in group_alike(runs, most_frames=FRAMES_IN_A_PASS):
        inputs = torch.from_numpy(np.stack([runs[index].values[:] for index in indices]))
        outputs.update(zip(indices, network(inputs.to(network.head.weight.device)).cpu().numpy(), strict=True))
    return [outputs[index] for index in range(len(runs))]


def make_stepper(network: Network) -> Callable[[np.ndarray], np.ndarray]:
    """A function from the next frame's inputs to its outputs, on the CPU, for a network that reads forwards."""
    network = copy.deepcopy(network).cpu().requires_grad_(False)
    # Calling the cells directly takes a third of the time that the layers take on a single frame.
    layers, is_gru = network.cells.all_weights, isinstance(network.cells, nn.GRU)
    hidden, memory = ([torch.zeros(1, network.cells.hidden_size) for _ in layers] for _ in range(2))
    weight, bias = network.head.weight.numpy(), network.head.bias.numpy()
    taps = np.zeros(1, np.float32) if network.taps is None else network.taps.numpy()
    recent = np.zeros((len(taps), len(bias)), np.float32)

    def step(inputs: np.ndarray) -> np.ndarray:
        below = torch.from_numpy(inputs[None])
        for n, weights in enumerate(layers):
            if is_gru:
                hidden[n] = torch.gru_cell(below, hidden[n], *weights)
            else:
                hidden[n], memory[n] = torch.lstm_cell(below, (hidden[n], memory[n]), *weights)
            below = hidden[n]
        if network.taps is not None:
            recent[:-1], recent[-1] = recent[1:], inputs[: len(bias)]
        return weight @ below.numpy()[0] + bias + taps @ recent

    return step
