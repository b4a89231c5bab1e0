"""The recurrent decoder: a network, inside one of the recipes in `decoding.sequence`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.base import Model
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent.fitting import describe_training, fit_network
from bids_decode.decoders.recurrent.network import Network, apply_network, group_alike, make_stepper
from bids_decode.decoders.recurrent.paper import PaperRecipe
from bids_decode.decoders.recurrent.recipe import Recipe
from bids_decode.decoders.recurrent.states import StateRecipe
from bids_decode.decoders.recurrent.traits import TraitRecipe
from bids_decode.decoders.sequence.features import choose_features, describe_features, narrow, read_features
from bids_decode.decoders.sequence.streaming import Stream, require_causal
from bids_decode.decoders.sequence.timing import match_tr, resample
from bids_decode.decoders.sequence.validation import hold_out_scored
from bids_decode.errors import UsageError
from bids_decode.samples import Samples
from bids_decode.stash import copy_to_cpu, select

NETWORK = "network."
KEPT_IN_FINE_TUNING = ("features", "basis", "loadings")


class RecurrentModel(Model):
    """An LSTM or GRU that gives a state, or an estimate of a trait, for every frame."""

    def __init__(self, config: dict[str, Any], arrays: dict[str, np.ndarray], network: Network) -> None:
        self.config, self.network, self.recipe = config, network, _make_recipe(config, arrays)

    @classmethod
    def fit(cls, recordings: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        training, validation = hold_out_scored(recordings, plan)
        if start is None:
            n_features, arrays = training[0].values.shape[1], {"features": choose_features(training, plan.n_states)}
        else:
            start._check_fine_tuning(plan)
            n_features = start.config["n_features"]
            arrays = {name: array for name, array in start.recipe.arrays.items() if name in KEPT_IN_FINE_TUNING}
        training, validation = (narrow(runs, arrays["features"], n_features) for runs in (training, validation))
        if plan.sequence.shuffle_time:
            rng = np.random.default_rng(plan.seed)
            training, validation = (
                [run.take(rng.permutation(len(run.usable))) for run in runs] for runs in (training, validation)
            )
        config: dict[str, Any] = {
            "recipe": plan.recipe if start is None else start.config["recipe"],
            "n_features": n_features,
            "n_states": plan.n_states,
            "causal": plan.causal,
            "trs": sorted({float(run.tr) for run in [*training, *validation]}),
        }
        recipe = _make_recipe(config, arrays)
        # Sums differ with the number of threads, and the default network is too small to gain from more.
        with _threads(torch.get_num_threads() if config["recipe"] == "paper" else 1):
            setup = recipe.prepare(training, validation, plan)
            network, history, config["search"] = fit_network(setup, plan, None if start is None else start.network)
            outputs = apply_network(network, setup.validation)
        method = recipe.finish(
            setup.validation, outputs, describe_training(network, history, plan, tuned=start is not None)
        )
        shuffled = ", with the training frames in random order" * plan.sequence.shuffle_time
        config["summary"] = f"{method} The input was {describe_features(arrays['features'], config)}{shuffled}."
        model = cls(config | {"network": network.shape}, recipe.arrays, network)
        model.history = history
        return model

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        network = Network(**config["network"])
        network.load_state_dict(select(tensors, NETWORK))
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items() if not name.startswith(NETWORK)}
        return cls(config, arrays, network.to(device).eval())

    def tensors(self) -> dict[str, torch.Tensor]:
        weights = copy_to_cpu(self.network.state_dict(prefix=NETWORK))
        return weights | {name: torch.from_numpy(array.copy()) for name, array in self.recipe.arrays.items()}

    def predict(self, recordings: Sequence[Samples]) -> list[np.ndarray]:
        results = {}
        for batch in group_alike(recordings):
            given, runs = recordings[batch[0]], [self._encode(recordings[index]) for index in batch]
            inputs, usable = np.stack([run.values[:] for run in runs]), np.stack([run.usable for run in runs])
            decoded = self.recipe.decode(inputs, np.stack(apply_network(self.network, runs)), usable, runs[0].tr)
            for index, result in zip(batch, decoded.astype(np.float32), strict=True):
                results[index] = resample(result, runs[0].tr, given.tr, n_frames=len(given.usable))
        return [results[index] for index in range(len(recordings))]

    @torch.no_grad()
    def hidden_states(self, recording: Samples) -> np.ndarray:
        """(n_frames, n_cells) outputs of the last recurrent layer: its forward cells, then any backward ones."""
        run = self._encode(recording)
        hidden = self.network.cells(torch.tensor(run.values[:], device=self.network.head.weight.device))[0]
        return resample(hidden.cpu().numpy(), run.tr, recording.tr, n_frames=len(recording.usable))

    def stream(self, tr: float | None = None) -> Stream:
        """Start a run, `tr` seconds a frame. That may be left out if all training runs had one TR."""
        require_causal(self.config)
        trs = self.config["trs"]
        tr = trs[0] if tr is None and trs[-1] - trs[0] < 0.01 else tr
        if tr is None:
            raise UsageError(f"The model was trained at the TRs {trs}. Give the TR of the run to stream.")
        advance = self.recipe.stream(make_stepper(self.network), match_tr(tr, trs, causal=True))
        return Stream(self.config, self.recipe.arrays["features"], advance)

    def _encode(self, run: Samples) -> Samples:
        """The network's inputs, at a TR that it knows."""
        tr = match_tr(run.tr, self.config["trs"], causal=self.config["causal"])
        values = resample(read_features(run, self.recipe.arrays["features"], self.config["n_features"]), run.tr, tr)
        usable = resample(run.usable[:, None].astype(np.float32), run.tr, tr)[:, 0] >= 0.5
        run = replace(run, values=values, usable=usable, tr=tr)
        return replace(run, values=self.recipe.encode(run))

    def _check_fine_tuning(self, plan: Plan) -> None:
        if plan.causal != self.config["causal"]:
            wanted = "with" if self.config["causal"] else "without"
            raise UsageError(f"The model to fine-tune was trained {wanted} --causal. Fine-tune it {wanted} too.")
        options, shape = plan.sequence, self.network.shape
        if options.search or any(
            getattr(options, name) not in (None, shape[name]) for name in ("n_layers", "hidden_size")
        ):
            raise UsageError("Fine-tuning keeps the model's size. Drop --search, --n-layers and --hidden-size.")


def _make_recipe(config: dict[str, Any], arrays: dict[str, np.ndarray]) -> Recipe:
    if config["recipe"] == "paper":
        return PaperRecipe(arrays, config["causal"])
    return (TraitRecipe if config["n_states"] is None else StateRecipe)(arrays, config["causal"])


@contextmanager
def _threads(n_threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
