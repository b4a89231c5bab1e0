"""What the rows of an events file mean: conditions, rest, response markers, or nothing known."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from bids_decode.errors import DataError
from bids_decode.events import REST, Event, count_overlaps, join_events, qualify
from bids_decode.inputs.events import LabelMap
from bids_decode.tables import simplify

# Not `baseline` or `control`, which often name an active condition.
NAMES_OF_REST = re.compile(r"fix(ation)?(cross|block|period)?|cross(hair)?|\+|blank|jitter|i[tsb]i|inter\w+interval")
NAMES_OF_RESPONSES = re.compile(r"resp(on|$|[^a-z])|press($|[^u])|button|click|reaction|(^|[^a-z])(rt|key)($|[^a-z])")
# In seconds:
SAME_TIME = 0.02  # rows that log one moment differ by less than a refresh of the screen
LONGEST_MARKER = 1.0
LATEST_RESPONSE = 2.0  # after the end of its trial
SHORTEST_BLOCK = 10.0  # brief events within a longer row are its trials
LONGER_THAN_ANY_RUN = 1e9
# Put before all other events, it makes the time that they do not cover unscored instead of rest.
UNKNOWN_BACKGROUND = Event(-LONGER_THAN_ANY_RUN, 2 * LONGER_THAN_ANY_RUN, None)


@dataclass(frozen=True)
class Timeline:
    """What the rows of one run mean.

    events : in order, mapped and joined, as they label frames
    trials : the selected rows of conditions, at their exact times
    nuisance : the other rows but rest, as written. They evoke responses too
    notes : what was done to the rows, for the user
    """

    events: list[Event]
    trials: list[Event]
    nuisance: list[Event]
    notes: list[str]


def interpret_events(rows: Sequence[Event], *, task: str, label_map: LabelMap, join_gap: float) -> Timeline:
    """A label that `label_map` names is the user's choice, so it is never taken for rest or for a marker."""
    counts: Counter[str] = Counter()
    written = _close_quotes(_mend_times(rows, counts), label_map, counts)
    events = _map_labels(written, task, label_map, counts)
    nuisance = [row for row, event in zip(written, events, strict=True) if event.label is None]
    for marker in sorted(_find_markers(events) - set(label_map.values())):
        counts[f"named {marker!r} mark responses within trials, and are no state"] = _count(events, marker)
        nuisance += [event for event in events if event.label == marker]
        events = [event for event in events if event.label != marker]
    events = _join_labels(events, task, label_map, counts)
    unselected = {event for event in events if event.is_condition and not event.is_selected}
    counts["are not selected"] = len(unselected)
    nuisance += [event for event in events if event in unselected]
    events = [replace(event, label=None) if event in unselected else event for event in events]
    trials = [event for event in events if event.is_condition]
    events, counts["joined to the next of the same label"] = join_events(events, join_gap)
    counts["overlap an earlier one of another label"] = count_overlaps(events)
    if label_map.get(REST, REST) is None:
        events.insert(0, UNKNOWN_BACKGROUND)
    return Timeline(events, trials, nuisance, [f"{count} event(s) {what}" for what, count in counts.items() if count])


def _count(events: Sequence[Event], label: str) -> int:
    return sum(event.label == label for event in events)


def _mend_times(rows: Sequence[Event], counts: Counter[str]) -> list[Event]:
    timed = sorted((row for row in rows if not math.isnan(row.onset)), key=lambda row: row.onset)
    counts["left out for a missing onset"] = len(rows) - len(timed)
    counts["left out for a negative duration"] = sum(row.duration < 0 for row in timed)
    counts["left out for a missing label"] = sum(row.label is None and not row.duration < 0 for row in timed)
    onsets = [*(row.onset for row in timed), LONGER_THAN_ANY_RUN]

    def mend(row: Event) -> Event:
        if row.duration < 0:  # something happened for a time unknown, so until the next event nothing counts as rest
            return Event(row.onset, onsets[bisect_right(onsets, row.onset, hi=len(timed))] - row.onset, None)
        return replace(row, duration=0.0) if math.isnan(row.duration) else row

    return list(map(mend, timed))


