"""How long after a change of state a real-time decoder recognises the new one."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bids_decode.evaluation.scoring import Outcome
from bids_decode.events import lag_in_frames
from bids_decode.samples import UNSCORED, find_blocks

STEADY_SECONDS = 4.0  # a briefer prediction may be a flicker; a briefer block must be predicted throughout


def measure_latency(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Seconds from the change in the events, so the delay of the response is part of them."""
    seconds = np.array([own for outcome in outcomes for own in _time_changes(outcome)])
    recognised = seconds[np.isfinite(seconds)]
    return {
        "median_seconds": np.median(recognised) if len(recognised) else None,
        "share_recognised": len(recognised) / len(seconds) if len(seconds) else None,
        "n_changes": len(seconds),
    }


def _time_changes(outcome: Outcome) -> Iterator[float]:
    """For each change: the seconds until the first steady prediction of the new state began; NaN if there is none.

    A prediction that also spans the whole block before the change does not count, or a constant answer would be the
    quickest. A change among masked frames is left out, as its time is not known here.
    """
    predicted, n_lagged = outcome.outputs.argmax(axis=1), lag_in_frames(outcome.lag, outcome.tr)
    answers = find_blocks(predicted)
    for before, block in pairwise(find_blocks(outcome.blocks)):
        state = outcome.blocks[block.start]
        if UNSCORED in (state, outcome.labels[block.start - 1]):
            continue
        change = block.start - n_lagged
        n_steady = min(math.ceil(STEADY_SECONDS / outcome.tr), block.stop - block.start)
        starts = (
            max(answer.start, change)
            for answer in answers
            if predicted[answer.start] == state
            and answer.start > before.start
            and min(answer.stop, block.stop) - max(answer.start, block.start) >= n_steady
        )
        yield (next(starts, np.nan) - change) * outcome.tr
