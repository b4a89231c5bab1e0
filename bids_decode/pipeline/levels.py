"""The two analysis levels. Every stage returns its stored result if that is current, else computes it."""

import time
from pathlib import Path

from bids_decode.outputs.atomic import sweep_leftovers
from bids_decode.outputs.dataset import describe_dataset
from bids_decode.outputs.store import Store
from bids_decode.pipeline import console, torchrun
from bids_decode.pipeline.analyses.planning import plan_analyses
from bids_decode.pipeline.analyses.predictions import predict_runs
from bids_decode.pipeline.analyses.scoring import score
from bids_decode.pipeline.analyses.training import train
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.group.jobs import Work, work_on_parts
from bids_decode.pipeline.group.scores import pool_people
from bids_decode.pipeline.preflight import check_everything
from bids_decode.pipeline.preparation.basis import find_basis
from bids_decode.pipeline.preparation.participants import prepare_participants
from bids_decode.pipeline.reports import rebuild_reports, write_reports
from bids_decode.pipeline.summaries import summarise
from bids_decode.scratch import providing_scratch
from bids_decode.settings import Settings


def run_level(bids_dir: Path, output_dir: Path, level: str, settings: Settings) -> None:
    execution, started = settings.execution, time.time()
    store = Store(output_dir.resolve(), (execution.work_dir or output_dir / "work").resolve(), execution.dry_run)
    if torchrun.is_follower():
        torchrun.follow(store, execution)
    elif execution.reports_only:
        rebuild_reports(store, settings, with_group=level == "group")
    elif execution.dry_run:
        console.announce_work(check_everything(bids_dir, store, level, settings))
    else:
        call = check_everything(bids_dir, store, level, settings)
        with providing_scratch(store.work), console.logging_to(store.root / "logs"), torchrun.leading(call):
            describe_dataset(store, call.study)
            console.announce_study(call)
            _run_call(call)
        if call.at_group and call.is_whole:
            sweep_leftovers([store.root, store.work], before=started)


def _run_call(call: Call) -> None:
    work_on_parts(call, _run_stages)
    works = [] if call.settings.decoding.within_participant else [_run_stages(call)]
    with console.sparing_repeats():
        works += map(_run_stages, call.parts)
    finished = [work for work in works if work]
    if call.is_whole:
        pooled = pool_people(call, finished) if call.at_group and call.parts else []
        for slot in pooled:
            console.announce_group(slot.read())
        summarise(call, finished, pooled)
        labels = list(dict.fromkeys(label for work in finished for label in work.people))
        write_reports(call.store, call.settings, labels, with_group=call.at_group)


def _run_stages(call: Call) -> Work | None:
    last = call.settings.execution.stop_after

    basis = find_basis(call)
    if last == "template":
        return None

    people = prepare_participants(call, basis)
    if last == "signals":
        return None

    analyses = plan_analyses(call, basis, people)
    for analysis in analyses:
        if not call.at_group:
            predict_runs(analysis)
            continue
        train(analysis)
        if call.is_whole:
            console.announce_scores(analysis.name, score(analysis))
    return Work(call, basis, people, analyses)
