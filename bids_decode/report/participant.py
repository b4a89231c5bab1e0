"""What a participant's page shows."""

from pathlib import Path
from typing import Any

from bids_decode.events import order_states
from bids_decode.outputs.basis import load_basis
from bids_decode.outputs.tables import read_tsv
from bids_decode.report.brains import find_brain
from bids_decode.report.maps import draw_personal
from bids_decode.report.quality import draw_quality
from bids_decode.report.results import read_json
from bids_decode.report.timeline import draw_run


def describe_participant(root: Path, summary: dict[str, Any]) -> dict[str, Any]:
    runs, charts, brain = [], {}, None
    for run in summary["runs"]:
        about = read_json((root / run["predictions"]).with_suffix(".json")) if run["predictions"] else {}
        states = about.get("States") or _list_states(root, summary, run["task"])
        extra = {"states": states, "is_decoded": bool(about.get("States")), "chart": draw_run(root, run, states)}
        extra["decoder"] = run["predictions"] and run["predictions"].rpartition("_desc-")[2].partition("_")[0]
        runs.append(run | extra | {"lag": about["Lag"] if about.get("States") else summary["lag"]})
    if networks := summary["networks"]:
        basis = load_basis(root / summary["basis"])
        charts["quality"] = draw_quality(root, networks["quality"])
        if brain := find_brain(basis.path, basis.hash):
            charts["networks"] = draw_personal(root, basis, brain, networks["maps"])
    return {"runs": runs, "charts": charts, "brain": type(brain).__name__ if brain else None}


def _list_states(root: Path, summary: dict[str, Any], task: str) -> list[str]:
    """Before there is a model, the states of this person's runs, in the order that a model will give them."""
    own = (read_tsv(root / run["frames"])["state"].dropna() for run in summary["runs"] if run["task"] == task)
    return order_states({state for states in own for state in states})
