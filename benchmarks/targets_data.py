"""pain-heat as `TrialRun`s, planted ratings, and people's real connectivity."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.trials_data import HCP_TR, draw_schedule, find_data, make_run, make_study, plant, read_noise
from bids_decode.decoders.sequence.connectivity import describe_run
from bids_decode.decoders.sequence.whitening import fit_components
from bids_decode.samples import Samples
from bids_decode.signals.cleaning import clean

PAIN_TR, MOVIE_TR = 2.0, 0.8
N_LEVELS = 7


def read_pain(column):
    """The rows without a number are one regressor of no interest."""
    root, runs = find_data() / "pain-heat", []
    for path in sorted(root.glob("sub-*/func/*events.tsv")):
        table, stem = pd.read_csv(path, sep="\t"), path.name.removesuffix("events.tsv")
        values = pd.read_csv(next(root.glob(f"derivatives/*/sub-*/func/{stem}*.tsv")), sep="\t").fillna(0).to_numpy()
        trials, others = table.dropna(subset=column), table.loc[table[column].isna(), ["onset", "duration"]]
        labels, unit = np.zeros(len(trials), int), stem.split("_")[0]
        run = make_run(values, PAIN_TR, trials.onset, trials.duration, labels, unit, others=[others.to_numpy()])
        runs.append(replace(run, amounts=trials[column].to_numpy(float)))
    return make_study(runs, 1)


def plant_ratings(rng, n_people, *, effect, spacing=8, runs_each=2):
    """Ratings of 1 to 7, in `plant`'s real noise and with its responses, which the decoder does not assume.

    A trial's response is in proportion to its rating: each step is an event of its own, of size `effect`.
    """
    schedules = [draw_schedule(rng, N_LEVELS, spacing) for _ in range(n_people * runs_each)]
    steps = [
        (np.repeat(onsets, levels + 1), np.repeat(durations, levels + 1), np.zeros((levels + 1).sum(), int))
        for onsets, durations, levels in schedules
    ]
    planted = plant(rng, steps, 1, effect=effect, common=0, runs_each=runs_each)
    runs = [
        replace(make_run(run.values, HCP_TR, onsets, durations, 0 * levels, run.unit), amounts=levels + 1.0)
        for run, (onsets, durations, levels) in zip(planted.runs, schedules, strict=True)
    ]
    return make_study(runs, 1)


def describe_connectivity(signals, tr):
    """(n_runs, n_predictors), as the test of a trait makes them."""
    usable = np.ones(min(map(len, signals)), bool)
    basis = fit_components([Samples(values, usable, usable, tr, "") for values in signals])["basis"]
    return np.array([describe_run(values @ basis, len(usable)) for values in signals], float)


@cache
def read_movie():
    """qtab-movie's participants.tsv, and each person's cleaned signals."""
    root = find_data() / "qtab-movie"
    table, signals = pd.read_csv(root / "participants.tsv", sep="\t"), []
    for label in table.participant_id:
        values = pd.read_csv(next(root.glob(f"derivatives/*/{label}/func/*.tsv")), sep="\t").fillna(0)
        usable, regressors = np.ones(len(values), bool), np.zeros((len(values), 0))
        signals.append(clean(values.to_numpy(np.float32), tr=MOVIE_TR, usable=usable, regressors=regressors))
    return table, signals


@cache
def describe_movie():
    return describe_connectivity(read_movie()[1], MOVIE_TR)


@cache
def describe_noise():
    """(80, 2, n_predictors): both runs of each person in hcp-wm, less the group's response."""
    noise = read_noise()
    return describe_connectivity(noise.reshape(-1, *noise.shape[2:]), HCP_TR).reshape(len(noise), 2, -1)
