"""A summary to a page: what the group's page and a participant's page show."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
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
from bids_decode.report.trials import describe_trials
from bids_decode.report.verdicts import judge_frames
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
SCORES = {"frame": "accuracy", "trial": "balanced_accuracy"}
FILTERS = (
    *(wording.percent, wording.number, wording.p_value, wording.seconds, wording.count, wording.capital),
    *(drawing.colour_states, inside.name_map, cautions.list_limits, cautions.list_rivals),
    *(cautions.can_test, cautions.tells_apart, cautions.judge_trials, cautions.describe_balanced),
    cautions.describe_transfer,
)
TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("bids_decode.report"), autoescape=True)
TEMPLATES.filters |= {function.__name__: function for function in FILTERS}
TEMPLATES.tests["known"] = wording.is_known
TEMPLATES.globals["most_named_states"] = accuracy.MOST_NAMED_STATES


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
    results = [Result(root, path, read_json(root / path)) for path in summary["results"]]
    tasks = list(dict.fromkeys(result.metrics["task"] for result in results))
    for result in results:
        part = _describe_result(result, results, comparable)
        if brain:
            found = maps.read_maps(result, basis)
            part["charts"] |= maps.draw_result(result, basis, brain, found)
            prefix = f"{result.metrics['task']}: " * (len(tasks) > 1)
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
        "tasks": tasks,
        "parts": parts,
        "charts": charts,
        "viewer": describe_viewer(brain, sets),
        "runs": runs,
        "people": _list_people(runs, results),
    }


def _describe_result(result: Result, shown: Sequence[Result], comparable: Sequence[Result]) -> dict[str, Any]:
    same = ("frames", "task", "target")
    others = [other for other in comparable if all(other.metrics[key] == result.metrics[key] for key in same)]
    others = [other for other in others if other.sample == result.sample]
    of_task = {own.sample: own for own in shown if own.metrics["task"] == result.metrics["task"]}
    if result.sample == "trial":
        # A condition has the colour that it has among the frames' states.
        colours = drawing.colour_states(_unite(of_task.get("frame", result).states, result.states))
        return {"result": result, "others": others} | describe_trials(result, colours)
    return _describe_frames(result, others, of_task.get("trial"))


def _unite(*lists: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(chain(*lists)))


def _describe_frames(result: Result, others: Sequence[Result], trials: Result | None) -> dict[str, Any]:
    charts: dict[str, Chart | None] = {name: draw(result) for name, (key, draw) in FIGURES.items() if result.has(key)}
    if result.has("confusion"):
        others = [other for other in others if other.has("confusion")]
        charts["confusion"] = accuracy.draw_confusion(result, others)
        charts["decoders"] = accuracy.draw_decoders([result, *others]) if others else None
    return {
        "result": result,
        "others": others,
        "trials": trials,
        "finding": judge_frames(result, trials),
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
        result.table("participants").set_index("participant_id")[SCORES[result.sample]].to_dict()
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
        about, trials = (_read_sidecar(root, run.get(key)) for key in ("predictions", "trial_predictions"))
        conditions = trials.get("States", [])
        if about.get("States") or conditions:
            states = _unite(about.get("States") or [], conditions)
        else:
            states = _list_states(root, summary, run["task"])
        extra = {"states": states, "is_decoded": bool(about.get("States")), "chart": draw_run(root, run, states)}
        lag = about["Lag"] if about.get("States") else summary["lag"]
        runs.append(run | extra | {"lag": lag, "decoder": about.get("Decoder")})
    if networks := summary["networks"]:
        basis = load_basis(root / summary["basis"])
        charts["quality"] = checks.draw_quality(root, networks["quality"])
        if brain := find_brain(basis.path, basis.hash):
            charts["networks"] = maps.draw_personal(root, basis, brain, networks["maps"])
    return {"runs": runs, "charts": charts, "brain": type(brain).__name__ if brain else None}


def _read_sidecar(root: Path, table: str | None) -> dict[str, Any]:
    return read_json((root / table).with_suffix(".json")) if table else {}


def _list_states(root: Path, summary: dict[str, Any], task: str) -> list[str]:
    """Before there is a model, the states of this person's runs, in the order that a model will give them."""
    own = (read_tsv(root / run["frames"])["state"].dropna() for run in summary["runs"] if run["task"] == task)
    return order_states({state for states in own for state in states})
