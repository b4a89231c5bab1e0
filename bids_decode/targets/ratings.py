"""A number for each trial, such as a rating or a response time. Only its differences within a person count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.decoders.trials.design import TrialRun
from bids_decode.decoders.trials.folds import list_folds
from bids_decode.evaluation import patterns
from bids_decode.evaluation.scoring import Tables, describe_outcomes, group_by
from bids_decode.evaluation.trials import ratings
from bids_decode.evaluation.trials.permutation import list_estimates
from bids_decode.features.trials import canonical_response
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.targets.base import HeldOut, UntrainableError
from bids_decode.targets.trials import Trials


@dataclass(frozen=True, kw_only=True)
class Ratings(Trials):
    """Its `conditions` are those of the trials that have a number."""

    column: str

    @property
    def outputs(self) -> list[str]:
        return [self.column]

    def check_trainable(self) -> None:
        super().check_trainable()
        sides = (
            [run.for_training for run in self.runs if run.name in self.trained],
            [run.for_testing for run in self.tested_runs],
        )
        if not all(any(map(_varies_within_conditions, runs)) for runs in sides):
            raise UntrainableError(
                f"In task {self.task}, {self.column} does not vary within any condition of a run, so predicting it "
                "would only tell conditions or runs apart. Decode the conditions, or merge them with --label-map."
            )
        self.check_stretches()

    def permute(self, runs: Sequence[TrialRun], n_permutations: int, seed: int) -> np.ndarray:
        return ratings.draw_amounts(runs, n_permutations, seed)[0]

    def centre(self, run: TrialRun, estimates: np.ndarray) -> np.ndarray:
        return run.centre(estimates)

    def measure_pattern(self, X: np.ndarray, runs: Sequence[TrialRun]) -> np.ndarray:
        return patterns.measure_slopes(X, np.concatenate([run.centre(run.amounts) for run in runs]))

    def test_pattern(self, X: np.ndarray, runs: Sequence[TrialRun], truths: np.ndarray) -> patterns.Patterns:
        return patterns.slopes_within(X, truths)

    def decode_sets(self, *arguments: Any, device: str) -> Any:
        from bids_decode.evaluation.searchlight import searchlight_amounts

        return searchlight_amounts(*arguments, device=device)

    def name_scores(self, found: Any) -> dict[str, Any]:
        return {"r": found.score}

    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        rows = [(trial.onset, trial.duration, trial.label, trial.value) for trial in run.for_testing.trials]
        table = pd.DataFrame(rows, columns=["onset", "duration", "state", "observed"])
        table = table.round({"onset": 6, "duration": 6})
        return table.assign(observed=table["observed"].where(labels >= 0), predicted=outputs[:, 0]), None

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        outcomes, response, tested = held_out.scored, canonical_response(), self.read_tested(held_out)
        predicted = np.concatenate([own.outputs[tested[own.run].scored, 0] for own in outcomes])
        fold = {own.run: own.fold for own in outcomes}
        trials = self._list_trials(tested, fold).assign(predicted=predicted)
        r = ratings.correlate_within(trials)
        named, assigned = self.assign_trials(held_out)
        runs, controls, test = list(named.values()), {}, None
        if splits := list_folds(runs, assigned, response):
            known = self._list_trials(named, fold)
            for name, own in ratings.predict_by_controls(runs, splits, response).items():
                controls[name] = ratings.correlate_within(known.assign(predicted=own).dropna()).mean()
        how = {"n_permutations": held_out.n_permutations, "seed": held_out.seed}
        if held_out.n_permutations and held_out.has_fixed_predictions:
            test = ratings.permute_fixed(list(tested.values()), predicted, **how)
        elif held_out.n_permutations and splits:
            test = ratings.rank_amounts(runs, list_estimates(runs, response, self.lag), splits, **how)
        scores = {
            "r": r.mean(),
            "r_interval": ratings.find_interval(r.dropna(), len(trials)),
            "n_trials": len(trials),
            **self.describe_checks(held_out, test, controls, r.mean(), 0),
            "conditions": self.conditions,
        }
        sizes = trials["person"].value_counts()
        people = [
            describe_outcomes(own) | {"r": r[label], "n_trials": sizes[label]}
            for label, own in group_by(outcomes, "participant").items()
        ]
        return scores, {"participants": pd.DataFrame(people)}

    def _list_trials(self, runs: dict[str, TrialRun], fold: dict[str, int]) -> pd.DataFrame:
        person = {run.name: run.participant for run in self.runs}
        tables = []
        for name, run in runs.items():
            table = pd.DataFrame({"condition": run.labels, "observed": run.amounts})[run.scored]
            tables.append(table.assign(person=person[name], fold=fold.get(name, -1)))
        return pd.concat(tables, ignore_index=True)


def _varies_within_conditions(run: CheckedRun) -> bool:
    return len({(trial.label, trial.value) for trial in run.trials}) > len({trial.label for trial in run.trials})
