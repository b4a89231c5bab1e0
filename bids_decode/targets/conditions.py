"""The condition of each trial, given when it happened. Rest is none of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.trials import folds
from bids_decode.decoders.trials.design import TrialRun
from bids_decode.evaluation import metrics
from bids_decode.evaluation.scoring import Outcome, Tables, describe_outcomes, group_by, is_near, pool
from bids_decode.evaluation.splits import Split
from bids_decode.evaluation.trials.controls import score_controls
from bids_decode.evaluation.trials.permutation import permute_answers, run_permutations
from bids_decode.evaluation.trials.scores import score_trials
from bids_decode.features.trials import build_trial_run, canonical_response
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.samples import Frames
from bids_decode.settings import Settings
from bids_decode.stash import Stash
from bids_decode.targets.base import HeldOut, Target, UntrainableError
from bids_decode.targets.states import summarise_trials, tabulate_classes

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

SHORTEST_BLOCK = 8.0  # seconds; a state that lasts less has passed before its response peaks
FEWEST_IN_ONE_RUN = 4  # trials


@dataclass(frozen=True, kw_only=True)
class Conditions(Target):
    """`is_clean` is False for signals that were prepared for a frame decoder in another way."""

    scores_training_runs = False

    states: list[str]
    is_clean: bool = True

    @property
    def outputs(self) -> list[str]:
        return self.states

    @property
    def are_blocks(self) -> bool:
        durations = [trial.duration for run in self.runs for trial in run.trials]
        return bool(durations and np.median(durations) >= SHORTEST_BLOCK)

    def describe_truth(self, run: CheckedRun) -> Any:
        return run.trials, run.nuisance, self.lag

    def label(self, run: CheckedRun, values: Frames, *, unit: str, lag: float) -> TrialRun:
        trials = build_trial_run(run, values, self.states, unit=unit, lag=lag, is_clean=self.is_clean)
        trains = np.array([trial.trains and run.name in self.trained for trial in run.trials], bool)
        tests = np.array([trial.tests and run.name in self.tested for trial in run.trials], bool)
        return replace(trials, trains=trains, tests=tests)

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
                "--label-column, or match labels with --label-map."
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
        if self.splits_in_time and not self._can_split_in_time(trained.total()):
            raise UntrainableError(
                f"Task {self.task} has one run, whose trials are too few or too close to hold any out."
            )

    def _can_split_in_time(self, n_trials: int) -> bool:
        run = self.label(self.runs[0], np.empty(0), unit="", lag=self.lag)
        stretches = folds.cut_stretches(run)
        can_train = (
            (folds.find_training(run, stretches == fold, canonical_response()) & run.scored & run.trains).any()
            for fold in np.unique(stretches)
        )
        return n_trials >= FEWEST_IN_ONE_RUN and all(can_train)

    def list_gaps(self, splits: Sequence[Split]) -> list[str]:
        taught = {run.name: self._count([run.for_training]).keys() for run in self.runs}
        lacking = [
            state
            for state in self.states
            if any(all(state not in taught[name] for name in split.train) for split in splits if split.test)
        ]
        return (
            [f"Some fold trains on no trial of {', '.join(lacking)}, which count as errors there."] if lacking else []
        )

    def plan(self, settings: Settings, *, device: str, checkpoints: Stash | None = None) -> Plan:
        return replace(super().plan(settings, device=device), response=canonical_response(), lag=self.lag)

    def evaluate(self, fit: "Fit", run: CheckedRun, samples: Any, *, seed: list[int]) -> dict[str, np.ndarray]:
        if not self.splits_in_time:
            return {"outputs": fit.predict(samples).astype(np.float32), "labels": samples.labels}
        # The final model has seen the whole run, so each stretch gets a model of its own.
        whole = self.label(run, samples.values, unit="", lag=self.lag)
        stretches, rows = folds.cut_stretches(whole), np.flatnonzero(whole.tests)
        (outputs,), _ = folds.cross_validate([whole], [stretches], len(self.states), canonical_response(), lag=self.lag)
        return {"outputs": outputs[rows].astype(np.float32), "labels": samples.labels, "stretches": stretches[rows]}

    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        times = pd.DataFrame(
            [(trial.onset, trial.duration) for trial in run.for_testing.trials], columns=["onset", "duration"]
        )
        confusion = metrics.count_confusion(labels, outputs.argmax(axis=1), len(self.states))
        return times.round(6).join(tabulate_classes(self.states, outputs, labels)), metrics.accuracy(confusion)

    def assign_trials(self, held_out: HeldOut) -> tuple[dict[str, TrialRun], list[np.ndarray]]:
        """The runs that have a scored trial by name, and the fold that tests each of their trials."""
        fold = {name: split.fold for split in held_out.splits for name in split.test}
        runs = {run.name: held_out.read(run, self.lag) for run in self.runs}
        runs = {name: run for name, run in runs.items() if run.scored.any()}
        if len({run.unit for run in runs.values()}) == 1:
            return runs, list(map(folds.cut_stretches, runs.values()))
        return runs, [np.full(len(run.labels), fold.get(name, -1)) for name, run in runs.items()]

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        outcomes, response, by_name = held_out.scored, canonical_response(), {run.name: run for run in self.runs}
        tested = [held_out.read(by_name[own.run].for_testing, self.lag) for own in outcomes]
        found, (named, assigned) = score_trials(tested, [own.outputs for own in outcomes]), self.assign_trials(held_out)
        runs = list(named.values())
        can_hold_out = bool(folds.list_folds(runs, assigned, response))
        controls = score_controls(runs, assigned, len(self.states), response) if can_hold_out else {}
        test, how = None, {"n_permutations": held_out.n_permutations, "seed": held_out.seed}
        if held_out.n_permutations and held_out.is_applied:
            test = permute_answers(tested, [own.outputs.argmax(axis=1) for own in outcomes], **how)
        elif held_out.n_permutations and can_hold_out:
            test = run_permutations(runs, assigned, response, lag=self.lag, **how)
        scores = summarise_trials(found) | {
            "accuracy": metrics.accuracy(found.confusion),
            "chance": metrics.chance(found.confusion),
            "permutation_p": test.p if test else None,
            "permutation": asdict(test) if test else None,
            "controls": controls,
            "rivals": [
                name for name, own in controls.items() if is_near(own, found.balanced_accuracy, found.balanced_chance)
            ],
            "design": "blocks" if self.are_blocks else "events",
            "n_units": len({own.unit for own in outcomes}),
            "recall": dict(zip(self.states, metrics.recall(found.confusion), strict=True)),
        }
        if outcomes[0].stretches is not None:
            scores |= {"split_by": "time", "n_folds": outcomes[0].stretches.max()}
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


def _summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    confusion = pool(outcomes)
    return describe_outcomes(outcomes) | {
        "balanced_accuracy": metrics.balanced_accuracy(confusion),
        "balanced_chance": 1 / confusion.any(axis=1).sum(),
        "accuracy": metrics.accuracy(confusion),
        "n_trials": confusion.sum(),
    }
