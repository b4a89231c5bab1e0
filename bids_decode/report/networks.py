"""The networks themselves: where they lie, how well they repeat, how large they are and how they are connected."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.outputs.basis import Basis
from bids_decode.outputs.tables import read_tsv
from bids_decode.report import drawing
from bids_decode.report.drawing import BRIGHT, INK, MOST_VECTOR_POINTS, WIDTH, Chart
from bids_decode.report.wording import shorten_all

MOST_NAMED = 35  # along a side of the matrix


def list_networks(root: Path, basis: Basis, quality: str | None) -> list[dict[str, Any]]:
    """A row for each network of the template, with only the columns that are known."""
    table = pd.DataFrame({"network": basis.names, "colour": drawing.colour_networks(basis.names).values()})
    for column, key in {"place": "places", "repeatability": "repeatability"}.items():
        if basis.about.get(key):
            table[column] = basis.about[key]
    people = read_tsv(root / quality) if quality else pd.DataFrame()
    if "size" in people:
        table["size"] = table["network"].map(people.groupby("network")["size"].median())
    return table.to_dict("records")


def list_flagged(root: Path, quality: str) -> dict[str, list[str]]:
    """By participant, each flagged network with its flag."""
    table = read_tsv(root / quality).query("flag != 'ok'")
    return (table["network"] + " is " + table["flag"]).groupby(table["participant_id"]).agg(list).to_dict()


def list_personal(root: Path, basis: Basis, quality: str) -> list[dict[str, Any]]:
    """The template's rows, each with the quality of one person's network."""
    own = read_tsv(root / quality).set_index("network").to_dict("index")
    return [row | own[row["network"]] for row in list_networks(root, basis, None)]


def draw_sizes(root: Path, quality: str) -> Chart:
    table = read_tsv(root / quality)
    numbers, many = table["network"].factorize()[0] + 1, len(table) > MOST_VECTOR_POINTS
    figure, (axes,) = drawing.make_grid(height=2.2, left=0.9, top=0.15)
    axes.scatter(numbers, table["size"], 6 if many else 16, BRIGHT, alpha=0.5, linewidths=0, rasterized=many)
    medians = table["size"].groupby(numbers).median()
    axes.hlines(medians, medians.index - 0.3, medians.index + 0.3, color=INK, linewidth=1.8)
    axes.set(xlabel="Network", ylabel="Locations", ylim=(0, None))
    axes.locator_params(axis="x", integer=True, nbins=20)
    return Chart(figure, [quality])


def draw_connectivity(root: Path, file: str) -> Chart:
    """The diagonal is left blank, or its ones would set the scale."""
    table = read_tsv(root / file)
    values, labels = table.iloc[:, 1:].to_numpy(float, copy=True), shorten_all(table.iloc[:, 0], 24)
    np.fill_diagonal(values, np.nan)
    margin, step = drawing.measure(labels) + 0.2, -(-len(labels) // MOST_NAMED)
    side = float(np.clip(0.22 * len(labels), 2.6, 5.6))
    left = (WIDTH - side) / 2
    figure, (axes,) = drawing.make_grid(height=side, widest=side, left=left, right=0, top=0.1, bottom=margin + 0.7)
    limit = np.abs(np.nan_to_num(values)).max() or 1
    image = axes.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, interpolation="none")
    axes.set_yticks(range(0, len(labels), step), labels[::step], size=8)
    axes.set_xticks(range(0, len(labels), step), labels[::step], size=8, rotation=90)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    drawing.add_colour_bar(figure, image, "Correlation (r)")
    return Chart(figure, [file])
