"""Figures and tables of how well the conditions of trials are told apart."""

from typing import Any

import numpy as np

from bids_decode.report import accuracy
from bids_decode.report.accuracy import MOST_NAMED_STATES
from bids_decode.report.drawing import ACCENT, MUTED, Chart
from bids_decode.report.results import Result, list_pages
from bids_decode.report.wording import capital

CONTROLS = {"position": "Position in the run alone", "duration": "Duration alone", "motion": "Head motion alone"}
N_CONFUSIONS = 10


def describe_trials(result: Result, colours: dict[str, str], *, is_brief: bool) -> dict[str, Any]:
    if not result.has("confusion"):
        return {"charts": {}}
    charts: dict[str, Chart | None] = {"confusion": _draw_confusion(result, colours)}
    if not is_brief:
        charts["controls"] = _draw_controls(result)
        charts["people"] = _draw_people(result) if result.metrics["n_runs"] > 1 else None
    errors = result.table("confusion").query("state != predicted").nlargest(N_CONFUSIONS, "n_trials")
    return {
        "charts": charts,
        "states": result.table("states").to_dict("records"),
        "confusions": errors.to_dict("records") if len(result.states) > MOST_NAMED_STATES else [],
    }


def describe_people(result: Result, colours: dict[str, str]) -> dict[str, Any]:
    """For people who were decoded alone, and for numbers: each person has a score, and runs have none."""
    if not result.has("participants"):
        return {"charts": {}}
    charts = {
        "people": _draw_people(result) if result.metrics["n_participants"] > 1 else None,
        "confusion": _draw_confusion(result, colours) if result.has("confusion") else None,
    }
    return {"charts": charts, "people": result.table("participants").to_dict("records")}


def _draw_controls(result: Result) -> Chart:
    metrics, table = result.metrics, result.table(f"{result.unit}s")
    own = (
        capital(result.decoder),
        table["balanced_accuracy"],
        metrics["balanced_accuracy"],
        metrics["balanced_accuracy_interval"],
    )
    controls = [(CONTROLS[name], np.empty(0), score, None) for name, score in metrics["controls"].items()]
    label = "Balanced accuracy on held-out trials"
    figure = accuracy.compare_scores(
        [own, *controls], list_pages(table), metrics["balanced_chance"], row_height=0.45, label=label
    )
    return Chart(figure, [*result.files(f"{result.unit}s"), result.path])


def _draw_people(result: Result) -> Chart:
    series = {result.score: (capital(result.decoder), "o", ACCENT)}
    if not result.is_of_numbers:
        series["balanced_chance"] = ("Own chance level", "_", MUTED)
    return accuracy.rank_people(result, series)


def _draw_confusion(result: Result, colours: dict[str, str]) -> Chart:
    column, noun = ("n_trials", "condition") if result.sample == "trial" else ("n_frames", "state")
    pairs = result.table("confusion").pivot(index="state", columns="predicted", values=column)
    counts = pairs.reindex(index=result.states, columns=result.states).fillna(0).to_numpy(float)
    figure, axes = accuracy.draw_lone_matrix(counts, {state: colours[state] for state in result.states})
    axes.set(xlabel=f"Predicted {noun}", ylabel=f"True {noun}")
    return Chart(figure, result.files("confusion"))
