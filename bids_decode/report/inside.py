"""Figures of what a decoder relies on, and of what goes on inside it."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_decode.report import drawing
from bids_decode.report.drawing import BRIGHT, INK, LINE, MUTED, WIDTH, Chart, colour_states
from bids_decode.report.results import Result, list_pages
from bids_decode.report.timeline import paint_states
from bids_decode.report.wording import number, shorten_all

MOST_RANKED = 15
VIEWS = {"frames": "Single frames", "windows": "Windows of frames", "hidden": "Hidden states"}
MARKERS = "os^Dv"


def name_map(name: str) -> str:
    return "Attribution" if name == "attribution" else f"Attention, stage {name.removeprefix('attention')}"


def find_top_by_state(result: Result) -> dict[str, tuple[str, float]]:
    """Each state's most important feature and the share of its frames lost without it, if any are."""
    table = result.table("importance").set_index("feature")
    drops = {state: table[f"drop_{state}"].astype(float) for state in result.states}
    return {state: (own.idxmax(), own.max()) for state, own in drops.items() if own.max() > 0}


def list_important(result: Result) -> pd.DataFrame:
    """The features whose removal costs accuracy, the costliest first."""
    return result.table("importance").query("drop > 0").sort_values("drop", ascending=False, kind="stable")


def draw_importance(result: Result) -> Chart | None:
    table, people = list_important(result), result.table("sensitivity")
    of_states = [feature for feature, _ in find_top_by_state(result).values()]
    table = table[(np.arange(len(table)) < MOST_RANKED) | table["feature"].isin(of_states)]
    if table.empty:
        return None
    pages = list_pages(people.iloc[:, 0].str.partition("_")[0].to_frame("participant_id"))
    rows, columns = shorten_all(table["feature"], 34), shorten_all(result.states, 22)
    left, height = drawing.measure(rows) + 0.25, 0.24 * max(len(rows), 3)
    cells = min(0.42 * len(columns), WIDTH - left - 2.6)
    figure = Figure((WIDTH, height + max(drawing.measure(columns), 0.4) + 1.15))
    overall = drawing.add_axes(figure, left, 0.3, WIDTH - left - cells - 0.6, height)
    overall.axvline(0, color=MUTED, linewidth=0.6)
    # A column's place is certain where its name is not: a parcel may be called "unit".
    for row, (place, drop) in enumerate(table["drop"].items()):
        drawing.scatter_row(overall, row, 100 * people.iloc[:, place + 1], BRIGHT, pages)
        overall.plot([100 * drop] * 2, [row - 0.36, row + 0.36], color=INK, linewidth=1.8)
    drawing.name_rows(overall, rows)
    overall.set(title="All states", xlabel="Accuracy lost (points)")
    by_state = drawing.add_axes(figure, WIDTH - cells - 0.25, 0.3, cells, height)
    drops = 100 * table[[f"drop_{state}" for state in result.states]].to_numpy(float)
    limit, edges = np.abs(np.nan_to_num(drops)).max() or 1, (np.arange(n + 1) - 0.5 for n in drops.shape[::-1])
    mesh = by_state.pcolormesh(*edges, drops, cmap="RdBu_r", vmin=-limit, vmax=limit, edgecolors="white", linewidth=0.5)
    by_state.spines["bottom"].set_visible(False)
    drawing.name_columns(by_state, columns)
    drawing.name_rows(by_state, [""] * len(rows))
    by_state.set_title("By state")
    drawing.add_colour_bar(figure, mesh, "A state's accuracy lost (points)")
    return Chart(figure, result.files("importance", "sensitivity"))


