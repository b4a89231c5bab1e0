"""Accuracy of the default recipe beside the linear baseline. The real studies need BIDS_DECODE_DATA."""

import os
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import make_parser, show_row
from benchmarks.sequence_data import REST, clean, read_haxby, read_hcp, score, simulate
from bids_decode.decoders.base import model_class
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.reordering import reorder
from bids_decode.decoders.units import assign_folds

HCP_TESTS = ("LR", "reordered", "RL")
DECODERS = ("linear", "lstm")
N_DESIGN_PEOPLE = 60  # the recipe was designed on these; the others serve as a check
EVENTS = {"block": 2, "gap": 3, "effect": 1.0}
NOISE = {"effect": 0, "one_schedule": True, "tr": 1, "seconds": 120}
DESIGNS = {
    "blocks, 6 people, TR 3": (6, {"tr": 3}),
    "blocks, 6 people, TR 0.7": (6, {"tr": 0.7, "effect": 0.3}),
    "blocks, 80 people, TR 2": (80, {"effect": 0.3}),
    "events, 6 people, TR 3": (6, {**EVENTS, "block": 3, "tr": 3}),
    "events, 6 people, TR 0.7": (6, {**EVENTS, "tr": 0.7}),
    "events, 80 people, TR 2": (80, EVENTS),
    "noise, one order of blocks (balanced; chance 0.2)": (80, {**NOISE, "gap": 3}),
    "noise, one order of events (balanced; chance 0.2)": (80, {**NOISE, "block": 4, "gap": 2}),
}


def fit(decoder, runs, *, n_states, causal):
    return model_class(decoder).fit(runs, Plan(decoder=decoder, n_states=n_states, rest=REST, causal=causal))


def cross_validate(decoder, runs, tests, *, n_folds, causal, balanced=False, quick):
    """(n_runs, n_tests) scores of held-out runs, NaN where not run, and the CPU seconds of a fit."""
    assigned = assign_folds([run.unit for run in runs], n_folds, seed=0)
    folds = np.array([assigned[run.unit] for run in runs])
    scores, seconds = np.full((len(runs), len(tests)), np.nan), []
    for fold in range(1, 2 if quick else n_folds + 1):
        start = time.process_time()
        model = fit(decoder, [runs[index] for index in np.flatnonzero(folds != fold)], n_states=9, causal=causal)
        seconds.append(time.process_time() - start)
        for index in np.flatnonzero(folds == fold):
            scores[index] = [score(model, [test[index]], balanced=balanced) for test in tests]
    return scores, np.mean(seconds)


def show(name, tests, scores, seconds):
    show_row(name, dict(zip(tests, np.nanmean(scores, axis=0), strict=True)) | {"CPU s a fit": seconds})


def run_hcp(folder, *, quick):
    print("Real: HCP working memory, trained on LR, five folds of people")
    raw = [read_hcp(folder, direction)[: 15 if quick else None] for direction in ("LR", "RL")]
    for causal in (False, True):
        (lr, rl), rng = (clean(runs, causal=causal) for runs in raw), np.random.default_rng(0)
        tests = lr, [reorder(run, rng) for run in lr], rl
        for decoder in DECODERS:
            scores, seconds = cross_validate(decoder, lr, tests, n_folds=5, causal=causal, quick=quick)
            show(f"{decoder}{', causal' * causal}", HCP_TESTS, scores, seconds)
            if not quick:
                show("  the last 20 people", HCP_TESTS, scores[N_DESIGN_PEOPLE:], seconds)


def run_haxby(folder, *, quick):
    print("Real: Haxby, voxels, leaving one run out")
    runs = clean(read_haxby(folder))
    for decoder in DECODERS:
        show(
            decoder,
            ["balanced"],
            *cross_validate(decoder, runs, [runs], n_folds=12, causal=False, balanced=True, quick=quick),
        )


def run_simulated(*, quick):
    print("Simulated: 40 new people")
    for name, (n_people, design) in DESIGNS.items():
        if quick and n_people > 6:
            continue
        raw, scores = simulate(n_people + 40, seed=7, **design), {}
        for causal in (False, True):
            runs = clean(raw, causal=causal)
            for decoder in DECODERS:
                model = fit(decoder, runs[:n_people], n_states=5, causal=causal)
                scores["causal " * causal + decoder] = score(model, runs[n_people:], balanced=name.startswith("noise"))
        show_row(name, scores)


def main():
    quick = make_parser(__doc__).parse_args().quick
    if data := os.environ.get("BIDS_DECODE_DATA"):
        run_hcp(Path(data) / "hcp-wm", quick=quick)
        run_haxby(Path(data) / "haxby", quick=quick)
    else:
        print("BIDS_DECODE_DATA is not set, so the real studies are left out.")
    run_simulated(quick=quick)


if __name__ == "__main__":
    main()
