"""Events to a state for each frame."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from operator import attrgetter

import numpy as np

from bids_decode.lists import group
from bids_decode.samples import UNSCORED

REST = "rest"
NO_EVENT = -1
FEWEST_IN_BLOCK = 3  # rows
BLOCK_VARIATION = 0.5  # largest SD over mean of the lengths of blocks; chance repeats of a label have 0.7 or more
TOLERANCE = 1e-4  # seconds; above the error of onsets that passed through float32


@dataclass(frozen=True)
class Event:
    """Seconds from the start of the scan. A label of None marks time whose state is unknown.

    trains, tests : whether it is selected for training a decoder, and for scoring one
    value : its number in the --target column, if that is a column of the events
    """

    onset: float
    duration: float
    label: str | None
    trains: bool = True
    tests: bool = True
    value: float | None = None

    @property
    def end(self) -> float:
        return self.onset + self.duration

    @property
    def is_condition(self) -> bool:
        return self.label not in (None, REST)

    @property
    def is_selected(self) -> bool:
        return self.trains or self.tests


def order_states(states: Iterable[str]) -> list[str]:
    """By name, with numbers in their order, and rest last."""
    return sorted(states, key=lambda state: (state == REST, re.sub(r"\d+", lambda n: n[0].zfill(9), state), state))


def qualify(label: str, task: str, known: Container[str | None]) -> str:
    """`task:label`, if that is `known` as a name of its own; else the label."""
    return own if (own := f"{task}:{label}") in known else label


def lag_in_frames(lag: float, tr: float) -> int:
    return round(lag / tr)


def join_events(events: Sequence[Event], max_gap: float) -> tuple[list[Event], int]:
    """Events in order, with the short gaps between those of one label closed; and how many gaps that was.

    A block that is written as a row for each stimulus becomes one event. Other rows stay events of their own.
    """
    chains = find_chains(events, max_gap)
    blocked, joined = find_blocked_labels(chains), []
    for chain in chains:
        if chain[0].label in blocked:
            joined.append(as_block(chain))
        else:
            joined += [replace(a, duration=max(a.duration, b.onset - a.onset)) for a, b in pairwise(chain)] + chain[-1:]
    return _in_order(joined), sum(b.onset - a.end > TOLERANCE for chain in chains for a, b in pairwise(chain))


def _in_order(events: Iterable[Event]) -> list[Event]:
    """Of events that begin together, the shortest comes last."""
    return sorted(events, key=lambda event: (event.onset, -event.duration, event.is_condition))


def _kind(event: Event) -> tuple[object, ...]:
    return event.label, event.trains, event.tests, event.value


def find_chains(events: Iterable[Event], max_gap: float, kind: Callable[[Event], object] = _kind) -> list[list[Event]]:
    """Stretches of events of one `kind` that are at most `max_gap` apart, with no other event in between."""
    chains: list[list[Event]] = []
    busy_until = -math.inf
    for event in _in_order(events):
        last = chains[-1][-1] if chains else None
        is_next = last and event.label is not None and kind(event) == kind(last)
        if last and is_next and event.onset - last.end <= max_gap + TOLERANCE and busy_until <= last.end + TOLERANCE:
            chains[-1].append(event)
        else:
            chains.append([event])
        busy_until = max(busy_until, event.end)
    return chains


def join_blocks(runs: Sequence[Sequence[Event]], people: Sequence[str], max_gap: float) -> list[list[Event]]:
    """The trials in each run's rows of conditions. A block that is written as a row for each stimulus is one.

    In an event-related task a repeated label stays two trials, or the labels would shape the regressors. Each person
    is judged alone, as a participant's job sees no other. Rows that are not selected only hold their block together.
    """
    chains, by_person = [_chain_selected(rows, max_gap) for rows in runs], defaultdict(list)
    for person, own in zip(people, chains, strict=True):
        by_person[person].append(own)
    blocked = {person for person, own in by_person.items() if _is_built_of_blocks(own)}
    return [
        [as_block(list(part)) for chain in own for _, part in groupby(chain, _kind)]
        if person in blocked
        else [row for row in rows if row.is_selected]
        for person, own, rows in zip(people, chains, runs, strict=True)
    ]


def _chain_selected(rows: Sequence[Event], max_gap: float) -> list[list[Event]]:
    labels = {row.label for row in rows if row.is_selected}
    chains = find_chains((row for row in rows if row.label in labels), max_gap, kind=attrgetter("label", "value"))
    return [kept for chain in chains if (kept := [row for row in chain if row.is_selected])]


def _is_built_of_blocks(runs: Sequence[Sequence[Sequence[Event]]]) -> bool:
    """Whether most rows of the runs' chains come in blocks."""
    if all(len(own) < 2 for own in runs):  # one label throughout stands for conditions that are not known
        return False
    chains = [chain for own in runs for chain in own]
    blocked = find_blocked_labels(chains)
    return 2 * sum(len(chain) for chain in chains if chain[0].label in blocked) > sum(map(len, chains))


