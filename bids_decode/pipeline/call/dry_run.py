"""--dry-run: what is there, and what would be done."""

import logging
import sys
from pathlib import Path

import pandas as pd

from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study
from bids_decode.pipeline.call.request import Request
from bids_decode.pipeline.context import Context
from bids_decode.spreadsheet import format_table

logger = logging.getLogger(__name__)


def tabulate_runs(context: Context, study: Study) -> pd.DataFrame:
    rest = [run for own in study.network_runs.values() for run in own if run.run.is_rest]
    return pd.DataFrame(_describe(context, run) for run in [*study.runs, *rest])


def _describe(context: Context, checked: CheckedRun) -> dict[str, object]:
    def name(path: Path | None) -> str | None:
        return path.name if path else None

    run, counts = checked.run, checked.count_frames(context.settings.labelling.nominal_lag)
    return {
        "run": run.name,
        "image": name(run.bold[0]),
        "events": None
        if run.is_rest or not run.events
        else name(run.events[0].parent if len(run.events) > 1 else run.events[0]),
        "confounds": name(run.confounds),
        "denoising": checked.denoise,
        "tr": checked.timing.tr,
        "start": checked.timing.start,
        "frames": len(checked.usable),
        "usable": checked.usable.sum(),
        "frames_per_state": ", ".join(f"{state}: {count}" for state, count in counts.items()) or None,
    }


def print_runs(context: Context, study: Study) -> None:
    """To standard output, as a TSV, so that it can be saved or piped."""
    if study.runs:
        text, encoding = (
            format_table(tabulate_runs(context, study), float_format=None),
            sys.stdout.encoding or "utf-8",
        )
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def announce_work(request: Request) -> None:
    study, settings = request.study, request.context.settings
    decoding, last = settings.decoding, settings.execution.stop_after
    steps = [f"{'the template' if request.kind == 'networks' else 'the mask'} for {study.space_name}"]
    if last != "template":
        signals = "the clip cache" if request.kind == "clips" else f"signals of {request.kind}"
        steps += [f"personal networks of {len(study.network_runs)} participant(s)"] if study.network_runs else []
        steps += [f"{signals} for {len(study.runs)} run(s)"]
    if last is None:
        work = "predictions of the trained" if decoding.model else "cross-validation and a final model of the"
        aims = {task.name: ", ".join(task.states or [str(decoding.target)]) for task in request.tasks}
        steps += [f"task {name}: {work} {decoding.decoder} decoder, for {aim}" for name, aim in aims.items()]
        steps += ["reports"]
    logger.info("No problem found. Unless it is already current, this would be computed:\n- %s", "\n- ".join(steps))
