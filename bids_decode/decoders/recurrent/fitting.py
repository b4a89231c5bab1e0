"""Training the recurrent network on the clips of any recipe: its size, a warm start and the losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm.auto import tqdm

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent.network import Network, apply_network
from bids_decode.decoders.training import History, Schedule, train
from bids_decode.samples import UNSCORED, Samples

LAYERS, WIDTHS = (1, 2, 3), (32, 64, 128, 256, 512, 1024)  # the sizes that --search tries
SIZE_OPTIONS = ("cell", "n_layers", "hidden_size")  # which fine-tuning keeps

Search = list[dict[str, Any]]  # each size that was tried, and its accuracy
DrawClips = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """What a recipe asks of training.

    shape : the arguments of `Network` that the recipe decides; the plan gives the cell and the outputs
    draw_clips : gives (batch, n_frames, n_inputs) inputs, and (batch, n_frames) states or traits
    validation : runs whose values are the network's inputs, and whose targets are on the clips' scale
    n_scores : how many of the first inputs are scores of the states; fine-tuning copies no weights for those
    """

    shape: dict[str, Any]
    schedule: Schedule
    draw_clips: DrawClips
    validation: Sequence[Samples]
    n_scores: int = 0


def fit_network(setup: TrainingSetup, plan: Plan, start: Network | None) -> tuple[Network, History, Search]:
    """Train a network of the size that the options, the search or the model to fine-tune gives."""
    options = plan.sequence
    if start is not None:
        kept = {name: start.shape[name] for name in SIZE_OPTIONS}
        return *_fit_shape(setup, setup.shape | kept, plan, start), []
    layers, widths = (LAYERS, WIDTHS) if options.search else ([setup.shape["n_layers"]], [setup.shape["hidden_size"]])
    sizes = product(
        [options.n_layers] if options.n_layers else layers, [options.hidden_size] if options.hidden_size else widths
    )
    shapes = [setup.shape | {"cell": options.cell, "n_layers": n, "hidden_size": width} for n, width in sizes]
    if len(shapes) == 1:
        return *_fit_shape(setup, shapes[0], plan, None), []
    plan = replace(plan, checkpoints=None)  # one checkpoint cannot hold several fits
    fits = (_fit_shape(setup, shape, plan, None) for shape in tqdm(shapes, desc="search", leave=False, disable=None))
    search: Search = []

    def count_errors(fit: tuple[Network, History]) -> float:
        errors, shape = _validate(fit[0], setup.validation, plan, count_errors=True), fit[0].shape
        if plan.n_states:
            search.append(
                {"candidate": f"{shape['n_layers']} x {shape['hidden_size']} cells", "validation_accuracy": 1 - errors}
            )
        return errors

    return *min(fits, key=count_errors), search


def describe_training(network: Network, history: History, plan: Plan, *, tuned: bool) -> str:
    """The network and the steps that it took, as the start of a sentence."""
    shape = network.shape
    name = f"{'bidirectional' if shape['bidirectional'] else 'forward'} {shape['cell'].upper()}"
    size = f"{shape['n_layers']} layer{'s' * (shape['n_layers'] > 1)} of {shape['hidden_size']} cells"
    if plan.sequence.search:
        size += ", the best of a grid of sizes on validation data"
    verb = "fine-tuned from an earlier model, with a new head," if tuned else "trained"
    steps = f"{history[-1]['step']:,} steps"
    if "validation_loss" in history[-1]:
        best = min(history, key=lambda row: row["validation_loss"])
        steps += f" (keeping step {best['step']:,}, of the lowest loss on validation data)"
    return f"A {name} ({size}) was {verb} for {steps}"


def _fit_shape(
    setup: TrainingSetup, shape: dict[str, Any], plan: Plan, start: Network | None
) -> tuple[Network, History]:
    def draw_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, targets = setup.draw_clips(np.random.default_rng([plan.seed, step]))
        return torch.from_numpy(inputs), torch.from_numpy(targets)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        network = Network(n_outputs=plan.n_states or 1, **shape)
        if start is not None:
            _copy_cells(start, network, shape["n_inputs"] - setup.n_scores)
        history = train(
            network.to(plan.device),
            draw_batch=draw_batch,
            loss=_squared_error if plan.n_states is None else _cross_entropy,
            validate=(lambda: _validate(network, setup.validation, plan)) if setup.validation else None,
            schedule=setup.schedule,
            plan=plan,
        )
    return network, history


@torch.no_grad()
def _copy_cells(source: Network, network: Network, n_shared: int) -> None:
    """Copy the recurrent weights, but of those that read the inputs only the last `n_shared`."""
    for (name, own), given in zip(network.cells.named_parameters(), source.cells.parameters(), strict=True):
        columns = slice(-n_shared, None) if name.startswith("weight_ih_l0") else slice(None)
        own[..., columns] = given[..., columns]


def _cross_entropy(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    total = nn.functional.cross_entropy(
        outputs.flatten(0, -2), labels.flatten(), ignore_index=UNSCORED, reduction="sum"
    )
    return total / (labels != UNSCORED).sum().clamp(min=1)


def _squared_error(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Of each clip's mean estimate, since estimates are used as means over time. NaN marks unusable frames."""
    errors = (outputs[..., 0] - targets.nan_to_num()) * targets.isfinite()
    return (errors.sum(dim=1) / targets.isfinite().sum(dim=1).clamp(min=1)).square().mean()


def _validate(network: Network, runs: Sequence[Samples], plan: Plan, *, count_errors: bool = False) -> float:
    """The loss over whole runs, or the share of frames that get a wrong state."""
    outputs = apply_network(network, runs)
    if plan.n_states is None:
        errors = [output[run.usable].mean() - run.target for output, run in zip(outputs, runs, strict=True)]
        return float(np.mean(np.square(errors)))
    logits, labels = np.concatenate(outputs), np.concatenate([run.labels for run in runs])
    if count_errors:
        return float(np.mean((logits.argmax(axis=1) != labels)[labels != UNSCORED]))
    return _cross_entropy(torch.from_numpy(logits), torch.from_numpy(labels).long()).item()
