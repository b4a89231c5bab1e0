"""The two analysis levels. Every stage returns its stored result if that is current, else computes it."""

import logging
import time
from pathlib import Path

from bids_decode.outputs.atomic import sweep_leftovers
from bids_decode.outputs.dataset import describe_dataset
from bids_decode.outputs.store import Store
from bids_decode.pipeline.call import torchrun
from bids_decode.pipeline.call.dry_run import announce_work
from bids_decode.pipeline.call.logs import (
    announce_networks,
    announce_replacement,
    announce_scores,
    announce_study,
    logger,
    logging_to,
)
from bids_decode.pipeline.call.planning import announce_folds, find_basis, plan_experiments, split_tasks
from bids_decode.pipeline.call.preflight import check_everything
from bids_decode.pipeline.call.request import Request
from bids_decode.pipeline.experiments.evaluation import predict_runs
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.pipeline.experiments.scoring import is_scored, score
from bids_decode.pipeline.experiments.training import train_and_evaluate
from bids_decode.pipeline.features.participants import locate_participants, prepare_participants
from bids_decode.pipeline.reporting.reports import (
    check_paths_are_free,
    rebuild_reports,
    withdraw_outdated,
    write_reports,
)
from bids_decode.pipeline.reporting.summaries import summarise_group, summarise_participant
from bids_decode.scratch import providing_scratch
from bids_decode.settings import Settings


def run_level(bids_dir: Path, output_dir: Path, level: str, settings: Settings) -> None:
    work = settings.execution.work_dir or output_dir / "work"
    store = Store(output_dir.resolve(), work.resolve(), is_read_only=settings.execution.dry_run)
    if settings.execution.reports_only:
        rebuild_reports(store, settings, with_group=level == "group")
        return
    request = check_everything(bids_dir, store, level, settings)
    if not settings.execution.stop_after and settings.decoding.fold is None:
        labels, with_quality = list(request.study.tasks), request.kind == "networks"
        check_paths_are_free(store, labels, with_group=request.at_group, with_quality=with_quality)
    if settings.execution.dry_run:
        announce_study(request)
        if request.source:
            announce_folds(split_tasks(request, {}))
        announce_work(request)
        return
    with providing_scratch(store.work):
        if torchrun.is_follower(request):
            _follow(request)
            return
        with logging_to(store.root / "logs"):
            describe_dataset(store, request.study)
            announce_study(request)
            _run_stages(request)


def _run_stages(request: Request) -> None:
    context, study, started = request.context, request.study, time.time()
    execution = context.settings.execution
    if request.source and not execution.stop_after:
        split_tasks(request, {})

    basis = find_basis(request)
    if execution.stop_after == "template":
        return

    people = locate_participants(context, study, basis)
    prepare_participants(context, basis, people)
    announce_networks(people.values())
    if execution.stop_after == "signals":
        return

    torchrun.meet()
    experiments = plan_experiments(request, basis, people)
    for experiment in experiments:
        _decode(experiment) if request.at_group else predict_runs(experiment)
    if context.settings.decoding.fold is not None:
        return

    for person in people.values():
        summarise_participant(context, study, basis, person, experiments)
    if request.at_group:
        summarise_group(context, study, basis, people, experiments)
        withdraw_outdated(context.store, list(people))
        sweep_leftovers([context.store.root, context.store.work], before=started)
    write_reports(context.store, execution, list(people), with_group=request.at_group)


def _decode(experiment: Experiment) -> None:
    if not (is_current := is_scored(experiment)):
        announce_replacement(experiment)
    torchrun.meet()
    train_and_evaluate(experiment, evaluating=not is_current)
    if experiment.context.settings.decoding.fold is None:
        if not is_current:
            score(experiment)
        announce_scores(experiment)


def _follow(request: Request) -> None:
    """Train with the first of torchrun's processes, once it has stored what training reads."""
    logger.setLevel(logging.ERROR)
    torchrun.meet()
    basis = find_basis(request)
    people = locate_participants(request.context, request.study, basis)
    for experiment in plan_experiments(request, basis, people):
        torchrun.meet()
        train_and_evaluate(experiment, evaluating=False)
