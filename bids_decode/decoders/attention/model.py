"""The 4D attention decoder of Jiang et al. (2022), which reads clips of volumes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.attention import fitting, recipes, summary
from bids_decode.decoders.attention.clips import (
    Clip,
    list_blocks,
    place_windows,
    read_clips,
    split_evenly,
    spread,
)
from bids_decode.decoders.attention.examples import (
    Examples,
    add_reordered,
    as_one_state,
    list_block_instances,
    list_frame_instances,
)
from bids_decode.decoders.attention.maps import AttentionMaps, average_maps
from bids_decode.decoders.attention.network import Architecture, Network
from bids_decode.decoders.attention.transfer import transfer_weights
from bids_decode.decoders.base import Model
from bids_decode.decoders.devices import is_gpu
from bids_decode.decoders.plan import Plan
from bids_decode.errors import DataError, UsageError
from bids_decode.samples import Samples
from bids_decode.stash import copy_to_cpu

# Input values in one pass: what stays in a CPU's cache, and what fills a GPU.
CPU_PASS_VALUES, GPU_PASS_VALUES = 2e6, 4e7
MOST_CLIPS_IN_A_PASS = 128
CLIPS_PER_MAP = 8  # for each run and state
TR_TOLERANCE = 0.05


class AttentionModel(Model):
    def __init__(self, config: dict[str, Any], network: Network, *, device: str) -> None:
        self.config, self.network, self.device = config, network.eval(), device
        self.clip = Clip(**config["clip"])

    @classmethod
    def fit(cls, recordings: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        if start is not None and start.config["recipe"] != plan.recipe:
            raise UsageError(
                f"The model to fine-tune was trained with --recipe {start.config['recipe']}, which prepares "
                "volumes in another way. Use the same recipe."
            )
        _check_one_grid(recordings)
        recordings = _learnable(recordings, plan)
        clip = recipes.choose_clip(recordings, plan, start=start.clip if start else None)
        sizes = recipes.choose_architecture(recordings, clip, plan, start=start.network.sizes if start else None)
        torch.manual_seed(plan.seed)
        network = Network(sizes).to(plan.device)
        if start is not None:
            transfer_weights(start.network, network)
        kept, held = recipes.choose_validation(recordings, plan)
        trait = _measure_trait(kept) if plan.n_states is None else None
        if plan.recipe != "paper" and trait is None:
            kept = add_reordered(kept, seed=plan.seed)
        training = _list_examples(kept, clip, plan, trait)
        validation = _list_examples(held, clip, plan, trait) if held else None
        batch_size = fitting.choose_batch_size(network, plan)
        schedule = recipes.choose_schedule(len(training.instances), batch_size, plan)
        n_values = schedule.n_steps * batch_size * clip.n_samples * math.prod(sizes.grid)
        how: dict[str, Any] = {
            "batch_size": batch_size,
            "schedule": schedule,
            "acceleration": fitting.choose_acceleration(n_values, plan.device),
        }
        history = fitting.fit_network(network, training, validation, plan, **how)
        trained = summary.describe_training(
            history, plan, n_instances=len(training.instances), fine_tuned=start is not None, **how
        )
        config = {
            "summary": f"{summary.describe_network(network, clip, plan)} {trained}",
            "recipe": plan.recipe,
            "architecture": asdict(sizes) | {"grid": list(sizes.grid), "widths": list(sizes.widths)},
            "clip": asdict(clip),
            "trs": sorted({float(recording.tr) for recording in recordings}),
            "rest": plan.rest,
            "trial_margin": plan.attention.trial_margin or 0,
            "trait": trait,
        }
        model = cls(config, network, device=plan.device)
        model.history = history
        return model

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        network = Network(Architecture(**config["architecture"]))
        network.load_state_dict(tensors)
        return cls(config, network.to(device), device=device)

    def tensors(self) -> dict[str, torch.Tensor]:
        return copy_to_cpu(self.network.state_dict())

    def predict(self, recordings: Sequence[Samples]) -> list[np.ndarray]:
        return [self._predict_at(recording, np.arange(len(recording.usable))) for recording in recordings]

    def vote(self, recording: Samples) -> list[tuple[slice, np.ndarray]]:
        """The frames of each block or trial but rest, and (n_states,) scores from a vote of its windows.

        Scores sum to 1. The state with the most votes scores highest, and mean probability breaks ties.
        A block is known not to be rest, so rest gets no votes.
        """
        rest, votes = self.config["rest"], []
        for block, state in list_blocks(recording):
            if state == rest:
                continue
            probabilities = self._predict_at(recording, self._anchors(recording, block)).astype(float) + 1e-30
            if rest is not None:
                probabilities[:, rest] = 0
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            counts = np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1])
            votes.append((block, (counts + probabilities.mean(axis=0)) / (len(probabilities) + 1)))
        return votes

    def explain(self, recordings: Sequence[Samples]) -> AttentionMaps:
        """Maps of each true state, from clips spread evenly over its blocks in each run."""
        return average_maps(self.network, (batch for r in recordings for batch in self._clips_by_state(r)))

    def _clips_by_state(self, recording: Samples) -> Iterator[tuple[int, torch.Tensor, torch.Tensor | float]]:
        if self.config["trait"]:
            recording = as_one_state(recording)
        anchors: dict[int, list[int]] = {}
        for block, state in list_blocks(recording):
            anchors.setdefault(state, []).extend(self._anchors(recording, block))
        baseline: torch.Tensor | float = 0.0
        if anchors and self.config["recipe"] == "paper":
            # Intensities are mostly anatomy; the evidence is in what differs from the run's mean image.
            frames = spread(np.flatnonzero(recording.usable), 64)
            baseline = torch.from_numpy(recording.values[frames].mean(axis=0, dtype="f4")).to(self.device)
        for state, own in anchors.items():
            for clips in self._read(recording, spread(np.array(own), CLIPS_PER_MAP)):
                yield state, clips, baseline

    def _anchors(self, recording: Samples, block: slice) -> np.ndarray:
        """The clips that stand for a block: those that the recipe trains on."""
        if self.config["recipe"] == "paper":
            return place_windows(block, self.clip.n_samples, margin=self.config["trial_margin"])
        return block.start + np.flatnonzero(recording.usable[block])

    @torch.no_grad()
    def _predict_at(self, recording: Samples, anchors: np.ndarray) -> np.ndarray:
        outputs = torch.cat([self.network(clips) for clips in self._read(recording, anchors)])
        trait = self.config["trait"]
        return (outputs * trait["sd"] + trait["mean"] if trait else outputs.softmax(dim=1)).cpu().numpy()

    def _read(self, recording: Samples, anchors: np.ndarray) -> Iterator[torch.Tensor]:
        self._check_fits(recording)
        n_values = GPU_PASS_VALUES if is_gpu(self.device) else CPU_PASS_VALUES
        n_clips = math.ceil(n_values / (self.clip.n_samples * math.prod(self.network.sizes.grid)))
        for part in split_evenly(anchors, min(n_clips, MOST_CLIPS_IN_A_PASS)):
            yield read_clips(recording, part, self.clip, device=self.device)

    def _check_fits(self, recording: Samples) -> None:
        grid, trs = tuple(self.network.sizes.grid), self.config["trs"]
        if tuple(recording.values.shape[1:]) != grid:
            raise DataError(
                f"The model reads volumes of shape {grid}, and these have shape "
                f"{tuple(recording.values.shape[1:])}. Use --fine-tune to carry it to another grid."
            )
        if self.clip.spacing is None and all(abs(recording.tr / tr - 1) > TR_TOLERANCE for tr in trs):
            raise DataError(
                f"The model counts time in frames of {' or '.join(f'{tr:g}' for tr in trs)} s, and this run "
                f"has a TR of {recording.tr:g} s. Use --fine-tune to carry it to another TR."
            )


def _check_one_grid(recordings: Sequence[Samples]) -> None:
    grids = {tuple(map(int, recording.values.shape[1:])) for recording in recordings}
    if any(len(grid) != 3 for grid in grids):
        raise UsageError(
            "The attention4d decoder needs volumes, and cannot read surfaces or tables. Use --decoder lstm."
        )
    if len(grids) > 1:
        raise DataError(f"The attention4d decoder needs runs on one grid, and found {sorted(grids)}.")


def _learnable(recordings: Sequence[Samples], plan: Plan) -> list[Samples]:
    if plan.n_states is None:
        recordings = [as_one_state(recording) for recording in recordings if recording.target is not None]
    if not (learnable := [recording.without_masked() for recording in recordings if recording.scored.any()]):
        raise DataError("No training run has a usable frame with a known state or trait.")
    return learnable


def _measure_trait(recordings: Sequence[Samples]) -> dict[str, float]:
    targets = np.array([recording.target for recording in recordings], float)
    return {"mean": float(targets.mean()), "sd": float(targets.std()) or 1.0}


def _list_examples(recordings: Sequence[Samples], clip: Clip, plan: Plan, trait: dict[str, float] | None) -> Examples:
    if plan.recipe == "paper":
        instances = list_block_instances(recordings, clip, margin=plan.attention.trial_margin or 0)
    else:
        instances = list_frame_instances(recordings, clip)
    if trait:
        targets = np.array([recording.target for recording in recordings], float)
        instances["target"] = (targets[instances["run"]] - trait["mean"]) / trait["sd"]
    return Examples(recordings, instances, clip, pinned=is_gpu(plan.device))
