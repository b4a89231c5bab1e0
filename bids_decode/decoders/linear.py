"""The linear baseline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bids_decode.decoders.arrays import ArrayModel
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence import connectivity
from bids_decode.decoders.sequence.discriminant import fit_discriminant
from bids_decode.decoders.sequence.features import choose_features, describe_features, narrow, read_features
from bids_decode.decoders.sequence.streaming import Stream, require_causal
from bids_decode.decoders.sequence.validation import keep_informative
from bids_decode.decoders.sequence.whitening import fit_components
from bids_decode.errors import UsageError
from bids_decode.samples import Samples


class LinearModel(ArrayModel):
    """Discriminant analysis of single frames, or for a trait ridge regression on each run's covariance."""

    @classmethod
    def fit(cls, recordings: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        if start is not None:
            raise UsageError("A linear decoder cannot be fine-tuned. Train it afresh, without --fine-tune.")
        runs = keep_informative(recordings, plan)
        config: dict[str, Any] = {
            "n_features": runs[0].values.shape[1],
            "n_states": plan.n_states,
            "causal": plan.causal,
        }
        features = choose_features(runs, plan.n_states)
        runs = narrow(runs, features, config["n_features"])
        if plan.n_states is None:
            connectivity.refuse_causal(plan.causal)
            basis = fit_components(runs)["basis"]
            arrays = {"basis": basis} | connectivity.fit_ridge([replace(r, values=r.values[:] @ basis) for r in runs])
            method = f"The trait was estimated by {connectivity.METHOD}"
        else:
            linear = fit_discriminant(runs, plan.n_states, seed=plan.seed)
            arrays = {"weights": linear.weights, "bias": linear.bias + linear.prior}
            method = f"Single frames were classified by a linear discriminant with shrinkage {linear.shrinkage:g}"
        config["summary"] = f"{method}. The input was {describe_features(features, config)}."
        return cls(config, {"features": features, **arrays})

    def predict(self, recordings: Sequence[Samples]) -> list[np.ndarray]:
        return [self._decode(recording) for recording in recordings]

    def stream(self, tr: float | None = None) -> Stream:
        """Start a run. Single frames mean the same at any TR."""
        require_causal(self.config)
        return Stream(self.config, self.arrays["features"], lambda values, usable: self._classify(values))

    def _decode(self, run: Samples) -> np.ndarray:
        values = read_features(run, self.arrays["features"], self.config["n_features"])
        if self.config["n_states"] is not None:
            return self._classify(values)
        estimate = connectivity.estimate_trait(self.arrays, values @ self.arrays["basis"], run.usable)
        return np.full((len(values), 1), estimate, np.float32)

    def _classify(self, values: np.ndarray) -> np.ndarray:
        return softmax(values @ self.arrays["weights"] + self.arrays["bias"], axis=-1)
