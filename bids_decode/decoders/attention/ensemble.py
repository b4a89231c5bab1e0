"""What the default recipe for states puts around the network: the linear path, and the temporal stage after both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from bids_decode.decoders.attention.linear import LinearPath, fit_linear_path
from bids_decode.decoders.attention.recipes import LABEL_SMOOTHING
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.temporal.stage import TemporalStage, fit_stage, guess_stage
from bids_decode.decoders.temporal.weighing import is_clear
from bids_decode.samples import Samples
from bids_decode.stash import select

NETWORK_WEIGHTS = (0.25, 1.0)  # candidates; the weight stays 0 unless validation clearly prefers one
MOST_VALIDATION_RUNS = 16

Logits = Callable[[Samples], np.ndarray]  # a run to the network's (n_frames, n_states) output


@dataclass(frozen=True)
class Ensemble:
    """A frame's score is the linear one plus `weight` times the network's log likelihood.

    plain : the stage that suits the linear scores alone
    """

    linear: LinearPath
    weight: float
    stage: TemporalStage
    plain: TemporalStage

    @classmethod
    def fit(cls, runs: Sequence[Samples], validation: set[str], logits: Logits, plan: Plan) -> Self:
        """`validation` names the units that the network was not trained on. Without any, it gets no weight."""
        linear, scores = fit_linear_path(runs, plan)
        held_out = [replace(run, values=own) for run, own in zip(runs, scores, strict=True)]
        if not validation:  # a single unit, from which nothing can be held out
            plain = TemporalStage(guess_stage(held_out, linear.arrays["prior"], rest=plan.rest), plan.causal)
            return cls(linear, 0.0, plain, plain)
        plain = TemporalStage(fit_stage(held_out, linear.arrays["prior"], causal=plan.causal), plan.causal)
        ensemble = cls(linear, 0.0, plain, plain)
        judged = [index for index, run in enumerate(runs) if run.unit in validation][:MOST_VALIDATION_RUNS]
        return ensemble._weigh([held_out[i] for i in judged], [ensemble._read(runs[i], logits) for i in judged])

    @classmethod
    def restore(cls, tensors: dict[str, torch.Tensor], *, causal: bool) -> Self:
        linear, stage, plain = (
            {name: tensor.cpu().numpy() for name, tensor in select(tensors, f"{part}.").items()}
            for part in ("linear", "stage", "plain")
        )
        weight = float(tensors["weight"])
        return cls(LinearPath(linear, causal), weight, TemporalStage(stage, causal), TemporalStage(plain, causal))

    def tensors(self) -> dict[str, torch.Tensor]:
        parts = {"linear": self.linear.arrays, "stage": self.stage.arrays, "plain": self.plain.arrays}
        arrays = {f"{part}.{name}": array for part, own in parts.items() for name, array in own.items()}
        return {name: torch.tensor(value).contiguous() for name, value in (arrays | {"weight": [self.weight]}).items()}

    def without_network(self) -> Self:
        return replace(self, weight=0.0, stage=self.plain)

    def predict(self, run: Samples, logits: Logits) -> np.ndarray:
        scores = self.linear.score(run)
        if self.weight:
            scores = scores + self.weight * self._read(run, logits)
        return self.stage.apply(scores, run.usable, run.tr).astype(np.float32)

    def describe(self) -> str:
        if self.weight:
            share = (
                f"The network's log likelihoods were added at a weight of {self.weight:g}, chosen on validation data."
            )
        else:
            share = "The network got no weight in the predictions, as no validation data showed that it improved them."
        return (
            f"{self.linear.describe()} {share} The scores were pooled over time by a hidden semi-Markov model of the "
            "states' durations, which held no information on their order."
        )

    def _read(self, run: Samples, logits: Logits) -> np.ndarray:
        """The network's log likelihoods, of mean zero: its logits less the prior that smoothed labels teach."""
        shares = np.exp(self.linear.arrays["prior"])
        likelihoods = logits(run) - np.log((1 - LABEL_SMOOTHING) * shares + LABEL_SMOOTHING / len(shares))
        return (likelihoods - likelihoods.mean(axis=1, keepdims=True)) * run.usable[:, None]

    def _weigh(self, runs: Sequence[Samples], network: Sequence[np.ndarray]) -> Self:
        """With the weight that is best on `runs`, which hold linear scores, if it is clearly better than none."""
        stages, errors, prior = {}, {}, self.linear.arrays["prior"]
        for weight in (0.0, *NETWORK_WEIGHTS):
            mixed = [replace(run, values=run.values[:] + weight * own) for run, own in zip(runs, network, strict=True)]
            arrays = fit_stage(mixed, prior, causal=self.plain.causal)
            # The lengths of blocks are better known from all runs.
            stages[weight] = self.plain.with_arrays(**arrays | {"blocks": self.plain.arrays["blocks"]})
            errors[weight] = np.concatenate([_measure_brier(stages[weight], run) for run in mixed])
        best = min(NETWORK_WEIGHTS, key=lambda weight: errors[weight].sum())
        if not is_clear(errors[0.0] - errors[best], runs):
            return self
        return replace(self, weight=best, stage=stages[best])


def _measure_brier(stage: TemporalStage, run: Samples) -> np.ndarray:
    """The Brier score of each scored frame."""
    probabilities = stage.apply(run.values[:], run.usable, run.tr)
    return np.square(probabilities - indicate(run.labels, probabilities.shape[1])).sum(axis=1)[run.scored]
