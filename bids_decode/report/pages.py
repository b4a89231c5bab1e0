"""A summary to a page: what the group's page and a participant's page show."""

import base64
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from bids_decode.errors import MissingInputError
from bids_decode.events import REST, order_states
from bids_decode.networks.maps import MIN_REPEATABILITY
from bids_decode.outputs.basis import load_basis
from bids_decode.outputs.descriptions import describe_file
from bids_decode.outputs.tables import read_tsv
from bids_decode.report import accuracy, cautions, checks, drawing, folder, inside, maps, methods, networks, wording
from bids_decode.report.brains import find_brain, name_brain
from bids_decode.report.drawing import Chart
from bids_decode.report.parts import describe_results, unite
from bids_decode.report.results import Result, read_json
from bids_decode.report.timeline import draw_run
from bids_decode.report.viewer import Layer, describe_viewer

FILTERS = (
    *(wording.percent, wording.number, wording.p_value, wording.seconds, wording.count, wording.capital),
    *(wording.describe_flips, wording.join_words, wording.name_file, drawing.colour_states, inside.name_map),
    *(cautions.can_test, cautions.tells_apart, cautions.describe_balanced, cautions.describe_transfer),
    *(cautions.judge_trials, cautions.judge_test, cautions.judge_group, cautions.judge_groups, cautions.judge_ratings),
    *(cautions.list_trait_controls, cautions.find_trait_rivals, cautions.suggest_within, cautions.name_tasks),
    *(cautions.list_limits, cautions.list_rivals, cautions.may_miss_rest, cautions.describe_latency),
    *(cautions.describe_network, methods.drop_repeats, describe_file, shlex.quote),
)
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bids_decode.report"), autoescape=True, extensions=["jinja2.ext.do"]
)
TEMPLATES.filters |= {function.__name__: function for function in FILTERS}
TEMPLATES.tests["using"] = wording.uses_term
TEMPLATES.tests["known"] = wording.is_known
TEMPLATES.globals["most_named_states"] = accuracy.MOST_NAMED_STATES
TEMPLATES.globals["min_repeatability"] = MIN_REPEATABILITY
TEMPLATES.globals["n_network_colours"] = len(drawing.NETWORK_PALETTE)
TEMPLATES.globals["alpha"] = cautions.SIGNIFICANCE


@dataclass(frozen=True)
class Page:
    """`figures` holds each figure as a file, by name, when a format was asked for."""

    html: str
    figures: dict[str, bytes]


def render_page(root: Path, summary: Path, *, figures: str | None) -> Page:
    """The page of the group's or a participant's `summary`, a path within the output folder `root`."""
    record, files = read_json(root / summary), {}

    def embed(chart: Chart, name: str) -> dict[str, Any]:
        """As an image of its own, a figure shares no ids with the others and can run no script."""
        links, svg = drawing.take_links(chart.figure), drawing.encode(chart.figure, "svg")
        if figures:
            files[f"{name}.{figures}"] = svg if figures == "svg" else drawing.encode(chart.figure, figures)
        return {"src": "data:image/svg+xml;base64," + base64.b64encode(svg).decode(), "links": links}

    kind, describe = ("participant", _describe_participant) if "participant" in record else ("group", _describe_group)
    template = TEMPLATES.get_template(f"{kind}.html")
    try:
        with drawing.styled():
            shared = {"study": record, "in_space": _describe_space(record), "embed": embed, "cautions": []}
            return Page(template.render(describe(root, record), **shared), files)
    except FileNotFoundError as error:
        raise MissingInputError(f"{error.filename} is missing. Run once without --reports-only.") from error


def _describe_space(summary: dict[str, Any]) -> str:
    """Tables of parcels that name no space need not come from a native one."""
    name, _, flavour = summary["space"].partition(":")
    return "" if name == "native" and "seg-" in flavour else f" in {name} space"


