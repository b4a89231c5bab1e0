"""Simulated event-related studies as parcel tables, with a response that the decoder does not assume."""

import numpy as np
import pandas as pd
from scipy import signal, stats
from studies import write

TR, START, N_FRAMES, N_PARCELS = 2.0, 0.9, 110, 12
ANIMALS = ["ant", "bee", "cat", "dog"]
PATTERNS = dict(zip([*ANIMALS, "eel", "common"], np.random.default_rng(0).normal(0, 3, (6, N_PARCELS)), strict=True))
TRIALS = ("--decoder", "trials", "--folds", "2", "--permutations", "99")


def draw_events(rng, labels=ANIMALS * 12):
    onsets = np.round(6 + np.cumsum(rng.uniform(2.5, 5, len(labels))), 2)
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": rng.permutation(labels)})
    return events.assign(side=rng.choice(["left", "right"], len(labels)), correct=rng.integers(2, size=len(labels)))


def by_condition(events):
    return events["trial_type"]


def evoke(rng, events, patterns):
    """(n_frames, n_parcels). `patterns` names each row's own pattern, or None; all rows share another."""
    since = START + TR * np.arange(N_FRAMES)[:, None] - events["onset"].to_numpy()
    responses = stats.gamma.cdf(since, 9, scale=0.6) - stats.gamma.cdf(
        since - events["duration"].to_numpy(), 9, scale=0.6
    )
    own = np.array([PATTERNS.get(name, np.zeros(N_PARCELS)) for name in patterns])
    noise = signal.lfilter([1], [1, -0.3], rng.normal(size=(N_FRAMES, N_PARCELS)), axis=0)
    return noise + responses @ (own + PATTERNS["common"])


def write_study(
    root, *, n_people=4, runs=("task-x_run-1", "task-x_run-2"), draw=draw_events, plant=by_condition, seed=0
):
    write(root / "dataset_description.json", {"Name": f"simulated {seed}", "BIDSVersion": "1.10.0"})
    description = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "simulated"}]}
    write(root / "derivatives/parcels/dataset_description.json", description)
    for person in range(1, n_people + 1):
        for number, run in enumerate(runs):
            rng = np.random.default_rng([seed, person, number])
            events = draw(rng)
            write_table(locate_events(root, person, run), events)
            path = locate_signals(root, person, run)
            write_table(path, pd.DataFrame(evoke(rng, events, plant(events))).add_prefix("parcel"))
            write(path.with_suffix(".json"), {"RepetitionTime": TR, "StartTime": START})
    return root


def write_table(path, table):
    return write(path, table.to_csv(sep="\t", index=False, na_rep="n/a"))


def locate_events(root, person, run="task-x_run-1"):
    return root / f"sub-0{person}/func/sub-0{person}_{run}_events.tsv"


def locate_signals(root, person, run="task-x_run-1"):
    return root / f"derivatives/parcels/sub-0{person}/func/sub-0{person}_{run}_seg-toy_stat-mean_timeseries.tsv"


def draw_blocks(rng):
    """Eight blocks, each written as eight rows."""
    labels = np.repeat(np.r_[rng.permutation(ANIMALS), rng.permutation(ANIMALS)], 8)
    onsets = 6 + 24 * np.arange(8)[:, None] + 1.5 * np.arange(8)
    correct = (rng.uniform(size=64) < 0.8).astype(int)
    return pd.DataFrame({"onset": onsets.ravel(), "duration": 0.5, "trial_type": labels, "correct": correct})
