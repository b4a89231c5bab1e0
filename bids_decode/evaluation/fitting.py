"""A decoder with the baselines that it is held against, all learned from the same runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.base import Model, model_class
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence.features import flatten
from bids_decode.decoders.sequence.model import SequenceModel, Stream
from bids_decode.decoders.temporal.no_task import NoTaskModel, can_learn
from bids_decode.decoders.units import assign_folds
from bids_decode.errors import UsageError
from bids_decode.evaluation.controls import fit_clock, fit_order_clocks
from bids_decode.evaluation.metrics import balanced_accuracy, count_confusion
from bids_decode.evaluation.splits import cross_validate, list_splits
from bids_decode.samples import Samples
from bids_decode.settings.decoders import DECODERS
from bids_decode.stash import select

LONGEST_LAG = 10.0  # seconds
N_LAG_FOLDS = 3
MOST_LAG_RUNS = 60


@dataclass(frozen=True)
class Fit:
    """Traits and trials have no `linear` and no clocks. `lag` is in seconds.

    skips_masked : whether masked frames are cut out of a run, so that their number cannot give a trait away
    no_task : weighs whether a run holds any of the states; `model` itself takes that for granted
    """

    decoder: str
    model: Model
    linear: Model | None
    clock: np.ndarray | None
    order_clocks: dict[str, np.ndarray]
    lag: float
    skips_masked: bool = False
    no_task: NoTaskModel | None = None

    def predict(self, run: Samples, *, no_task: np.ndarray | None = None) -> np.ndarray:
        """(n_frames, n_outputs). Runs go one at a time, so that no result depends on the other runs in a batch.

        no_task : the output of the model of no task, if it is at hand
        """
        if self.no_task:
            no_task = self.no_task.predict([run])[0] if no_task is None else no_task
            return self.no_task.favour_rest(self.model.predict([run])[0], no_task)
        if not self.skips_masked:
            return self.model.predict([run])[0]
        return self.model.predict([run.without_masked()])[0][(run.usable.cumsum() - 1).clip(0)]

    def predict_no_task(self, run: Samples) -> float | None:
        """The probability that the whole run holds none of the states, if this fit can tell."""
        return float(self.no_task.predict([run])[0][-1, 0]) if self.no_task else None

    def stream(self, tr: float) -> Stream:
        """`predict` for one frame after another."""
        if not isinstance(self.model, SequenceModel):
            raise UsageError("This decoder does not stream. Use lstm, linear or forest.")
        stream = self.model.stream(tr)
        return self.no_task.follow(stream, tr) if self.no_task else stream

    def describe(self) -> dict[str, Any]:
        return {
            "decoder": self.decoder,
            "lag": self.lag,
            "skips_masked": self.skips_masked,
            "config": self.model.config,
            "history": list(self.model.history),
            "linear": self.linear.config if self.linear else None,
            "no_task": self.no_task.config if self.no_task else None,
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        models = {"model": self.model, "linear": self.linear, "no_task": self.no_task}
        parts = {part: model.tensors() for part, model in models.items() if model}
        tensors = {f"{part}.{name}": value.clone() for part, own in parts.items() for name, value in own.items()}
        tensors |= {f"clock.{order}": torch.from_numpy(clock) for order, clock in self.order_clocks.items()}
        return tensors | ({} if self.clock is None else {"clock": torch.from_numpy(self.clock)})

    @classmethod
    def restore(cls, about: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        def restore(decoder: str, config: dict[str, Any], prefix: str) -> Model:
            return model_class(decoder).restore(config, select(tensors, prefix), device=device)

        model = restore(about["decoder"], about["config"], "model.")
        linear = restore("linear", about["linear"], "linear.") if about["linear"] else None
        clock = tensors["clock"].numpy() if linear else None
        order_clocks = {order: own.numpy() for order, own in select(tensors, "clock.").items()}
        fit = cls(about["decoder"], model, linear, clock, order_clocks, about["lag"], about.get("skips_masked", False))
        if config := about.get("no_task"):
            return replace(fit, no_task=NoTaskModel.restore(config, select(tensors, "no_task."), device=device))
        return fit


def fit_decoder(
    label_runs: Callable[[float], list[Samples]], plan: Plan, *, lag: float | None, start: Model | None = None
) -> Fit:
    """`label_runs(lag)` gives the training runs. With a `lag` of None it is chosen on them."""
    lag = choose_lag(label_runs, plan) if lag is None else lag
    runs = label_runs(lag)
    if DECODERS[plan.decoder].sample == "trial":
        return Fit(plan.decoder, model_class(plan.decoder).fit(runs, plan), None, None, {}, lag)
    if plan.n_states is None:
        model = model_class(plan.decoder).fit([run.without_masked() for run in runs], plan, start=start)
        return Fit(plan.decoder, model, None, None, {}, lag, skips_masked=True)
    model = model_class(plan.decoder).fit(runs, plan, start=start)
    linear = model if plan.decoder == "linear" else _fit_linear(runs, plan)
    clock = fit_clock([run.labels for run in runs], plan.n_states)
    no_task = None
    if can_learn(runs, plan):
        no_task = NoTaskModel.fit(runs, plan)
        model.config["summary"] += f" {no_task.config['summary']}"
    return Fit(plan.decoder, model, linear, clock, fit_order_clocks(runs, plan.n_states), lag, no_task=no_task)


def _fit_linear(runs: Sequence[Samples], plan: Plan) -> Model:
    baseline = Plan(
        decoder="linear", n_states=plan.n_states, rest=plan.rest, causal=plan.causal, seed=plan.seed, device=plan.device
    )
    return model_class("linear").fit([flatten(run) for run in runs], baseline)


def choose_lag(label_runs: Callable[[float], list[Samples]], plan: Plan) -> float:
    """The lag at which the single-frame linear model does best on training units that it has not seen."""
    n_states, runs = plan.n_states or 0, label_runs(0)
    chosen = np.sort(np.random.default_rng(plan.seed).permutation(len(runs))[:MOST_LAG_RUNS])
    by_unit = assign_folds((runs[index].unit for index in chosen), N_LAG_FOLDS, seed=plan.seed)
    folds = {str(index): by_unit[runs[index].unit] for index in chosen}
    # A single training unit can only be scored on itself.
    splits = [replace(split, train=split.train or split.test) for split in list_splits(folds, folds)]

    def fit(training: list[Samples]) -> Callable[[Samples], np.ndarray]:
        model = _fit_linear(training, plan)
        return lambda run: count_confusion(run.labels, model.predict([flatten(run)])[0].argmax(axis=1), n_states)

    tr, scores = float(np.median([run.tr for run in runs])), {}
    for lag in np.arange(0, LONGEST_LAG + tr / 2, tr * max(1, round(1 / tr))).round(6).tolist():
        labelled = {str(index): run for index, run in enumerate(label_runs(lag))}
        scores[lag] = balanced_accuracy(np.sum(list(cross_validate(labelled, splits, fit).values()), axis=0))
    return max(scores, key=scores.__getitem__)
