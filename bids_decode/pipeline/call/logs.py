"""What a call tells its user, and its log file."""

import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from bids_decode.events import REST
from bids_decode.inputs.flavours import describe_space
from bids_decode.inputs.participants import find_fault
from bids_decode.outputs.dataset import NAME
from bids_decode.outputs.store import read_record
from bids_decode.pipeline.call.request import Request
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.pipeline.experiments.scoring import locate_scores
from bids_decode.pipeline.features.participants import Participant
from bids_decode.pipeline.reporting.summaries import list_run_notes
from bids_decode.report.cautions import list_limits, list_rivals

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


def announce_study(request: Request) -> None:
    context, study = request.context, request.study
    for name, root in context.datasets.roots.items():
        logger.info("The %s dataset is %s.", name, root)
    space = describe_space(study.chosen.space)
    logger.info(
        "Using %d task run(s) of %d participant(s): %s data in %s.",
        len(study.runs),
        len(study.tasks),
        study.format,
        space,
    )
    for name, reason in study.left_out.items():
        logger.warning("%s is left out: %s.", name, reason)
    if without := [label for label, runs in study.network_runs.items() if not runs[0].run.is_rest]:
        logger.warning(
            "%d participant(s) have no rest run; their networks come from task runs, without labels.", len(without)
        )
    notes = [f"{run.name}: {'; '.join(own)}." for run in study.runs if (own := list_run_notes(context, run))]
    for count, note in enumerate(notes):
        logger.log(
            logging.INFO if count < MOST_NOTES_SHOWN or context.settings.execution.dry_run else logging.DEBUG, note
        )
    if len(notes) > MOST_NOTES_SHOWN and not context.settings.execution.dry_run:
        logger.info("The log and the reports have such notes on %d more runs.", len(notes) - MOST_NOTES_SHOWN)
    written = {key for run in study.runs for row in run.rows for key in (row.label, f"{run.run.task}:{row.label}")}
    unused = sorted(study.label_map.keys() - study.label_map.values() - written - {REST})
    if context.settings.labelling.label_map and unused:
        logger.warning("No selected event has these labels of --label-map: %s.", ", ".join(unused))
    if request.at_group and (fault := find_fault(context.datasets)):
        logger.warning("Accuracy is not related to participants.tsv: %s", fault)
    for task in request.tasks:
        for note in task.notes:
            logger.warning(note)


def announce_networks(people: Iterable[Participant]) -> None:
    flags = Counter(flag for person in people if person.networks for flag in person.networks.read()["Flags"].values())
    if flags:
        logger.warning(
            "Some personal networks are flagged (%s); the reports say which. Fewer networks help, as with "
            "--n-networks auto in a new output folder, and so does more rest data.",
            ", ".join(f"{count} {flag}" for flag, count in flags.most_common()),
        )


def announce_replacement(experiment: Experiment) -> None:
    """Before any training, so that there is time to stop."""
    path, fingerprint = locate_scores(experiment)
    if (record := read_record(path)) and record["Fingerprint"] != fingerprint:
        logger.warning(
            "%s is from other options or data, and will be replaced. To keep both, stop now and add --variant NAME.",
            path,
        )


def announce_scores(experiment: Experiment) -> None:
    record = read_record(locate_scores(experiment).path) or {}
    logger.info("%s: %s", experiment.name, record["model_summary"])
    for rival in list_rivals(record):
        logger.warning("%s: %s", experiment.name, rival)
    if record.get("spearman_r") is not None:
        logger.info("%s: Spearman's r %.3f (p %.2g).", experiment.name, record["spearman_r"], record["permutation_p"])
    elif record.get("accuracy") is not None:
        others = ", ".join(
            f"{name} {value:.3f}" for name, value in ({"chance": record["chance"]} | record["controls"]).items()
        )
        logger.info("%s: held-out accuracy %.3f (%s).", experiment.name, record["accuracy"], others)
        if record["clock_is_near"]:
            logger.warning(
                "A clock that sees no brain data, only a run's order of blocks, gets %.3f, so this design cannot "
                "separate brain from schedule.",
                max(record["controls"]["clock"], record["orders"]["clock_by_order"]),
            )
    for limit in list_limits(record):
        logger.warning("%s: %s", experiment.name, limit)
