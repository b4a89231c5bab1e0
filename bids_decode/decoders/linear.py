"""The linear baseline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import softmax

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence import connectivity
from bids_decode.decoders.sequence.discriminant import fit_discriminant
from bids_decode.decoders.sequence.model import Advance, SequenceModel
from bids_decode.decoders.sequence.whitening import fit_components
from bids_decode.decoders.units import keep_informative
from bids_decode.samples import Samples


class LinearModel(SequenceModel):
    """Discriminant analysis of single frames, or for a trait ridge regression on each run's covariance."""

    @classmethod
    def fit(cls, runs: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        runs = keep_informative(runs, plan)
        model = cls._unfitted(runs, plan)
        runs = [model._narrow(run) for run in runs]
        if plan.n_states is None:
            basis = fit_components(runs)["basis"]
            arrays = {"basis": basis} | connectivity.fit_ridge([replace(r, values=r.values[:] @ basis) for r in runs])
            method = f"The trait was estimated by {connectivity.METHOD}"
        else:
            linear = fit_discriminant(runs, plan.n_states, seed=plan.seed)
            arrays = {"weights": linear.weights, "bias": linear.bias + linear.prior}
            method = f"Single frames were classified by a linear discriminant with shrinkage {linear.shrinkage:g}"
        model.arrays |= arrays
        model.config["summary"] = f"{method}. The input was {model._describe_features()}."
        return model

    def predict(self, runs: Sequence[Samples]) -> list[np.ndarray]:
        return [self._decode(run) for run in runs]

    def _start_run(self, tr: float | None) -> Advance:
        """Single frames mean the same at any TR."""
        return lambda values, usable: self._classify(values)

    def _decode(self, run: Samples) -> np.ndarray:
        values = self._narrow(run).values[:]
        if self.config["n_states"] is not None:
            return self._classify(values)
        estimate = connectivity.estimate_trait(self.arrays, values @ self.arrays["basis"], run.usable)
        return np.tile(np.float32(estimate), (len(values), 1))

    def _classify(self, values: np.ndarray) -> np.ndarray:
        return softmax(values @ self.arrays["weights"] + self.arrays["bias"], axis=-1)
