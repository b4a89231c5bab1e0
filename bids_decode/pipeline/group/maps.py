"""Each person's patterns and searchlight, brought onto the group's locations and tested across people."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.evaluation.scoring import Tables
from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.outputs.store import Draft
from bids_decode.outputs.tables import read_tsv
from bids_decode.pipeline.explanations.patterns import add_patterns, pool_patterns, stack_on_disk
from bids_decode.pipeline.explanations.where import add_searchlight_maps
from bids_decode.pipeline.group.people import Group
from bids_decode.pipeline.preparation.basis import ensure_basis
from bids_decode.settings import Settings
from bids_decode.settings.study import SUBJECT
from bids_decode.spaces.base import Space
from bids_decode.spaces.surface import SurfaceSpace
from bids_decode.spaces.volume import VolumeSpace


def explain_missing_maps(group: Group) -> list[str]:
    """Why the people have maps and the group has none, if that is so."""
    record, study = group.records[0], group.call.study
    has_patterns = "patterns" in record["tables"]
    if len(group.records) == 1 or not (has_patterns or "searchlight" in record):
        return []
    if not study.is_aligned:
        return [f"Brains are not aligned in {study.space_name} space, so each person has maps and the group has none."]
    if has_patterns and not _can_pool_patterns(group):
        return ["Each person has networks or an atlas of their own, so each has patterns and the group has none."]
    return []


def _can_pool_patterns(group: Group) -> bool:
    return group.shares_features and SUBJECT not in (group.call.settings.features.atlas or "")


def find_common_bases(group: Group) -> dict[str, Basis]:
    """For the "patterns" and the "searchlight", where their features or locations correspond between people."""
    record, settings, bases = group.records[0], group.analyses[0].settings, dict[str, Basis]()
    if len(group.records) == 1 or not group.call.study.is_aligned:
        return bases
    if "patterns" in record["tables"] and _can_pool_patterns(group):
        bases["patterns"] = _find_common_basis(group, settings)
    if "searchlight" in record:
        bases["searchlight"] = _find_common_basis(group, settings.for_voxels())
    return bases


def add_group_maps(group: Group, bases: dict[str, Basis], draft: Draft, tables: Tables) -> dict[str, Any]:
    found = _add_patterns(group, bases["patterns"], draft, tables) if "patterns" in bases else {}
    if "searchlight" in bases:
        radius = group.records[0]["searchlight"]["radius"]
        found["searchlight"] = {"radius": radius} | _add_searchlight(group, bases["searchlight"], draft)
    return found


def _add_patterns(group: Group, basis: Basis, draft: Draft, tables: Tables) -> dict[str, Any]:
    first = group.analyses[0]
    pooled = pool_patterns(first, _read_patterns(group, basis))
    explanation = add_patterns(first, group.entities, basis, group.states, pooled, draft, tables)
    return {
        "explanation": explanation | {"n_people": len(group.records)},
        "basis": group.call.store.relative(basis.path),
        "template_hash": basis.hash,
    }


def _add_searchlight(group: Group, basis: Basis, draft: Draft) -> dict[str, Any]:
    first = group.analyses[0]
    searchlights = [record["searchlight"] for record in group.records if "searchlight" in record]
    leads = (_read_maps(group, basis, own["basis"], own["maps"]["score"])[0] for own in searchlights)
    with tempfile.TemporaryDirectory(dir=group.call.store.work, ignore_cleanup_errors=True) as folder:
        test = group.test(stack_on_disk(leads, Path(folder)))
    maps = {"score": test.mean, "t": test.t}
    if first.settings.decoding.permutations:
        maps["pfwe"] = test.p_fwe
    return add_searchlight_maps(first, draft, basis, {"task": group.entities["task"], "space": basis.space_name}, maps)


def _find_common_basis(group: Group, settings: Settings) -> Basis:
    """The basis that decoding across these people would use, given one person's `settings`."""
    call, mask = group.call, group.call.settings.features.mask
    common = settings.with_options(
        within_participant=False,
        participant_label=call.settings.selection.participant_label,
        features=settings.choose_features(call.study.format),
        mask=None if mask and SUBJECT in mask else mask,
    )
    return ensure_basis(call.with_settings(common))


def _read_patterns(group: Group, basis: Basis) -> Iterator[np.ndarray]:
    """Each person's (n_states, n_features), with NaN for what they lack."""
    for record in (own for own in group.records if "patterns" in own["tables"]):
        if basis.names:
            rows = read_tsv(group.call.store.root / record["tables"]["patterns"])
            table = rows.pivot(index="state", columns="feature", values="pattern").reindex(columns=basis.names)
        else:
            listed = record["explanation"]["maps"]["patternmap"]
            table = pd.DataFrame(_read_maps(group, basis, record["basis"], listed["files"]), index=listed["labels"])
        yield table.reindex(group.states).to_numpy(float)


def _read_maps(group: Group, basis: Basis, own_basis: str, files: Sequence[str]) -> np.ndarray:
    """A person's maps on the group's locations, with NaN outside their own mask."""
    root = group.call.store.root
    maps = basis.space.read([root / file for file in files], nearest=True)
    return np.where(_find_covered(basis.space, load_basis(root / own_basis).space), maps, np.nan)


def _find_covered(common: Space, own: Space) -> np.ndarray:
    """(n_locations,) of `common`: whether `own` has each."""
    if isinstance(common, VolumeSpace) and isinstance(own, VolumeSpace):
        return common.sampler(own.mask.shape, own.affine, nearest=True)(own.mask)
    assert isinstance(common, SurfaceSpace) and isinstance(own, SurfaceSpace)
    wanted, present = (
        pd.MultiIndex.from_arrays([axis.name, axis.vertex, *axis.voxel.T]) for axis in (common.axis, own.axis)
    )
    return wanted.isin(present)
