"""One decoder on one task: its runs, its folds, and where each of its results goes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.decoder import RECORD, Decoder
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.pipeline.adoption import record_options
from bids_decode.pipeline.context import Context, Slot
from bids_decode.pipeline.design.folds import Folds
from bids_decode.pipeline.design.tasks import Task
from bids_decode.pipeline.features.signals import Signals
from bids_decode.samples import UNSCORED, Frames, Samples

# Raise one when its stage gives other numbers for the same inputs.
TRAINING_REVISION = EVALUATION_REVISION = 3


@dataclass(frozen=True)
class Experiment:
    """`source` is the model that is applied or fine-tuned. Fold 0 is the final model."""

    context: Context
    basis: Basis
    task: Task
    folds: Folds
    signals: dict[str, Signals]
    label_map: dict[str, str | None]
    source: Decoder | None

    @property
    def is_applied(self) -> bool:
        return self.context.settings.decoding.model is not None

    @property
    def name(self) -> str:
        return names.join_entities(self.task.entities)

    def training_runs(self, fold: int) -> list[CheckedRun]:
        return [run for run in self.task.runs if run.name in self.task.trained and self.folds.fold[run.name] != fold]

    def held_out_runs(self, fold: int) -> list[CheckedRun]:
        """Those that are only trained on elsewhere come too, to compare the tested ones with."""
        return [run for run in self.task.runs if self.folds.fold[run.name] == fold]

    def record(self, run: CheckedRun, values: Frames, lag: float) -> Samples:
        labels = self.task.label_frames(run, lag)
        return Samples(
            values,
            np.full_like(labels, UNSCORED) if run.name in self.folds.unscored else labels,
            run.usable,
            run.timing.tr,
            unit=self.folds.unit[run.name],
            target=self.task.targets.get(run.participant),
            is_raw=self.basis.is_raw,
            order=self.task.name_order(run),
        )

    @cached_property
    def digests(self) -> dict[str, str]:
        """Everything about each run that a decoder reads or is scored against."""
        return {
            run.name: fingerprint(
                self.signals[run.name].slot.fingerprint,
                run.events,
                self.folds.unit[run.name],
                self.task.targets.get(run.participant),
                run.name in self.folds.unscored,
            )
            for run in self.task.runs
        }

    def describe_model(self, fold: int) -> dict[str, Any]:
        """The fields of a stored `Decoder`."""
        parts = () if fold else self.folds.numbers
        return {
            "task": self.task.name,
            "states": self.task.states,
            "trs": sorted({run.timing.tr for run in self.training_runs(fold)}),
            "space": self.basis.space_name,
            "template_hash": self.basis.hash,
            "options": record_options(self.context.settings, self.task.runs, self.basis.kind),
            "label_map": self.label_map,
            "members": [member.describe(is_final=not fold) for member in self.folds.members if member.fold != fold],
            "folds": {str(number): self._fold_models[number].fingerprint for number in parts},
        }

    def _locate_model(self, fold: int) -> Slot:
        settings = self.context.settings
        return self.context.slot(
            names.model_folder(self.task.entities, fold) / RECORD,
            TRAINING_REVISION,
            self.describe_model(fold),
            [self.digests[run.name] for run in self.training_runs(fold)],
            (settings.sequence, settings.attention, settings.decoding.random_seed),
            self.source and (self.source.fingerprint, self.folds.starts.get(fold, 0)),
        )

    @cached_property
    def _fold_models(self) -> dict[int, Slot]:
        return {fold: self._locate_model(fold) for fold in self.folds.numbers}

    def model(self, fold: int) -> Slot:
        if self.source and self.is_applied:
            return Slot(self.source.locate(fold), self.source.folds[str(fold)] if fold else self.source.fingerprint)
        return self._fold_models[fold] if fold else self._locate_model(0)

    def evaluation(self, fold: int) -> Slot:
        settings = self.context.settings
        return self.context.slot(
            self.context.store.work / "held-out" / f"{self.name}_fold-{fold}.json",
            EVALUATION_REVISION,
            self.model(fold).fingerprint,
            {run.name: (self.digests[run.name], run.name in self.task.tested) for run in self.held_out_runs(fold)},
            (settings.labelling.lag, settings.decoding.no_explanation, settings.decoding.random_seed),
            fold == self.folds.numbers[0],
        )

    @cached_property
    def _events(self) -> dict[str, Any]:
        """As the task has renamed them."""
        return {run.name: run.events for run in self.task.runs}

    def predictions(self, run: CheckedRun) -> Slot:
        entities = run.run.entities | {key: value for key, value in self.task.entities.items() if key != "task"}
        fold = self.folds.fold[run.name]
        parts = self.signals[run.name].slot.fingerprint, self._events[run.name], run.name in self.folds.unscored
        lag = self.context.settings.labelling.lag
        return self.context.slot(
            names.place(entities, "predictions.json"), EVALUATION_REVISION, self.model(fold).fingerprint, parts, lag
        )

    def group_file(self, ending: str) -> Path:
        return self.context.store.root / names.place(self.task.entities, ending)
