"""What every kind of target can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from bids_decode.decoders.plan import Plan
from bids_decode.errors import DataError, NothingMatchedError
from bids_decode.evaluation.scoring import Outcome, Tables
from bids_decode.evaluation.splits import Split
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.samples import Frames
from bids_decode.settings import Settings
from bids_decode.stash import Stash

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

SHORTEST_BLOCK = 8.0  # seconds; a state that lasts less has passed before its response peaks


class UntrainableError(DataError):
    """A task has too little to train and score a decoder, though its files are sound."""


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """What a target is scored from.

    outcomes : by run name, also of runs that are held out only to compare the `scored` ones with
    splits : those that a control is cross-validated on
    units : by run name, what the folds keep together
    read : a run's samples at a lag
    """

    outcomes: dict[str, Outcome]
    scored: list[Outcome]
    splits: list[Split]
    units: dict[str, str]
    read: Callable[[CheckedRun, float], Any]
    seed: int
    n_permutations: int
    is_applied: bool
    is_causal: bool

    @property
    def has_fixed_predictions(self) -> bool:
        """Whether no scored run trained the model of another. Only then can a permutation test skip retraining."""
        return self.is_applied and not any(outcome.fold for outcome in self.scored)


@dataclass(frozen=True, kw_only=True)
class Target(ABC):
    """The runs of one task, and what is to be told from them.

    trained, tested : names of the runs that train a model, and of those that are predicted
    states : the columns of the probabilities; None where a number is predicted
    lag : in seconds. If `chooses_lag`, it only stands in until each fold has chosen its own
    is_raw : the signals are undenoised intensities
    splits_in_time : there is one run, whose stretches are held out from one another
    """

    scores_training_runs: ClassVar[bool] = True  # to compare the tested ones with

    task: str
    runs: list[CheckedRun]
    trained: set[str]
    tested: set[str]
    lag: float
    chooses_lag: bool = False
    states: list[str] | None = None
    is_raw: bool = False
    splits_in_time: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def tested_runs(self) -> list[CheckedRun]:
        return [run for run in self.runs if run.name in self.tested]

    @property
    def design(self) -> Literal["blocks", "events"]:
        durations = [trial.duration for run in self.runs for trial in run.trials]
        return "events" if durations and np.median(durations) < SHORTEST_BLOCK else "blocks"

    @property
    def outputs(self) -> list[str]:
        """A name for each output of the decoder."""
        return self.states or []

    @abstractmethod
    def describe_truth(self, run: CheckedRun) -> Any:
        """What the run is trained on and scored against, for fingerprints."""

    @abstractmethod
    def label(self, run: CheckedRun, values: Frames, *, unit: str, lag: float) -> Any:
        """The run as its decoder reads it."""

    def plan(self, settings: Settings, *, device: str, checkpoints: Stash | None = None) -> Plan:
        return Plan.of(settings, self.states, device=device, checkpoints=checkpoints)

    def evaluate(
        self, fit: "Fit", run: CheckedRun, samples: Any, plan: Plan, *, seed: list[int]
    ) -> dict[str, np.ndarray]:
        """The arrays of a held-out run's `Outcome`."""
        from bids_decode.evaluation.held_out import evaluate

        return evaluate(fit, samples, seed=seed)

    @abstractmethod
    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        """The rows of a run's predictions, and its accuracy."""

    @abstractmethod
    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]: ...

    def check_trainable(self) -> None:
        if not self.tested or not self.trained:
            raise NothingMatchedError(
                f"--test-filter-file leaves task-{self.task} {len(self.trained)} run(s) to train on and "
                f"{len(self.tested)} to test on. Runs that are tested are never trained on."
            )

    def stratify(self, units: dict[str, str]) -> dict[str, str] | None:
        """Given each run's unit: a stratum for each unit, if the folds should balance them."""
        return None

    def for_split(self, split: Split) -> Self:
        """What the model of a split is trained on."""
        return self

    def describe(self) -> dict[str, Any]:
        """What a stored model must remember, besides the states."""
        return {}

    def list_gaps(self, splits: Sequence[Split]) -> list[str]:
        """A note on whatever some fold cannot learn."""
        return []
