"""An events file to a state for each frame."""

import os
from pathlib import Path

import numpy as np

from bids_decode.events import REST, label_frames
from bids_decode.inputs.conditions import interpret_events
from bids_decode.inputs.events import check_spellings, check_timing, read_events
from bids_decode.settings.study import DEFAULT_LABEL_COLUMN, DEFAULT_LAG, Labelling


def read_states(
    events: str | os.PathLike[str],
    *,
    n_frames: int,
    tr: float,
    lag: float = DEFAULT_LAG,
    start: float = 0.0,
    label_column: str = DEFAULT_LABEL_COLUMN,
    label_map: dict[str, str | None] | None = None,
    join_gap: float = Labelling.join_gap,
) -> np.ndarray:
    """(n_frames,) names of states, None where unknown, by the same rules as the command line."""
    path = Path(events)
    rows = read_events([path], Labelling(label_column=(label_column,)))
    check_timing(rows, path, seconds=start + n_frames * tr)
    joined = interpret_events(rows, task="", label_map=label_map or {}, join_gap=join_gap).events
    labels = {event.label: path for event in joined if event.label is not None}
    for error in check_spellings(labels, label_map or {}):
        raise error
    states = sorted({*labels, REST}) if labels else []
    return np.array([*states, None])[label_frames(joined, states, n_frames=n_frames, tr=tr, start=start, lag=lag)]
