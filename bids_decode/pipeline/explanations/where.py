"""Where the conditions can be told apart: each region, and each sphere of a searchlight, decoded alone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from bids_decode.decoders.trials.folds import list_folds
from bids_decode.errors import DataError, MissingInputError, UsageError
from bids_decode.evaluation.group import ALPHA
from bids_decode.evaluation.scoring import Tables
from bids_decode.features.base import check_named_space
from bids_decode.features.trials import canonical_response
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.maps import add_listed_maps
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.explanations.estimates import read_estimates
from bids_decode.pipeline.preparation.participants import Participant
from bids_decode.resources import choose_device
from bids_decode.settings.study import SUBJECT
from bids_decode.spaces import library
from bids_decode.spaces.atlases import find_names
from bids_decode.spaces.formats import space_of
from bids_decode.spaces.regions import Regions, read_regions, read_systems
from bids_decode.spaces.spheres import find_spheres
from bids_decode.targets.base import HeldOut
from bids_decode.targets.trials import Trials

if TYPE_CHECKING:
    from bids_decode.evaluation.searchlight import SetScores

logger = logging.getLogger(__name__)
SYSTEMS = "systems"
MOST_TRIALS = 6000  # a set is decoded through the products of all pairs of trials
FEWEST_PERMUTATIONS = 39  # of a searchlight, however long they take, so that a p can fall below 0.05


def groups_features(value: str) -> bool:
    """Whether a value of --regions makes its regions of the features, and not of locations."""
    return value == SYSTEMS or Path(value).suffix in (".tsv", ".csv")


def _names_systems(value: str, basis_label: str, format: str) -> bool:
    return groups_features(value) or (format == "parcels" and value == basis_label)


def needs_voxels(call: Call) -> bool:
    decoding = call.settings.decoding
    are_images = [not _names_systems(value, call.features.label, call.study.format) for value in decoding.regions]
    return any(are_images) or bool(decoding.searchlight and decoding.within_participant)


def check_where(call: Call) -> None:
    """Whatever can be refused before any work."""
    decoding, features, format = call.settings.decoding, call.features, call.study.format
    if not (decoding.regions or (decoding.searchlight and decoding.within_participant)) or not call.targets:
        return
    sizes = [sum(len(run.trials) for run in own.runs) for own in call.targets if isinstance(own, Trials)]
    if not sizes and not decoding.within_participant:
        raise UsageError("--regions decodes trials, and no task has two conditions in brains that can be pooled.")
    if max(sizes, default=0) > MOST_TRIALS:
        raise DataError(
            f"Regions and searchlights take up to {MOST_TRIALS:,} trials at once, and there are {max(sizes):,}. "
            "Use --within-participant, or fewer runs."
        )
    if not call.settings.execution.dry_run:  # these may need a download, and are read only after the training
        if decoding.searchlight:
            sizes_of_meshes = space_of(call.study.runs[0].run.bold).mesh_sizes
            library.load_meshes(sizes_of_meshes, call.settings.features.mesh, call.study.space_name)
        for value in decoding.regions if format == "volume" else ():
            if not (Path(value).suffix or value == SYSTEMS):
                _find_atlas(value, call.study.space_name)
    if len({_names_systems(value, features.label, format) for value in decoding.regions}) > 1:
        raise UsageError("--regions takes either images or systems, as the two are decoded from other features.")
    for value in decoding.regions:
        check_named_space(Path(value), call.study.space_name)
        is_table = _names_systems(value, features.label, format)
        if is_table and features.kind in ("voxels", "clips"):
            raise UsageError(
                f"--regions {value} groups parcels or networks. For {features.kind}, give an atlas or masks."
            )
        if not is_table and format == "parcels":
            raise UsageError(
                f"These data are tables of parcels, so --regions takes '{SYSTEMS}' or a table, not {value}."
            )
        if not is_table and not Path(value).suffix and format != "volume":
            raise UsageError(f"Atlases by name are volumes. For {format} data, give --regions a file of that format.")


def describe_inputs(analysis: Analysis) -> Any:
    """What the results here and the patterns depend on."""
    if not isinstance(analysis.target, Trials):
        return None
    decoding, people = analysis.settings.decoding, [*analysis.people.values(), *analysis.voxels.values()]
    files = [path for value in decoding.regions if (path := _find_file(analysis, value))]
    checksums = [analysis.store.checksum(own) for path in files for own in (path, find_names(path)) if own]
    estimates = [own.estimates.fingerprint for person in people for own in person.signals if own.estimates]
    meshes = list(map(analysis.store.checksum, analysis.settings.features.mesh))
    radius = decoding.within_participant and decoding.searchlight
    return [Path(value).name for value in decoding.regions], checksums, estimates, meshes, radius


def _find_file(analysis: Analysis, value: str) -> Path | None:
    basis, atlas = analysis.basis, analysis.settings.features.atlas
    if Path(value).suffix:
        return Path(value.replace(SUBJECT, analysis.target.runs[0].participant))
    if _names_systems(value, basis.label, basis.space.format):
        beside = find_names(Path(atlas)) if atlas and Path(atlas).is_file() else None
        return next(iter(sorted(analysis.store.datasets.preprocessed.glob(f"*-{basis.label}_dseg.tsv"))), beside)
    return _find_atlas(value, basis.space_name)


def _find_atlas(name: str, space_name: str) -> Path:
    if (path := library.find_atlas(name, space_name)) is None:
        raise MissingInputError(f"--regions {name} is no image file, and no name such as Schaefer400 or DiFuMo256.")
    return path


@dataclass(frozen=True)
class _Decoding:
    """The labels, their permutations and the splits that every set is decoded with."""

    analysis: Analysis
    target: Trials
    runs: dict[str, Any]
    labels: np.ndarray
    splits: list[tuple[np.ndarray, np.ndarray]]

    def decode(self, people: dict[str, Participant], members: sparse.csr_array, n_permutations: int) -> "SetScores":
        used = np.flatnonzero(members.sum(axis=0))
        X = read_estimates(self.target, self.runs, people.values(), used)
        device = choose_device(self.analysis.settings.execution)
        members = members if len(used) == members.shape[1] else members[:, used]
        return self.target.decode_sets(X, self.labels[: 1 + n_permutations], self.splits, members, device=device)


def add_results(analysis: Analysis, held_out: HeldOut, draft: Draft, tables: Tables) -> dict[str, Any]:
    decoding, target = analysis.settings.decoding, analysis.target
    radius = decoding.within_participant and decoding.searchlight
    if not (isinstance(target, Trials) and (decoding.regions or radius)):
        return {}
    runs, folds = target.assign_trials(held_out)
    labels = target.permute(list(runs.values()), decoding.permutations, decoding.random_seed)
    how = _Decoding(analysis, target, runs, labels, list_folds(list(runs.values()), folds, canonical_response()))
    if decoding.regions:
        tables |= _decode_regions(analysis, how)
    return {"searchlight": _add_searchlight(analysis, how, radius, draft)} if radius else {}


def _decode_regions(analysis: Analysis, how: _Decoding) -> Tables:
    decoding, basis = analysis.settings.decoding, analysis.basis
    are_systems = {_names_systems(value, basis.label, basis.space.format) for value in decoding.regions}
    people = analysis.people if True in are_systems else analysis.voxels
    own_basis, regions = next(iter(people.values())).basis, Regions()
    for value in decoding.regions:
        name, path = Path(value).name.partition(".")[0].replace(f"sub-{SUBJECT}_", ""), _find_file(analysis, value)
        found = (
            read_regions(own_basis.space, path, name)
            if path and False in are_systems
            else read_systems(basis.names, path, needs_table=bool(Path(value).suffix))
        )
        for region, columns in found.items():
            regions[_make_unique(region, regions)] = columns
    if not (regions := _drop_empty(analysis, regions)):
        return {}
    found_scores = how.decode(people, _as_members(list(regions.values()), own_basis), decoding.permutations)
    table = pd.DataFrame({"region": list(regions), "n_features": list(map(len, regions.values()))})
    table = table.assign(**how.target.name_scores(found_scores))
    tests = {"p": found_scores.p, "p_fwe": found_scores.p_fwe}
    return {"regions": table.assign(**tests if decoding.permutations else dict.fromkeys(tests, np.nan))}


def _drop_empty(analysis: Analysis, regions: Regions) -> Regions:
    """One person's mask may miss every region, and the others' can still be tested."""
    filled = {name: columns for name, columns in regions.items() if len(columns)}
    if not filled and not analysis.settings.decoding.within_participant:
        raise DataError("No region of --regions has a location within the mask. Are they in the space of the runs?")
    if empty := [name for name in regions if name not in filled]:
        logger.warning("%s: %d region(s) lie outside the mask, such as %s.", analysis.name, len(empty), empty[0])
    return filled


def _make_unique(name: str, taken: Regions) -> str:
    candidates = [name, *(f"{name}_{number}" for number in range(2, len(taken) + 2))]
    return next(own for own in candidates if own not in taken)


def _as_members(regions: Sequence[np.ndarray], basis: Basis) -> sparse.csr_array:
    columns, edges = np.concatenate(regions), np.cumsum([0, *map(len, regions)])
    return sparse.csr_array((np.ones(len(columns), bool), columns, edges), shape=(len(regions), basis.n_features))


def _add_searchlight(analysis: Analysis, how: _Decoding, radius: float, draft: Draft) -> dict[str, Any]:
    from bids_decode.evaluation.searchlight import count_affordable_permutations

    basis, settings = next(iter(analysis.voxels.values())).basis, analysis.settings
    meshes = library.load_meshes(basis.space.mesh_sizes, settings.features.mesh, basis.space_name)
    affordable = count_affordable_permutations(basis.n_features, len(analysis.target.outputs), how.splits)
    n_permutations = min(settings.decoding.permutations, max(affordable, FEWEST_PERMUTATIONS))
    found = how.decode(analysis.voxels, find_spheres(basis.space, radius, meshes), n_permutations)
    maps = {"score": found.score} | ({"pfwe": found.p_fwe} if n_permutations else {})
    entities = {"sub": analysis.entities["sub"], "task": analysis.target.task, "space": basis.space_name}
    about = {"radius": radius, "chance": found.chance, "n_permutations": n_permutations}
    return about | add_searchlight_maps(analysis, draft, basis, entities, maps)


def add_searchlight_maps(
    analysis: Analysis, draft: Draft, basis: Basis, entities: dict[str, str], maps: dict[str, np.ndarray]
) -> dict[str, Any]:
    """`maps` are by statistic. The file of "score", the score less chance, has no `stat` entity."""
    store, listed = analysis.store, {}
    for stat, values in maps.items():
        named = entities | {"desc": "searchlight"} | ({} if stat == "score" else {"stat": stat})
        path = store.root / names.place(names.add_variant(named, analysis.settings.decoding.variant), "statmap.json")
        added = add_listed_maps(draft, store, path, basis.space, values[None], [stat], is_p=stat == "pfwe")
        listed[stat] = added["files"]
    n_significant = (maps["pfwe"] < ALPHA).sum() if "pfwe" in maps else None
    return {
        "maps": listed,
        "basis": store.relative(basis.path),
        "n_spheres": basis.n_features,
        "n_significant": n_significant,
    }
