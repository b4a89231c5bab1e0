"""The 4D decoder against a plain float32 version on one CPU thread, in CPU seconds. Simulated data."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest import mock

import torch

from benchmarks import attention_data as data
from benchmarks.attention_plain import PlainNetwork
from benchmarks.attention_throughput import PAPER_GRID, make_examples, time_ours, time_plain
from benchmarks.harness import make_parser, show_row
from bids_decode.decoders.attention import model as attention4d
from bids_decode.decoders.attention import recipes
from bids_decode.decoders.attention.fitting import choose_acceleration
from bids_decode.decoders.attention.network import Architecture
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.training import Schedule
from bids_decode.settings.attention import AttentionOptions

STRONG_EFFECT = 10.0  # 5% of the intensity


def compare_throughput(*, quick: bool) -> None:
    examples = make_examples((16, 16, 16) if quick else PAPER_GRID, "cpu")
    how = {"device": "cpu", "batch_size": 4, "n_warm": 1, "n_timed": 2}
    for repeat in range(1, 4):
        plain = time_plain(examples, **how)["clips/s"]
        ours = time_ours(examples, choose_acceleration(0, "cpu"), **how)["clips/s"]
        show_row(f"same network, round {repeat}", {"plain clips/s": plain, "ours": ours, "ratio": ours / plain})


def build_plain(sizes: Architecture) -> PlainNetwork:
    network = PlainNetwork(sizes.n_outputs)
    network.sizes = sizes
    return network


def fit_and_score(name: str, training: data.Study, test: data.Study, plan: Plan) -> dict[str, float]:
    """Accuracy, and the CPU seconds up to the step whose weights were kept."""
    runs, held = training.prepared(plan.recipe), test.prepared(plan.recipe)
    started = time.process_time()
    model = attention4d.AttentionModel.fit(runs, plan)
    seconds = time.process_time() - started
    kept = min(reversed(model.history), key=lambda row: row.get("validation_loss", 0))
    figures = {"CPU s": seconds, "CPU s to kept": seconds * kept["step"] / model.history[-1]["step"]}
    figures |= data.score_frames(model, held) | data.score_blocks(model, held)
    show_row(name, figures)
    return figures


def shorten(choose_schedule: Callable[..., Schedule], n_steps: int, *arguments: object) -> Schedule:
    return replace(choose_schedule(*arguments), n_steps=n_steps)


def compare_recipes(*, quick: bool) -> None:
    """The plain version runs the paper's schedule; the default recipe gets more steps until it is as good.

    Both read the same small grid, which spares the plain version the cost of a native one. The responses are
    strong, because on so few blocks the paper's recipe learns nothing of the usual ones.
    """
    studies = data.simulate_training_and_test(16, quick=quick, grid=(14, 17, 14), n_runs=2, effect=STRONG_EFFECT)
    plan = Plan(decoder="attention4d", n_states=8, rest=data.REST)
    paper = replace(plan, recipe="paper", attention=AttentionOptions(max_epochs=1 if quick else None))
    with mock.patch.object(attention4d, "Network", build_plain):
        plain = fit_and_score("plain network, paper recipe", *studies, paper)
    for n_steps in (25, 50, 100, 200, 400):
        with mock.patch.object(recipes, "choose_schedule", partial(shorten, recipes.choose_schedule, n_steps)):
            ours = fit_and_score(f"default recipe, {n_steps} steps", *studies, plan)
        if all(ours[score] >= plain[score] for score in ("per frame", "balanced", "per block")):
            show_row("to the same accuracy", {"ratio": plain["CPU s to kept"] / ours["CPU s"]})
            break


if __name__ == "__main__":
    quick = make_parser(__doc__).parse_args().quick
    torch.set_num_threads(1)
    compare_throughput(quick=quick)
    compare_recipes(quick=quick)
