"""A summary to a page: what the group's page and a participant's page show."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from bids_decode.errors import MissingInputError
from bids_decode.events import order_states
from bids_decode.outputs.basis import load_basis
from bids_decode.outputs.tables import read_tsv
from bids_decode.report import accuracy, cautions, checks, drawing, inside, maps, wording
from bids_decode.report.brains import find_brain
from bids_decode.report.drawing import Chart
from bids_decode.report.results import Result, read_json
from bids_decode.report.timeline import draw_run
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
FILTERS = (
    *(wording.percent, wording.number, wording.p_value, wording.seconds, wording.count, wording.capital),
    *(drawing.colour_states, inside.name_map, cautions.list_limits, cautions.list_rivals),
)
TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("bids_decode.report"), autoescape=True)
TEMPLATES.filters |= {function.__name__: function for function in FILTERS}
TEMPLATES.tests["known"] = wording.is_known


@dataclass(frozen=True)
class Page:
    """`figures` holds each figure as a file, by name, when a format was asked for."""

    html: str
    figures: dict[str, bytes]


def render_page(root: Path, summary: Path, *, figures: str | None) -> Page:
    """The page of the group's or a participant's `summary`, a path within the output folder `root`."""
    record, files = read_json(root / summary), {}

    def embed(chart: Chart, name: str) -> str:
        """As an image of its own, a figure shares no ids with the others and can run no script."""
        svg = drawing.encode(chart.figure, "svg")
        if figures:
            files[f"{name}.{figures}"] = svg if figures == "svg" else drawing.encode(chart.figure, figures)
        return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()

    kind, describe = ("participant", _describe_participant) if "participant" in record else ("group", _describe_group)
    template = TEMPLATES.get_template(f"{kind}.html")
    try:
        with drawing.styled():
            return Page(template.render(describe(root, record), study=record, embed=embed), files)
    except FileNotFoundError as error:
        raise MissingInputError(f"{error.filename} is missing. Run once without --reports-only.") from error


def _describe_group(root: Path, summary: dict[str, Any]) -> dict[str, Any]:
    basis = load_basis(root / summary["basis"])
    brain = find_brain(basis.path, basis.hash)
    comparable = [Result(root, path, read_json(root / path)) for path in summary["comparable"]]
    parts, viewed, charts = [], [], dict[str, Chart]()
    for path in summary["results"]:
        result = Result(root, path, read_json(root / path))
        part = _describe_result(result, comparable)
        if brain:
            found = maps.read_maps(result, basis)
            part["charts"] |= maps.draw_result(result, basis, brain, found)
            prefix = f"{result.metrics['task']}: " * (len(summary["results"]) > 1)
            viewed += [(rank, prefix + own.title, own) for rank, own in enumerate(found.values())]
        parts.append(part)
    # Every task's most telling maps come before any task's lesser ones, as the viewer may not hold them all.
    sets = [(heading, own) for _, heading, own in sorted(viewed, key=lambda entry: entry[0])]
    if brain and basis.kind == "networks":
        template = maps.read_template(root, basis)
        charts |= maps.draw_template(brain, template)
        sets.append((template.title, template))
    if "quality" in summary["tables"]:
        charts["quality"] = checks.draw_quality(root, summary["tables"]["quality"])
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


def _describe_participant(root: Path, summary: dict[str, Any]) -> dict[str, Any]:
    runs, charts, brain = [], {}, None
    for run in summary["runs"]:
        about = read_json((root / run["predictions"]).with_suffix(".json")) if run["predictions"] else {}
        states = about.get("States") or _list_states(root, summary, run["task"])
        extra = {"states": states, "is_decoded": bool(about.get("States")), "chart": draw_run(root, run, states)}
        lag = about["Lag"] if about.get("States") else summary["lag"]
        runs.append(run | extra | {"lag": lag, "decoder": about.get("Decoder")})
    if networks := summary["networks"]:
        basis = load_basis(root / summary["basis"])
        charts["quality"] = checks.draw_quality(root, networks["quality"])
        if brain := find_brain(basis.path, basis.hash):
            charts["networks"] = maps.draw_personal(root, basis, brain, networks["maps"])
    return {"runs": runs, "charts": charts, "brain": type(brain).__name__ if brain else None}


def _list_states(root: Path, summary: dict[str, Any], task: str) -> list[str]:
    """Before there is a model, the states of this person's runs, in the order that a model will give them."""
    own = (read_tsv(root / run["frames"])["state"].dropna() for run in summary["runs"] if run["task"] == task)
    return order_states({state for states in own for state in states})