def _close_quotes(events: list[Event], label_map: LabelMap, counts: Counter[str]) -> list[Event]:
    """A spreadsheet takes a leading apostrophe for its own, and leaves `red'` in a file that has `'blue'`."""
    labels = {event.label for event in events if event.label}
    if not any(label[0] == label[-1] == "'" for label in labels):
        return events
    halves = {label for label in labels if (label[0] == "'") != (label[-1] == "'")} - label_map.keys()
    closed: dict[str | None, str] = {label: "'" + label.strip("'") + "'" for label in sorted(halves)}
    counts.update(f"named {e.label} lack a quote, and count as {closed[e.label]}" for e in events if e.label in closed)
    return [replace(event, label=closed.get(event.label, event.label)) for event in events]


def _map_labels(events: list[Event], task: str, label_map: LabelMap, counts: Counter[str]) -> list[Event]:
    states: dict[str | None, str | None] = {None: None}
    for label in sorted({event.label for event in events if event.label}):
        state = label_map.get(key := qualify(label, task, label_map), label)
        is_mapped = key in label_map or label in label_map.values()
        if state is None:
            counts["dropped by --label-map"] += _count(events, label)
        elif state.casefold() == REST:
            state = REST
        elif not is_mapped and NAMES_OF_REST.fullmatch(simplify(label)):
            counts[f"named {label!r} count as rest"] = _count(events, label)
            state = label_map.get(REST, REST)
        states[label] = state
    return [replace(event, label=states[event.label]) for event in events]


def _find_markers(events: Sequence[Event]) -> set[str]:
    """The labels of which most events mark a moment in a trial of another label. `events` are in order of onset."""
    conditions = sorted((event for event in events if event.is_condition), key=lambda e: (e.onset, -e.duration))
    labels = Counter(str(event.label) for event in conditions)
    responses = {label for label in labels if NAMES_OF_RESPONSES.search(label.lower())}
    n_marking, trials = Counter[str](), list[Event]()
    for event in conditions:
        trials = [trial for trial in trials if event.onset <= trial.end + LATEST_RESPONSE]
        marks = _marks_response if event.label in responses else _marks_moment
        n_marking[str(event.label)] += any(marks(event, trial) for trial in trials if trial.label != event.label)
        if event.label not in responses or event.duration >= LONGEST_MARKER:
            trials.append(event)
    markers = {label for label, count in labels.items() if 2 * n_marking[label] > count}
    # Several kinds of stimulus within rows that are all alike are what the design varies.
    return markers & responses if len(labels) - len(markers) < 2 <= len(markers - responses) else markers


def _is_within(event: Event, trial: Event) -> bool:
    return event.onset < trial.end - SAME_TIME and event.duration < trial.duration - SAME_TIME


def _marks_response(event: Event, trial: Event) -> bool:
    return _is_within(event, trial) or event.duration < LONGEST_MARKER


def _marks_moment(event: Event, trial: Event) -> bool:
    return _is_within(event, trial) and event.duration < LONGEST_MARKER and trial.duration < SHORTEST_BLOCK


def _join_labels(events: list[Event], task: str, label_map: LabelMap, counts: Counter[str]) -> list[Event]:
    """A trial that is listed once for each of its labels becomes one event, named `a+b`."""
    trials: list[list[Event]] = []
    for event in (event for event in events if event.is_condition):
        together = takewhile(lambda rows: event.onset - rows[0].onset < SAME_TIME, reversed(trials))  # noqa: B023
        if same := next((rows for rows in together if abs(rows[0].duration - event.duration) < SAME_TIME), None):
            same.append(event)
        else:
            trials.append([event])
    joined = [event for event in events if not event.is_condition]
    for rows in trials:
        # The selected rows describe the trial. If --test-select picks one, the trial must not train a model.
        chosen = [row for row in rows if row.tests] or [row for row in rows if row.trains] or rows
        if chosen[0].is_selected and len({row.value for row in chosen}) > 1:
            raise DataError(
                f"The trial at {chosen[0].onset:g} s has several rows, which differ in the --target column. "
                "Choose one kind of row with --select."
            )
        labels = sorted({str(row.label) for row in chosen})
        name = "+".join(labels)
        counts["are listed under several labels, which are joined with +"] += len(labels) > 1
        label = label_map.get(qualify(name, task, label_map), name) if labels[1:] else name
        joined.append(replace(chosen[0], label=label))
    return joined
