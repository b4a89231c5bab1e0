"""One decoder on one target: its runs, its splits, and where each of its results goes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bids_decode.evaluation.splits import Split
from bids_decode.inputs.events import LabelMap
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.model import RECORD, StoredModel, load_fit
from bids_decode.outputs.store import Record
from bids_decode.outputs.workspace import Slot, Workspace
from bids_decode.pipeline.adoption import record_options
from bids_decode.pipeline.analyses.folds import Folds
from bids_decode.pipeline.preparation.participants import Participant
from bids_decode.pipeline.preparation.signals import Signals
from bids_decode.samples import UNSCORED, Frames
from bids_decode.settings import Settings
from bids_decode.settings.run import Decoding
from bids_decode.targets.base import Target

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

# Raise one when its stage gives other numbers for the same inputs.
TRAINING_REVISION = EVALUATION_REVISION = 6


def qualify_result(entities: dict[str, str], decoding: Decoding) -> dict[str, str]:
    return names.add_variant(names.add_variant(entities, "Within" * decoding.within_participant), decoding.variant)


def name_result(decoding: Decoding, target: Target) -> dict[str, str]:
    entities = qualify_result({"task": target.task, "desc": str(decoding.decoder)}, decoding)
    entities |= {"sub": target.runs[0].participant} if decoding.within_participant else {}
    return entities | ({"target": names.as_label(decoding.target)} if decoding.target else {})


def place_predictions(run: CheckedRun, result: dict[str, str], extension: str) -> Path:
    return names.place(result | run.run.entities, f"predictions{extension}")


@dataclass(frozen=True)
class Analysis:
    """`source` is the model that is applied or fine-tuned.

    voxels : the people once more, with a feature for each location, if regions or a searchlight read those
    """

    store: Workspace
    settings: Settings
    basis: Basis
    people: dict[str, Participant]
    target: Target
    folds: Folds
    label_map: LabelMap
    source: StoredModel | None
    voxels: dict[str, Participant] = field(default_factory=dict)
    loaded: dict[str, Frames] = field(default_factory=dict)

    @property
    def applied(self) -> StoredModel | None:
        return self.source if self.settings.decoding.model else None

    @property
    def entities(self) -> dict[str, str]:
        return name_result(self.settings.decoding, self.target)

    @property
    def name(self) -> str:
        return names.join_entities(self.entities)

    @cached_property
    def runs(self) -> dict[str, CheckedRun]:
        return {run.name: run for run in self.target.runs}

    @cached_property
    def signals(self) -> dict[str, Signals]:
        return {
            own.run.name: own for person in self.people.values() for own in person.signals if own.run.name in self.runs
        }

    def read(self, run: CheckedRun, lag: float, values: Frames | None = None) -> Any:
        """The run as the decoder sees it. Pass `values` if its signals are already loaded."""
        values = self.load(run.name) if values is None else values
        samples = self.target.label(run, values, unit=self.folds.unit[run.name], lag=lag)
        if run.name in self.folds.unscored:
            return replace(samples, labels=np.full_like(samples.labels, UNSCORED))
        return samples

    def load(self, name: str) -> Frames:
        """A run's signals. They are kept for trials, whose folds share a process and train faster than tables load."""
        values = self.loaded[name] if name in self.loaded else self.signals[name].load()
        if self.settings.decoder.sample == "trial":
            self.loaded[name] = values
        return values

    @cached_property
    def _digests(self) -> dict[str, str]:
        """Everything about each run that a decoder reads or is scored against."""
        folds = self.folds
        return {
            name: fingerprint(
                self.signals[name].slot.fingerprint,
                self.target.describe_truth(run),
                folds.unit[name],
                name in folds.unscored,
            )
            for name, run in self.runs.items()
        }

    def describe_model(self, split: Split) -> dict[str, Any]:
        """The fields of a `StoredModel`. The final one lists the others."""
        is_final, members = not split.fold, self.folds.members
        return {
            "task": self.target.task,
            "states": self.target.states,
            "trs": sorted({self.runs[name].timing.tr for name in split.train}),
            "space": self.basis.space_name,
            "template_hash": self.basis.hash,
            "options": record_options(self.settings, self.target.runs, self.basis.kind) | self.target.describe(),
            "label_map": self.label_map,
            "members": [member.describe(is_final=is_final) for member in members if member.fold != split.fold],
            "folds": {
                str(own.fold): self._locate_model(own).fingerprint
                for own in self.folds.held_out
                if is_final and own.fold
            },
        }

    def _locate_model(self, split: Split) -> Slot:
        if model := self.applied:
            return Slot(model.locate(split.fold), model.folds[str(split.fold)] if split.fold else model.fingerprint)
        return self.store.slot(
            names.model_folder(self.entities, split.fold) / RECORD,
            TRAINING_REVISION,
            self.describe_model(split),
            [self._digests[name] for name in split.train],
            (self.settings.sequence, self.settings.attention, self.settings.decoding.random_seed),
            self.source and (self.source.fingerprint, split.start),
        )

    @cached_property
    def models(self) -> dict[int, Slot]:
        """By fold."""
        return {split.fold: self._locate_model(split) for split in self.folds.splits}

    def read_model(self, fold: int) -> Record:
        return self.applied.record(fold) if self.applied else self.models[fold].read()

    def load_fit(self, fold: int, device: str) -> "Fit":
        return load_fit(self.models[fold].path.parent, self.read_model(fold), device=device)

    def read_lag(self, fold: int) -> float:
        return self.read_model(fold)["lag"] if self.target.chooses_lag else self.target.lag

    def evaluation(self, split: Split) -> Slot:
        return self.store.slot(
            self.store.work / "held-out" / f"{self.name}_fold-{split.fold}.json",
            EVALUATION_REVISION,
            self.models[split.fold].fingerprint,
            {name: (self._digests[name], name in self.target.tested) for name in split.test},
            (self.settings.decoding.no_explanation, self.settings.decoding.random_seed),
            split == self.folds.held_out[0],
        )

    def read_arrays(self, split: Split, kind: str) -> dict[str, dict[str, np.ndarray]]:
        """One `kind` of the arrays of a split's evaluation, by owner and name."""
        slot, grouped = self.evaluation(split), dict[str, dict[str, np.ndarray]]()
        slot.read()
        with np.load(slot.path.with_suffix(".npz"), allow_pickle=False) as arrays:
            for key in arrays:
                own_kind, owner, name = key.split("/")
                if own_kind == kind:
                    grouped.setdefault(owner, {})[name] = arrays[key]
        return grouped

    def predictions(self, run: CheckedRun) -> Slot:
        name, truth = run.name, self.target.describe_truth(self.runs[run.name])
        return self.store.slot(
            place_predictions(run, self.entities, ".json"),
            EVALUATION_REVISION,
            self.models[self.folds.fold[name]].fingerprint,
            (self.signals[name].slot.fingerprint, truth, name in self.folds.unscored),
        )

    def group_file(self, ending: str) -> Path:
        return self.store.root / names.place(self.entities, ending)
