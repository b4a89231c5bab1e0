"""How each condition differs from the others, in each feature."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel import affines

from bids_decode.evaluation.group import ALPHA
from bids_decode.evaluation.patterns import Patterns, patterns_across
from bids_decode.evaluation.scoring import Tables
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.maps import add_listed_maps
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.explanations.estimates import read_estimates
from bids_decode.spaces.anatomy import ADULT_MNI, name_places
from bids_decode.spaces.volume import VolumeSpace
from bids_decode.targets.base import HeldOut
from bids_decode.targets.trials import Trials

N_PEAKS = 5  # of each sign, for each condition
PEAK_DISTANCE = 15.0  # mm between two peaks among voxels
N_CANDIDATES = 2000  # the voxels among which a condition's peaks are sought
MOST_LISTED = 5000  # rows for each condition, where there are too many features to list all


def explain_split(*_: Any) -> dict[Any, Any]:
    """Patterns come from the data, and not from any fold's model."""
    return {}


def add_results(analysis: Analysis, held_out: HeldOut, draft: Draft, tables: Tables) -> dict[str, Any]:
    target, decoding = analysis.target, analysis.settings.decoding
    if analysis.basis.is_volumes or not isinstance(target, Trials):
        return {}
    runs = target.assign_trials(held_out)[0]
    by_person = [{run.name: runs[run.name] for run in own.runs if run.name in runs} for own in analysis.people.values()]
    people = [(own, [person]) for own, person in zip(by_person, analysis.people.values(), strict=True) if own]
    if len(people) == 1:
        # Both sides of a cross-decoding are permuted here, as a pattern claims nothing about carrying over.
        own = list(runs.values())
        truths = target.permute([replace(run, tests=True) for run in own], decoding.permutations, decoding.random_seed)
        found = target.test_pattern(read_estimates(target, *people[0]), own, truths)
    else:
        each = (target.measure_pattern(read_estimates(target, *one), list(one[0].values())) for one in people)
        found = pool_patterns(analysis, each)
    about = add_patterns(analysis, analysis.entities, analysis.basis, target.outputs, found, draft, tables)
    return about | {"n_people": len(people)}


def pool_patterns(analysis: Analysis, each: Iterable[np.ndarray]) -> Patterns:
    decoding = analysis.settings.decoding
    with tempfile.TemporaryDirectory(dir=analysis.store.work, ignore_cleanup_errors=True) as folder:
        return patterns_across(
            stack_on_disk(each, Path(folder)), n_permutations=decoding.permutations, seed=decoding.random_seed
        )


def stack_on_disk(arrays: Iterable[np.ndarray], folder: Path) -> np.ndarray:
    """All in one mapped file, so that memory does not grow with the group."""
    shapes = []
    with (folder / "rows").open("wb") as file:
        for array in arrays:
            file.write(array.astype(np.float32).tobytes())
            shapes.append(array.shape)
    return np.memmap(folder / "rows", np.float32, "r", shape=(len(shapes), *shapes[0]))


def add_patterns(
    analysis: Analysis,
    entities: dict[str, str],
    basis: Basis,
    states: Sequence[str],
    found: Patterns,
    draft: Draft,
    tables: Tables,
) -> dict[str, Any]:
    p = found.p_fwe if analysis.settings.decoding.permutations else np.full_like(found.p_fwe, np.nan)
    maps = {"patternmap": found.pattern, "significantmap": np.where(p < ALPHA, found.pattern, 0)}
    if basis.has_maps:
        weights = basis.maps()
        maps = {name: np.nan_to_num(own) @ weights / np.maximum(weights.sum(axis=0), 1) for name, own in maps.items()}
    elif not basis.names:
        maps |= {"tmap": found.t, "pmap": p}
    places, features = _locate_features(basis), np.array(basis.features)
    rows, peaks = [], []
    for index, state in enumerate(states):
        table = pd.DataFrame(
            {"feature": features, "state": state, "pattern": found.pattern[index], "t": found.t[index]}
        )
        table = table.assign(p_fwe=p[index], **dict(zip("xyz", places.T, strict=True)))
        peaks += [_find_peaks(table, sign, spacing=0 if basis.names else PEAK_DISTANCE) for sign in (1, -1)]
        if basis.is_cached:  # the maps hold the others
            strongest = table["t"].abs().rank(ascending=False, method="first")
            table = table[(strongest <= N_PEAKS) | ((table["p_fwe"] < ALPHA) & (strongest <= MOST_LISTED))]
        rows.append(table)
    tables |= {"patterns": pd.concat(rows), "peaks": pd.concat(peaks)}
    if basis.space_name.startswith(ADULT_MNI) and np.isfinite(places).all():
        tables["peaks"]["place"] = name_places(tables["peaks"][list("xyz")].to_numpy())
    store, listed = analysis.store, {}
    for name, values in maps.items():
        path = store.root / names.place(entities, f"{name}.json")
        listed[name] = add_listed_maps(draft, store, path, basis.space, values, states, is_p=name == "pmap")
    return {
        "maps": listed,
        "pattern_agreement": found.agreement,
        "n_significant": dict(zip(states, (p < ALPHA).sum(axis=1), strict=True)),
    }


def _locate_features(basis: Basis) -> np.ndarray:
    """(n_features, 3) in mm, NaN where unknown. A network or region is put at the most central of its peaks."""
    if not isinstance(basis.space, VolumeSpace):
        centres = basis.array("centres")
        return np.full((basis.n_features, 3), np.nan) if centres is None else centres
    places = affines.apply_affine(basis.space.affine, np.argwhere(basis.space.mask)).round(1)
    if not basis.has_maps:
        return places
    maps, located = basis.maps(), []
    for row in (maps[[index]] for index in range(basis.n_features)):
        highest = places[row.indices[row.data == row.data.max()]]
        located.append(highest[np.linalg.norm(highest - highest.mean(axis=0), axis=1).argmin()])
    return np.array(located)


def _find_peaks(table: pd.DataFrame, sign: int, *, spacing: float) -> pd.DataFrame:
    """The rows with the largest t of one sign, at least `spacing` mm apart."""
    candidates = table.loc[(sign * table["t"]).where(sign * table["t"] > 0).dropna().nlargest(N_CANDIDATES).index]
    places, kept = candidates[list("xyz")].to_numpy(), list[int]()
    for index, place in enumerate(places):
        if len(kept) < N_PEAKS and not (np.linalg.norm(places[kept] - place, axis=1) < spacing).any():
            kept.append(index)
    return candidates.iloc[kept]
