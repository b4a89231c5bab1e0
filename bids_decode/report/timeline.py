"""A run over time: its events, true and predicted trials and states, probabilities and motion."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from bids_decode.events import qualify
from bids_decode.outputs.tables import read_tsv
from bids_decode.report import drawing
from bids_decode.report.accuracy import MOST_NAMED_STATES
from bids_decode.report.drawing import ALERT, BRIGHT, FAINT, INK, MUTED, WIDTH, Chart, colour_states
from bids_decode.report.wording import shorten_all

ROW = 0.21  # inches
MOTION_ROWS = 3
MOST_NAMED_EVENTS = 60
TRIAL_ROWS = ("True condition", "Predicted condition", "Wrong trials")
NUMBER_ROWS = ("Observed", "Predicted")
NARROWEST_TRIAL = 0.003  # of the run, so that an instant can be seen


def paint_states(
    axes: Axes, states: Sequence[Any], colours: dict[Any, str], *, start: float, tr: float, span: tuple[float, float]
) -> None:
    """A strip with one box for each stretch of equal frames; frames without a colour stay blank."""
    stretches = [(colour or "none", len(list(frames))) for colour, frames in groupby(map(colours.get, states))]
    fills, lengths = zip(*stretches, strict=True)
    durations = tr * np.array(lengths)
    _add_boxes(axes, start + durations.cumsum() - durations, durations, span, facecolors=fills, edgecolors="none")


def _add_boxes(axes: Axes, starts: Any, widths: Any, span: tuple[Any, Any], **style: Any) -> None:
    """They leave the panel's limits as they are."""
    left, right, low, high = np.broadcast_arrays(*(np.asarray(own, float) for own in (starts, starts + widths, *span)))
    corners = np.transpose([[left, low], [left, high], [right, high], [right, low]], (2, 0, 1))
    axes.add_collection(PolyCollection(list(corners), **style), autolim=False)


def draw_run(root: Path, run: dict[str, Any], states: Sequence[str]) -> Chart:
    frames, colours = read_tsv(root / run["frames"]), colour_states(states)
    predictions = read_tsv(root / run["predictions"]) if run["predictions"] else pd.DataFrame()
    decoded = [state for state in states if f"p_{state}" in predictions]
    # Predictions hold the truth at the lag that their model used.
    truth = (predictions if decoded else frames)["state"]
    trials = read_tsv(root / run["trial_predictions"]) if run.get("trial_predictions") else None
    shows_states = truth.notna().any() and (decoded or trials is None)
    strips: dict[str, tuple[Any, dict[Any, str]]] = {}
    strips |= {"True state": (truth, colours)} if shows_states else {}
    strips |= {"Predicted": (predictions["predicted"], colours)} if decoded else {}
    strips |= {} if frames["usable"].all() else {"Masked frames": (frames["usable"], {0: ALERT})}
    has_numbers = trials is not None and "observed" in trials
    trial_rows = NUMBER_ROWS if has_numbers else TRIAL_ROWS
    rows = [*(["Events"] if run["trials"] else []), *(() if trials is None else trial_rows), *strips]
    traced = decoded if len(decoded) <= MOST_NAMED_STATES else []  # more would take many megabytes a run
    labels = rows + ([""] + [f"P({label})" for label in shorten_all(traced, 24)] if traced else []) or [""]
    motion = frames["framewise_displacement"].astype(float)
    labels += ["", "", "Head motion", ""] * bool(motion.notna().any())
    left, height = max(drawing.measure(labels) + 0.25, 1.1), ROW * len(labels)
    figure = Figure((WIDTH, height + 0.6))
    axes = drawing.add_axes(figure, left, 0.08, WIDTH - left - 0.25, height)
    start, tr = frames["onset"].iloc[0], run["tr"]
    limits = start, start + tr * len(frames)
    axes.set_xlim(limits)
    drawing.name_rows(axes, labels)
    drawing.add_ruler(axes, "Seconds")
    for name, (values, palette) in strips.items():
        row = rows.index(name)
        paint_states(axes, values, palette, start=start, tr=tr, span=(row - 0.42, row + 0.42))
    if run["trials"]:
        _draw_events(axes, read_tsv(root / run["trials"]), run["task"], colours, limits)
    if trials is not None:
        draw = _draw_numbers if has_numbers else partial(_draw_trials, colours=colours)
        draw(axes, trials, first_row=rows.index(trial_rows[0]), limits=limits)
    if traced:
        _draw_probabilities(axes, predictions, {state: colours[state] for state in traced}, len(rows) + 1, limits)
    if motion.notna().any():
        _draw_motion(axes, frames["onset"] + tr / 2, motion, floor=len(labels) - 0.5)
    sources = (run.get(name) for name in ("trial_predictions", "predictions", "frames", "trials"))
    return Chart(figure, list(filter(None, sources)))


