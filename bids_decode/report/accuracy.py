"""Figures of how well a decoder does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_decode.report import drawing
from bids_decode.report.drawing import ACCENT, BRIGHT, FAINT, INK, MUTED, WIDTH, Chart, colour_states
from bids_decode.report.results import Result, list_pages
from bids_decode.report.wording import capital, percent, shorten_all

CONTROLS = {
    "without_network": "The same, with no neural network",
    "reordered": "The same, with blocks reordered",
    "linear": "Linear model of single frames",
    "clock": "Time in the run alone",
    "clock_by_order": "Time and order of blocks alone",
    "motion": "Head motion alone",
}
MOST_NAMED = 40
MOST_NAMED_STATES = 50  # the names of more would overlap along a matrix as wide as the page
LONGEST_IN_MATRIX = 22  # characters
CHANCE_LINE: dict[str, Any] = {"color": MUTED, "linestyle": (0, (3, 3)), "linewidth": 0.9}


def mark_score(axes: Axes, row: int, value: float | None, interval: Sequence[float] | None = None) -> None:
    if value is not None:
        axes.plot([value, value], [row - 0.34, row + 0.34], color=INK, linewidth=1.8)
    if interval:
        axes.plot(interval, [row, row], color=INK)
    axes.text(1.01, row, percent(value), transform=axes.get_yaxis_transform(), va="center")


def mark_chance(axes: Axes, chance: float) -> None:
    axes.axvline(chance, **CHANCE_LINE)
    axes.text(chance, 1.02, f"chance {percent(chance)}", transform=axes.get_xaxis_transform(), ha="center", c=MUTED)


def compare_scores(
    rows: Sequence[tuple[str, Any, float | None, Any]],
    pages: Sequence[str],
    chance: float,
    row_height: float,
    label: str,
) -> Figure:
    """Each row has a label, each person's accuracy, the pooled one and its interval. The first row stands out."""
    figure, axes = drawing.make_rows([name for name, *_ in rows], row_height, right=0.8)
    for row, (_, values, pooled, interval) in enumerate(rows):
        drawing.scatter_row(axes, row, values, MUTED if row else BRIGHT, pages if len(values) == len(pages) else ())
        mark_score(axes, row, pooled, interval)
    mark_chance(axes, chance)
    drawing.scale_accuracy(axes, "x", label)
    return figure


def _list_scores(result: Result) -> tuple[str, Any, float | None, Any]:
    return result.label, result.table(f"{result.unit}s")[result.score], result.main.value, result.main.interval


def _compare_frames(result: Result, rows: Sequence[tuple[str, Any, float | None, Any]], row_height: float) -> Figure:
    pages, label = list_pages(result.table(f"{result.unit}s")), f"{capital(result.main.name)} on held-out frames"
    return compare_scores(rows, pages, result.main.chance, row_height, label)


def draw_controls(result: Result) -> Chart:
    table, main = result.table(f"{result.unit}s"), result.main
    scores = main.controls | {"clock_by_order": result.clock_by_order}
    if result.metrics["decoder"] == "linear":  # it is its own baseline, and reads no order
        scores |= {name: None for name in ("linear", "reordered") if scores[name] == main.value}
    shown = [name for name in CONTROLS if scores.get(name) is not None]
    controls = [(CONTROLS[name], table.get(main.prefix + name, np.empty(0)), scores[name], None) for name in shown]
    figure = _compare_frames(result, [_list_scores(result), *controls], row_height=0.45)
    return Chart(figure, [*result.files(f"{result.unit}s"), result.path])


def draw_decoders(results: Sequence[Result]) -> Chart:
    results = [result for result in results if result.score == results[0].score]
    figure = _compare_frames(results[0], list(map(_list_scores, results)), row_height=0.4)
    return Chart(figure, [file for result in results for file in (*result.files(f"{result.unit}s"), result.path)])


def draw_people(result: Result) -> Chart:
    prefix = result.main.prefix
    series = {
        f"{prefix}accuracy": (capital(result.decoder), "o", ACCENT),
        f"{prefix}linear": (CONTROLS["linear"], "s", FAINT),
        f"{prefix}chance": ("Own chance level", "_", MUTED),
    }
    if result.metrics["decoder"] == "linear":
        del series[f"{prefix}linear"]
    return rank_people(result, series)


def rank_people(result: Result, series: dict[str, tuple[str, str, str]]) -> Chart:
    """`series` gives columns a label, a marker and a colour. The first is the score that people are sorted by."""
    score = next(iter(series))
    table = result.table(f"{result.unit}s").sort_values(score, kind="stable")
    names = table["participant_id"] if result.unit == "participant" else table["run"].str.partition("_")[2]
    labels = shorten_all(names.str.replace(f"task-{result.metrics['task']}_", "")) if len(table) <= MOST_NAMED else []
    figure, (axes,) = drawing.make_grid(height=2, top=0.15, bottom=max(drawing.measure(labels), 0.35) + 0.55)
    places, size, handles = np.arange(len(table)) + (not labels), 25 if labels else 7, []
    for depth, (column, (_, marker, colour)) in enumerate(series.items()):
        handles.append(axes.scatter(places, table[column], size, colour, marker=marker, linewidths=1, zorder=5 - depth))
    handles[0].set_urls(list_pages(table))
    if labels:
        drawing.name_columns(axes, labels)
        axes.set_xlim(-0.7, len(labels) - 0.3)
    else:
        axes.set_xlabel(f"{capital(result.unit)}s, from the lowest score to the highest")
    drawing.scale_score(axes, "y", score)
    drawing.add_legend(figure, handles, [label for label, *_ in series.values()])
    return Chart(figure, result.files(f"{result.unit}s"))


