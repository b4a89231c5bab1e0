"""A number for each participant, from participants.tsv."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.errors import DataError
from bids_decode.evaluation.scoring import Tables, score_trait
from bids_decode.inputs.datasets import Datasets
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.participants import read_all_traits, read_trait
from bids_decode.samples import UNSCORED, Frames, Samples
from bids_decode.tables import simplify
from bids_decode.targets.base import HeldOut, Target

FEWEST_WITH_TRAIT = 5


@dataclass(frozen=True, kw_only=True)
class Trait(Target):
    column: str
    observed: dict[str, float]

    @property
    def outputs(self) -> list[str]:
        return [self.column]

    def describe_truth(self, run: CheckedRun) -> Any:
        return self.observed.get(run.participant)

    def label(self, run: CheckedRun, values: Frames, *, unit: str, lag: float) -> Samples:
        labels = np.where(run.usable, 0, UNSCORED)
        return Samples(values, labels, run.usable, run.timing.tr, unit, self.observed.get(run.participant), self.is_raw)

    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        return pd.DataFrame({"onset": run.onsets.round(6), "state": None, "predicted": outputs[:, 0]}), None

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        return score_trait(held_out.scored, self.observed, seed=held_out.seed)


def read_observed(datasets: Datasets, column: str, people: Sequence[str], *, required: bool) -> dict[str, float]:
    """The value of each of `people` who has one. An applied model can do without."""
    if not required:
        traits = {simplify(name): own for name, own in read_all_traits(datasets).items()}
        return {label: value for label, value in traits.get(simplify(column), {}).items() if label in people}
    known = read_trait(datasets, column, people)
    observed = {label: known[label] for label in people if label in known}
    if len(observed) < FEWEST_WITH_TRAIT or len(set(observed.values())) < 2:
        raise DataError(
            f"--target {column} has {len(set(observed.values()))} different value(s) among {len(observed)} "
            f"participant(s) in participants.tsv. It needs {FEWEST_WITH_TRAIT} people or more, who differ."
        )
    return observed
