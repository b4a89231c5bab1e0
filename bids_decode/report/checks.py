"""Figures that show when and for whom a decoder fails, how its training went, and how well personal networks fit."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from bids_decode.outputs.tables import read_tsv
from bids_decode.report import drawing
from bids_decode.report.drawing import ACCENT, ALERT, FAINT, INK, MOST_VECTOR_POINTS, MUTED, Chart, colour_states
from bids_decode.report.results import Result, list_pages
from bids_decode.report.timeline import paint_states
from bids_decode.report.wording import number, p_value, shorten, shorten_all

COVARIATES = {"mean_fd": "Mean framewise displacement (mm)", "activation_similarity": "Activation similarity (r)"}
FEWEST_FRAMES = 0.1  # share of the largest count; the few longest blocks would end the curve in noise
LOSSES = {"training_loss": ("Training", ACCENT), "validation_loss": ("Validation", "#e69f00")}


def draw_errors(result: Result) -> Chart:
    metrics, transitions, course = result.metrics, result.table("transitions"), result.table("timecourse")
    # Blocks can stand behind the curve only where every run has them in one order.
    is_shared = metrics.get("orders", {}).get("n_orders") == 1 and len(metrics["trs"]) == 1
    labels, sources = shorten_all(result.states), result.files("transitions", "timecourse")
    bottom = 0.55 + is_shared * drawing.measure_legend(labels)
    figure, (near, along) = drawing.make_grid(2, height=1.5, bottom=bottom, gap=(0, 0.9))
    transitions = transitions[transitions["n_frames"] >= FEWEST_FRAMES * transitions["n_frames"].max()]
    near.axvline(0, color=FAINT, linewidth=0.9)
    near.plot(transitions["seconds"], transitions["accuracy"], color=ACCENT, linewidth=0.8)
    sizes = 20 * transitions["n_frames"].to_numpy(float) / transitions["n_frames"].max()
    near.scatter(transitions["seconds"], transitions["accuracy"], sizes, color=ACCENT, linewidths=0)
    near.set(title="Around a change of state", xlabel="Seconds from the change")
    along.plot(course["seconds"], course["accuracy"], color=ACCENT, linewidth=1)
    along.set(title="Through the run", xlabel="Seconds from the first frame", xmargin=0)
    if is_shared:
        colours, sources = colour_states(result.states), [*sources, metrics["predictions"][0]]
        states = read_tsv(result.root / sources[-1])["state"]
        along.set_xlim(along.get_xlim())  # the strip must not stretch it
        paint_states(along, states, colours, start=0, tr=metrics["trs"][0], span=(0, 0.07))
        drawing.add_swatches(figure, colours.values(), labels)
    for axes in (near, along):
        axes.axhline(metrics["chance"], color=MUTED, linestyle=(0, (3, 3)), linewidth=0.9)
        drawing.scale_accuracy(axes, "y")
    return Chart(figure, sources)


def draw_covariates(result: Result) -> Chart:
    people, tests = result.table("covariates"), result.table("associations")
    figure, grid = drawing.make_grid(len(tests), n_columns=3, height=1.8, gap=(0.65, 0.85))
    many = len(people) > MOST_VECTOR_POINTS
    for index, (axes, test) in enumerate(zip(grid, tests.itertuples(), strict=True)):
        values = people[test.variable].astype(float)
        dots = axes.scatter(values, people["accuracy"], 5 if many else 16, ACCENT, alpha=0.6, linewidths=0)
        dots.set(rasterized=many, urls=list_pages(people))
        axes.set_title(f"r = {number(test.spearman_r)}, {p_value(test.p)}, n = {test.n:,}", size=9)
        axes.set_xlabel(COVARIATES.get(test.variable) or shorten(test.variable))
        axes.set_ylabel("" if index % 3 else "Accuracy")
        axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if np.ptp(axes.get_ylim()) > 0.1 else None))
    return Chart(figure, result.files("covariates", "associations"))


def draw_calibration(result: Result) -> Chart:
    table = result.table("calibration")
    figure, (axes,) = drawing.make_grid(height=2.6, widest=2.6, left=3.3, top=0.1)
    axes.plot([0, 1], [0, 1], color=FAINT, zorder=0)
    sizes = 8 + 70 * table["n_frames"].to_numpy(float) / table["n_frames"].max()
    axes.scatter(table["stated"], table["observed"], sizes, ACCENT, linewidths=0, clip_on=False)
    drawing.scale_accuracy(axes, "x", "Stated probability")
    drawing.scale_accuracy(axes, "y", "Share that was right")
    return Chart(figure, result.files("calibration"))


def draw_learning(result: Result) -> Chart:
    table = result.table("learning")
    losses = {column: style for column, style in LOSSES.items() if column in table}
    figure, (axes,) = drawing.make_grid(height=1.9, top=0.15, bottom=0.85)
    for _, fold in table.groupby("fold"):
        for column, (_, colour) in losses.items():
            known = fold.dropna(subset=column)
            marker = "." if len(known) < 20 else ""
            axes.plot(known["step"], known[column], color=colour, alpha=0.75, linewidth=1, marker=marker)
    axes.set(xlabel="Training step", ylabel="Loss", ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.locator_params(axis="x", integer=True)
    handles = [Line2D([], [], color=colour) for _, colour in losses.values()]
    drawing.add_legend(figure, handles, [label for label, _ in losses.values()])
    return Chart(figure, result.files("learning"))


def draw_search(result: Result) -> Chart:
    candidates = dict(list(result.table("search").groupby("candidate", sort=False)["validation_accuracy"]))
    figure, axes = drawing.make_rows(shorten_all(candidates), 0.25, top=0.1)
    for row, scores in enumerate(candidates.values()):
        drawing.scatter_row(axes, row, np.asarray(scores), INK)
    drawing.scale_accuracy(axes, "x", "Accuracy on validation data")
    return Chart(figure, result.files("search"))


def draw_quality(root: Path, file: str) -> Chart:
    """From a table with a row for each network of each person."""
    table = read_tsv(root / file)
    figure, (match, fit) = drawing.make_grid(2, n_columns=2, height=2.2, bottom=0.85)
    numbers, flagged = table["network"].factorize()[0] + 1, (table["flag"] != "ok").to_numpy()
    many, handles = len(table) > MOST_VECTOR_POINTS, []
    for own, marker, colour in [(~flagged, "o", ACCENT), (flagged, "X", ALERT)]:
        style: dict[str, Any] = {"color": colour, "ms": 2.5 if many else 5, "mew": 0, "alpha": 0.3 if many else 0.7}
        handles += match.plot(numbers[own], table["correspondence"][own], marker, rasterized=many, **style)
        fit.plot(table["group_homogeneity"][own], table["homogeneity"][own], marker, rasterized=many, **style)
    lowest = min(0, np.nan_to_num(table["correspondence"].min()) - 0.05)
    match.set(title="Match with the group map", xlabel="Network", ylabel="Spatial correlation", ylim=(lowest, 1.03))
    match.locator_params(axis="x", integer=True)
    limits = min(fit.get_xlim()[0], fit.get_ylim()[0]), max(fit.get_xlim()[1], fit.get_ylim()[1])
    fit.plot(limits, limits, color=FAINT, zorder=0)
    fit.set(title="Homogeneity", xlabel="With the group map", ylabel="With the personal map", xlim=limits, ylim=limits)
    drawing.add_legend(figure, handles, ["Passed the checks", f"Flagged ({flagged.sum():,} of {len(table):,})"])
    return Chart(figure, [file])
