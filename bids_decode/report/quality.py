"""The figure of how well personal networks fit."""

from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.outputs.tables import read_tsv
from bids_decode.report import drawing
from bids_decode.report.colours import ACCENT, ALERT, FAINT
from bids_decode.report.drawing import MOST_VECTOR_POINTS, Chart


def draw_quality(root: Path, file: str) -> Chart:
    """From a table with a row for each network, of one person or of everyone."""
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
