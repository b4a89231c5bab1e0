"""From a checked request to its basis, folds and experiments."""

import logging
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bids_decode.errors import OutputError, UsageError
from bids_decode.inputs.problems import Problems
from bids_decode.inputs.selection import choose_participants
from bids_decode.inputs.study import Study, check_study
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.store import read_record
from bids_decode.pipeline.adoption import brings_basis, prefer
from bids_decode.pipeline.call.request import Request
from bids_decode.pipeline.design import folds
from bids_decode.pipeline.design.identity import Identities
from bids_decode.pipeline.design.tasks import Task
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.pipeline.features.basis import ensure_basis, import_basis, suit_basis
from bids_decode.pipeline.features.participants import Participant
from bids_decode.pipeline.features.signatures import ensure_signatures

logger = logging.getLogger(__name__)


def find_basis(request: Request) -> Basis:
    context, study, settings = request.context, request.study, request.context.settings
    if request.source and brings_basis(settings):
        basis = import_basis(context, request.source.basis)
        basis = suit_basis(context, basis, study, lambda: study, at_group=request.at_group, source=request.source)
    else:
        basis = ensure_basis(context, study, cache(partial(_draw_sample, request)), at_group=request.at_group)
    sources = set(basis.about.get("contents", ()))
    if settings.decoding.causal and (own := [run.name for run in study.runs if context.identify(run) in sources]):
        raise UsageError(
            f"--causal is set, but the template came from {own[0]}, which would be scored. "
            "Build one with --causal in another output folder."
        )
    return basis


def _draw_sample(request: Request) -> Study:
    """The people that a basis is built from: a seeded sample of the whole study, never one job's own people."""
    settings, study = request.context.settings, request.study
    labels = choose_participants(study.index, settings.selection.participant_label if request.at_group else ())
    order = [labels[index] for index in np.random.default_rng(settings.decoding.random_seed).permutation(len(labels))]
    size = settings.networks.template_size
    # Some of them may have no run to give, so more are drawn until there are enough.
    for n_drawn in range(size, len(order) + size, size):
        sample = (study if request.at_group else _check_with(request, order[:n_drawn])).of(order[:n_drawn])
        if len(sample.tasks) >= size:
            break
    return sample.of([label for label in order if label in sample.tasks][:size])


def _check_with(request: Request, labels: list[str]) -> Study:
    """The job's own people stay among those checked, so that a draw without any selected run is no error."""
    study, settings, problems = request.study, request.context.settings, Problems()
    preference = replace(prefer(settings, request.source), format=study.format, space=study.space_name)
    everyone = sorted({*labels, *study.tasks})
    wider = check_study(
        study.index, everyone, settings, label_map=study.label_map, preference=preference, problems=problems
    )
    problems.raise_any()
    return wider


def split_tasks(request: Request, signatures: dict[str, str]) -> list[folds.Folds]:
    """Without `signatures` the folds are provisional, and serve to refuse before any work."""
    context, source = request.context, request.source
    identities = Identities(context, request.study, source, signatures)
    if not (source and context.settings.decoding.model):
        return [folds.split(identities, task) for task in request.tasks]
    splits = [folds.assign(identities, task, source) for task in request.tasks]
    for task, split in zip(request.tasks, splits, strict=True):
        _protect_training_results(request, task, split)
    return splits


def announce_folds(splits: list[folds.Folds]) -> None:
    for note in dict.fromkeys(note for split in splits for note in split.notes):
        logger.warning(note)


def _protect_training_results(request: Request, task: Task, split: folds.Folds) -> None:
    path = request.context.store.root / names.place(task.entities, "metrics.json")
    record = read_record(path)
    if record and record["training"] != "applied":
        strangers = [f"{run.name}_desc-" for run in task.runs if not split.fold[run.name]]
        if any(request.at_group or stem in name for stem in strangers for name in record["predictions"]):
            raise OutputError(
                f"Applying the model would replace the cross-validated {path}. Choose another output folder."
            )


def plan_experiments(request: Request, basis: Basis, people: dict[str, Participant]) -> list[Experiment]:
    """Folds are drawn once the signals exist, as only those show which runs are versions of one scan."""
    splits = split_tasks(request, ensure_signatures(request.context, people.values())) if request.tasks else []
    announce_folds(splits)
    signals = {own.run.name: own for person in people.values() for own in person.signals}
    experiments = []
    for task, split in zip(request.tasks, splits, strict=True):
        own = {run.name: signals[run.name] for run in task.runs}
        experiments.append(
            Experiment(request.context, basis, task, split, own, request.study.label_map, request.source)
        )
    return experiments