def draw_states(result: Result) -> Chart:
    table = result.table(f"{result.unit}s")
    figure, axes = drawing.make_rows(shorten_all(result.states), 0.3, right=0.8, top=0.1)
    for row, (state, colour) in enumerate(colour_states(result.states).items()):
        drawing.scatter_row(axes, row, table[f"recall_{state}"], colour, list_pages(table))
        mark_score(axes, row, result.metrics["recall"].get(state))
    drawing.scale_accuracy(axes, "x", "Share of the state's frames that were recognised")
    return Chart(figure, result.files("states", f"{result.unit}s"))


def draw_confusion(result: Result, others: Sequence[Result]) -> Chart:
    """Beside the decoder's own: its vote over blocks, the linear baseline and the other decoders."""
    table, labels = result.table("confusion"), shorten_all(result.states, LONGEST_IN_MATRIX)
    others = [other for other in others if other.states == result.states and other.metrics["decoder"] != "linear"]
    panels = [(capital(result.decoder), table["n_frames"])]
    panels += [("One vote for each block", table["n_blocks"])] if "n_blocks" in table else []
    panels += [(CONTROLS["linear"], table["n_frames_linear"])] if result.metrics["decoder"] != "linear" else []
    panels += [(other.label, other.table("confusion")["n_frames"]) for other in others]
    margin, n_columns = drawing.measure(labels) + 0.55, 2 if len(labels) <= 12 and len(panels) > 1 else 1
    side = min(max(2.2, 0.45 * len(labels)), (WIDTH - 0.2) / n_columns - margin - 0.1)
    left = margin + (WIDTH - n_columns * (side + margin)) / 2
    layout = {"left": left, "right": 0, "bottom": margin, "widest": side, "height": side}
    figure, grid = drawing.make_grid(len(panels), n_columns=n_columns, gap=(margin, margin + 0.3), **layout)
    for axes, (title, counts) in zip(grid, panels, strict=True):
        draw_matrix(axes, counts.to_numpy(float).reshape(len(labels), -1), colour_states(result.states), side)
        axes.set(title=title, xlabel="Predicted state", ylabel="True state")
    return Chart(figure, [file for own in (result, *others) for file in own.files("confusion")])


def draw_lone_matrix(counts: np.ndarray, colours: dict[str, str]) -> tuple[Figure, Axes]:
    margin = drawing.measure(shorten_all(colours, LONGEST_IN_MATRIX)) + 0.55
    side = min(max(2.2, 0.45 * len(counts)), WIDTH - margin - 0.3)
    left = (WIDTH + margin - side) / 2
    figure, (axes,) = drawing.make_grid(height=side, widest=side, left=left, right=0, top=0.1, bottom=margin)
    draw_matrix(axes, counts, colours, side)
    return figure, axes


def draw_matrix(axes: Axes, counts: np.ndarray, colours: dict[str, str], side: float) -> None:
    """Each row in percent, in a square of `side` inches, with the states' colours along two edges."""
    shares, edges = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1), np.arange(len(counts) + 1) - 0.5
    labels, cell = shorten_all(colours, LONGEST_IN_MATRIX), side / len(counts)
    if len(labels) > MOST_NAMED_STATES:
        _draw_large_matrix(axes, shares, labels)
        return
    drawing.name_rows(axes, labels)
    drawing.name_columns(axes, labels)
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=100)
    for row, column in np.argwhere(shares >= (0.5 if len(counts) <= 12 else 5)):
        share, size = shares[row, column], min(9, 30 * cell)
        colour = "white" if share > 55 else INK
        axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=size, color=colour)
    axes.spines["bottom"].set_visible(False)
    style: dict[str, Any] = {"colors": list(colours.values()), "linewidth": 3, "clip_on": False}
    axes.vlines(np.full(len(counts), edges[0]), edges[:-1], edges[1:], **style)
    axes.hlines(np.full(len(counts), edges[-1]), edges[:-1], edges[1:], **style)
    axes.set_xlim(edges[0], edges[-1])
    axes.tick_params(pad=5)


def _draw_large_matrix(axes: Axes, shares: np.ndarray, labels: Sequence[str]) -> None:
    """As an image with some of the names. The scale ends at the largest share, as all may be small."""
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=shares.max(), interpolation="none", aspect="auto")
    step = -(-len(labels) // MOST_NAMED_STATES)
    axes.set_yticks(range(0, len(labels), step), labels[::step], size=8)
    axes.set_xticks(range(0, len(labels), step), labels[::step], size=8, rotation=90)
    axes.figure.colorbar(image, ax=axes, fraction=0.07, pad=0.02, shrink=0.4, aspect=25, format="{x:g}%")
