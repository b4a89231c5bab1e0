"""Running the stages for each person who is decoded alone."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from bids_decode.outputs.basis import Basis
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.preparation.participants import Participant
from bids_decode.resources import choose_device, count_workers, run_jobs
from bids_decode.settings import Settings

BYTES_PER_VALUE = 8  # of a person's largest image: a few float32 copies of the half that is brain


@dataclass(frozen=True)
class Work:
    """What the stages of one call have made."""

    call: Call
    basis: Basis
    people: dict[str, Participant]
    analyses: list[Analysis]


def work_on_parts(call: Call, run_stages: Callable[[Call], object]) -> None:
    """Spread people over the CPUs, so that going through them in order then finds everything current."""
    options = call.settings.execution
    sizes = [math.prod(run.header.shape) * len(run.usable) for part in call.parts for run in part.study.runs]
    n_bytes = BYTES_PER_VALUE * max(sizes, default=0)
    if count_workers(options, len(call.parts), n_bytes) > 1 and _is_on_cpu(call.settings):
        jobs = [(run_stages, replace(part, settings=part.settings.with_options(nprocs=1))) for part in call.parts]
        run_jobs(_run_quietly, jobs, options, title="Participants", n_bytes=n_bytes)


def _is_on_cpu(settings: Settings) -> bool:
    """Looking for a GPU imports torch, which takes seconds, so that comes last."""
    if settings.decoder.reads_volumes:
        return False
    may_use_gpu = settings.decoder.is_neural or settings.decoding.searchlight
    return not may_use_gpu or choose_device(settings.execution) == "cpu"


def _run_quietly(run_stages: Callable[[Call], object], part: Call) -> None:
    logging.getLogger("bids_decode").setLevel(logging.ERROR)
    run_stages(part)
