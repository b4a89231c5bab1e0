"""Each result's part of a page: its figures, the rows of its tables, and its maps for the viewer."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from bids_decode.outputs.basis import load_basis
from bids_decode.report import accuracy, checks, drawing, inside, maps, traits
from bids_decode.report.brains import find_brain, name_brain
from bids_decode.report.drawing import Chart
from bids_decode.report.results import Result, read_json
from bids_decode.report.trials import describe_people, describe_trials
from bids_decode.report.verdicts import judge_frames, list_frame_doubts
from bids_decode.report.viewer import Layer
from bids_decode.report.where import describe_where

Part = dict[str, Any]
# Each figure of frames that needs only a result, under the table without which there is nothing to draw.
FIGURES = {
    "controls": ("participants", accuracy.draw_controls),
    "people": ("participants", accuracy.draw_people),
    "states": ("states", accuracy.draw_states),
    "errors": ("transitions", checks.draw_errors),
    "calibration": ("calibration", checks.draw_calibration),
    "covariates": ("covariates", checks.draw_covariates),
    "learning": ("learning", checks.draw_learning),
    "search": ("search", checks.draw_search),
    "importance": ("importance", inside.draw_importance),
    "embedding": ("embedding", inside.draw_embedding),
    "cells": ("cells", inside.draw_cells),
    "agreement": ("agreement", inside.draw_agreement),
    "transfer": ("transfer", inside.draw_transfer),
}
BRIEF_FIGURES = ("importance", "agreement")


def describe_results(
    results: Sequence[Result], comparable: Sequence[Result], *, is_brief: bool
) -> tuple[list[Part], list[Layer]]:
    """`is_brief` leaves out most figures of the scores, as every participant's page would pay for them."""
    parts, ranked, n_tasks = [], [], len({result.metrics["task"] for result in results})
    for result in results:
        part = _describe_scores(result, results, comparable, is_brief=is_brief)
        basis = load_basis(result.root / result.metrics["basis"])
        brain = find_brain(basis, result.mean_images)
        where, layers = describe_where(result, basis, brain)
        if brain and result.kind in ("frames", "trait"):
            found = maps.read_maps(result, basis)
            part["charts"] |= maps.draw_result(result, basis, brain, found)
            layers += [Layer(own.title, own, brain) for own in found.values()]
        parts.append(part | {"result": result, "basis": basis, "brain": name_brain(brain), "where": where})
        prefix = f"{result.metrics['task']}: " * (n_tasks > 1)
        ranked += [
            ((result.sample != "trial", rank), Layer(prefix + layer.heading, layer.maps, layer.brain))
            for rank, layer in enumerate(layers)
        ]
    # Patterns come first, and every task's most telling maps before any lesser ones: the viewer may not hold all.
    return parts, [layer for _, layer in sorted(ranked, key=lambda entry: entry[0])]


def unite(*lists: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(chain(*lists)))


def _describe_scores(result: Result, shown: Sequence[Result], comparable: Sequence[Result], *, is_brief: bool) -> Part:
    others = [other for other in comparable if _agree(other, result, "frames", "task", "target")]
    others = [other for other in others if other.sample == result.sample]
    of_task = {own.sample: own for own in shown if _agree(own, result, "task", "within")}
    # A condition has the colour that it has among the frames' states.
    colours = drawing.colour_states(unite(of_task.get("frame", result).states, result.states))
    part: Part = {"others": others, "trials": of_task.get("trial"), "colours": colours}
    match result.kind:
        case "within":
            records = [read_json(result.root / path) for path in result.metrics["people"]]
            doubts = list_frame_doubts(result, part["trials"], records) if result.sample == "frame" else []
            return part | describe_people(result, colours) | {"records": records, "doubts": doubts}
        case "ratings":
            part |= describe_people(result, colours)
            part["charts"]["ratings"] = traits.draw_ratings(result) if "r" in result.metrics else None
            return part
        case "trials":
            return part | describe_trials(result, colours, is_brief=is_brief)
    return part | _describe_frames(result, others, of_task.get("trial"), is_brief=is_brief)


def _agree(first: Result, second: Result, *keys: str) -> bool:
    return all(first.metrics.get(key) == second.metrics.get(key) for key in keys)


def _describe_frames(result: Result, others: Sequence[Result], trials: Result | None, *, is_brief: bool) -> Part:
    """A trait is predicted from frames too."""
    charts: dict[str, Chart | None] = {
        name: draw(result)
        for name, (table, draw) in FIGURES.items()
        if result.has(table) and (name in BRIEF_FIGURES or not is_brief)
    }
    if result.has("confusion"):
        others = [other for other in others if other.has("confusion")]
        charts["confusion"] = accuracy.draw_confusion(result, others)
        charts["decoders"] = accuracy.draw_decoders([result, *others]) if others else None
    if result.has("traits"):
        charts["traits"] = (traits.draw_groups if "groups" in result.metrics else traits.draw_trait)(result)
    return {
        "others": others,
        "finding": judge_frames(result, trials),
        "charts": charts,
        "states": result.table("states").to_dict("records") if result.has("states") else [],
        "dynamics": _summarise_dynamics(result) if result.has("dynamics") else [],
        "important": list(inside.list_important(result)["feature"]) if result.has("importance") else [],
        "top_by_state": inside.find_top_by_state(result) if result.has("importance") else {},
        "covariates": list(result.table("covariates")) if result.has("covariates") else [],
        "owners": maps.list_owners(result),
        "own_charts": maps.draw_own_brains(result),
    }


def _summarise_dynamics(result: Result) -> list[dict[str, Any]]:
    """For each state, the means over runs and the state that most often follows it."""
    by_state = result.table("dynamics").groupby("state", sort=False)
    table = by_state[["occupancy", "mean_dwell_seconds", "n_visits"]].mean()
    changes = by_state[[f"to_{state}" for state in result.states]].sum().set_axis(result.states, axis=1)
    table["next"] = changes.idxmax(axis=1).where(changes.any(axis=1), "")
    return table.reset_index().to_dict("records")
