"""Frames called a task in runs that have none, and what weighing that costs in runs that have one.

The real studies need BIDS_DECODE_DATA. Each figure is given for the decoder alone, and then with the weighing.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import make_parser, show_row
from benchmarks.sequence_data import REST, clean, read_haxby, read_hcp, simulate
from bids_decode.decoders.plan import Plan
from bids_decode.evaluation.fitting import fit_decoder
from bids_decode.samples import NO_TASK_THRESHOLD

N_WEAK_PARCELS = 5


def as_rest(run, values):
    return replace(run, values=values, labels=np.full(len(values), REST))


def remove_mean(runs):
    """Real noise: runs of one schedule, less the group's mean. Each person's departure from it is still there."""
    cleaned = [run.values for run in clean(runs)]
    return [as_rest(run, values - np.mean(cleaned, axis=0)) for run, values in zip(runs, cleaned, strict=True)]


def draw_white(runs):
    rng = np.random.default_rng(0)
    return [as_rest(run, rng.normal(size=run.values.shape)) for run in runs]


def read_movie_noise(folder, like):
    """Another study's noise, on another scanner, in the shape of the runs `like`. Its TR of 0.8 s is not kept."""
    tables = [np.loadtxt(path, skiprows=1) for path in sorted(folder.glob("derivatives/*/sub-*/func/*timeseries.tsv"))]
    n_features = like.values.shape[1]
    runs = [replace(as_rest(like, table[:, :n_features]), usable=np.ones(len(table), bool)) for table in tables]
    return remove_mean(runs)


def measure(title, training, tests, *, n_states, causal):
    """Of runs that are all rest it shows the share of frames called a task, and of others the accuracy."""
    plan = Plan(decoder="lstm", n_states=n_states, rest=REST, causal=causal)
    fit = fit_decoder(lambda lag: clean(training, causal=causal), plan, lag=0)
    print(f"{title}{', causal' * causal}: recall {fit.no_task.config['recall']:.2f}")
    for name, raw in tests.items():
        runs = clean(raw, causal=causal)
        labels, alone, no_task = (
            np.concatenate([run.labels for run in runs]),
            fit.model.predict(runs),
            fit.no_task.predict(runs),
        )
        weighed = list(map(fit.no_task.favour_rest, alone, no_task))
        has_task = (labels != REST).any()
        figures = {
            key: np.mean((np.concatenate(own).argmax(axis=1) == labels) == has_task)
            for key, own in (("alone", alone), ("weighed", weighed))
        }
        figures["runs without task"] = np.mean([own[-1, 0] > NO_TASK_THRESHOLD for own in no_task])
        show_row(f"  {name}: {'accuracy' if has_task else 'called a task'}", figures)


def run_hcp(data, *, quick):
    n_trained, n_people = (8, 16) if quick else (40, 80)
    whole = [read_hcp(data / "hcp-wm", direction)[:n_people] for direction in ("LR", "RL")]
    for parcels, causal in (
        (slice(None), False),
        (slice(None), True),
        (slice(None, None, 100 // N_WEAK_PARCELS), False),
    ):
        lr, rl = ([replace(run, values=run.values[:, parcels]) for run in runs] for runs in whole)
        tests = {
            "LR": lr[n_trained:],
            "RL, another order": rl[n_trained:],
            "LR less the group's mean": remove_mean(lr)[n_trained:],
            "RL less the group's mean": remove_mean(rl)[n_trained:],
            "another study's noise": read_movie_noise(data / "qtab-movie", lr[0])[:n_trained],
            "white noise": draw_white(lr[n_trained:]),
        }
        title = f"Real: HCP working memory, {lr[0].values.shape[1]} parcels, trained on LR of {n_trained} people"
        measure(title, lr[:n_trained], tests, n_states=9, causal=causal)


def run_haxby(data):
    runs = read_haxby(data / "haxby")
    tests = {"4 runs": runs[8:], "white noise": draw_white(runs)}
    measure("Real: Haxby, trained on 8 runs", runs[:8], tests, n_states=9, causal=False)


def run_simulated(*, quick):
    n_people = 14 if quick else 48
    for name, design in {"blocks": {"effect": 0.5}, "events": {"block": 2, "gap": 3, "effect": 1.0}}.items():
        runs, silent = simulate(n_people, seed=7, **design), simulate(n_people, seed=7, **design | {"effect": 0})
        tests = {"new people": runs[8:], "their noise": [as_rest(run, run.values) for run in silent[8:]]}
        for causal in (False, True):
            measure(f"Simulated: {name}, 8 people", runs[:8], tests, n_states=5, causal=causal)


def main():
    quick = make_parser(__doc__).parse_args().quick
    if data := os.environ.get("BIDS_DECODE_DATA"):
        run_hcp(Path(data), quick=quick)
        run_haxby(Path(data))
    else:
        print("BIDS_DECODE_DATA is not set, so the real studies are left out.")
    run_simulated(quick=quick)


if __name__ == "__main__":
    main()
