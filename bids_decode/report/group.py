"""What the group's page shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.outputs.tables import read_tsv
from bids_decode.report import accuracy, checks, inside, maps
from bids_decode.report.brains import find_brain
from bids_decode.report.drawing import Chart
from bids_decode.report.quality import draw_quality
from bids_decode.report.results import Result, read_json, read_result
from bids_decode.report.viewer import describe_viewer

# Each figure that needs only a result, under the table without which there is nothing to draw.
FIGURES = {
    "controls": ("participants", accuracy.draw_controls),
    "people": ("participants", accuracy.draw_people),
    "states": ("states", accuracy.draw_states),
    "traits": ("traits", accuracy.draw_trait),
    "errors": ("transitions", checks.draw_errors),
    "covariates": ("covariates", checks.draw_covariates),
    "learning": ("learning", checks.draw_learning),
    "search": ("search", checks.draw_search),
    "importance": ("importance", inside.draw_importance),
    "embedding": ("embedding", inside.draw_embedding),
    "cells": ("cells", inside.draw_cells),
    "agreement": ("agreement", inside.draw_agreement),
    "transfer": ("transfer", inside.draw_transfer),
}


def describe_group(root: Path, summary: dict[str, Any]) -> dict[str, Any]:
    basis = load_basis(root / summary["basis"])
    brain = find_brain(basis.path, basis.hash)
    comparable = [read_result(root, path) for path in summary["comparable"]]
    parts, viewed, charts = [], [], dict[str, Chart]()
    for path in summary["results"]:
        part = _describe_result(result := read_result(root, path), comparable)
        if brain:
            found = maps.read_maps(result, basis)
            part["charts"] |= maps.draw_result(result, basis, brain, found)
            prefix = f"{result.metrics['task']}: " * (len(summary["results"]) > 1)
            viewed += [(rank, prefix + own.title, own) for rank, own in enumerate(found.values())]
        parts.append(part)
    # Every task's most telling maps come before any task's lesser ones, as the viewer may not hold them all.
    sets = [(heading, own) for _, heading, own in sorted(viewed, key=lambda entry: entry[0])]
    if brain and basis.kind == "networks":
        template = maps.read_template(basis, _locate_template(root, basis))
        charts |= maps.draw_template(brain, template)
        sets.append((template.title, template))
    if "quality" in summary["tables"]:
        charts["quality"] = draw_quality(root, summary["tables"]["quality"])
    runs = read_tsv(root / summary["tables"]["runs"])
    return {
        "basis": basis,
        "brain": type(brain).__name__ if brain else None,
        "parts": parts,
        "charts": charts,
        "viewer": describe_viewer(brain, sets),
        "runs": runs,
        "people": _list_people(runs, [part["result"] for part in parts]),
    }


def _describe_result(result: Result, comparable: Sequence[Result]) -> dict[str, Any]:
    same = ("frames", "task", "target")
    others = [other for other in comparable if all(other.metrics[key] == result.metrics[key] for key in same)]
    charts: dict[str, Chart | None] = {name: draw(result) for name, (key, draw) in FIGURES.items() if result.has(key)}
    if result.has("confusion"):
        others = [other for other in others if other.has("confusion")]
        charts["confusion"] = accuracy.draw_confusion(result, others)
        charts["decoders"] = accuracy.draw_decoders([result, *others]) if others else None
    return {
        "result": result,
        "others": others,
        "charts": charts,
        "states": result.table("states").to_dict("records") if result.has("states") else [],
        "covariates": list(result.table("covariates")) if result.has("covariates") else [],
        "owners": maps.list_owners(result),
        "own_charts": maps.draw_own_brains(result),
    }


def _locate_template(root: Path, basis: Basis) -> str:
    """The image of the group networks where it lies beside the basis, else the basis."""
    record = read_json(basis.path.with_suffix(".json")) if basis.path.with_suffix(".json").is_file() else {}
    images = [name for name in record.get("Files", ()) if "_probseg." in name and not name.endswith(".json")]
    return (basis.path.parent / next(iter(images), basis.path.name)).relative_to(root).as_posix()


def _list_people(runs: Any, results: Sequence[Result]) -> list[dict[str, Any]]:
    totals = runs.groupby("participant_id", sort=False).agg(
        n_runs=("name", "size"), n_frames=("n_frames", "sum"), n_usable=("n_usable", "sum"), mean_fd=("mean_fd", "mean")
    )
    scores = [
        result.table("participants").set_index("participant_id")["accuracy"].to_dict()
        for result in results
        if result.has("participants")
    ]
    return [
        row | {"name": name, "accuracies": [own.get(name) for own in scores]}
        for name, row in totals.to_dict("index").items()
    ]