def find_blocked_labels(chains: Iterable[Sequence[Event]]) -> set[str | None]:
    """The labels that come in long chains of much the same length, which chance repeats do not."""
    lengths = {label: list(map(len, own)) for label, own in group(chains, lambda chain: chain[0].label).items()}
    return {
        label
        for label, own in lengths.items()
        if np.median(own) >= FEWEST_IN_BLOCK and np.std(own) <= BLOCK_VARIATION * np.mean(own)
    }


def as_block(chain: Sequence[Event]) -> Event:
    return replace(chain[0], duration=max(event.end for event in chain) - chain[0].onset)


def assign_frames(events: Sequence[Event], *, n_frames: int, tr: float, start: float, lag: float) -> np.ndarray:
    """(n_frames,) the index of the event that holds each frame, or NO_EVENT.

    Frame i, at `start + i * tr`, belongs to the event in force `lag` seconds earlier, the lag being rounded to whole
    frames. `events` are ordered as `join_events` leaves them.

    1. Of events that overlap, the one that began last holds the frame.
    2. An event that holds no frame claims the first at or after its onset.
    3. A frame in a gap shorter than the TR between two blocks stays with the first of them.
    """
    times = start + (np.arange(n_frames) - lag_in_frames(lag, tr)) * tr
    firsts, stops = np.searchsorted(times + TOLERANCE, [[e.onset for e in events], [e.end for e in events]])
    holders = np.full(n_frames, NO_EVENT)
    for index in sorted(range(len(events)), key=lambda index: events[index].label is not None):
        holders[firsts[index] : stops[index]] = index
    n_held = Counter(holders.tolist())
    for index, (event, frame) in enumerate(zip(events, firsts, strict=True)):
        if n_held[index] or frame == n_frames or event.onset <= times[0] - tr + TOLERANCE:
            continue
        holder = holders[frame]
        if holder == NO_EVENT or _has_better_claim(event, events[holder], is_only_frame=n_held[holder] == 1):
            holders[frame] = index
            n_held.update({holder: -1, index: 1})
    for frame in np.flatnonzero((holders[1:-1] == NO_EVENT) & (holders[:-2] >= 0) & (holders[2:] >= 0)) + 1:
        before, after = events[holders[frame - 1]], events[holders[frame + 1]]
        if after.onset - before.end < tr - TOLERANCE <= min(before.duration, after.duration):
            holders[frame] = holders[frame - 1]
    return holders


def _has_better_claim(event: Event, holder: Event, *, is_only_frame: bool) -> bool:
    """Whether an event that holds no frame takes one from its `holder`."""
    if not (event.is_condition and holder.is_condition):
        return event.is_condition
    return event.onset >= holder.onset and not (is_only_frame and holder.duration > event.duration)


def label_frames(
    events: Sequence[Event], states: Sequence[str], *, n_frames: int, tr: float, start: float = 0, lag: float = 0
) -> np.ndarray:
    """(n_frames,) indices into `states`, UNSCORED where the state is unknown or not among them."""
    codes: dict[str | None, int] = {state: index for index, state in enumerate(states)}
    labels = np.array([codes.get(label, UNSCORED) for label in [*(event.label for event in events), REST]])
    return labels[assign_frames(events, n_frames=n_frames, tr=tr, start=start, lag=lag)]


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
