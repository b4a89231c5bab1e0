"""Simulated tables of parcels, with planted ratings or traits."""

import numpy as np
import pandas as pd
from scipy import stats
from studies import write, write_tiny

N_PARCELS, TR = 6, 2.0
QUICK = ("--folds", 2, "--permutations", 199, "--no-explanation")


def write_frame(path, table):
    return write(path, pd.DataFrame(table).to_csv(sep="\t", index=False, na_rep="n/a"))


def write_signals(derived, name, values):
    write_frame(derived / f"{name}_seg-toy_timeseries.tsv", pd.DataFrame(values.round(3)).add_prefix("p"))
    write(derived / f"{name}_seg-toy_timeseries.json", {"RepetitionTime": TR})


def write_rated(root, people="1234", *, effect=1.0, n_trials=24, seed=0, edit=lambda events: events):
    """The first parcel follows the kind of trial, and the second the part of the rating that the kind leaves."""
    derived, rng = write_tiny(root, people=()), np.random.default_rng(seed)
    for person in people:
        onsets = 8 + 10 * np.arange(n_trials) + rng.uniform(0, 3, n_trials).round(1)
        kinds, own = rng.permutation(n_trials) % 2, rng.normal(size=n_trials)
        responses = 5 * stats.gamma.pdf(TR * np.arange(5 * n_trials + 15)[:, None] - onsets, 6)
        values = rng.normal(size=(len(responses), N_PARCELS))
        values[:, :2] += responses @ np.column_stack([5 * kinds, 3 * effect * own])
        events = {
            "onset": onsets.round(1),
            "duration": 1.0,
            "trial_type": np.array(["face", "house"])[kinds],
            "rating": (own + 10 * kinds + 20 * int(person)).round(2),
            "liked": np.where(own > 0, "yes", "no"),
        }
        name = f"sub-{person}/func/sub-{person}_task-x"
        write_frame(root / f"{name}_events.tsv", edit(pd.DataFrame(events)))
        write_signals(derived, name, values)
    return root


def write_people(root, table, couplings, *, task="rest", seed=0):
    """`couplings` (n_people, 1 or 2) say how strongly the first and the second pair of parcels go together."""
    derived, rng = write_tiny(root, people=()), np.random.default_rng(seed)
    labels = [f"sub-{seed}{person:02}" for person in range(len(couplings))]
    write_frame(derived / "participants.tsv", {"participant_id": labels} | table)
    for label, own in zip(labels, np.reshape(couplings, (len(labels), -1)), strict=True):
        values = rng.normal(size=(80, N_PARCELS))
        for pair, coupling in enumerate(own):
            values[:, 2 * pair] += coupling * values[:, 2 * pair + 1]
        write_signals(derived, f"{label}/func/{label}_task-{task}", values)
    return root
