"""The condition of each trial, given when it happened. Rest is none of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.decoders.trials import folds
from bids_decode.decoders.trials.design import TrialRun
from bids_decode.evaluation import metrics, patterns
from bids_decode.evaluation.scoring import Outcome, Tables, describe_outcomes, group_by, pool
from bids_decode.evaluation.splits import Split
from bids_decode.evaluation.trials.controls import score_controls
from bids_decode.evaluation.trials.orders import draw_labels
from bids_decode.evaluation.trials.permutation import permute_fixed, run_permutations
from bids_decode.evaluation.trials.scores import score_trials
from bids_decode.features.trials import canonical_response
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.targets.base import HeldOut, UntrainableError
from bids_decode.targets.states import summarise_trials, tabulate_classes
from bids_decode.targets.trials import Trials


@dataclass(frozen=True, kw_only=True)
class Conditions(Trials):
    states: list[str]

    def _count(self, runs: Sequence[CheckedRun]) -> Counter[str]:
        return Counter(trial.label for run in runs for trial in run.trials if trial.label in self.states)

    def check_trainable(self) -> None:
        super().check_trainable()
        trained = self._count([run.for_training for run in self.runs if run.name in self.trained])
        tested = self._count([run.for_testing for run in self.tested_runs])
        source = self.runs[0].run.events[0]
        if len(trained) < 2:
            raise UntrainableError(
                f"Task {self.task} has {'only ' + next(iter(trained)) if trained else 'no condition'} that recurs in "
                f"training and test (see {source}), so there are no conditions to tell apart. Choose another "
                "--label-column, match labels with --label-map, or decode single frames with another --decoder."
            )
        if len(tested.keys() & trained.keys()) < 2:
            raise UntrainableError(
                f"The tested events of task {self.task} have fewer than two of the trained conditions, which are "
                f"{', '.join(trained)}. Match the labels with --label-map."
            )
        if all(len(self._count([run])) < 2 for run in self.runs):
            raise UntrainableError(
                f"No run of task {self.task} has two conditions, and trials are compared within runs."
            )
        self.check_stretches()

    def list_gaps(self, splits: Sequence[Split]) -> list[str]:
        taught = {run.name: self._count([run.for_training]).keys() for run in self.runs}
        lacking = [
            state
            for state in self.states
            if any(all(state not in taught[name] for name in split.train) for split in splits if split.test)
        ]
        note = f"Some fold trains on no trial of {', '.join(lacking)}, which count as errors there."
        return [note] if lacking else []

    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        times = pd.DataFrame(
            [(trial.onset, trial.duration) for trial in run.for_testing.trials], columns=["onset", "duration"]
        )
        confusion = metrics.count_confusion(labels, outputs.argmax(axis=1), len(self.states))
        return times.round(6).join(tabulate_classes(self.states, outputs, labels)), metrics.accuracy(confusion)

    def permute(self, runs: Sequence[TrialRun], n_permutations: int, seed: int) -> np.ndarray:
        return draw_labels(runs, n_permutations, seed)[0]

    def centre(self, run: TrialRun, estimates: np.ndarray) -> np.ndarray:
        """The mean of the run is removed. In cross-decoding, each side has a mean of its own."""
        return replace(run, labels=run.labels.clip(max=0)).centre(estimates)

    def measure_pattern(self, X: np.ndarray, runs: Sequence[TrialRun]) -> np.ndarray:
        labels = np.concatenate([run.labels[run.scored] for run in runs])
        return patterns.measure_pattern(X, labels, _number_runs(runs), n_conditions=len(self.states))

    def test_pattern(self, X: np.ndarray, runs: Sequence[TrialRun], truths: np.ndarray) -> patterns.Patterns:
        return patterns.patterns_within(X, truths, _number_runs(runs), n_conditions=len(self.states))

    def decode_sets(self, *arguments: Any, device: str) -> Any:
        from bids_decode.evaluation.searchlight import searchlight

        return searchlight(*arguments, device=device)

    def name_scores(self, found: Any) -> dict[str, Any]:
        return {"balanced_accuracy": found.chance + found.score, "balanced_chance": found.chance}

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        outcomes, response, tested = held_out.scored, canonical_response(), list(self.read_tested(held_out).values())
        found, (named, assigned) = score_trials(tested, [own.outputs for own in outcomes]), self.assign_trials(held_out)
        runs = list(named.values())
        can_hold_out = bool(folds.list_folds(runs, assigned, response))
        controls = score_controls(runs, assigned, len(self.states), response) if can_hold_out else {}
        test, how = None, {"n_permutations": held_out.n_permutations, "seed": held_out.seed}
        if held_out.n_permutations and held_out.has_fixed_predictions:
            test = permute_fixed(tested, [own.outputs.argmax(axis=1) for own in outcomes], **how)
        elif held_out.n_permutations and can_hold_out:
            test = run_permutations(runs, assigned, response, lag=self.lag, **how)
        scores = summarise_trials(found) | {
            "accuracy": metrics.accuracy(found.confusion),
            "chance": metrics.chance(found.confusion),
            **self.describe_checks(held_out, test, controls, found.balanced_accuracy, found.balanced_chance),
            "recall": dict(zip(self.states, metrics.recall(found.confusion), strict=True)),
        }
        return scores, self._tabulate(outcomes, found.confusion)

    def _tabulate(self, outcomes: Sequence[Outcome], confusion: np.ndarray) -> Tables:
        states = {"state": self.states, "n_trials": confusion.sum(axis=1), "recall": metrics.recall(confusion)}
        truth, predicted = np.nonzero(confusion)  # with hundreds of conditions, most pairs never occur
        pairs = {"state": np.array(self.states)[truth], "predicted": np.array(self.states)[predicted]}
        return {
            "participants": pd.DataFrame(map(_summarise, group_by(outcomes, "participant").values())),
            "runs": pd.DataFrame({"run": own.run} | _summarise([own]) for own in outcomes),
            "states": pd.DataFrame(states | {"precision": metrics.recall(confusion.T)}),
            "confusion": pd.DataFrame(pairs | {"n_trials": confusion[truth, predicted]}),
        }


def _number_runs(runs: Sequence[TrialRun]) -> np.ndarray:
    return np.repeat(np.arange(len(runs)), [run.scored.sum() for run in runs])


def _summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    confusion = pool(outcomes)
    return describe_outcomes(outcomes) | {
        "balanced_accuracy": metrics.balanced_accuracy(confusion),
        "balanced_chance": 1 / confusion.any(axis=1).sum(),
        "accuracy": metrics.accuracy(confusion),
        "n_trials": confusion.sum(),
    }
