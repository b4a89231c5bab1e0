"""What the targets of the trial decoder share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.trials import folds
from bids_decode.decoders.trials.design import TrialRun
from bids_decode.evaluation.patterns import Patterns
from bids_decode.evaluation.scoring import is_near
from bids_decode.evaluation.trials.permutation import PermutationTest
from bids_decode.features.trials import build_trial_run, canonical_response
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.samples import Frames
from bids_decode.settings import Settings
from bids_decode.stash import Stash
from bids_decode.targets.base import HeldOut, Target, UntrainableError

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit
    from bids_decode.evaluation.searchlight import SetScores


FEWEST_IN_ONE_RUN = 4  # trials


@dataclass(frozen=True, kw_only=True)
class Trials(Target):
    """A target with one prediction for each trial.

    conditions : those whose trials are scored
    is_clean : False for signals that were prepared for a frame decoder in another way
    """

    scores_training_runs = False

    conditions: list[str]
    is_clean: bool = True

    @abstractmethod
    def permute(self, runs: Sequence[TrialRun], n_permutations: int, seed: int) -> np.ndarray:
        """(1 + n_permutations, n_scored_trials) the trials' labels or numbers, the true ones first."""

    @abstractmethod
    def centre(self, run: TrialRun, estimates: np.ndarray) -> np.ndarray:
        """The scored rows of (n_trials, n_features) estimates, without the means that must not count."""

    @abstractmethod
    def measure_pattern(self, X: np.ndarray, runs: Sequence[TrialRun]) -> np.ndarray:
        """One person's (n_outputs, n_features) pattern, from the centred estimates of their runs."""

    @abstractmethod
    def test_pattern(self, X: np.ndarray, runs: Sequence[TrialRun], truths: np.ndarray) -> Patterns: ...

    @abstractmethod
    def decode_sets(self, *arguments: Any, device: str) -> "SetScores":
        """Each set of locations alone, with the arguments of `searchlight`."""

    @abstractmethod
    def name_scores(self, found: "SetScores") -> dict[str, Any]:
        """Columns for a table of sets."""

    def describe_truth(self, run: CheckedRun) -> Any:
        return run.trials, run.nuisance, self.lag

    def label(self, run: CheckedRun, values: Frames, *, unit: str, lag: float) -> TrialRun:
        trials = build_trial_run(run, values, self.conditions, unit=unit, lag=lag, is_clean=self.is_clean)
        trains = np.array([trial.trains and run.name in self.trained for trial in run.trials], bool)
        tests = np.array([trial.tests and run.name in self.tested for trial in run.trials], bool)
        amounts = np.array([trial.value for trial in run.trials], float)
        return replace(trials, trains=trains, tests=tests, amounts=amounts)

    def check_stretches(self) -> None:
        if self.splits_in_time and not self._can_split_in_time():
            raise UntrainableError(
                f"Task {self.task} has one run, whose trials are too few or too close to hold any out."
            )

    def _can_split_in_time(self) -> bool:
        run = self.label(self.runs[0], np.empty(0), unit="", lag=self.lag)
        stretches = folds.cut_stretches(run)
        can_train = (
            (folds.find_training(run, stretches == fold, canonical_response()) & run.scored & run.trains).any()
            for fold in np.unique(stretches)
        )
        return run.scored.sum() >= FEWEST_IN_ONE_RUN and all(can_train)

    def plan(self, settings: Settings, *, device: str, checkpoints: Stash | None = None) -> Plan:
        return replace(super().plan(settings, device=device), response=canonical_response(), lag=self.lag)

    def evaluate(
        self, fit: "Fit", run: CheckedRun, samples: Any, plan: Plan, *, seed: list[int]
    ) -> dict[str, np.ndarray]:
        if not self.splits_in_time:
            return {"outputs": fit.predict(samples).astype(np.float32), "labels": samples.labels}
        # The final model has seen the whole run, so each stretch gets a model of its own.
        whole = self.label(run, samples.values, unit="", lag=self.lag)
        stretches, rows = folds.cut_stretches(whole), np.flatnonzero(whole.tests)
        outputs = np.zeros((len(stretches), len(self.outputs)))
        for fold in np.unique(stretches):
            views: tuple[Any, Any] = folds.split(whole, stretches == fold, canonical_response())
            training, test = views
            model = type(fit.model).fit([training], plan)
            # Predicted numbers share one level, as the training mean is low just when the held-out mean is high.
            if "level" in model.config:
                model.config["level"] = fit.model.config["level"]
            outputs[stretches == fold] = model.predict([test])[0][stretches == fold]
        return {"outputs": outputs[rows].astype(np.float32), "labels": samples.labels, "stretches": stretches[rows]}

    def read_tested(self, held_out: HeldOut) -> dict[str, TrialRun]:
        """The scored runs by name, as they were predicted."""
        by_name = {run.name: run for run in self.runs}
        return {own.run: held_out.read(by_name[own.run].for_testing, self.lag) for own in held_out.scored}

    def describe_checks(
        self, held_out: HeldOut, test: PermutationTest | None, controls: dict[str, float], score: float, chance: float
    ) -> dict[str, Any]:
        """What every result on trials says of its test, its controls and its design."""
        stretches = held_out.scored[0].stretches
        return {
            "permutation_p": test.p if test else None,
            "permutation": asdict(test) if test else None,
            "controls": controls,
            "rivals": [name for name, own in controls.items() if is_near(own, score, chance)],
            "design": self.design,
            "n_units": len({own.unit for own in held_out.scored}),
        } | ({} if stretches is None else {"split_by": "time", "n_folds": stretches.max()})

    def assign_trials(self, held_out: HeldOut) -> tuple[dict[str, TrialRun], list[np.ndarray]]:
        """The runs that have a scored trial by name, and the fold that tests each of their trials."""
        fold = {name: split.fold for split in held_out.splits for name in split.test}
        runs = {run.name: held_out.read(run, self.lag) for run in self.runs}
        runs = {name: run for name, run in runs.items() if run.scored.any()}
        if len({run.unit for run in runs.values()}) == 1:
            return runs, list(map(folds.cut_stretches, runs.values()))
        return runs, [np.full(len(run.labels), fold.get(name, -1)) for name, run in runs.items()]
