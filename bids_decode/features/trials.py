"""A checked run and its signals, as the trial decoder sees them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from bids_decode.decoders.trials.design import Response, TrialRun, expect_delay, find_scorable
from bids_decode.events import Event
from bids_decode.inputs.inspection import TimedRun
from bids_decode.samples import UNSCORED, Frames, LazyFrames
from bids_decode.signals.activation import sample_response
from bids_decode.signals.cleaning import clean, list_drifts

RESPONSE_STEP = 0.05  # seconds
MOST_NUISANCE_KINDS = 20  # regressors; rarer kinds share the last, or they would use up the run's frames


@cache
def canonical_response() -> Response:
    return Response(sample_response(RESPONSE_STEP), RESPONSE_STEP)


def build_trial_run(
    run: TimedRun, values: Frames, conditions: Sequence[str], *, unit: str, lag: float, is_clean: bool = True
) -> TrialRun:
    """A trial is unscored if it is none of the `conditions`, or if too little of its response was measured."""
    codes: dict[str | None, int] = {condition: index for index, condition in enumerate(conditions)}
    onsets, durations = _list_times(run.trials, run.timing.start).T
    trials = TrialRun(
        values=values if is_clean else _clean_lazily(values, run),
        usable=run.usable,
        nuisance=np.hstack([run.confounds.regressors, list_drifts(len(run.usable), run.timing.tr)]),
        tr=run.timing.tr,
        onsets=onsets,
        durations=durations,
        labels=np.array([codes.get(trial.label, UNSCORED) for trial in run.trials], int),
        unit=unit,
        others=[_list_times(rows, run.timing.start) for rows in _group_nuisance(run)],
        motion=run.confounds.motion,
    )
    return trials.keep_labels(find_scorable(trials, canonical_response(), expect_delay(lag)))


def _list_times(events: Sequence[Event], start: float) -> np.ndarray:
    return np.array([(event.onset - start, event.duration) for event in events]).reshape(-1, 2)


def _group_nuisance(run: TimedRun) -> list[list[Event]]:
    by_label, seconds = defaultdict(list), len(run.usable) * run.timing.tr
    for row in run.nuisance:
        by_label[row.label].append(Event(row.onset, min(row.duration, seconds), row.label))
    groups = sorted(by_label.values(), key=len, reverse=True)
    rare = [row for rows in groups[MOST_NUISANCE_KINDS:] for row in rows]
    return groups[:MOST_NUISANCE_KINDS] + ([rare] if rare else [])


def _clean_lazily(source: Frames, run: TimedRun) -> Frames:
    """Signals that were prepared for a frame decoder, causally or as volumes, as cleaned columns."""
    shape = source.shape[0], int(np.prod(source.shape[1:]))

    def read(frames: Any) -> np.ndarray:
        values = source[:].reshape(shape).astype(np.float32)
        return clean(values, tr=run.timing.tr, usable=run.usable, regressors=run.confounds.regressors)[frames]

    return LazyFrames(shape, read)
