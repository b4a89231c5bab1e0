"""What a call tells its user, and its log file."""

import contextlib
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from bids_decode.evaluation.scoring import MainScore
from bids_decode.events import REST
from bids_decode.inputs.flavours import describe_space
from bids_decode.inputs.inspection import CheckedRun, name_kind
from bids_decode.inputs.participants import find_fault
from bids_decode.inputs.study import Study
from bids_decode.outputs.dataset import NAME
from bids_decode.outputs.store import Record
from bids_decode.pipeline.analyses.planning import announce_folds, draw_all_folds
from bids_decode.pipeline.call import Call
from bids_decode.report.cautions import (
    describe_balanced,
    describe_latency,
    describe_network,
    describe_transfer,
    judge_group,
    judge_groups,
    judge_ratings,
    judge_trials,
    list_limits,
    list_rivals,
    may_miss_rest,
    suggest_within,
)
from bids_decode.report.results import Result
from bids_decode.report.verdicts import Finding, judge_frames
from bids_decode.report.wording import p_value
from bids_decode.spreadsheet import format_table

logger = logging.getLogger(NAME)
logger.setLevel(logging.DEBUG)
MOST_NOTES_SHOWN = 5


@contextlib.contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{NAME}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(3).hex()}.log"
    handler = logging.FileHandler(folder / name, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    except Exception:
        logger.debug("The call failed.", exc_info=True)
        raise
    finally:
        logger.removeHandler(handler)
        handler.close()


@contextlib.contextmanager
def sparing_repeats() -> Iterator[None]:
    """While people are decoded alone, the console shows lines that name one, and each warning once. The log has all."""
    warned: set[str] = set()

    def is_news(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            return message.startswith("sub-")
        is_new = message not in warned
        warned.add(message)
        return is_new

    consoles = [handler for handler in logger.handlers if not isinstance(handler, logging.FileHandler)]
    with contextlib.ExitStack() as stack:
        for handler in consoles:
            handler.addFilter(is_news)
            stack.callback(handler.removeFilter, is_news)
        yield


def announce_study(call: Call) -> None:
    settings, study, datasets = call.settings, call.study, call.store.datasets
    for name, root in datasets.roots.items():
        logger.info("The %s dataset is %s.", name, root)
    data = f"{study.format} data in {describe_space(study.chosen.space)}"
    logger.info(
        "Using %d %s run(s) of %d participant(s): %s.",
        len(study.runs),
        name_kind(study.runs),
        len(study.tasks),
        data,
    )
    for name, reason in study.left_out.items():
        logger.warning("%s is left out: %s.", name, reason)
    if without := [label for label, runs in study.network_runs.items() if name_kind(runs) == "task"]:
        logger.warning(
            "%d participant(s) have no separate rest run; their networks come from task runs, without labels.",
            len(without),
        )
    lag = settings.labelling.nominal_lag
    notes = [f"{run.name}: {'; '.join(own)}." for run in study.runs if (own := run.list_notes(lag))]
    n_shown = len(notes) if settings.execution.dry_run else MOST_NOTES_SHOWN
    for count, note in enumerate(notes):
        logger.log(logging.INFO if count < n_shown else logging.DEBUG, note)
    if len(notes) > n_shown:
        logger.info("The log and the reports have such notes on %d more runs.", len(notes) - n_shown)
    written = {key for run in study.runs for row in run.rows for key in (row.label, f"{run.run.task}:{row.label}")}
    unused = sorted(study.label_map.keys() - study.label_map.values() - written - {REST})
    if settings.labelling.label_map and unused:
        logger.warning("No selected event has these labels of --label-map: %s.", ", ".join(unused))
    if call.at_group and (fault := find_fault(datasets)):
        logger.warning("Accuracy is not related to participants.tsv: %s", fault)
    for note in dict.fromkeys(note for own in [call, *call.parts] for target in own.targets for note in target.notes):
        logger.warning(note)


def _announce_setting(name: str, record: Record) -> None:
    """What must be known before the score."""
    if transfer := describe_transfer(record):
        logger.info("%s: %s.", name, transfer)
    for rival in list_rivals(record):
        logger.warning("%s: %s", name, rival)


def announce_scores(name: str, record: Record) -> None:
    logger.log(logging.DEBUG if record["within"] else logging.INFO, "%s: %s", name, record["model_summary"])
    _announce_setting(name, record)
    if "r" in record:
        logger.info("%s: %s", name, judge_ratings(record))
    elif "groups" in record and record["n_observed"]:
        logger.info("%s: %s", name, judge_groups(record))
    elif record["sample"] == "trial":
        logger.info("%s: %s", name, judge_trials(record))
    elif record.get("spearman_r") is not None:
        logger.info("%s: Spearman's r %.3f (%s).", name, record["spearman_r"], p_value(record["permutation_p"]))
    elif record.get("accuracy") is not None:
        main = MainScore.of(record)
        others = ", ".join(f"{key} {value:.3f}" for key, value in ({"chance": main.chance} | main.controls).items())
        logger.info("%s: held-out %s %.3f (%s).", name, main.name, main.value, others)
        if among := record["conditions"]:
            logger.info("%s: with rest left out, %s.", name, describe_balanced(among))
        if judge_frames(Result(Path(), name, record), None) == Finding.REST:
            logger.warning("%s: it only tells task from rest, as far as these data show.", name)
        for sentence in filter(None, [describe_network(record), describe_latency(record)]):
            logger.info("%s: %s", name, sentence)
    if advice := suggest_within(record):
        logger.info("%s: %s", name, advice)
    for limit in list_limits(record):
        logger.warning("%s: %s", name, limit)
    if "runs_without_task" in record:
        _announce_runs_without_task(name, record)


def _announce_runs_without_task(name: str, record: Record) -> None:
    if runs := record["runs_without_task"]:
        listed = ", ".join(runs[:MOST_NOTES_SHOWN]) + ", ..." * (len(runs) > MOST_NOTES_SHOWN)
        logger.warning("%s: %d run(s) seem to hold none of the model's task states: %s", name, len(runs), listed)
    if may_miss_rest(record):
        logger.warning(
            "%s: this model cannot reliably tell a run with no task from one with a task, so it may find its states "
            "in noise.",
            name,
        )


def announce_group(record: Record) -> None:
    name = f"task-{record['task']}, {Result(Path(), '', record).decoder} within each participant"
    _announce_setting(name, record)
    logger.info("%s: %s", name, judge_group(record))


def announce_work(call: Call) -> None:
    """What a dry run says."""
    study, decoding, last = call.study, call.settings.decoding, call.settings.execution.stop_after
    announce_study(call)
    steps = [f"the {call.features.basis_name} for {study.space_name}"]
    if last != "template":
        steps += [f"personal networks of {len(study.network_runs)} participant(s)"] if study.network_runs else []
        steps += [f"signals of {call.features.kind} for {len(study.runs)} run(s)"]
    if last is None:
        announce_folds(draw_all_folds(call, {}))
        work = "predictions of the trained" if decoding.model else "cross-validation and a final model of the"
        for target in call.targets:
            decoder = call.narrow(target).settings.decoding.decoder
            steps.append(f"task {target.task}: {work} {decoder} decoder, for {', '.join(target.outputs)}")
        for part in call.parts:
            decoders = (f"task {own.task} ({part.narrow(own).settings.decoding.decoder})" for own in part.targets)
            steps.append(f"sub-{part.study.runs[0].participant} alone: {', '.join(decoders)}")
        steps += ["each region alone"] * bool(decoding.regions) + ["searchlights"] * bool(decoding.searchlight)
        steps += ["reports"]
    logger.info("No problem found. Unless it is already current, this would be computed:\n- %s", "\n- ".join(steps))


def print_runs(study: Study, lag: float) -> None:
    """To standard output, as a TSV, so that it can be saved or piped."""
    rest = [run for own in study.network_runs.values() for run in own if run.run.is_rest and not study.is_rest_only]
    if study.runs:
        text = format_table(pd.DataFrame(_describe_run(run, lag) for run in study.runs + rest), float_format=None)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _list_counts(counts: dict[str, int]) -> str | None:
    return ", ".join(f"{name}: {count}" for name, count in counts.items()) or None


def _describe_run(checked: CheckedRun, lag: float) -> dict[str, object]:
    run, counts = checked.run, checked.count_frames(lag)
    events = [] if run.is_rest else [path.parent if len(run.events) > 1 else path for path in run.events]
    return {
        "run": run.name,
        "image": run.bold[0].name,
        "events": events[0].name if events else None,
        "confounds": run.confounds and run.confounds.name,
        "denoising": checked.denoise,
        "tr": checked.timing.tr,
        "start": checked.timing.start,
        "frames": len(checked.usable),
        "usable": checked.usable.sum(),
        "frames_per_state": _list_counts(counts),
        "trials_per_condition": _list_counts(Counter(sorted(str(trial.label) for trial in checked.trials))),
    }
