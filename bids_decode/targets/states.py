"""The state that a person is in at each frame. Rest is one of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bids_decode.decoders.plan import Plan
from bids_decode.evaluation import metrics
from bids_decode.evaluation.calibration import measure_calibration_error, tabulate_calibration
from bids_decode.evaluation.dynamics import tabulate_dynamics
from bids_decode.evaluation.lag import find_better_lag
from bids_decode.evaluation.latency import measure_latency
from bids_decode.evaluation.motion import describe_motion, fit_motion
from bids_decode.evaluation.scoring import Outcome, Tables, pool, score_states
from bids_decode.evaluation.splits import Split, cross_validate
from bids_decode.evaluation.stretches import N_STRETCHES, split_frames
from bids_decode.evaluation.trials.scores import TrialScores, score_trials
from bids_decode.events import REST, TOLERANCE, lag_in_frames
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.limits import MAX_STATES, MIN_FRAMES
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.samples import NO_TASK_THRESHOLD, UNSCORED, Frames, Samples
from bids_decode.targets.base import HeldOut, Target, UntrainableError

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

# Enough to show a wrong lag, at a cost that does not grow with the study.
MOST_LAG_RUNS, MOST_LAG_FEATURES = 40, 500


@dataclass(frozen=True, kw_only=True)
class States(Target):
    states: list[str]

    def describe_truth(self, run: CheckedRun) -> Any:
        return run.events, self.chooses_lag or self.lag

    def label(self, run: CheckedRun, values: Frames, *, unit: str, lag: float) -> Samples:
        labels = run.label_frames(self.states, lag)
        return Samples(values, labels, run.usable, run.timing.tr, unit, is_raw=self.is_raw, order=self._name_order(run))

    def _name_order(self, run: CheckedRun) -> str:
        """The same for runs whose states follow one another in the same order."""
        states = set(self.states) - {REST}
        labels = (event.label for event in run.events or () if event.label in states)
        return fingerprint([label for label, _ in groupby(labels)])

    @cached_property
    def _training_states(self) -> dict[str, set[str]]:
        """The states that each run has a usable training frame of."""
        return {run.name: set(run.for_training.count_frames(self.lag)) for run in self.runs}

    def _find_states(self, names: Iterable[str]) -> set[str]:
        return {state for name in names for state in self._training_states[name]}

    def check_trainable(self) -> None:
        super().check_trainable()
        source, trained = self.runs[0].run.events[0], self._find_states(self.trained)
        if len(trained) < 2:
            raise UntrainableError(
                f"Task {self.task} has only the state {', '.join(trained) or 'unknown'} in its frames (see {source}), "
                "so there is nothing to tell apart. Choose another --label-column, or other tasks with --task."
            )
        if len(self.states) > MAX_STATES:
            raise UntrainableError(
                f"Task {self.task} has {len(self.states)} states (see {source}); the limit is {MAX_STATES}. "
                "Choose another --label-column, or merge labels with --label-map."
            )
        tested = {state for run in self.tested_runs for state in run.for_testing.count_frames(self.lag)} - {REST}
        if not tested & trained:
            raise UntrainableError(
                f"The tested events of task {self.task} have {', '.join(sorted(tested)) or 'only rest'}, which no "
                f"training event has; those have {', '.join(sorted(trained))}. Match the labels with --label-map."
            )
        if self.splits_in_time:
            self._check_stretches()

    def _split_in_time(self, run: CheckedRun, values: Frames) -> list[tuple[Samples, Samples]]:
        taught, tested = (self.label(own, values, unit="", lag=self.lag) for own in (run.for_training, run.for_testing))
        return list(split_frames(taught, tested, self.states.index(REST) if REST in self.states else None))

    def _check_stretches(self) -> None:
        parts = self._split_in_time(self.runs[0], np.zeros((len(self.runs[0].usable), 1)))
        if any(
            training.scored.sum() < MIN_FRAMES or len(set(training.labels[training.scored])) < 2
            for training, _ in parts
        ):
            raise UntrainableError(
                f"Task {self.task} has one run to train on ({self.runs[0].run.bold[0].name}), and it is too short to "
                "hold out stretches of it. It needs two participants, two runs of one, or a longer run."
            )

    def evaluate(
        self, fit: "Fit", run: CheckedRun, samples: Any, plan: Plan, *, seed: list[int]
    ) -> dict[str, np.ndarray]:
        from bids_decode.evaluation.held_out import evaluate_in_time

        if not self.splits_in_time:
            return super().evaluate(fit, run, samples, plan, seed=seed)
        taught = self.label(run.for_training, samples.values, unit=samples.unit, lag=self.lag)
        return evaluate_in_time(taught, samples, plan, lag=self.lag, seed=seed)

    def list_gaps(self, splits: Sequence[Split]) -> list[str]:
        trained = {split.fold: self._find_states(split.train) for split in splits if split.test}
        lacking = {state: [fold for fold, own in trained.items() if state not in own] for state in self.states}
        return [
            f"{state} is missing from the training runs of "
            f"{'every fold' if len(folds) == len(trained) else f'fold {folds[0]}'}, "
            "so its frames there count as errors."
            for state, folds in lacking.items()
            if folds
        ]

    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        table = tabulate_classes(self.states, outputs, labels)
        table.insert(0, "onset", run.onsets.round(6))
        return table, metrics.accuracy(metrics.count_confusion(labels, outputs.argmax(axis=1), len(self.states)))

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        motion = self._decode_motion(held_out)
        outcomes = [replace(own, motion=motion.get(own.run)) for own in held_out.scored]
        scores, tables = score_states(outcomes, self.states, self.design)
        others = [own for name, own in held_out.outcomes.items() if name not in self.tested and own.linear is not None]
        if others:
            scores["accuracy_on_other_runs"] = metrics.accuracy(pool(others))
        scores["orders"]["n_orders"] = len({self._name_order(run) for run in self.runs if run.events})
        scores["conditions"] = self._score_conditions(held_out.scored)
        tables["calibration"] = tabulate_calibration(held_out.scored)
        scores["calibration_error"] = measure_calibration_error(tables["calibration"])
        if held_out.is_causal:
            scores["latency"] = measure_latency(held_out.scored)
        if self.splits_in_time:
            scores |= {"split_by": "time", "n_folds": N_STRETCHES}
        return scores | {"better_lag": self._check_lag(held_out)}, tables

    def describe_predictions(
        self, outcomes: dict[str, Outcome], models: Iterable[Any]
    ) -> tuple[dict[str, Any], Tables]:
        """What needs no events. `models` are the records of the models that predicted the runs."""
        tested = [outcomes[run.name] for run in self.tested_runs]
        without = [own.run for own in tested if own.no_task is not None and own.no_task > NO_TASK_THRESHOLD]
        recalls = [model["no_task"]["recall"] for model in models if model.get("no_task")]
        scores = {"runs_without_task": without, "no_task_recall": np.mean(recalls) if recalls else None}
        return scores, {"dynamics": tabulate_dynamics(tested, self.states)}

    def _score_conditions(self, outcomes: Sequence[Outcome]) -> dict[str, Any] | None:
        """How well trials are told apart by the mean probabilities of their frames, with rest left out."""
        runs, trials, probabilities = {run.name: run.for_testing for run in self.runs}, [], []
        codes: dict[str | None, int] = {state: index for index, state in enumerate(self.states) if state != REST}
        for outcome in outcomes:
            run = runs[outcome.run]
            frames = _find_trial_frames(run, outcome.lag) & run.usable
            labels = np.array([codes.get(trial.label, UNSCORED) for trial in run.trials], int)
            scores = frames @ outcome.outputs * np.isin(np.arange(len(self.states)), list(codes.values()))
            probabilities.append(scores / scores.sum(axis=1, keepdims=True).clip(np.finfo(np.float32).tiny))
            trials.append(
                Samples(scores, np.where(frames.any(axis=1), labels, UNSCORED), run.usable, outcome.tr, outcome.unit)
            )
        if len({label for own in trials for label in own.labels[own.scored]}) < 2:
            return None
        return summarise_trials(score_trials(trials, probabilities))

    def _decode_motion(self, held_out: HeldOut) -> dict[str, np.ndarray]:
        """Each run's confusion counts, if anything is known of its motion and something can be held out."""
        if all(run.mean_displacement is None and np.trim_zeros(run.usable).all() for run in self.runs):
            return {}
        runs, tested = {}, {}
        for run in self.runs:
            lag, confounds = held_out.outcomes.get(run.name, held_out.scored[0]).lag, run.confounds
            values = describe_motion(confounds.motion, confounds.displacement, run.usable, tr=run.timing.tr, lag=lag)
            runs[run.name] = self.label(run.for_training, values, unit=held_out.units[run.name], lag=lag)
            tested[run.name] = self.label(run.for_testing, values, unit=held_out.units[run.name], lag=lag)
        fit = partial(fit_motion, n_states=len(self.states), seed=held_out.seed, is_balanced=self.design == "events")
        if self.splits_in_time:
            parts = self._split_in_time(run, values)
            return {run.name: np.sum([fit([training])(test) for training, test in parts], axis=0)}
        splits = [replace(s, train=[name for name in s.train if runs[name].scored.any()]) for s in held_out.splits]
        if not all(split.train for split in splits):
            return {}
        return cross_validate(runs, splits, fit, tested=tested)

    def _check_lag(self, held_out: HeldOut) -> float | None:
        """A lag that fits clearly better. It is only reported: choosing by it would tune on the test runs."""
        lag = float(np.median(list({own.fold: own.lag for own in held_out.outcomes.values()}.values())))
        runs = [run for run in self.runs if run.events]
        runs = [runs[index] for index in np.sort(np.random.default_rng(0).permutation(len(runs))[:MOST_LAG_RUNS])]
        narrowed = []
        for samples in (held_out.read(run, lag) for run in runs):
            values, usable = samples.values[:].reshape(len(samples.usable), -1), samples.usable
            values = values[:, :: -(-values.shape[1] // MOST_LAG_FEATURES)].astype(np.float32)
            values = (values - values[usable].mean(axis=0)) * usable[:, None]  # the paper's clips are not centred
            narrowed.append(replace(samples, values=values))
        return find_better_lag(narrowed, lambda lag: [run.label_frames(self.states, lag) for run in runs], lag)


def _find_trial_frames(run: CheckedRun, lag: float) -> np.ndarray:
    """(n_trials, n_frames) the frames of each trial, which for a brief one is the first at or after its onset."""
    times = run.onsets - lag_in_frames(lag, run.timing.tr) * run.timing.tr + TOLERANCE
    spans = np.array([(trial.onset, trial.onset + max(trial.duration, run.timing.tr)) for trial in run.trials])
    starts, stops = spans.reshape(-1, 2).T[:, :, None]
    return (starts <= times) & (times < stops)


def summarise_trials(scores: TrialScores) -> dict[str, Any]:
    return {
        "balanced_accuracy": scores.balanced_accuracy,
        "balanced_accuracy_interval": scores.interval,
        "balanced_chance": scores.balanced_chance,
        "auc": scores.auc,
        "n_trials": scores.n_trials,
    }


def tabulate_classes(states: Sequence[str], probabilities: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    truth = [None if label == UNSCORED else states[label] for label in labels]
    table = pd.DataFrame({"state": truth, "predicted": [states[index] for index in probabilities.argmax(axis=1)]})
    return table.join(pd.DataFrame(probabilities, columns=[f"p_{state}" for state in states]))
