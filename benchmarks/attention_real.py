"""The 4D decoder beside the LSTM on real signal, from the folder in BIDS_DECODE_DATA.

haxby is real throughout. hcp-wm is semi-simulated: real parcel signals painted into a coarse volume.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

from benchmarks import attention_data as data
from benchmarks.harness import make_parser, show_row
from bids_decode.decoders.base import Model, model_class
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.reordering import reorder
from bids_decode.decoders.units import assign_folds
from bids_decode.samples import Samples
from bids_decode.settings.attention import AttentionOptions

DECODERS = ["attention4d", "lstm", "linear"]


def fit_folds(runs: Sequence[Samples], plan: Plan, n_folds: int) -> Iterator[tuple[Model, list[int]]]:
    """Each fold's model, and the indices of the runs that it never saw."""
    folds = assign_folds((run.unit for run in runs), n_folds, seed=0)
    for fold in range(1, n_folds + 1):
        model = model_class(plan.decoder).fit([run for run in runs if folds[run.unit] != fold], plan)
        yield model, [index for index, run in enumerate(runs) if folds[run.unit] == fold]


def cross_validate(name: str, tests: dict[str, list[Samples]], plan: Plan, n_folds: int) -> None:
    """Train on the first of `tests`, and score held-out units in each of them and in the first reordered."""
    training = next(iter(tests.values()))
    scores: dict[str, list[dict[str, float]]] = {}
    rng = np.random.default_rng(0)
    for model, held in fit_folds(training, plan, n_folds):
        own = {test: [runs[index] for index in held] for test, runs in tests.items()}
        own["reordered"] = [reorder(training[index], rng) for index in held]
        for test, runs in own.items():
            scores.setdefault(test, []).append(data.score_parts(model, runs))
    for test, rows in scores.items():
        means = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
        show_row(f"{name}, {plan.decoder}, {test}", means)


def measure_haxby(folder: Path, plan: Plan, *, quick: bool) -> None:
    runs, mask = data.read_haxby(folder / "haxby")
    runs = data.as_volumes(runs, mask) if plan.decoder == "attention4d" else runs
    cross_validate("haxby", {"as acquired": runs[:2] if quick else runs}, plan, 2 if quick else 4)


def read_hcp(folder: Path, plan: Plan, *, quick: bool) -> tuple[dict[str, list[Samples]], dict[str, np.ndarray]]:
    left, right, centres, traits = data.read_hcp(folder / "hcp-wm")
    n_people = 4 if quick else len(left)
    runs = {"LR": left[:n_people], "RL": right[:n_people]}
    if plan.decoder == "attention4d":
        runs = {direction: data.paint(own, centres) for direction, own in runs.items()}
    return runs, {name: values[:n_people] for name, values in traits.items()}


def measure_states(folder: Path, plan: Plan, *, quick: bool) -> None:
    cross_validate("hcp-wm", read_hcp(folder, plan, quick=quick)[0], plan, 2 if quick else 5)


def measure_traits(folder: Path, plan: Plan, *, quick: bool) -> None:
    """From the LR run of each person, whose estimate is the mean over frames."""
    if plan.decoder == "linear":
        return
    directions, traits = read_hcp(folder, plan, quick=quick)
    for name, values in traits.items():
        runs = [replace(run, target=value) for run, value in zip(directions["LR"], values, strict=True)]
        estimates = np.empty(len(runs))
        for model, held in fit_folds(runs, replace(plan, n_states=None, rest=None), 2 if quick else 3):
            estimates[held] = [frames.mean() for frames in model.predict([runs[index] for index in held])]
        result = spearmanr(estimates, values)
        show_row(f"{name}, {plan.decoder}", {"Spearman's r": result.statistic, "p": result.pvalue})


PARTS = {"haxby": measure_haxby, "states": measure_states, "traits": measure_traits}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--decoders", nargs="+", choices=DECODERS, default=DECODERS)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if "BIDS_DECODE_DATA" not in os.environ:
        parser.error("set BIDS_DECODE_DATA to the folder that holds haxby and hcp-wm")
    for part in arguments.parts:
        for decoder in arguments.decoders:
            plan = Plan(decoder=decoder, n_states=9, rest=data.REST, device=arguments.device)
            if arguments.quick:
                sequence = replace(plan.sequence, max_steps=5)
                plan = replace(plan, attention=AttentionOptions(max_epochs=1), sequence=sequence)
            PARTS[part](Path(os.environ["BIDS_DECODE_DATA"]), plan, quick=arguments.quick)


if __name__ == "__main__":
    main()
