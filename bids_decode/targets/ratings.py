"""A number for each trial, such as a rating or a response time. Only its differences within a person count."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.decoders.trials.design import TrialRun
from bids_decode.decoders.trials.folds import list_folds
from bids_decode.evaluation import patterns
from bids_decode.evaluation.scoring import Tables, describe_outcomes, group_by, is_near
from bids_decode.evaluation.trials import ratings
from bids_decode.evaluation.trials.permutation import rank_best
from bids_decode.features.trials import canonical_response
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.targets.base import HeldOut, UntrainableError
from bids_decode.targets.trials import Trials


@dataclass(frozen=True, kw_only=True)
class Ratings(Trials):
    """`kinds` are the conditions of the trials that have a number."""

    column: str
    kinds: list[str]

    @property
    def outputs(self) -> list[str]:
        return [self.column]

    @property
    def conditions(self) -> list[str]:
        return self.kinds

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
        table = pd.DataFrame(rows, columns=["onset", "duration", "state", "observed"]).round(
            {"onset": 6, "duration": 6}
        )
        return table.assign(observed=table["observed"].where(labels >= 0), predicted=outputs[:, 0]), None

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        outcomes, response, by_name = held_out.scored, canonical_response(), {run.name: run for run in self.runs}
        tested = {own.run: held_out.read(by_name[own.run].for_testing, self.lag) for own in outcomes}
        predicted = np.concatenate([own.outputs[tested[own.run].scored, 0] for own in outcomes])
        fold = {own.run: own.fold for own in outcomes}
        trials = self._list_trials(tested, fold).assign(predicted=predicted)
        r = ratings.correlate_within(trials)
        named, assigned = self.assign_trials(held_out)
        runs, controls, test = list(named.values()), {}, None
        if can_hold_out := bool(list_folds(runs, assigned, response)):
            for name, own in ratings.predict_by_controls(runs, assigned, response).items():
                controls[name] = ratings.correlate_within(
                    self._list_trials(named, fold).assign(predicted=own).dropna()
                ).mean()
        if held_out.n_permutations and held_out.is_applied:
            amounts, n_ways, n_orders = ratings.draw_amounts(
                list(tested.values()), held_out.n_permutations, held_out.seed
            )
            test = rank_best(
                (amounts @ predicted)[None], n_ways, n_orders, "the covariance of the numbers with the predictions"
            )
        elif held_out.n_permutations and can_hold_out:
            test = ratings.permute_amounts(
                runs, assigned, response, n_permutations=held_out.n_permutations, lag=self.lag, seed=held_out.seed
            )
        scores = {
            "r": r.mean(),
            "r_interval": ratings.find_interval(r.dropna(), len(trials)),
            "n_trials": len(trials),
            "permutation_p": test.p if test else None,
            "permutation": asdict(test) if test else None,
            "controls": controls,
            "rivals": [name for name, own in controls.items() if is_near(own, r.mean(), 0)],
            "design": "blocks" if self.are_blocks else "events",
            "conditions": self.kinds,
            "n_units": len({own.unit for own in outcomes}),
        }
        if outcomes[0].stretches is not None:
            scores |= {"split_by": "time", "n_folds": outcomes[0].stretches.max()}
        sizes = trials["person"].value_counts()
        people = [
            describe_outcomes(own) | {"r": r[label], "n_trials": sizes[label]}
            for label, own in group_by(outcomes, "participant").items()
        ]
        return scores, {"participants": pd.DataFrame(people)}

    def _list_trials(self, runs: dict[str, TrialRun], fold: dict[str, int]) -> pd.DataFrame:
        person = {run.name: run.participant for run in self.runs}
        tables = (
            pd.DataFrame(
                {
                    "person": person[name],
                    "condition": run.labels[run.scored],
                    "observed": run.amounts[run.scored],
                    "fold": fold.get(name, -1),
                }
            )
            for name, run in runs.items()
        )
        return pd.concat(tables, ignore_index=True)


def _varies_within_conditions(run: CheckedRun) -> bool:
    return len({(trial.label, trial.value) for trial in run.trials}) > len({trial.label for trial in run.trials})
