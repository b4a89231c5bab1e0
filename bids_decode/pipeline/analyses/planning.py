"""From a checked call to its analyses."""

import logging
from dataclasses import replace

from bids_decode.errors import OutputError, UsageError
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.store import read_record
from bids_decode.pipeline.analyses.analysis import Analysis, name_result, place_predictions
from bids_decode.pipeline.analyses.folds import Folds, split_for_applying, split_for_training
from bids_decode.pipeline.analyses.identity import Identities
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.explanations.where import needs_voxels
from bids_decode.pipeline.preparation.basis import find_basis
from bids_decode.pipeline.preparation.participants import Participant, prepare_participants
from bids_decode.targets.base import Target

logger = logging.getLogger(__name__)


def plan_analyses(call: Call, basis: Basis, people: dict[str, Participant]) -> list[Analysis]:
    """Folds are drawn once the signals exist, as only those show which runs are versions of one scan."""
    if not call.targets:
        return []
    all_folds = draw_all_folds(call, {own.run.name: own.sign() for person in people.values() for own in person.signals})
    announce_folds(all_folds)
    analyses, voxels = [], _prepare_voxels(call, people) if needs_voxels(call) else {}
    for target, folds in zip(call.targets, all_folds, strict=True):
        own = call.narrow(target)
        analyses.append(
            Analysis(call.store, own.settings, basis, people, target, folds, call.study.label_map, own.source, voxels)
        )
    return analyses


def _prepare_voxels(call: Call, people: dict[str, Participant]) -> dict[str, Participant]:
    if call.features.kind == "voxels" and not call.settings.decoding.causal:
        return people
    own = replace(call.with_settings(call.settings.for_voxels(), replace(call.study, network_runs={})), source=None)
    return prepare_participants(own, find_basis(own))


def draw_all_folds(call: Call, signatures: dict[str, str]) -> list[Folds]:
    identities = Identities(call.store, call.study, call.source, call.settings.decoding.group_column, signatures)
    return [draw_folds(call, identities, target) for target in call.targets]


def announce_folds(all_folds: list[Folds]) -> None:
    for note in dict.fromkeys(note for folds in all_folds for note in folds.notes):
        logger.warning(note)


def draw_folds(call: Call, identities: Identities, target: Target) -> Folds:
    call = call.narrow(target)
    if call.source is not identities.source:
        identities = replace(identities, source=call.source)
    decoding, source, entities = call.settings.decoding, call.source, name_result(call.settings.decoding, target)
    if source and decoding.model:
        folds = split_for_applying(identities, target, source)
        _protect_training_results(call, target, folds)
        return folds
    if source and source.folder == call.store.root / names.model_folder(entities):
        raise OutputError(f"Fine-tuning would overwrite {source.folder}. Choose another output folder.")
    target.check_trainable()
    folds = split_for_training(identities, target, n_folds=decoding.folds, seed=decoding.random_seed)
    if decoding.fold not in (None, *(split.fold for split in folds.splits)):
        raise UsageError(f"--fold {decoding.fold} does not exist: task {target.task} has {len(folds.held_out)} folds.")
    sizes = [len({folds.unit[name] for name in s.train}) for s in folds.splits if decoding.fold in (None, s.fold)]
    if call.settings.sequence.search and 1 in sizes:
        raise UsageError(f"--search needs two training participants or runs, and a fold of task {target.task} has one.")
    return folds


def _protect_training_results(call: Call, target: Target, folds: Folds) -> None:
    entities = name_result(call.settings.decoding, target)
    path = call.store.root / names.place(entities, "metrics.json")
    if (record := read_record(path)) and record["training"] != "applied":
        new = [place_predictions(run, entities, ".tsv").as_posix() for run in target.runs if not folds.fold[run.name]]
        if new and (call.at_group or set(new) & set(record["predictions"])):
            raise OutputError(
                f"Applying the model would replace the cross-validated {path}. Choose another output folder."
            )
