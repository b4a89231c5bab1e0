"""The 4D decoder on a simulated seven-task study: accuracy, maps, transfer and noise."""

import time
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks import attention_data as data
from benchmarks.harness import make_parser, show_row
from bids_decode.decoders.attention.maps import enlarge
from bids_decode.decoders.attention.model import AttentionModel
from bids_decode.decoders.attention.network import Network
from bids_decode.decoders.linear import LinearModel
from bids_decode.decoders.plan import Plan
from bids_decode.samples import Samples
from bids_decode.settings.attention import AttentionOptions

N_PEOPLE = 5  # who train


def fit_and_report(
    name: str, training: list[Samples], test: list[Samples], plan: Plan, start: AttentionModel | None = None
) -> AttentionModel:
    started = time.process_time()
    model = AttentionModel.fit(training, plan, start=start)
    others = {"CPU s": time.process_time() - started}
    alone = AttentionModel(model.config, model.network, device=plan.device)
    others["network alone"] = data.score_frames(alone, test)["balanced"]
    show_row(name, data.score_parts(model, test) | data.score_blocks(model, test) | others)
    return model


def rank_planted(model: AttentionModel, study: data.Study, runs: list[Samples]) -> dict[str, float]:
    """The AUC of each task's planted voxels against the rest of the brain, averaged over tasks.

    A voxel's attention is the size of its state-minus-mean contrast, averaged over channels.
    """
    maps = model.explain(runs)
    found = {"attribution AUC": maps.attribution}
    for stage, masks in enumerate(maps.attention):
        contrasts = enlarge(masks - masks.mean(axis=0), stage, study.mask.shape)
        found[f"stage {stage + 1} AUC"] = np.abs(contrasts).mean(axis=1)
    return {
        name: np.mean(
            [
                roc_auc_score(planted[study.mask], own[study.mask])
                for planted, own in zip(study.planted, states[1:], strict=True)
            ]
        )
        for name, states in found.items()
    }


def measure_decoding(plan: Plan, *, quick: bool) -> None:
    training, test = data.simulate_training_and_test(N_PEOPLE, quick=quick)
    linear = LinearModel.fit(data.as_signals(training.prepared(), training.mask), plan)
    show_row("single-frame linear", data.score_frames(linear, data.as_signals(test.prepared(), test.mask)))
    held = test.prepared(plan.recipe)
    model = fit_and_report("4DResNet-Att", training.prepared(plan.recipe), held, plan)
    print(model.config["summary"])
    show_row("maps", rank_planted(model, test, held))
    # A mask answers to whatever is active under it, so even random weights find some of what was planted.
    untrained = AttentionModel(model.config, Network(model.network.sizes).to(plan.device), device=plan.device)
    show_row("maps of an untrained network", rank_planted(untrained, test, held))
    measure_transfer(model, plan, quick=quick)


def measure_transfer(source: AttentionModel, plan: Plan, *, quick: bool) -> None:
    """Three new people with one run each of four new states, on another grid and at another TR."""
    related = {"tasks": data.RELATED_TASKS, "grid": (17, 20, 17), "tr": 2.0, "n_runs": 1}
    test = data.simulate(1 if quick else 20, first_person=2 * data.TEST_PEOPLE, **related).prepared(plan.recipe)
    for repeat in range(1 if quick else 3):
        training = data.simulate(3, first_person=100 + 3 * repeat, **related).prepared(plan.recipe)
        for name, start in {"fine-tuned": source, "from scratch": None}.items():
            fit_and_report(f"small study {repeat + 1}, {name}", training, test, replace(plan, n_states=5), start)


def measure_noise(plan: Plan, *, quick: bool) -> None:
    """No response, and one schedule for everyone: only a decoder that tells the time beats chance."""
    studies = data.simulate_training_and_test(N_PEOPLE, quick=quick, effect=0.0, one_schedule=True)
    training, test = (study.prepared(plan.recipe) for study in studies)
    fit_and_report("noise, one schedule", training, test, plan)
    show_row("chance", {"per frame": np.mean(test[0].labels == data.REST), "balanced": 1 / 8, "per block": 1 / 7})


PARTS = {"decoding": measure_decoding, "noise": measure_noise}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--recipe", choices=["default", "paper"], default="default")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    plan = Plan(
        decoder="attention4d",
        n_states=8,
        rest=data.REST,
        recipe=arguments.recipe,
        attention=AttentionOptions(max_epochs=1 if arguments.quick else None),
        device=arguments.device,
    )
    for part in arguments.parts:
        PARTS[part](plan, quick=arguments.quick)