def draw_embedding(result: Result) -> Chart:
    table, labels = result.table("embedding"), shorten_all(result.states)
    margins = {"left": 0.15, "right": 0.15, "bottom": drawing.measure_legend(labels) + 0.1}
    figure, grid = drawing.make_grid(len(VIEWS), n_columns=3, height=2.6, gap=(0.3, 0), **margins)
    for axes, (view, title) in zip(grid, VIEWS.items(), strict=True):
        handles = []
        for (state, colour), marker in zip(colour_states(result.states).items(), cycle(MARKERS), strict=False):
            own = table[(table["view"] == view) & (table["state"] == state)]
            handles += axes.plot(own["x"], own["y"], marker, color=colour, markersize=4, markeredgewidth=0, alpha=0.85)
        axes.set(title=title, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#dde1e5")
    drawing.add_legend(figure, handles, labels)
    return Chart(figure, result.files("embedding"))


def draw_cells(result: Result) -> Chart:
    """Every cell over one run, and under them the cell that best follows each state."""
    traces, best, colours = result.table("celltraces"), result.table("cells"), colour_states(result.states)
    seconds, cells = traces["seconds"], traces.drop(columns=["seconds", "state"])
    tr, labels = seconds.iloc[1], shorten_all(result.states, 22)
    left, right, height = max(drawing.measure(labels), 0.7) + 0.25, 1.45, 0.34 * len(labels)
    figure = Figure((WIDTH, height + 3.55))
    strip, every, chosen = (
        drawing.add_axes(figure, left, top, WIDTH - left - right, size)
        for top, size in [(0.1, LINE), (0.35, 1.8), (2.35, height)]
    )
    paint_states(strip, traces["state"], colours, start=0, tr=tr, span=(-0.5, 0.5))
    drawing.name_rows(strip, ["True state"])
    values, end = cells.to_numpy(float).T, tr * len(traces)
    # Cells that are active together lie together.
    means = [values[:, own].mean(axis=1) for state in colours if (own := (traces["state"] == state).to_numpy()).any()]
    order, limit = np.argsort(np.argmax(means, axis=0), kind="stable"), np.abs(values).max() or 1
    image = every.imshow(values[order], "RdBu_r", aspect="auto", interpolation="none", extent=(0, end, 0, 1))
    image.set_clim(-limit, limit)
    every.set(ylabel=f"All {len(values):,} cells", yticks=[])
    for row, cell in enumerate(best.itertuples()):
        tint = {cell.state: colours[cell.state] + "55"}
        paint_states(chosen, traces["state"], tint, start=0, tr=tr, span=(row - 0.45, row + 0.45))
        trace = cells[cell.cell].to_numpy(float)
        scaled = (trace - trace.min()) / (np.ptp(trace) or 1)
        chosen.plot(seconds + tr / 2, row + 0.42 - 0.84 * scaled, color=colours[cell.state], linewidth=1)
        text = f"{cell.cell}, r = {number(cell.r)}"
        chosen.text(1.01, row, text, transform=chosen.get_yaxis_transform(), va="center", color=MUTED)
    drawing.name_rows(chosen, labels)
    chosen.set_xlim(0, end)
    drawing.add_ruler(chosen, "Seconds from the first frame")
    for axes in (strip, every):
        axes.set(xlim=(0, end), xticks=[])
        axes.spines[:].set_visible(False)
    drawing.add_colour_bar(figure, image, "Activity of a cell")
    return Chart(figure, result.files("celltraces", "cells"))


def draw_agreement(result: Result) -> Chart | None:
    """Of the maps that are shown: contrasts of attention where there are states to contrast."""
    table = result.table("agreement")
    shown = np.where((table["map"] != "attribution") & (table["stat"] == "selectivity").any(), "selectivity", "mean")
    table = table[(table["owner"] == table["owner"].iloc[0]) & (table["stat"] == shown)]
    if table["r"].isna().all():
        return None
    states = list(dict.fromkeys(table["state"]))
    labels, rows = shorten_all(states), [name_map(name) for name in dict.fromkeys(table["map"])]
    figure, axes = drawing.make_rows(rows, 0.36, bottom=0.55 + drawing.measure_legend(labels))
    colours = list(colour_states(states).values())
    for row, (_, own) in enumerate(table.groupby("map", sort=False)):
        axes.scatter(own["r"], row + np.linspace(-0.25, 0.25, len(own) + 2)[1:-1], 28, colours, linewidths=0)
    axes.axvline(0, color=MUTED, linewidth=0.6)
    axes.set(xlim=(-1.02, 1.02), xlabel="Mean correlation between the maps of two folds")
    drawing.add_swatches(figure, colours, labels)
    return Chart(figure, result.files("agreement"))


def draw_transfer(result: Result) -> Chart:
    table = result.table("transfer")
    figure, axes = drawing.make_rows(list(map(name_map, table["map"])), 0.3, right=0.7, top=0.1)
    axes.barh(range(len(table)), table["r"], 0.6, color=BRIGHT)
    for row, r in enumerate(table["r"]):
        axes.text(1.01, row, number(r), transform=axes.get_yaxis_transform(), va="center")
    axes.set(xlim=(-1 if (table["r"] < 0).any() else 0, 1), xlabel="Correlation of the masks before and after")
    return Chart(figure, result.files("transfer"))
