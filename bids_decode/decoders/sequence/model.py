"""What the decoders of signals share: the columns that they read, their storage, and streaming."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.base import Model
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence.features import check_width, choose_features
from bids_decode.errors import DataError, UsageError
from bids_decode.samples import Samples

Advance = Callable[[np.ndarray, bool], np.ndarray]  # from the next frame, and whether it is usable, to probabilities


@dataclass(frozen=True)
class Stream:
    """One run of a causal model. `advance` takes the chosen `features` of a frame."""

    n_features: int
    features: np.ndarray
    advance: Advance

    def step(self, values: np.ndarray, usable: bool = True) -> np.ndarray:
        """(n_states,) probabilities, given the next (n_features,) cleaned frame."""
        values = np.asarray(values, np.float32)
        check_width(values.shape, self.n_features)
        chosen = values[self.features] if usable else np.zeros(len(self.features), np.float32)
        if not np.isfinite(chosen).all():
            raise DataError("A frame holds values that are not finite. Pass it with usable=False.")
        return self.advance(chosen, usable)


class SequenceModel(Model):
    """A decoder whose learned values are named `arrays`. `arrays["features"]` lists the columns that it reads."""

    def __init__(self, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.config, self.arrays = config, arrays

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        return cls(config, {name: tensor.cpu().numpy() for name, tensor in tensors.items()})

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array).contiguous() for name, array in self.arrays.items()}

    def stream(self, tr: float | None = None) -> Stream:
        """Start a run, `tr` seconds a frame. That may be left out if all training runs had one TR."""
        if not self.config["causal"] or self.config["n_states"] is None:
            raise UsageError("Only a model of states that was trained with --causal can stream. Train one.")
        if tr is not None:
            self.check_tr(self.config, tr)
        return Stream(self.config["n_features"], self.arrays["features"], self._start_run(tr))

    @abstractmethod
    def _start_run(self, tr: float | None) -> Advance: ...

    @classmethod
    def _unfitted(cls, runs: Sequence[Samples], plan: Plan) -> Self:
        """A model that knows only which features of `runs` it reads."""
        trs = sorted({float(run.tr) for run in runs})
        config = {"n_features": runs[0].values.shape[1], "n_states": plan.n_states, "causal": plan.causal, "trs": trs}
        return cls(config, {"features": choose_features(runs, plan.n_states)})

    def _narrow(self, run: Samples) -> Samples:
        """The same run, in memory, with the chosen features alone."""
        features, n_features = self.arrays["features"], self.config["n_features"]
        check_width(run.values.shape[1:], n_features)
        values = np.asarray(run.values[:], np.float32)
        return replace(run, values=values if len(features) == n_features else values[:, features])

    def _describe_features(self) -> str:
        """The inputs, in words for a methods paragraph."""
        n_chosen, n_features = len(self.arrays["features"]), self.config["n_features"]
        if n_chosen == n_features:
            return f"{n_chosen} features"
        rule = "evenly spread" if self.config["n_states"] is None else "those that best told the training states apart"
        return f"{n_chosen:,} of {n_features:,} features ({rule})"