def _describe_group(root: Path, summary: dict[str, Any]) -> dict[str, Any]:
    basis, tables, options = load_basis(root / summary["basis"]), summary["tables"], summary["options"]
    brain = find_brain(basis, _list_mean_images(root, summary))
    results = _read_results(root, summary)
    parts, layers = describe_results(results, _read_results(root, summary, "comparable"), is_brief=False)
    # People who are decoded alone have their own masks and networks, so the summary's basis is not everyone's.
    is_personal = options.get("within_participant") and basis.kind in ("networks", "voxels") and not options["template"]
    has_template = basis.kind == "networks" and not is_personal
    charts = dict[str, Chart]()
    if brain and has_template:
        template = maps.read_template(root, basis)
        charts |= maps.draw_template(basis, brain, template)
        layers.append(Layer(template.title, template, brain))
    if "quality" in tables and has_template:
        charts["quality"] = checks.draw_quality(root, tables["quality"])
    if "quality" in tables and not results:
        charts["sizes"] = networks.draw_sizes(root, tables["quality"])
    if "relmat" in tables:
        charts["connectivity"] = networks.draw_connectivity(root, tables["relmat"])
    runs = read_tsv(root / tables["runs"])
    has_motion = runs["mean_fd"].notna().any()
    return {
        "basis": basis,
        "brain": name_brain(brain),
        "options": options,
        "parts": parts,
        "charts": charts,
        "viewer": describe_viewer(layers),
        "is_personal": is_personal,
        "has_template": has_template,
        "networks": networks.list_networks(root, basis, tables.get("quality")) if has_template else [],
        "has_motion": has_motion,
        "flagged": networks.list_flagged(root, tables["quality"]) if "quality" in tables else {},
        "excluded": methods.count_exclusions(summary),
        "used_options": methods.list_used_options(options, results, features=basis.kind, has_motion=has_motion),
        "runs": runs,
        "people": _list_people(runs, results),
        "files": folder.list_files(results, folder.find_results(root)),
        "folders": sorted(path.name for pattern in ("group", "models", "tpl-*") for path in root.glob(pattern)),
    }


def _list_mean_images(root: Path, summary: dict[str, Any]) -> dict[str, Path]:
    return {owner: root / file for owner, file in summary.get("mean_images", {}).items()}


def _read_results(root: Path, summary: dict[str, Any], key: str = "results") -> list[Result]:
    images = _list_mean_images(root, summary)
    return [Result(root, path, read_json(root / path), images) for path in summary.get(key, ())]


def _list_people(runs: Any, results: Sequence[Result]) -> list[dict[str, Any]]:
    totals = runs.groupby("participant_id", sort=False).agg(
        n_runs=("name", "size"), n_frames=("n_frames", "sum"), n_usable=("n_usable", "sum"), mean_fd=("mean_fd", "mean")
    )
    scores = [_list_scores(result) for result in results if result.has("participants")]
    return [
        row | {"name": name, "scores": [own.get(name, "n/a") for own in scores]}
        for name, row in totals.to_dict("index").items()
    ]


def _list_scores(result: Result) -> dict[str, str]:
    return result.table("participants").set_index("participant_id")[result.score].map(result.format).to_dict()


def _describe_participant(root: Path, summary: dict[str, Any]) -> dict[str, Any]:
    runs, charts, brain, listed = [], {}, None, []
    for run in summary["runs"]:
        about, trials = (_read_sidecar(root, run.get(key)) for key in ("predictions", "trial_predictions"))
        conditions = trials.get("States") or []
        has_numbers = bool(trials) and len(conditions) < 2
        if (about.get("States") or conditions) and not has_numbers:
            states = unite(about.get("States") or [], conditions)
        else:
            states = _list_states(root, summary, run["task"])
        extra = {"states": states, "is_decoded": bool(about.get("States")), "chart": draw_run(root, run, states)}
        lag = about["Lag"] if about.get("States") else summary["lag"]
        extra |= {"lag": lag, "decoder": about.get("Decoder"), "no_task": about.get("NoTaskProbability")}
        extra["has_numbers"] = has_numbers
        extra["matrix"] = run.get("connectivity") and networks.draw_connectivity(root, run["connectivity"])
        runs.append(run | extra)
    if personal := summary["networks"]:
        basis = load_basis(root / summary["basis"])
        listed = networks.list_personal(root, basis, personal["quality"])
        if brain := find_brain(basis, _list_mean_images(root, summary)):
            charts["networks"] = maps.draw_personal(root, basis, brain, personal["maps"])
    results = _read_results(root, summary)
    parts, layers = describe_results(results, [], is_brief=True)
    return {
        "runs": runs,
        "charts": charts,
        "brain": name_brain(brain),
        "options": {},
        "personal": listed,
        "has_motion": any(run["mean_fd"] is not None for run in runs),
        "files": folder.list_files(results, []),
        "parts": parts,
        "viewer": describe_viewer(layers),
        "is_rest": all(_is_undecoded_rest(run) for run in runs),
    }


def _is_undecoded_rest(run: dict[str, Any]) -> bool:
    return bool(run.get("connectivity") or run["task"] == REST) and not (run["predictions"] or run["trials"])


def _read_sidecar(root: Path, table: str | None) -> dict[str, Any]:
    return read_json((root / table).with_suffix(".json")) if table else {}


def _list_states(root: Path, summary: dict[str, Any], task: str) -> list[str]:
    """Before there is a model, the states of this person's runs, in the order that a model will give them."""
    own = (read_tsv(root / run["frames"])["state"].dropna() for run in summary["runs"] if run["task"] == task)
    return order_states({state for states in own for state in states})
