"""Attention and attribution maps of the 4D decoder, from held-out people, as NIfTI images."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bids_decode.evaluation.explanation import measure_agreement
from bids_decode.evaluation.scoring import Tables
from bids_decode.evaluation.splits import Split
from bids_decode.features.base import find_space
from bids_decode.features.kinds import find_box
from bids_decode.outputs import names
from bids_decode.outputs.maps import add_maps
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.analyses.analysis import Analysis, qualify_result
from bids_decode.samples import Samples
from bids_decode.spaces import boxes
from bids_decode.spaces.volume import VolumeSpace
from bids_decode.targets.base import HeldOut

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

Arrays = dict[str, np.ndarray]
MOST_COMPARED_RUNS = 16


def explain_split(analysis: Analysis, split: Split, fit: "Fit", tested: dict[str, Samples]) -> dict[Any, Arrays]:
    from bids_decode.decoders.attention.model import AttentionModel
    from bids_decode.evaluation.attention import compare_masks

    arrays, by_owner = dict[Any, Arrays](), defaultdict(list)
    if not isinstance(fit.model, AttentionModel):
        return arrays
    for name, samples in tested.items():
        by_owner[f"sub-{analysis.runs[name].participant}" if analysis.basis.is_per_person else "group"].append(samples)
    for owner, runs in by_owner.items():
        maps = fit.model.explain(runs)
        masks = {f"attention{stage}": own for stage, own in enumerate(maps.attention, 1)}
        arrays["maps", owner] = masks | {"attribution": maps.attribution, "counts": maps.counts}
    if analysis.source and not analysis.applied:
        source = analysis.source.load_fit(split.start, device=fit.model.device).model
        assert isinstance(source, AttentionModel)
        arrays["transfer", "group"] = {
            "r": compare_masks(source, fit.model, list(tested.values())[:MOST_COMPARED_RUNS])
        }
    return arrays


def add_results(analysis: Analysis, held_out: HeldOut, draft: Draft, tables: Tables) -> dict[str, Any]:
    """Add the group's maps or, for unaligned brains, each person's. Returns where they are."""
    owners: dict[str, dict[int, Arrays]] = defaultdict(dict)
    for split in analysis.folds.held_out:
        for owner, arrays in analysis.read_arrays(split, "maps").items():
            owners[owner][split.fold] = arrays
    listed, rows = [], []
    for owner, folds in owners.items():
        writer = _Writer(analysis, draft, owner)
        for stage, name in enumerate(name for name in next(iter(folds.values())) if name != "counts"):
            rows += writer.add(name, stage, folds)
        listed += writer.listed
    if rows:
        tables["agreement"] = pd.DataFrame(rows)
    by_fold = [analysis.read_arrays(split, "transfer").get("group") for split in analysis.folds.held_out]
    if kept := [own["r"] for own in by_fold if own and own["r"].size]:
        stages = [f"attention{stage}" for stage in range(1, len(kept[0]) + 1)]
        tables["transfer"] = pd.DataFrame({"map": stages, "r": np.mean(kept, axis=0)})
    return {"volumes": listed}


def _contrast(maps: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each state that occurs, minus the mean of those."""
    contrast = maps - maps[counts > 0].mean(axis=0)
    contrast[counts == 0] = 0
    return contrast