def _draw_motion(axes: Axes, seconds: pd.Series, motion: pd.Series, *, floor: float) -> None:
    """Framewise displacement, from zero at the `floor` to its largest value, which is written over the line."""
    top = floor - MOTION_ROWS
    axes.plot(seconds, floor - MOTION_ROWS * motion / (motion.max() or 1), color=MUTED, linewidth=0.8)
    axes.plot(axes.get_xlim(), [top, top], color=FAINT, linewidth=0.4, linestyle=":")
    axes.text(axes.get_xlim()[1], top - 0.1, f"{motion.max():.2f} mm", size=7, color=MUTED, ha="right")


def _draw_trials(
    axes: Axes, trials: pd.DataFrame, colours: dict[str, str], first_row: int, limits: tuple[float, float]
) -> None:
    """A trial that is not scored has a prediction, but no true condition."""
    widths = trials["duration"].clip(lower=NARROWEST_TRIAL * (limits[1] - limits[0]))
    is_wrong = trials["state"].notna() & (trials["state"] != trials["predicted"])
    fills = [[colours.get(state, "none") for state in trials[column]] for column in ("state", "predicted")]
    for row, own in enumerate([*fills, np.where(is_wrong, INK, "none").tolist()], first_row):
        _add_boxes(axes, trials["onset"], widths, (row - 0.42, row + 0.42), facecolors=own, edgecolors="none")


def _draw_numbers(axes: Axes, trials: pd.DataFrame, first_row: int, limits: tuple[float, float]) -> None:
    """Bars up and down from the mean of each condition in the run. Each row has its own scale."""
    widths = trials["duration"].clip(lower=NARROWEST_TRIAL * (limits[1] - limits[0]))
    for row, (column, colour) in enumerate([("observed", INK), ("predicted", BRIGHT)], first_row):
        values = trials[column].astype(float)
        centred = (values - values.groupby(trials["state"]).transform("mean")).fillna(0)
        heights = -0.48 * centred / (centred.abs().max() or 1)  # rows run downwards
        _add_boxes(axes, trials["onset"], widths, (row, row + heights), facecolors=colour, edgecolors="none")
        axes.axhline(row, color=FAINT, linewidth=0.4)


def _draw_events(
    axes: Axes, events: pd.DataFrame, task: str, colours: dict[str, str], limits: tuple[float, float]
) -> None:
    """Events whose label was renamed or dropped have no state's colour, so they are drawn hollow."""
    labels, starts = events["label"].fillna(""), events["onset"]
    ends = starts + events["duration"].fillna(0)
    fills = [colours.get(qualify(label, task, colours), "white") for label in labels]
    edges = [MUTED if fill == "white" else fill for fill in fills]
    _add_boxes(axes, starts, ends - starts, (-0.42, 0.42), facecolors=fills, edgecolors=edges, linewidths=0.4)
    inches = axes.get_position().width * WIDTH / (limits[1] - limits[0])
    if len(events) > MOST_NAMED_EVENTS:
        return
    for label, start, end, fill in zip(labels, starts, ends.clip(upper=limits[1]), fills, strict=True):
        if label.isprintable() and start >= limits[0] and drawing.measure([label]) * 0.75 < (end - start) * inches:
            is_dark = to_rgba_array(fill)[0, :3] @ [0.3, 0.6, 0.1] < 0.52
            axes.text((start + end) / 2, 0, label, size=6.5, ha="center", va="center", c="white" if is_dark else INK)


def _draw_probabilities(
    axes: Axes, predictions: pd.DataFrame, colours: dict[str, str], first_row: int, limits: tuple[float, float]
) -> None:
    """Most frames repeat the probability before them, to within what can be seen, and need no step of their own."""
    edges, floors = np.linspace(*limits, len(predictions) + 1), first_row + np.arange(len(colours)) + 0.45
    shapes = []
    for floor, state in zip(floors, colours, strict=True):
        levels = np.pad(predictions[f"p_{state}"].to_numpy(float).round(2), 1)
        (steps,) = np.diff(levels).nonzero()
        heights = np.column_stack([levels[steps], levels[steps + 1]]).ravel()
        shapes.append(np.column_stack([np.repeat(edges[steps], 2), floor - 0.9 * heights]))
    axes.add_collection(PolyCollection(shapes, facecolors=list(colours.values()), linewidths=0), autolim=False)
    axes.hlines(floors, *limits, color=FAINT, linewidth=0.4)
