"""The recurrent decoder: a network, inside one of three recipes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch

from bids_decode.decoders.base import require_same_layers
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent.fitting import SIZE_OPTIONS, describe_training, fit_network
from bids_decode.decoders.recurrent.network import Network, apply_network, make_stepper
from bids_decode.decoders.recurrent.paper import PaperRecipe
from bids_decode.decoders.recurrent.recipe import Recipe
from bids_decode.decoders.recurrent.states import StateRecipe
from bids_decode.decoders.recurrent.traits import TraitRecipe
from bids_decode.decoders.sequence.model import Advance, SequenceModel
from bids_decode.decoders.sequence.pooled import PLAIN
from bids_decode.decoders.sequence.timing import match_tr, resample
from bids_decode.decoders.units import hold_out_scored
from bids_decode.errors import UsageError
from bids_decode.samples import Samples, group_alike
from bids_decode.stash import copy_to_cpu, select

NETWORK = "network."
KEPT_IN_FINE_TUNING = ("features", "basis")
SAME_TR_SECONDS = 0.01  # TRs that differ by less count as one


class RecurrentModel(SequenceModel):
    """An LSTM or GRU that gives a state, or an estimate of a trait, for every frame."""

    network: Network

    @classmethod
    def fit(cls, runs: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        training, validation = hold_out_scored(runs, plan)
        model = cls._unfitted(training, plan)
        model.config |= {"recipe": plan.recipe, "trs": sorted({float(run.tr) for run in [*training, *validation]})}
        if start is not None:
            model.config |= {name: start.config[name] for name in ("recipe", "n_features")}
            model.arrays |= {name: array for name, array in start.arrays.items() if name in KEPT_IN_FINE_TUNING}
        training, validation = ([model._narrow(run) for run in part] for part in (training, validation))
        if plan.sequence.shuffle_time:
            rng = np.random.default_rng(plan.seed)
            training, validation = (
                [run.take(rng.permutation(len(run.usable))) for run in part] for part in (training, validation)
            )
        # Sums differ with the number of threads, and the default network is too small to gain from more.
        n_threads = torch.get_num_threads()
        torch.set_num_threads(n_threads if model.config["recipe"] == "paper" else 1)
        try:
            setup = model.recipe.prepare(training, validation, plan)
            network, history, search = fit_network(setup, plan, None if start is None else start.network)
            trained = describe_training(network, history, plan, tuned=start is not None)
            method = model.recipe.finish(setup.validation, partial(apply_network, network), trained)
        finally:
            torch.set_num_threads(n_threads)
        shuffled = ", with the training frames in random order" * plan.sequence.shuffle_time
        model.config["summary"] = f"{method} The input was {model._describe_features()}{shuffled}."
        model.config |= {"network": network.shape, "search": search}
        model.network, model.history = network, history
        return model

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: dict[str, torch.Tensor], *, device: str) -> Self:
        arrays = {name: tensor for name, tensor in tensors.items() if not name.startswith(NETWORK)}
        model = super().restore(config, arrays, device=device)
        model.network = Network(**config["network"]).to(device).eval()
        model.network.load_state_dict(select(tensors, NETWORK))
        return model

    @classmethod
    def check_start(cls, config: dict[str, Any], plan: Plan) -> None:
        require_same_layers(plan.sequence, **{name: config["network"][name] for name in SIZE_OPTIONS})

    @classmethod
    def check_tr(cls, config: dict[str, Any], tr: float) -> None:
        match_tr(config, tr)

    @cached_property
    def recipe(self) -> Recipe:
        """It shares `arrays` with the model, and adds to them what it learns."""
        if self.config["recipe"] == "paper":
            return PaperRecipe(self.arrays, self.config["causal"])
        return (TraitRecipe if self.config["n_states"] is None else StateRecipe)(self.arrays, self.config["causal"])

    def tensors(self) -> dict[str, torch.Tensor]:
        return copy_to_cpu(self.network.state_dict(prefix=NETWORK)) | super().tensors()

    def without_network(self) -> Self | None:
        plain = select(self.arrays, PLAIN)
        if not plain:
            return None
        model = type(self)(self.config, self.arrays | plain)
        model.network = self.network  # it runs, and gets no weight
        return model

    def predict(self, runs: Sequence[Samples]) -> list[np.ndarray]:
        results = {}
        for batch in group_alike(runs):
            given, encoded = runs[batch[0]], [self._encode(runs[index]) for index in batch]
            inputs, usable = np.stack([run.values[:] for run in encoded]), np.stack([run.usable for run in encoded])
            decoded = self.recipe.decode(inputs, np.stack(apply_network(self.network, encoded)), usable, encoded[0].tr)
            for index, result in zip(batch, decoded.astype(np.float32), strict=True):
                results[index] = resample(result, encoded[0].tr, given.tr, n_frames=len(given.usable))
        return [results[index] for index in range(len(runs))]

    @torch.no_grad()
    def hidden_states(self, run: Samples) -> np.ndarray:
        """(n_frames, n_cells) outputs of the last recurrent layer: its forward cells, then any backward ones."""
        encoded = self._encode(run)
        hidden = self.network.cells(torch.tensor(encoded.values[:], device=self.network.head.weight.device))[0]
        return resample(hidden.cpu().numpy(), encoded.tr, run.tr, n_frames=len(run.usable))

    def _start_run(self, tr: float | None) -> Advance:
        trs = self.config["trs"]
        if tr is None and trs[-1] - trs[0] >= SAME_TR_SECONDS:
            raise UsageError(f"The model was trained at the TRs {trs}. Give the TR of the run to stream.")
        return self.recipe.stream(make_stepper(self.network), tr or trs[0])

    def _encode(self, run: Samples) -> Samples:
        """The network's inputs, at a TR that it knows."""
        tr = match_tr(self.config, run.tr)
        values = resample(self._narrow(run).values[:], run.tr, tr)
        usable = resample(run.usable[:, None].astype(np.float32), run.tr, tr)[:, 0] >= 0.5
        run = replace(run, values=values, usable=usable, tr=tr)
        return replace(run, values=self.recipe.encode(run))
