"""How far a fit has come, as named tensors that let it resume."""

import json
import math
from dataclasses import dataclass, field

import torch
from torch import nn

from bids_decode.stash import Tensors, copy_to_cpu, select

_PLAIN = ("name", "step", "history", "best_loss", "n_stale", "n_plateaus")


@dataclass
class Progress:
    """Everything that changes during a fit.

    name : tells this fit from others, whose checkpoints it must not take
    losses : of the steps since the last check
    n_stale : checks since the validation loss last fell
    """

    name: str
    network: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    step: int = 0
    losses: list[torch.Tensor] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    best_loss: float = math.inf
    best_weights: Tensors = field(default_factory=dict)
    n_stale: int = 0
    n_plateaus: int = 0

    def to_tensors(self) -> Tensors:
        notes = {key: getattr(self, key) for key in _PLAIN} | {"scaler": self.scaler.state_dict()}
        groups = {
            "network": self.network.state_dict(),
            "best": self.best_weights,
            **{f"optimizer{index}": state for index, state in self.optimizer.state_dict()["state"].items()},
        }
        tensors = {f"{group}/{key}": value for group in groups for key, value in groups[group].items()}
        tensors["losses"] = torch.tensor([loss.item() for loss in self.losses])
        tensors["notes"] = torch.tensor(list(json.dumps(notes).encode()), dtype=torch.uint8)
        return copy_to_cpu(tensors)

    def resume(self, tensors: Tensors, *, device: str) -> None:
        """Continue from `tensors`, if this same fit wrote them."""
        notes = json.loads(bytes(tensors["notes"].tolist()))
        if notes["name"] != self.name:
            return
        for key in _PLAIN:
            setattr(self, key, notes[key])
        self.losses = list(tensors["losses"].to(device))
        self.best_weights = select(tensors, "best/")
        self.network.load_state_dict(select(tensors, "network/"))
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        state = self.optimizer.state_dict()
        for index, parameter in enumerate(self.network.parameters()):
            # The fused optimiser needs its moments laid out in memory as their parameter is.
            if saved := select(tensors, f"optimizer{index}/"):
                state["state"][index] = {
                    key: torch.empty_like(parameter).copy_(value) if value.ndim else value.clone()
                    for key, value in saved.items()
                }
        self.optimizer.load_state_dict(state)
