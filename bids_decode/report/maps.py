"""Which brain maps a result has, and their figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.outputs.basis import Basis
from bids_decode.report import brains
from bids_decode.report.brains import Brain, Maps
from bids_decode.report.drawing import NETWORK_PALETTE, Chart, colour_networks
from bids_decode.report.inside import name_map
from bids_decode.report.results import Result, read_json
from bids_decode.report.volumes import MarkerBrain, VolumeBrain, load_mean_image
from bids_decode.spaces.base import Space
from bids_decode.spaces.volume import VolumeSpace

N_EXAMPLES, MOST_OWN_BRAINS = 6, 4
WEIGHT = "Weight in the network"
# Title, unit, and the factor that brings the file's values to that unit.
KINDS = {
    "importancemap": ("Importance", "Accuracy lost (points)", 100),
    "topfeatures": ("Most sensitive", "Weight in the map", 1),
    "activation": ("Activation", "Response (SDs of the signal)", 1),
}


def read_maps(result: Result, basis: Basis) -> dict[str, Maps]:
    """The maps that lie in the basis' space, the most telling first."""
    listed, found = result.explanation.get("maps", {}), {}
    for name, (title, unit, factor) in KINDS.items():
        if about := listed.get(name):
            values = basis.space.read([result.root / file for file in about["files"]])
            scaled, own_scales = factor * np.nan_to_num(values), name == "importancemap"
            found[name] = Maps(title, unit, about["labels"], scaled, about["files"], own_scales)
    volumes = {about["map"]: _read_volume(result, about, basis.space) for about in _list_volumes(result, "group")}
    return volumes | found


def _list_volumes(result: Result, owner: str) -> list[dict[str, Any]]:
    """One owner's maps to show: mean attribution, and the selectivity of attention, or its mean with one state.

    Attribution comes first: attention follows whatever is active, even in an untrained network.
    """
    own = [about for about in result.explanation.get("volumes", []) if about["owner"] == owner]
    own.sort(key=lambda about: about["map"] != "attribution")
    stat = "selectivity" if len(result.states) > 1 else "mean"
    return [about for about in own if about["stat"] == ("mean" if about["map"] == "attribution" else stat)]


def _read_volume(result: Result, about: dict[str, Any], space: Space) -> Maps:
    name, files, unit = about["map"], [about["file"]], "Size of the difference from the mean over states"
    values = np.nan_to_num(space.read([result.root / about["file"]]))
    if name == "attribution":
        unit = "Gradient times input"
    elif about["stat"] == "mean" and (inside := values != 0).any():
        # A mask lies near one half everywhere, so a scale from zero would show a single colour.
        values, unit = inside * (values - values[inside].mean()), "Attention, less its mean over the brain"
    return Maps(name_map(name), unit, about["labels"], values, files, own_scales=name == "attribution")


def draw_result(result: Result, basis: Basis, brain: Brain, found: dict[str, Maps]) -> dict[str, Chart]:
    charts = {}
    for name, maps in found.items():
        on = brains.see_through(brain) if name == "topfeatures" else brain
        charts[name] = brains.draw_maps(on, maps)
    names = result.explanation.get("top_features", [])
    if top := found.get("topfeatures"):
        colours = colour_networks(basis.names) if basis.kind == "networks" else colour_networks(names)
        figure = brains.draw_territories(brain, {"": top.values}, {name: colours[name] for name in names}, has_key=True)
        charts["topcombined"] = Chart(figure, top.files)
    elif isinstance(brain, MarkerBrain) and names:
        chosen = np.array(names)[:, None] == np.array(basis.names)
        figure = brains.draw_territories(brain, {"": chosen}, colour_networks(names), has_key=True)
        charts["topcombined"] = Chart(figure, result.files("importance"))
    return charts


def list_owners(result: Result) -> list[str]:
    """The people with maps of their own, as unaligned brains have."""
    return sorted({about["owner"] for about in result.explanation.get("volumes", [])} - {"group"})


def draw_own_brains(result: Result) -> dict[str, dict[str, Chart]]:
    """By person and map, for the first few."""
    charts: dict[str, dict[str, Chart]] = {}
    for owner in list_owners(result)[:MOST_OWN_BRAINS]:
        listed = _list_volumes(result, owner)
        paths = [result.root / about["file"] for about in listed]
        whole = VolumeSpace.of_file(paths)
        inside = np.any([whole.read([path]).any(axis=0) for path in paths], axis=0)
        anatomy = load_mean_image(result.mean_images[owner]) if owner in result.mean_images else None
        brain = VolumeBrain(whole.restrict(inside) if inside.any() else whole, is_mni=False, mean_image=anatomy)
        found = {about["map"]: _read_volume(result, about, brain.space) for about in listed}
        charts[owner] = {name: brains.draw_maps(brain, maps) for name, maps in found.items()}
    return charts


def read_template(root: Path, basis: Basis) -> Maps:
    """Its file is the image of the group networks where that lies beside the basis, else the basis."""
    record = read_json(basis.path.with_suffix(".json")) if basis.path.with_suffix(".json").is_file() else {}
    images = [name for name in record.get("Files", ()) if "_probseg." in name and not name.endswith(".json")]
    file = (basis.path.parent / next(iter(images), basis.path.name)).relative_to(root).as_posix()
    places = basis.about.get("places")
    names = [f"{name}: {place}" for name, place in zip(basis.names, places, strict=True)] if places else basis.names
    return Maps("Group networks", WEIGHT, names, basis.maps().toarray(), [file])


def draw_template(basis: Basis, brain: Brain, template: Maps) -> dict[str, Chart]:
    """All networks in one figure, and a few alone. There is a key only if no two networks share a colour."""
    chosen = np.unique(np.linspace(0, len(template.labels) - 1, N_EXAMPLES).round().astype(int))
    examples = Maps("", WEIGHT, [basis.names[index] for index in chosen], template.values[chosen], template.files)
    has_key = len(basis.names) <= len(NETWORK_PALETTE)
    figure = brains.draw_territories(brain, {"": template.values}, colour_networks(basis.names), has_key=has_key)
    return {
        "networks": Chart(figure, template.files),
        "examples": brains.draw_maps(brains.see_through(brain), examples),
    }


def draw_personal(root: Path, basis: Basis, brain: Brain, files: Sequence[str]) -> Chart:
    sets = {"Group": basis.maps().toarray(), "This participant": basis.space.read([root / file for file in files])}
    return Chart(brains.draw_territories(brain, sets, colour_networks(basis.names), has_key=False), files)
