"""The default recipe beside the linear baseline, and without its network. HCP needs BIDS_DECODE_DATA."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.harness import make_parser, show_row
from benchmarks.sequence_data import REST, clean, read_hcp, score, simulate, simulate_connectivity
from bids_decode.decoders.base import model_class
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.reordering import reorder
from bids_decode.decoders.units import assign_folds
from bids_decode.evaluation.latency import measure_latency
from bids_decode.evaluation.scoring import Outcome

N_DESIGN_PEOPLE = 60  # the recipe was designed on these; the others serve as a check
N_TESTED, N_FOLDS, LAG = 30, 5, 6
EVENTS = {"block": 2, "gap": 3, "effect": 1.0}
NOISE = {"effect": 0, "one_schedule": True, "tr": 1, "seconds": 120}
# The simulation, the number of training people, their design, and how the tested people's differs.
DESIGNS = {
    "blocks, 6 people, TR 3": (simulate, 6, {"tr": 3}, {}),
    "blocks, 6 people, TR 0.7": (simulate, 6, {"tr": 0.7, "effect": 0.3}, {}),
    "blocks of 20 s, tested on 6 s": (simulate, 8, {}, {"block": 6}),
    "blocks with almost no signal": (simulate, 8, {"effect": 0.1}, {}),
    "events, 6 people, TR 3": (simulate, 6, {**EVENTS, "block": 3, "tr": 3}, {}),
    "events, 6 people, TR 0.7": (simulate, 6, {**EVENTS, "tr": 0.7}, {}),
    "connectivity alone, 12 people": (simulate_connectivity, 12, {}, {}),
    "rhythm alone, 12 people": (simulate_connectivity, 12, {"coupling": 0, "rhythm": 0.5}, {}),
    "noise, one order of blocks": (simulate, 40, {**NOISE, "gap": 3}, {}),
    "noise, one order of events": (simulate, 40, {**NOISE, "block": 4, "gap": 2}, {}),
}


def fit_all(runs, *, causal):
    n_states = 1 + max(run.labels.max() for run in runs)
    linear, default = (
        model_class(decoder).fit(runs, Plan(decoder=decoder, n_states=int(n_states), rest=REST, causal=causal))
        for decoder in ("linear", "lstm")
    )
    return {"linear": linear, "without network": default.without_network(), "default": default}


def as_outcome(run, outputs):
    names = {"run": run.unit, "participant": run.unit, "unit": run.unit, "fold": 1, "displacement": None}
    return Outcome(
        **names, lag=LAG, tr=run.tr, usable=run.usable, outputs=outputs, labels=run.labels, blocks=run.labels
    )


def run_hcp(folder, *, causal, quick):
    print(f"Real: HCP working memory, trained on LR, five folds of people, accuracy{', causal' * causal}")
    lr, rl = (clean(read_hcp(folder, side)[: 15 if quick else None], causal=causal) for side in ("LR", "RL"))
    rng, folds = np.random.default_rng(0), assign_folds([run.unit for run in lr], N_FOLDS, seed=0)
    tests = {"LR": lr, "reordered": [reorder(run, rng) for run in lr], "RL": rl}
    scores, outcomes = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for fold in range(1, 2 if quick else N_FOLDS + 1):
        models = fit_all([run for run in lr if folds[run.unit] != fold], causal=causal)
        for test, runs in tests.items():
            for index in (index for index, run in enumerate(runs) if folds[run.unit] == fold):
                for name, model in models.items():
                    scores[name][test].append(score(model, [runs[index]]))
                if index >= N_DESIGN_PEOPLE:
                    scores["default, the last 20 people"][test].append(scores["default"][test][-1])
                if causal:
                    outcomes[test].append(as_outcome(runs[index], models["default"].predict([runs[index]])[0]))
    for name, own in scores.items():
        show_row(name, {test: np.mean(values) for test, values in own.items()})
    for test, own in outcomes.items():
        show_row(f"latency, {test}", measure_latency(own))


def run_simulated(*, causal, quick):
    print(f"Simulated: {N_TESTED} new people, balanced accuracy{', causal' * causal}")
    for name, (make, n_people, design, changes) in list(DESIGNS.items())[: 1 if quick else None]:
        training, tested = (
            clean(make(n_people + N_TESTED, seed=11, **own), causal=causal) for own in (design, design | changes)
        )
        models, tested = fit_all(training[:n_people], causal=causal), tested[n_people:]
        figures = {key: score(model, tested, balanced=True) for key, model in models.items()}
        show_row(name, figures | {f"{key} accuracy": score(models[key], tested) for key in ("linear", "default")})


def main():
    quick, data = make_parser(__doc__).parse_args().quick, os.environ.get("BIDS_DECODE_DATA")
    for causal in (False, True):
        run_simulated(causal=causal, quick=quick)
        if data:
            run_hcp(Path(data) / "hcp-wm", causal=causal, quick=quick)


if __name__ == "__main__":
    main()
