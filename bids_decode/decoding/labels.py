"""Events to a state for each frame."""

import math
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_decode.decoding.recording import UNSCORED

REST = "rest"
TOLERANCE = 1e-4  # seconds; above the error of onsets that passed through float32


@dataclass(frozen=True)
class Event:
    """Seconds from the start of the scan. A label of None marks time whose state is unknown."""

    onset: float
    duration: float
    label: str | None

    @property
    def end(self) -> float:
        return self.onset + self.duration


def order_states(states: Iterable[str]) -> list[str]:
    """By name, with numbers in their order, and rest last."""
    return sorted(states, key=lambda state: (state == REST, re.sub(r"\d+", lambda n: n[0].zfill(9), state), state))


def qualify(label: str, task: str, known: Container[str | None]) -> str:
    """`task:label`, if that is `known` as a name of its own; else the label."""
    return own if (own := f"{task}:{label}") in known else label


def lag_in_frames(lag: float, tr: float) -> int:
    return round(lag / tr)


def join_events(events: Sequence[Event], max_gap: float) -> tuple[list[Event], int]:
    """Events in order, each stretched to the next of its label if only a short gap lies between them.

    Also returns how many gaps were closed. Of events that begin together, the shortest comes last.
    """
    ordered = sorted(events, key=lambda event: (event.onset, -event.duration, event.label or ""))
    n_joined, last, busy_until = 0, None, -math.inf
    for index, event in enumerate(ordered):
        if last is not None and event.label is not None and ordered[last].label == event.label:
            gap = event.onset - ordered[last].end
            if TOLERANCE < gap <= max_gap + TOLERANCE and busy_until <= ordered[last].end + TOLERANCE:
                ordered[last] = replace(ordered[last], duration=event.onset - ordered[last].onset)
                n_joined += 1
        if last is None or event.label != ordered[last].label or event.end >= ordered[last].end:
            last = index
        busy_until = max(busy_until, event.end)
    return ordered, n_joined


def find_frames(event: Event, times: np.ndarray) -> slice:
    """The frames during an event. An impulse takes the first frame at or after its onset."""
    start, stop = np.searchsorted(times, [event.onset - TOLERANCE, event.end - TOLERANCE])
    precedes_run = len(times) > 1 and event.onset - TOLERANCE <= 2 * times[0] - times[1]
    return slice(start, start + 1 if event.duration <= TOLERANCE and not precedes_run else stop)


def label_frames(
    events: Sequence[Event], states: Sequence[str], *, n_frames: int, tr: float, start: float = 0, lag: float = 0
) -> np.ndarray:
    """(n_frames,) indices into `states`, UNSCORED where the state is unknown or not among them.

    Frame i, at `start + i * tr`, takes the event in force `lag` seconds earlier, the lag being rounded to whole
    frames. Of `events`, ordered as `join_events` leaves them, the one that began last holds the frame.
    """
    times = start + (np.arange(n_frames) - lag_in_frames(lag, tr)) * tr
    codes: dict[str | None, int] = {state: index for index, state in enumerate(states)}
    labels = np.full(n_frames, codes.get(REST, UNSCORED))
    for event in sorted(events, key=lambda event: event.label is not None):
        labels[find_frames(event, times)] = codes.get(event.label, UNSCORED)
    return labels


def count_overlaps(events: Sequence[Event]) -> int:
    """How many of the ordered events begin while another label is still in force."""
    ends: dict[str, float] = {}
    n_overlaps = 0
    for event in events:
        if event.label is not None:
            ends = {label: end for label, end in ends.items() if end > event.onset + TOLERANCE}
            n_overlaps += bool(ends.keys() - {event.label})
            ends[event.label] = max(event.end, ends.get(event.label, -math.inf))
    return n_overlaps
