"""What every decoder can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.plan import Plan
from bids_decode.errors import UsageError
from bids_decode.samples import Samples
from bids_decode.settings.declare import spell
from bids_decode.settings.decoders import DECODERS


class Model(ABC):
    """A fitted decoder.

    config : plain JSON values that, with `tensors()`, rebuild it. `config["summary"]` says in a sentence
        or two what was trained and how; the report's methods paragraph quotes it.
    history : rows of `step`, `training_loss` and `validation_loss`; empty where there are no steps
    """

    config: dict[str, Any]
    history: Sequence[dict[str, float]] = ()

    @classmethod
    @abstractmethod
    def fit(cls, runs: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        """Learn from `runs` alone, validation included. `start` is fine-tuned, with a new head."""

    @classmethod
    @abstractmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self: ...

    @classmethod
    def check_start(cls, config: dict[str, Any], plan: Plan) -> None:
        """Refuse, before any work, a `plan` that cannot fine-tune the model with this `config`."""

    @classmethod
    def check_tr(cls, config: dict[str, Any], tr: float) -> None:
        """Refuse, before any work, a TR that the model with this `config` cannot be applied at."""

    @abstractmethod
    def tensors(self) -> dict[str, torch.Tensor]:
        """Every learned value, contiguous and on the CPU."""

    @abstractmethod
    def predict(self, runs: Sequence[Samples]) -> list[np.ndarray]:
        """For each run, (n_frames, n_states) probabilities, or (n_frames, 1) estimates of the trait.

        Labels and targets are never read, and no run's result depends on the others.
        """

    def without_network(self) -> "Model | None":
        """The same pipeline with its neural network left out, if it has one and can do without it."""
        return None


def require_same_layers(options: object, **layers: object) -> None:
    """Refuse `options` that are neither at their default nor as in the `layers` of the model to fine-tune."""
    for name, kept in layers.items():
        if getattr(options, name) not in (kept, getattr(type(options), name)):
            raise UsageError(f"Fine-tuning keeps the layers of the model it starts from. Leave out {spell(name)}.")


def model_class(decoder: str) -> type[Model]:
    """Imports only the decoder that is asked for."""
    return resolve_name(DECODERS[decoder].model)
