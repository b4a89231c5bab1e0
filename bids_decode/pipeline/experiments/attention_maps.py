"""Attention and attribution maps of the 4D decoder, from held-out people, as NIfTI images."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.evaluation.explanation import measure_agreement
from bids_decode.evaluation.scoring import Outcome, Tables
from bids_decode.outputs import names
from bids_decode.outputs.maps import add_maps
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.experiments.evaluation import read_arrays
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.pipeline.features.builders import find_own_brain
from bids_decode.pipeline.features.signals import find_box
from bids_decode.spaces import boxes
from bids_decode.spaces.volume import VolumeSpace

Arrays = dict[str, np.ndarray]


def add_attention_maps(
    experiment: Experiment, scored: Sequence[Outcome], draft: Draft, tables: Tables
) -> dict[str, Any]:
    """Add the group's maps or, for unaligned brains, each person's. Returns where they are."""
    owners: dict[str, dict[int, Arrays]] = defaultdict(dict)
    for fold in experiment.folds.numbers:
        for owner, arrays in read_arrays(experiment, fold, "maps-").items():
            owners[owner.removeprefix("maps-")][fold] = arrays
    listed, rows = [], []
    for owner, folds in owners.items():
        writer = _Writer(experiment, draft, owner)
        for name in [name for name in next(iter(folds.values())) if name.startswith(("attention", "attribution"))]:
            rows += writer.add(name, folds)
        listed += writer.listed
    if rows:
        tables["agreement"] = pd.DataFrame(rows)
    by_fold = [read_arrays(experiment, fold, "transfer").get("transfer") for fold in experiment.folds.numbers]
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
    def __init__(self, experiment: Experiment, draft: Draft, owner: str) -> None:
        context, basis = experiment.context, experiment.basis
        self.experiment, self.draft, self.owner = experiment, draft, owner
        self.states = experiment.task.states or [str(context.settings.decoding.target)]
        self.listed: list[dict[str, Any]] = []
        runs = [run for run in experiment.task.runs if f"sub-{run.participant}" == owner]
        box = find_box(context, basis, runs)
        assert isinstance(box, VolumeSpace)
        self.coarse = boxes.pool(box, basis.about["pooling"])[0]
        grid = VolumeSpace(np.ones(basis.about["grid"], bool), np.array(basis.about["affine"]), box.code)
        inside = grid.sampler(box.mask.shape, box.affine, nearest=True)
        self.brain = find_own_brain(context, runs, basis.space_name) if runs else grid.restrict(inside(box.mask) > 0)
        self.entities = {key: value for key, value in experiment.task.entities.items() if key != "desc"}
        self.entities |= {"space": basis.space_name} | ({"sub": runs[0].participant} if runs else {})

    def add(self, name: str, folds: dict[int, Arrays]) -> list[dict[str, Any]]:
        """Write one stage's maps, or the attribution, and return rows of agreement across folds."""
        counts, by_stat = np.array([arrays["counts"] for arrays in folds.values()]), defaultdict(list)
        for fold, arrays in folds.items():
            for stat, maps in self._summarise(name, arrays[name], arrays["counts"]).items():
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

    def _summarise(self, name: str, maps: np.ndarray, counts: np.ndarray) -> Arrays:
        """One fold's (n_states, nx, ny, nz) maps on the network's input grid, with channels averaged."""
        from bids_decode.decoders.attention.maps import enlarge

        stats = {"mean": maps} | ({"contrast": _contrast(maps, counts)} if len(self.states) > 1 else {})
        if name == "attribution":
            return stats
        if "contrast" in stats:
            # Whether a channel's mask rises or falls for a state is arbitrary, so signed contrasts can cancel.
            stats["selectivity"] = np.abs(stats["contrast"])
        stage = int(name.removeprefix("attention")) - 1
        return {stat: enlarge(own.mean(axis=1), stage, self.coarse.mask.shape) for stat, own in stats.items()}

    def _add_channels(self, name: str, fold: int, maps: np.ndarray, counts: np.ndarray) -> None:
        """Channels do not correspond across folds, so each fold's are kept apart, on the stage's own grid."""
        grid = boxes.stride(self.coarse, maps.shape[2:])
        labels = [f"{state}: channel {channel}" for state in self.states for channel in range(1, maps.shape[1] + 1)]
        views = {"channels": maps} | ({"channelcontrast": _contrast(maps, counts)} if len(self.states) > 1 else {})
        for stat, values in views.items():
            self._write(grid, {"fold": str(fold), "stat": stat, "desc": name}, values.reshape(len(labels), -1), labels)

    def _write(self, space: VolumeSpace, entities: dict[str, str], maps: np.ndarray, labels: Sequence[str]) -> None:
        store = self.experiment.context.store
        variant = self.experiment.task.entities["desc"].removeprefix("attention4d")
        record = store.root / names.place(
            self.entities | entities | {"desc": entities["desc"] + variant}, "statmap.json"
        )
        (file,) = add_maps(self.draft, record, space, maps, labels)
        if "fold" not in entities:
            about = {"owner": self.owner, "map": entities["desc"], "stat": entities["stat"], "labels": list(labels)}
            self.listed.append(about | {"file": store.relative(record.with_name(file))})
