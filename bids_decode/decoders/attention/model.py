"""The 4D attention decoder of Jiang et al. (2022), which reads clips of volumes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.special import softmax

from bids_decode.decoders.attention import fitting, recipes
from bids_decode.decoders.attention.clips import Clip, list_blocks, place_windows, read_clips, split_evenly, spread
from bids_decode.decoders.attention.ensemble import Ensemble
from bids_decode.decoders.attention.examples import as_one_state, list_examples
from bids_decode.decoders.attention.maps import AttentionMaps, average_maps
from bids_decode.decoders.attention.network import Architecture, Network, Stem4d
from bids_decode.decoders.attention.transfer import transfer_weights
from bids_decode.decoders.base import Model, require_same_layers
from bids_decode.decoders.devices import is_gpu
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.reordering import reorder
from bids_decode.decoders.units import hold_out, keep_informative
from bids_decode.errors import DataError, UsageError
from bids_decode.samples import Samples
from bids_decode.stash import copy_to_cpu, select

# Input values in one pass: what stays in a CPU's cache, and what fills a GPU.
CPU_PASS_VALUES, GPU_PASS_VALUES = 2e6, 4e7
MOST_CLIPS_IN_A_PASS = 128
CLIPS_PER_MAP = 8  # for each run and state
FRAMES_IN_MEAN_IMAGE = 64
TR_TOLERANCE = 0.05
ENSEMBLE = "ensemble."  # what the names of its tensors start with


class AttentionModel(Model):
    """The network alone predicts where there is no `ensemble`: for a trait, in the paper's recipe and in format 1."""

    def __init__(
        self, config: dict[str, Any], network: Network, *, device: str, ensemble: Ensemble | None = None
    ) -> None:
        self.config, self.network, self.device, self.ensemble = config, network.eval(), device, ensemble
        self.clip = Clip(**config["clip"])

    @classmethod
    def fit(cls, runs: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        grids = {tuple(map(int, run.values.shape[1:])) for run in runs}
        if len(grids) > 1:
            raise DataError(f"The attention4d decoder needs runs on one grid, and found {sorted(grids)}.")
        whole, has_ensemble = keep_informative(runs, plan), plan.n_states is not None and plan.recipe != "paper"
        runs = [run.without_masked() for run in whole]
        if plan.n_states is None:
            runs = [as_one_state(run) for run in runs]
        clip = recipes.choose_clip(runs, plan, start=start.config if start else None)
        sizes = recipes.choose_architecture(runs, clip, plan, start=start.network.sizes if start else None)
        torch.manual_seed(plan.seed)
        network = Network(sizes).to(plan.device)
        if start is not None:
            transfer_weights(start.network, network)
        elif has_ensemble and isinstance(network.stem, Stem4d):
            network.stem.tune_to_motion()
        kept, held = hold_out(runs, recipes.VALIDATION_SHARE, seed=plan.seed)
        trait = None
        if plan.n_states is None:
            targets = np.array([run.target for run in kept], float)
            trait = {"mean": float(targets.mean()), "sd": float(targets.std()) or 1.0}
        elif has_ensemble:
            # Each run comes again with its blocks shuffled, so that one block tells less about the next.
            rng = np.random.default_rng(plan.seed)
            kept += [reorder(run, rng) for run in kept]
        validation = list_examples(held, clip, plan, trait) if held else None
        history, how = fitting.fit_network(network, list_examples(kept, clip, plan, trait), validation, plan)
        trained = "fine-tuned with a new head" if start else "trained from scratch"
        config: dict[str, Any] = {
            "summary": f"{_describe_network(network, clip, plan)} It was {trained} {how}",
            "recipe": plan.recipe,
            "architecture": asdict(sizes) | {"grid": list(sizes.grid), "widths": list(sizes.widths)},
            "clip": asdict(clip),
            "trs": sorted({float(run.tr) for run in runs}),
            "rest": plan.rest,
            "trial_margin": plan.attention.trial_margin or 0,
            "trait": trait,
        }
        model = cls(config, network, device=plan.device)
        model.history = history
        if has_ensemble:
            model.ensemble = Ensemble.fit(whole, {run.unit for run in held}, model._read_outputs, plan)
            config["summary"] += f" {model.ensemble.describe()}"
            config["network_weight"] = model.ensemble.weight
        return model

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        network = Network(Architecture(**config["architecture"]))
        network.load_state_dict({name: value for name, value in tensors.items() if not name.startswith(ENSEMBLE)})
        own = select(tensors, ENSEMBLE)
        ensemble = Ensemble.restore(own, causal=config["clip"]["causal"]) if own else None
        return cls(config, network.to(device), device=device, ensemble=ensemble)

    @classmethod
    def check_start(cls, config: dict[str, Any], plan: Plan) -> None:
        sizes, options = Architecture(**config["architecture"]), plan.attention
        n_taps = sizes.temporal_kernel
        require_same_layers(options, no_attention=not sizes.attention, stem=sizes.stem, temporal_kernel=n_taps)
        if options.clip_frames is not None and options.clip_frames < n_taps:
            raise UsageError(f"The model to fine-tune has a temporal kernel of {n_taps} frames. Raise --clip-frames.")

    @classmethod
    def check_tr(cls, config: dict[str, Any], tr: float) -> None:
        trs = config["trs"]
        if config["clip"]["spacing"] is None and all(abs(tr / known - 1) > TR_TOLERANCE for known in trs):
            raise DataError(
                f"The model counts time in frames of {' or '.join(f'{known:g}' for known in trs)} s, and this run "
                f"has a TR of {tr:g} s. Use --fine-tune to carry it to another TR."
            )

    def tensors(self) -> dict[str, torch.Tensor]:
        own = self.ensemble.tensors() if self.ensemble else {}
        return copy_to_cpu(self.network.state_dict()) | {ENSEMBLE + name: value for name, value in own.items()}

    def without_network(self) -> Self | None:
        if self.ensemble is None:
            return None
        config = self.config | {"network_weight": 0.0}
        return type(self)(config, self.network, device=self.device, ensemble=self.ensemble.without_network())

    def predict(self, runs: Sequence[Samples]) -> list[np.ndarray]:
        if self.ensemble is None:
            return [self._predict_at(run, np.arange(len(run.usable))) for run in runs]
        for run in runs:
            self._check(run)
        return [self.ensemble.predict(run, self._read_outputs) for run in runs]

    def vote(self, run: Samples) -> list[tuple[slice, np.ndarray]]:
        """The frames of each block or trial but rest, and (n_states,) scores from a vote of its windows.

        Scores sum to 1. The state with the most votes scores highest, and mean probability breaks ties.
        A block is known not to be rest, so rest gets no votes.
        """
        rest, votes = self.config["rest"], []
        frames = self.predict([run])[0] if self.ensemble else None
        for block, state in list_blocks(run):
            if state == rest:
                continue
            anchors = self._anchors(run, block)
            windows = self._predict_at(run, anchors) if frames is None else frames[anchors]
            probabilities = windows.astype(float) + np.finfo(np.float32).tiny
            if rest is not None:
                probabilities[:, rest] = 0
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            counts = np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1])
            votes.append((block, (counts + probabilities.mean(axis=0)) / (len(probabilities) + 1)))
        return votes

    def explain(self, runs: Sequence[Samples]) -> AttentionMaps:
        """Maps of each true state, from clips spread evenly over its blocks in each run."""
        maps = average_maps(self.network, (batch for r in runs for batch in self._clips_by_state(r)))
        if self.ensemble is None:
            return maps
        linear = self.ensemble.linear.attribute(runs)
        return replace(maps, attribution=linear + self.ensemble.weight * maps.attribution)

    def _clips_by_state(self, run: Samples) -> Iterator[tuple[int, torch.Tensor, torch.Tensor | float]]:
        if self.config["trait"]:
            run = as_one_state(run)
        anchors: dict[int, list[int]] = {}
        for block, state in list_blocks(run):
            anchors.setdefault(state, []).extend(self._anchors(run, block))
        baseline: torch.Tensor | float = 0.0
        if anchors and self.config["recipe"] == "paper":
            # Intensities are mostly anatomy; the evidence is in what differs from the run's mean image.
            frames = spread(np.flatnonzero(run.usable), FRAMES_IN_MEAN_IMAGE)
            baseline = torch.from_numpy(run.values[frames].mean(axis=0, dtype="f4")).to(self.device)
        for state, own in anchors.items():
            for clips in self._read(run, spread(np.array(own), CLIPS_PER_MAP)):
                yield state, clips, baseline

    def _anchors(self, run: Samples, block: slice) -> np.ndarray:
        """The clips that stand for a block: those that the recipe trains on."""
        if self.config["recipe"] == "paper":
            return place_windows(block, self.clip.n_samples, margin=self.config["trial_margin"])
        return block.start + np.flatnonzero(run.usable[block])

    def _predict_at(self, run: Samples, anchors: np.ndarray) -> np.ndarray:
        outputs, trait = self._read_outputs(run, anchors), self.config["trait"]
        return outputs * trait["sd"] + trait["mean"] if trait else softmax(outputs, axis=1)

    @torch.no_grad()
    def _read_outputs(self, run: Samples, anchors: np.ndarray | None = None) -> np.ndarray:
        """The network's (n_anchors, n_outputs) outputs. By default every frame is an anchor."""
        anchors = np.arange(len(run.usable)) if anchors is None else anchors
        return torch.cat([self.network(clips) for clips in self._read(run, anchors)]).cpu().numpy()

    def _check(self, run: Samples) -> None:
        grid = tuple(self.network.sizes.grid)
        if tuple(run.values.shape[1:]) != grid:
            raise DataError(
                f"The model reads volumes of shape {grid}, and these have shape "
                f"{tuple(run.values.shape[1:])}. Use --fine-tune to carry it to another grid."
            )
        self.check_tr(self.config, run.tr)

    def _read(self, run: Samples, anchors: np.ndarray) -> Iterator[torch.Tensor]:
        self._check(run)
        n_values = GPU_PASS_VALUES if is_gpu(self.device) else CPU_PASS_VALUES
        n_clips = math.ceil(n_values / (self.clip.n_samples * math.prod(self.network.sizes.grid)))
        for part in split_evenly(anchors, min(n_clips, MOST_CLIPS_IN_A_PASS)):
            yield read_clips(run, part, self.clip, device=self.device)


def _describe_network(network: Network, clip: Clip, plan: Plan) -> str:
    sizes = network.sizes
    name = f"{sizes.stem.upper()}ResNet{'-Att' if sizes.attention else ''}"
    details = [
        f"{len(sizes.widths)} stages",
        f"{sum(parameter.numel() for parameter in network.parameters()):,} parameters",
    ]
    if sizes.stem == "4d":
        details.append(f"a temporal kernel of {sizes.temporal_kernel}")
    if sizes.n_readouts:
        details.append("a position-specific readout")
    if sizes.noise:
        details.append(f"training noise of SD {sizes.noise:g}")
    samples = "frames" if clip.spacing is None else f"samples of {clip.spacing:.3g} s"
    return (
        f"A {'' if plan.recipe == 'paper' else 'reduced '}{name} ({', '.join(details)}) read clips of "
        f"{clip.n_samples} {samples} on a {' x '.join(map(str, sizes.grid))} grid, "
        f"{'ending at' if clip.causal else 'centred on'} the predicted frame."
    )
