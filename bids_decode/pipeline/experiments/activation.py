"""The runs' activation maps, pooled over people and held against each person's own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from bids_decode.evaluation.explanation import explain_variance, measure_agreement
from bids_decode.evaluation.scoring import Outcome, Tables
from bids_decode.events import REST, qualify
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.signals.activation import MEAN_OF_STATES


@dataclass(frozen=True)
class Activation:
    """The training runs' maps. A map is zero where its run has no data, and does not count there.

    sums : by state and fold, (2, n_locations) sums of the maps and numbers of runs
    """

    experiment: Experiment
    baseline: str
    sums: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)

    @property
    def states(self) -> list[str]:
        return [state for state in self.experiment.task.states or () if state in self.sums]

    def average(self, state: str, *, without_fold: int | None = None) -> np.ndarray:
        total = np.zeros((2, self.experiment.basis.space.n_locations), np.float32)
        for fold, own in self.sums[state].items():
            total += own * (fold != without_fold)
        return total[0] / total[1].clip(min=1)

    def read(self, name: str) -> dict[str, np.ndarray]:
        """A run's map of each state."""
        signals, states = self.experiment.signals[name], self.experiment.task.states or []
        if signals.activation is None:
            return {}
        record = signals.activation.read()
        files = [signals.activation.path.with_name(file) for file in record["Files"] if not file.endswith(".json")]
        stored = zip(record["LabelMap"], self.experiment.basis.space.read(files), strict=True)
        maps = {qualify(label, signals.run.run.task, states): values for label, values in stored if values.any()}
        if record["Baseline"] != self.baseline:
            mean = np.mean(list(maps.values()), axis=0) if maps else 0
            maps = {state: values - mean for state, values in maps.items()}
        return {state: values for state, values in maps.items() if state in states}


def pool_activation(experiment: Experiment) -> Activation | None:
    """If one run has no rest to compare with, all are compared with the mean of their states."""
    baselines = {own.activation.read()["Baseline"] for own in experiment.signals.values() if own.activation}
    pooled = Activation(experiment, MEAN_OF_STATES if MEAN_OF_STATES in baselines else REST)
    for name in sorted(experiment.task.trained):
        fold = experiment.folds.fold[name]
        for state, values in pooled.read(name).items():
            by_fold = pooled.sums.setdefault(state, {})
            by_fold[fold] = by_fold.get(fold, 0) + np.array([values, values != 0], np.float32)
    return pooled if pooled.sums else None


def compare_activation(
    pooled: Activation, scored: Sequence[Outcome], top_maps: np.ndarray | None, tables: Tables
) -> None:
    """Each person's maps against the mean of their training group, and against the (n_top, n_locations) top maps."""
    similarity, shares = defaultdict(list), defaultdict(list)
    average, compared = cache(pooled.average), [] if pooled.experiment.is_applied else pooled.states
    for outcome in scored:
        maps = pooled.read(outcome.run)
        for state in [state for state in compared if state in maps]:
            pair = np.array([maps[state], average(state, without_fold=outcome.fold)])
            similarity[f"sub-{outcome.participant}"].append(measure_agreement(pair[:, pair.all(axis=0)]))
        if top_maps is not None and maps:
            values = np.array(list(maps.values()))
            covered = values.any(axis=0)
            for state, share in zip(maps, explain_variance(top_maps.T[covered], values.T[covered]), strict=True):
                shares[state].append(share)
    people, states = tables["participants"], tables["states"]
    means = {person: pd.Series(own).mean() for person, own in similarity.items()}
    people["activation_similarity"] = people["participant_id"].map(means).astype(float)
    if shares:
        by_state = [pd.Series(shares[state], dtype=float) for state in states["state"]]
        states["activation_r2"] = [own.mean() for own in by_state]
        states["activation_r2_sd"] = [own.std() for own in by_state]