class _Writer:
    def __init__(self, analysis: Analysis, draft: Draft, owner: str) -> None:
        basis, mask = analysis.basis, analysis.settings.features.mask
        self.analysis, self.draft, self.owner = analysis, draft, owner
        self.states = analysis.target.outputs
        self.listed: list[dict[str, Any]] = []
        runs = [run for run in analysis.target.runs if f"sub-{run.participant}" == owner]
        box = find_box(basis, runs, mask)
        assert isinstance(box, VolumeSpace)
        self.coarse = boxes.pool(box, basis.about["pooling"])[0]
        grid = VolumeSpace(np.ones(basis.about["grid"], bool), np.array(basis.about["affine"]), box.code)
        inside = grid.sampler(box.mask.shape, box.affine, nearest=True)
        self.brain = find_space(runs, mask, basis.space_name) if runs else grid.restrict(inside(box.mask) > 0)
        self.entities = {key: value for key, value in analysis.entities.items() if key != "desc"}
        self.entities |= {"space": basis.space_name} | ({"sub": runs[0].participant} if runs else {})

    def add(self, name: str, stage: int, folds: dict[int, Arrays]) -> list[dict[str, Any]]:
        """Write one stage's maps, or the attribution, and return rows of agreement across folds."""
        counts, by_stat = np.array([arrays["counts"] for arrays in folds.values()]), defaultdict(list)
        for fold, arrays in folds.items():
            for stat, maps in self._summarise(name, stage, arrays[name], arrays["counts"]).items():
                by_stat[stat].append(maps)
            if name != "attribution":
                self._add_channels(name, fold, arrays[name], arrays["counts"])
        shares = counts / counts.sum(axis=0).clip(min=1)
        views = {stat: (np.einsum("fs,fs...->s...", shares, np.array(maps)), maps) for stat, maps in by_stat.items()}
        if "contrast" in views:  # of the pooled means, as folds may lack states
            views["contrast"] = _contrast(views["mean"][0], counts.sum(axis=0)), by_stat["contrast"]
        sample = self.brain.sampler(self.coarse.mask.shape, self.coarse.affine)
        for stat, (maps, _) in views.items():
            self._write(
                self.brain, {"stat": stat, "desc": name}, np.array([sample(volume) for volume in maps]), self.states
            )
        return [
            {"owner": self.owner, "map": name, "stat": stat, "state": state}
            | {"r": measure_agreement([maps[index][self.coarse.mask] for maps in by_fold])}
            for stat, (_, by_fold) in views.items()
            for index, state in enumerate(self.states)
            if len(folds) > 1
        ]

    def _summarise(self, name: str, stage: int, maps: np.ndarray, counts: np.ndarray) -> Arrays:
        """One fold's (n_states, nx, ny, nz) maps on the network's input grid, with channels averaged."""
        from bids_decode.decoders.attention.maps import enlarge

        stats = {"mean": maps} | ({"contrast": _contrast(maps, counts)} if len(self.states) > 1 else {})
        if name == "attribution":
            return stats
        if "contrast" in stats:
            # Whether a channel's mask rises or falls for a state is arbitrary, so signed contrasts can cancel.
            stats["selectivity"] = np.abs(stats["contrast"])
        return {stat: enlarge(own.mean(axis=1), stage, self.coarse.mask.shape) for stat, own in stats.items()}

    def _add_channels(self, name: str, fold: int, maps: np.ndarray, counts: np.ndarray) -> None:
        """Channels do not correspond across folds, so each fold's are kept apart, on the stage's own grid."""
        grid = boxes.stride(self.coarse, maps.shape[2:])
        labels = [f"{state}: channel {channel}" for state in self.states for channel in range(1, maps.shape[1] + 1)]
        views = {"channels": maps} | ({"channelcontrast": _contrast(maps, counts)} if len(self.states) > 1 else {})
        for stat, values in views.items():
            self._write(grid, {"fold": str(fold), "stat": stat, "desc": name}, values.reshape(len(labels), -1), labels)

    def _write(self, space: VolumeSpace, entities: dict[str, str], maps: np.ndarray, labels: Sequence[str]) -> None:
        store, named = self.analysis.store, qualify_result(entities, self.analysis.settings.decoding)
        record = store.root / names.place(self.entities | named, "statmap.json")
        (file,) = add_maps(self.draft, record, space, maps, labels)
        if "fold" not in entities:
            about = {"owner": self.owner, "map": entities["desc"], "stat": entities["stat"], "labels": list(labels)}
            self.listed.append(about | {"file": store.relative(record.with_name(file))})
