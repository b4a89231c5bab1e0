"""Decoding one frame at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bids_decode.decoders.sequence.features import check_width
from bids_decode.errors import DataError, UsageError


def require_causal(config: dict[str, Any]) -> None:
    if not config["causal"] or config["n_states"] is None:
        raise UsageError("Only a model of states that was trained with --causal can stream. Train one.")


class Stream:
    """One run of a causal model. `advance(values, usable)` takes a frame of the chosen `features`."""

    def __init__(
        self, config: dict[str, Any], features: np.ndarray, advance: Callable[[np.ndarray, bool], np.ndarray]
    ) -> None:
        self._n_features, self._features, self._advance = config["n_features"], features, advance

    def step(self, values: np.ndarray, usable: bool = True) -> np.ndarray:
        """(n_states,) probabilities, given the next (n_features,) cleaned frame."""
        values = np.asarray(values, np.float32)
        check_width(values.shape, self._n_features)
        chosen = values[self._features] if usable else np.zeros(len(self._features), np.float32)
        if not np.isfinite(chosen).all():
            raise DataError("A frame holds values that are not finite. Pass it with usable=False.")
        return self._advance(chosen, usable)
