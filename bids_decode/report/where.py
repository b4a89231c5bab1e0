"""Where in the brain the answer is: patterns with their peaks, regions and searchlights."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from nibabel import affines

from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.report import accuracy, brains, drawing
from bids_decode.report.brains import FAINTEST, Brain, Maps, find_brain, name_brain
from bids_decode.report.cautions import SIGNIFICANCE
from bids_decode.report.drawing import ACCENT, FAINT, INK, MUTED, Chart
from bids_decode.report.results import Result, list_pages
from bids_decode.report.viewer import Layer
from bids_decode.report.wording import p_value, shorten_all
from bids_decode.spaces.volume import VolumeSpace

MOST_MAPS = 12  # conditions in the figure of patterns, and in the table of peaks
N_PEAKS = 3  # of each sign, for each condition
MOST_REGIONS = 30  # in the figure
Described = tuple[dict[str, Any], list[Layer]]


def describe_where(result: Result, basis: Basis, brain: Brain | None) -> Described:
    """What the result has of `patterns`, `regions` and `searchlight`, and their maps for the viewer."""
    where, layers = {}, list[Layer]()
    if result.has("peaks"):
        where["patterns"], layers = _describe_patterns(result, basis, brain)
    if result.has("regions"):
        where["regions"] = _describe_regions(result)
    if "searchlight" in result.metrics:
        where["searchlight"], own = _describe_searchlight(result)
        layers += own
    return where, layers


def _read(result: Result, basis: Basis, files: list[str]) -> np.ndarray:
    return np.nan_to_num(basis.space.read([result.root / file for file in files]))


def _describe_patterns(result: Result, basis: Basis, brain: Brain | None) -> Described:
    """Thresholded if anything survives the correction, and else whole."""
    counts, peaks = result.explanation["n_significant"], result.table("peaks")
    states, survives = result.explanation["maps"]["patternmap"]["labels"], any(counts.values())
    strongest = sorted(states, key=lambda state: -counts[state])[:MOST_MAPS]
    shown = [state for state in states if state in strongest]
    about = {
        "survives": survives,
        "is_tested": peaks["p_fwe"].notna().any(),
        "shown": shown,
        "peaks": _list_peaks(peaks[peaks["p_fwe"] < SIGNIFICANCE] if survives else peaks, shown),
    }
    if brain is None:
        return about, []
    titles = {"significantmap": "Pattern, corrected p < 0.05"} if survives else {}
    titles["patternmap"] = "Pattern, not thresholded"
    unit = "Relation to the response" if result.is_of_numbers else "Response less the other conditions' (SDs)"
    # A network's map has long faint tails. Elsewhere nothing that passed the test may be hidden.
    faintest, layers = FAINTEST if basis.kind == "networks" else 0, []
    for name, title in titles.items():
        files = result.explanation["maps"][name]["files"]
        maps = Maps(title, unit, states, _read(result, basis, files), files, faintest=faintest, is_contrast=True)
        layers.append(Layer(title, maps, brain))
    first = layers[0].maps
    drawn = replace(first, labels=shown, values=first.values[np.isin(states, shown)])
    return about | {"chart": brains.draw_maps(brain, drawn)}, layers


def _list_peaks(peaks: pd.DataFrame, states: list[str]) -> list[dict[str, Any]]:
    """For each condition a few of each sign, the largest t first."""
    peaks = peaks.sort_values("t", key=abs, ascending=False, kind="stable")
    kept = peaks.groupby(["state", peaks["t"] > 0]).head(N_PEAKS).to_dict("records")
    return [row for state in states for row in kept if row["state"] == state]


def _describe_regions(result: Result) -> dict[str, Any]:
    table = result.table("regions").sort_values(result.score, ascending=False, kind="stable")
    return {
        "rows": table.to_dict("records"),
        "n_significant": int((table["p_fwe"] < SIGNIFICANCE).sum()),
        "is_tested": table["p_fwe"].notna().any(),
        "n_drawn": min(len(table), MOST_REGIONS),
        "chart": _draw_regions(result, table[:MOST_REGIONS]),
    }


def _draw_regions(result: Result, table: pd.DataFrame) -> Chart:
    people = result.table("regionscores") if result.has("regionscores") else None
    figure, axes = drawing.make_rows(shorten_all(table["region"], 40), 0.27, right=1.6)
    for row, region in enumerate(table.to_dict("records")):
        score, p, chance = region[result.score], region["p_fwe"], region.get("balanced_chance", 0)
        axes.barh(row, score - chance, 0.68, left=chance, color=ACCENT if p < SIGNIFICANCE else FAINT, zorder=0)
        if people is not None:
            own = people[people["region"] == region["region"]]
            drawing.scatter_row(axes, row, own[result.score].to_numpy(float), "#e69f00", list_pages(own))
        text = result.format(score) + (f", {p_value(p)}" if np.isfinite(p) else "")
        colour = INK if p < SIGNIFICANCE else MUTED
        axes.text(1.01, row, text, transform=axes.get_yaxis_transform(), va="center", color=colour)
    if not result.is_of_numbers:
        accuracy.mark_chance(axes, table["balanced_chance"].mean())
    drawing.scale_score(axes, "x", result.score)
    return Chart(figure, result.files("regions", *(["regionscores"] if people is not None else [])))


def _describe_searchlight(result: Result) -> Described:
    """It has a basis of its own, as it reads voxels whatever the decoder reads."""
    light = result.metrics["searchlight"]
    basis, files = load_basis(result.root / light["basis"]), light["maps"]
    brain, (score,) = find_brain(basis, result.mean_images), _read(result, basis, files["score"])
    sets = {"Searchlight, not thresholded": score}
    if light["n_significant"]:
        (p,) = _read(result, basis, files["pfwe"])
        # No permutation p is zero, so a zero is a location without a test.
        sets = {"Searchlight, corrected p < 0.05": score * ((p > 0) & (p < SIGNIFICANCE))} | sets
    best = next(iter(sets.values())).argmax()
    about = {"brain": name_brain(brain), "lead": float(score[best]), "peak": None}
    if isinstance(basis.space, VolumeSpace):
        about["peak"] = affines.apply_affine(basis.space.affine, np.argwhere(basis.space.mask)[best]).tolist()
    if brain is None:
        return about, []
    factor, unit = (1, "Correlation (r)") if result.is_of_numbers else (100, "Balanced accuracy above chance (points)")
    sources, label = [file for own in files.values() for file in own], f"{light['radius']:g} mm radius"
    layers = [
        Layer(title, Maps(title, unit, [label], factor * values[None], sources, faintest=0), brain)
        for title, values in sets.items()
    ]
    return about | {"chart": brains.draw_maps(brain, layers[0].maps)}, layers
