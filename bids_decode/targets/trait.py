"""Something about each participant, from participants.tsv: a number, or the group that they belong to."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bids_decode.evaluation import metrics, traits
from bids_decode.evaluation.scoring import Tables, describe_outcomes, group_by
from bids_decode.evaluation.splits import Split
from bids_decode.evaluation.trials.scores import TrialScores, score_trials
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.samples import UNSCORED, Frames, Samples
from bids_decode.targets.base import HeldOut, Target, UntrainableError

FEWEST_WITH_TRAIT = 5  # people, without covariates
PEOPLE_PER_COVARIATE = 2
FEWEST_IN_GROUP = 3
FEWEST_TESTED = 3  # people in a permutation test
# These two bound the cost of the connectivity that the permutation test reads.
MOST_TESTED_FEATURES = 1000
MOST_WHITENING_RUNS = 100
NUISANCES = {"motion": ("mean_fd",), "amount": ("usable_frames", "usable_share")}


@dataclass(frozen=True, kw_only=True)
class Trait(Target):
    """One value for each participant, from a `column` of participants.tsv.

    observed : by participant, the trait
    covariates : by participant, a row of the design matrix, which starts with the constant 1
    taught : by participant, what a model learns: the trait as `for_split` has adjusted it on the training people
    """

    column: str
    observed: dict[str, Any]
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    taught: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def encode(self, people: Sequence[str]) -> np.ndarray:
        """(n_people, n_outputs) the trait as numbers."""

    @abstractmethod
    def measure(
        self, people: list[str], predicted: np.ndarray, held_out: HeldOut
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The scores of (n_people, n_outputs) predictions, and columns for the table of people."""

    @abstractmethod
    def relate(self, people: list[str], values: np.ndarray) -> float:
        """The main score of (n_people, n_outputs) predictions."""

    def describe_truth(self, run: CheckedRun) -> Any:
        return self.observed.get(run.participant), self.covariates.get(run.participant)

    def _design(self, people: Sequence[str]) -> np.ndarray:
        return np.array([self.covariates.get(label, [1.0]) for label in people])

    def _people(self, names: Sequence[str]) -> list[str]:
        wanted = set(names)
        return sorted({run.participant for run in self.runs if run.name in wanted} & self.observed.keys())

    def adjust(self, people: list[str], split: Split) -> np.ndarray:
        """The trait of `people`, less what the covariates say of it among the training people."""
        everyone = sorted(self.observed)
        is_training = np.isin(everyone, self._people(split.train))
        left = traits.remove_covariates(self.encode(everyone), self._design(everyone), is_training)
        return left[np.searchsorted(everyone, people)]

    def for_split(self, split: Split) -> Self:
        people = self._people(split.train)
        rows = self.adjust(people, split).tolist()
        taught = {label: tuple(row) if row[1:] else row[0] for label, row in zip(people, rows, strict=True)}
        return replace(self, taught=taught)

    def label(self, run: CheckedRun, values: Frames, *, unit: str, lag: float) -> Samples:
        labels = np.where(run.usable, 0, UNSCORED)
        return Samples(values, labels, run.usable, run.timing.tr, unit, self.taught.get(run.participant), self.is_raw)

    def check_trainable(self) -> None:
        n_people, n_values = len(self.observed), len(set(self.observed.values()))
        n_covariates = self._design(list(self.observed)[:1]).size - 1 if n_people else 0
        n_needed = FEWEST_WITH_TRAIT + PEOPLE_PER_COVARIATE * n_covariates
        if n_people < n_needed or n_values < 2:
            raise UntrainableError(
                f"--target {self.column} has {n_values} different value(s) among {n_people} participant(s) in "
                f"participants.tsv. It needs {n_needed} people or more, who differ."
            )
        Y, C = self.encode(list(self.observed)), self._design(list(self.observed))
        if np.allclose(traits.remove_covariates(Y, C, np.ones(n_people, bool)), 0):
            raise UntrainableError(f"--covariates leave nothing of {self.column} to predict.")
        super().check_trainable()

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        """A person's estimate is the mean over their usable frames."""
        by_person = group_by(held_out.scored, "participant")
        predicted = np.array([np.vstack([o.outputs[o.usable] for o in own]).mean(axis=0) for own in by_person.values()])
        table = pd.DataFrame(map(describe_outcomes, by_person.values()))
        table["observed"] = [self.observed.get(label) for label in by_person]
        table["usable_frames"] = [np.mean([o.usable.sum() for o in own]) for own in by_person.values()]
        table["usable_share"] = [np.mean([o.usable.mean() for o in own]) for own in by_person.values()]
        known, people = table["observed"].notna().to_numpy(), [label for label in by_person if label in self.observed]
        scores, columns = self.measure(list(by_person), predicted, held_out)
        controls = {name: self._relate_nuisance(people, table.loc[known, list(own)]) for name, own in NUISANCES.items()}
        if self.covariates:
            everyone = sorted(self.observed)
            splits = [Split(s.fold, self._people(s.train), self._people(s.test)) for s in held_out.splits]
            alone = traits.predict_from_covariates(self.encode(everyone), self._design(everyone), everyone, splits)
            controls["covariates"] = self.relate(people, alone[np.searchsorted(everyone, people)])
        scores |= self._test(people, predicted[known], held_out) | {"n_observed": len(people)}
        return scores | {"trait_controls": controls}, {"traits": table.assign(**columns)}

    def _relate_nuisance(self, people: list[str], measures: pd.DataFrame) -> float:
        """What a line through one of the measures would reach, whichever way it slopes."""
        Y, scores = self.encode(people), [np.nan]
        for values in measures.to_numpy(float).T:
            if np.isfinite(values).all() and len(set(values)) > 1:
                line = np.outer(values - values.mean(), (values - values.mean()) @ Y)
                scores += [self.relate(people, line), self.relate(people, -line)]
        return float(pd.Series(scores).max())

    def _test(self, people: list[str], predicted: np.ndarray, held_out: HeldOut) -> dict[str, Any]:
        """Where the scored people trained one another's models, the test must train again."""
        if held_out.is_applied:
            retrains = not held_out.has_fixed_predictions
        else:
            retrains = not set(people).isdisjoint(self._people(list(self.trained)))
        unit_of = {run.participant: held_out.units[run.name] for run in self.runs}
        units, p = [unit_of[label] for label in people], None
        n_values = len({self.observed[label] for label in people})
        can_train = not retrains or len(set(units)) > 1
        if held_out.n_permutations and n_values > 1 and len(people) >= FEWEST_TESTED and can_train:
            find_p = traits.find_trait_p if retrains else traits.find_fixed_p
            X = self._measure_connectivity(people, held_out) if retrains else predicted
            Y, C = self.encode(people), self._design(people)
            p = find_p(X, Y, C, units, n_permutations=held_out.n_permutations, seed=held_out.seed)
        name = traits.STATISTIC if retrains else traits.FIXED_STATISTIC
        return {
            "permutation_p": p,
            "permutation": {"n_permutations": held_out.n_permutations, "retrained": retrains, "name": name},
        }

    def _measure_connectivity(self, people: list[str], held_out: HeldOut) -> np.ndarray:
        """(n_people, n_predictors) connectivity in the tested runs. One run is in memory at a time."""
        from bids_decode.decoders.sequence.connectivity import describe_run
        from bids_decode.decoders.sequence.whitening import fit_components

        def read(run: CheckedRun) -> Samples:
            samples = held_out.read(run, self.lag)
            values = samples.values[:][run.usable].reshape(run.usable.sum(), -1).astype(np.float32)
            values = values[:, :: -(-values.shape[1] // MOST_TESTED_FEATURES)]
            return replace(samples, values=(values - values.mean(axis=0)) / values.std(axis=0).clip(1e-6))

        runs, rows = [run for run in self.tested_runs if run.participant in self.observed], defaultdict(list)
        spread = runs[:: -(-len(runs) // MOST_WHITENING_RUNS)]
        basis, n_frames = fit_components(list(map(read, spread)))["basis"], min(int(run.usable.sum()) for run in runs)
        for run in runs:
            rows[run.participant].append(describe_run(read(run).values[:] @ basis, n_frames))
        return np.array([np.mean(rows[label], axis=0) for label in people], float)


@dataclass(frozen=True, kw_only=True)
class Measure(Trait):
    """A number, such as age."""

    @property
    def outputs(self) -> list[str]:
        return [self.column]

    def encode(self, people: Sequence[str]) -> np.ndarray:
        return np.array([self.observed.get(label, np.nan) for label in people], float).reshape(-1, 1)

    def adjust(self, people: list[str], split: Split) -> np.ndarray:
        """The trait keeps its level, so that predictions are in its units."""
        if not self.covariates:
            return self.encode(people)
        return super().adjust(people, split) + self.encode(self._people(split.train)).mean()

    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        return pd.DataFrame({"onset": run.onsets.round(6), "state": None, "predicted": outputs[:, 0]}), None

    def relate(self, people: list[str], values: np.ndarray) -> float:
        return _correlate(self.encode(people)[:, 0], values[:, 0])

    def measure(
        self, people: list[str], predicted: np.ndarray, held_out: HeldOut
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        truth = pd.Series(self.encode(people)[:, 0], people)
        for split in held_out.splits if self.covariates else ():
            tested = [label for label in self._people(split.test) if label in truth]
            truth[tested] = self.adjust(tested, split)[:, 0]
        # A model that learns nothing predicts its training mean, which gives a negative r across folds.
        scores = {"spearman_r": _correlate(truth.to_numpy(), predicted[:, 0])}
        scores["mean_absolute_error"] = (truth - predicted[:, 0]).abs().mean()
        return scores, {"predicted": predicted[:, 0]} | ({"adjusted": truth.to_numpy()} if self.covariates else {})

    def score(self, held_out: HeldOut) -> tuple[dict[str, Any], Tables]:
        scores, tables = super().score(held_out)
        return scores | {f"{name}_r": value for name, value in scores["trait_controls"].items()}, tables


@dataclass(frozen=True, kw_only=True)
class Groups(Trait):
    """Text, such as patient and control. A model learns each group's indicator less its share of the training people.

    An output above zero then speaks for that group however rare it is. Two groups need one output, for the second.
    """

    groups: list[str]

    @property
    def outputs(self) -> list[str]:
        return self.groups if self.groups[2:] else self.groups[1:]

    def encode(self, people: Sequence[str]) -> np.ndarray:
        rows = [[self.observed.get(label) == group for group in self.outputs] for label in people]
        return np.array(rows, float).reshape(-1, len(self.outputs))

    def describe(self) -> dict[str, Any]:
        return {"groups": self.groups}

    def stratify(self, units: dict[str, str]) -> dict[str, str]:
        found = defaultdict(set)
        for run in self.runs:
            found[units[run.name]].add(self.observed[run.participant])
        return {unit: "+".join(sorted(own)) for unit, own in found.items()}

    def check_trainable(self) -> None:
        if len(self.groups) < 2:
            raise UntrainableError(f"--target {self.column} needs two groups of {FEWEST_IN_GROUP} people or more.")
        super().check_trainable()

    def tabulate(self, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray) -> tuple[pd.DataFrame, float | None]:
        predicted = np.array(self.groups)[traits.score_each_group(outputs).argmax(axis=1)]
        state = self.observed.get(run.participant)
        table = pd.DataFrame({"onset": run.onsets.round(6), "state": state, "predicted": predicted})
        return table.join(pd.DataFrame(outputs, columns=[f"score_{group}" for group in self.outputs])), None

    def _score(self, people: list[str], values: np.ndarray) -> TrialScores:
        labels = pd.Index(self.groups).get_indexer([self.observed.get(label) for label in people])
        return score_trials([Samples(values, labels, labels >= 0, 0, "")], [traits.score_each_group(values)])

    def relate(self, people: list[str], values: np.ndarray) -> float:
        return self._score(people, values).auc

    def measure(
        self, people: list[str], predicted: np.ndarray, held_out: HeldOut
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.covariates:
            # A group has no adjusted value to be scored against, so the scores are adjusted in its place.
            left = traits.remove_covariates(predicted, self._design(people), np.ones(len(people), bool))
            predicted = left + predicted.mean(axis=0)
        columns = {"predicted": np.array(self.groups)[traits.score_each_group(predicted).argmax(axis=1)]}
        columns |= {f"score_{group}": own for group, own in zip(self.outputs, predicted.T, strict=True)}
        if not self.observed.keys() & people:
            return {"groups": self.groups, "auc": None, "balanced_accuracy": None}, columns
        found = self._score(people, predicted)
        recall = metrics.recall(found.confusion)
        scores = {"groups": self.groups, "auc": found.auc, "balanced_accuracy": found.balanced_accuracy}
        scores |= {"balanced_accuracy_interval": found.interval, "balanced_chance": found.balanced_chance}
        scores["recall"] = dict(zip(self.groups, recall, strict=True))
        if len(self.groups) == 2:
            scores |= {"positive": self.groups[1], "sensitivity": recall[1], "specificity": recall[0]}
        return scores, columns


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's r where both are known; NaN for fewer than three pairs, or for a constant."""
    return float(pd.DataFrame({"first": first, "second": second}).corr("spearman", min_periods=3).iloc[0, 1])
