"""Figures of what is predicted beside states: a person's trait or group, and a number for each trial."""

from typing import Any

import numpy as np
import pandas as pd

from bids_decode.outputs.tables import read_tsv
from bids_decode.report import accuracy, drawing
from bids_decode.report.drawing import ACCENT, FAINT, MOST_VECTOR_POINTS, MUTED, Chart, colour_states
from bids_decode.report.results import Result, list_pages
from bids_decode.report.wording import number, p_value, shorten, shorten_all

MOST_RUNS_DRAWN = 200


def draw_trait(result: Result) -> Chart:
    table, metrics, target = result.table("traits"), result.metrics, shorten(result.metrics["target"])
    has_motion = metrics["motion_r"] is not None
    figure, grid = drawing.make_grid(1 + has_motion, n_columns=2, height=3, left=0.9, gap=(1, 0))
    observed = table["adjusted" if "adjusted" in table else "observed"]
    style: dict[str, Any] = {"s": 18, "alpha": 0.7, "linewidths": 0, "urls": list_pages(table)}
    grid[0].scatter(observed, table["predicted"], color=ACCENT, **style)
    grid[0].plot(*[[observed.min(), observed.max()]] * 2, color=FAINT, zorder=0)
    title = f"r = {number(metrics['spearman_r'])}"
    if metrics["permutation_p"] is not None:
        title += f", one-sided {p_value(metrics['permutation_p'])}"
    adjusted = ", with the covariates removed" if "adjusted" in table else ""
    grid[0].set(title=title, xlabel=f"Observed {target}{adjusted}", ylabel=f"Predicted {target}")
    if has_motion:
        grid[1].scatter(table["observed"], table["mean_fd"], color=MUTED, **style)
        title = f"Head motion alone: |r| = {number(metrics['motion_r'])}"
        grid[1].set(title=title, xlabel=f"Observed {target}", ylabel="Mean framewise displacement (mm)")
    return Chart(figure, result.files("traits"))


def draw_groups(result: Result) -> Chart:
    """Each person's score where there are two groups, and else which groups are confused."""
    table, groups = result.table("traits", text=("observed", "predicted")), result.metrics["groups"]
    colours = colour_states(groups)
    if len(groups) == 2:
        figure, axes = drawing.make_rows(shorten_all(groups), 0.55, top=0.1)
        for row, group in enumerate(groups):
            own = table[table["observed"] == group]
            drawing.scatter_row(axes, row, own[f"score_{groups[1]}"].to_numpy(), colours[group], list_pages(own))
        axes.axvline(0, **accuracy.CHANCE_LINE)
        axes.set_xlabel(f"Score: {shorten(groups[0])} to the left of zero, {shorten(groups[1])} to the right")
    else:
        counts = pd.crosstab(table["observed"], table["predicted"])
        counts = counts.reindex(index=groups, columns=groups, fill_value=0)
        figure, axes = accuracy.draw_lone_matrix(counts.to_numpy(float), colours)
        axes.set(xlabel="Predicted group", ylabel="True group")
    return Chart(figure, result.files("traits"))


def draw_ratings(result: Result) -> Chart:
    files, target = result.metrics["predictions"], shorten(result.metrics["target"])
    columns, runs = ["observed", "predicted"], []
    for file in files[:: -(-len(files) // MOST_RUNS_DRAWN)]:
        trials = read_tsv(result.root / file, is_trait=True).dropna(subset=columns)
        runs.append((trials[columns] - trials.groupby("state")[columns].transform("mean")).to_numpy(float))
    observed, predicted = np.vstack(runs).T
    figure, (axes,) = drawing.make_grid(height=2.8, widest=4, left=2.6, top=0.1)
    many = len(observed) > MOST_VECTOR_POINTS
    axes.scatter(observed, predicted, 7 if many else 16, ACCENT, alpha=0.35, linewidths=0, rasterized=many)
    axes.set(xlabel=f"Observed {target}", ylabel=f"Predicted {target}")
    return Chart(figure, [result.path])
