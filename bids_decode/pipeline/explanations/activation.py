"""The runs' activation maps, pooled over people and compared with each person's own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd

from bids_decode.evaluation.explanation import explain_variance, measure_agreement
from bids_decode.evaluation.scoring import Outcome, Tables
from bids_decode.events import REST, qualify
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.preparation.participants import Participant
from bids_decode.pipeline.preparation.signals import Signals
from bids_decode.resources import run_jobs
from bids_decode.signals.activation import MEAN_OF_STATES


@dataclass(frozen=True)
class Activation:
    """The training runs' maps. A map is zero where its run has no data, and does not count there.

    sums : by state and fold, (2, n_locations) sums of the maps and numbers of runs
    """

    analysis: Analysis
    signals: dict[str, Signals]
    baseline: str
    sums: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)

    @property
    def states(self) -> list[str]:
        return [state for state in self.analysis.target.states or () if state in self.sums]

    def average(self, state: str, *, without_fold: int | None = None) -> np.ndarray:
        total = np.zeros((2, self.analysis.basis.space.n_locations), np.float32)
        for fold, own in self.sums[state].items():
            total += own * (fold != without_fold)
        return total[0] / total[1].clip(min=1)

    def read(self, name: str) -> dict[str, np.ndarray]:
        """A run's map of each state."""
        signals, states = self.signals[name], self.analysis.target.states or []
        if signals.activation is None:
            return {}
        record = signals.activation.read()
        files = [signals.activation.path.with_name(file) for file in record["Files"] if not file.endswith(".json")]
        stored = zip(record["LabelMap"], self.analysis.basis.space.read(files), strict=True)
        maps = {qualify(label, signals.run.run.task, states): values for label, values in stored if values.any()}
        if record["Baseline"] != self.baseline:
            mean = np.mean(list(maps.values()), axis=0) if maps else 0
            maps = {state: values - mean for state, values in maps.items()}
        return {state: values for state, values in maps.items() if state in states}


def pool_activation(analysis: Analysis) -> Activation | None:
    """If one run has no rest to compare with, all are compared with the mean of their states."""
    signals = _fit_at_chosen_lags(analysis) if analysis.target.chooses_lag else analysis.signals
    baselines = {own.activation.read()["Baseline"] for own in signals.values() if own.activation}
    pooled = Activation(analysis, signals, MEAN_OF_STATES if MEAN_OF_STATES in baselines else REST)
    for name in sorted(analysis.target.trained):
        fold = analysis.folds.fold[name]
        for state, values in pooled.read(name).items():
            by_fold = pooled.sums.setdefault(state, {})
            by_fold[fold] = by_fold.get(fold, 0) + np.array([values, values != 0], np.float32)
    return pooled if pooled.sums else None


def _fit_at_chosen_lags(analysis: Analysis) -> dict[str, Signals]:
    """Each run's maps, at the lag that labels its frames. That takes a second pass over the images."""
    lags = {split.fold: analysis.read_lag(split.fold) for split in analysis.folds.splits}
    signals = {
        name: own.with_activation(lags[max(analysis.folds.fold[name], 0)]) for name, own in analysis.signals.items()
    }
    people = [
        replace(person, signals=[signals.get(own.run.name, own) for own in person.signals])
        for person in analysis.people.values()
    ]
    jobs = [(person, analysis.settings, 1) for person in people if not person.is_current]
    run_jobs(Participant.prepare, jobs, analysis.settings.execution, title="Activation")
    return signals


def compare_activation(
    pooled: Activation, scored: Sequence[Outcome], top_maps: np.ndarray | None, tables: Tables
) -> None:
    """Each person's maps against the mean of their training group, and against the (n_top, n_locations) top maps."""
    similarity, shares = defaultdict(list), defaultdict(list)
    average, compared = cache(pooled.average), [] if pooled.analysis.applied else pooled.states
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
