"""The trial decoder in the form that all decoders are trained and stored in."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.base import Model
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.trials import ratings
from bids_decode.decoders.trials.model import TrialModel, fit, predict


class TrialsModel(Model):
    """Its runs are `TrialRun`s, and it predicts a row for each trial."""

    def __init__(self, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.config, self.arrays = config, arrays

    @classmethod
    def fit(cls, runs: Sequence[Any], plan: Plan, *, start: Self | None = None) -> Self:
        assert plan.response
        if plan.n_states is None:
            return cls(**vars(ratings.fit(runs, plan.response, lag=plan.lag)))
        return cls(**vars(fit(runs, plan.n_states, plan.response, lag=plan.lag)))

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        return cls(config, {name: tensor.numpy() for name, tensor in tensors.items()})

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self.arrays.items()}

    def predict(self, runs: Sequence[Any]) -> list[np.ndarray]:
        answer = ratings.predict if "slopes" in self.arrays else predict
        return [answer(TrialModel(self.config, self.arrays), run) for run in runs]
