"""Real and simulated studies as arrays, for the sequence decoders' benchmarks and tests."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import signal
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from bids_decode.decoders.base import Model
from bids_decode.samples import Samples
from bids_decode.signals.causal import clean_causally
from bids_decode.simulate import brain

REST = 0
Events = Sequence[tuple[float, float, int]]


def read_hcp(folder: Path, direction: str) -> list[Samples]:
    """The raw parcel signals of every person's LR or RL run of the working-memory task."""
    runs = []
    for person in sorted(folder.glob("sub-*")):
        table = next(folder.glob(f"derivatives/parcels/{person.name}/func/*dir-{direction}*.tsv"))
        events = _read_events(next(person.glob(f"func/*dir-{direction}_events.tsv")))
        runs.append(_record(np.loadtxt(table, skiprows=1), events, tr=0.72, lag=6, unit=person.name))
    return runs


def read_haxby(folder: Path) -> list[Samples]:
    """The raw voxels of the twelve runs, each its own unit."""
    import nibabel  # the simulated studies need no imaging library

    runs = []
    for number in range(1, 13):
        image = nibabel.load(next(folder.glob(f"derivatives/*/sub-1/func/*run-{number}_*bold.nii.gz")))
        values = image.get_fdata().reshape(-1, image.shape[-1]).T
        events = _read_events(next(folder.glob(f"sub-1/func/*run-{number:02}_events.tsv")))
        runs.append(_record(values[:, values.std(axis=0) > 0], events, tr=2.5, lag=0, unit=f"{number:02}"))
    return runs


def simulate(
    n_people: int,
    *,
    tr: float = 2.0,
    seconds: float = 300.0,
    n_runs: int = 1,
    n_features: int = 20,
    n_tasks: int = 4,
    block: float = 20.0,
    gap: float = 10.0,
    effect: float = 0.5,
    one_schedule: bool = False,
    seed: int = 0,
) -> list[Samples]:
    """Raw signals: responses that vary between people, correlated slow fluctuations, drift and white noise.

    There are `n_tasks` states beside rest, in blocks of `block` seconds about `gap` seconds apart.
    """
    rng = np.random.default_rng(seed)
    n_frames = round(seconds / tr)
    patterns = rng.normal(size=(n_tasks, n_features))
    mixing = np.eye(n_features) + rng.normal(size=(n_features, n_features)) / np.sqrt(2 * n_features)
    runs = []
    for person in range(n_people):
        own = effect * (patterns + 0.5 * rng.normal(size=patterns.shape))
        for _ in range(n_runs):
            order = np.random.default_rng(seed) if one_schedule else rng
            events = brain.draw_blocks(n_tasks, seconds, order, block=block, gap=gap)
            values = 100 + brain.evoke(events, own, n_frames, tr, delay=rng.uniform(-0.5, 0.5))
            values += 0.6 * brain.draw_spontaneous(n_frames, n_features, tr, rng) @ mixing
            values += np.outer(np.linspace(-1, 1, n_frames), rng.normal(size=n_features))
            values += 0.7 * rng.normal(size=values.shape)
            states = [(onset, duration, task + 1) for onset, duration, task in events]
            runs.append(_record(values, states, tr=tr, lag=6, unit=f"{person:04}"))
    return runs


def simulate_connectivity(
    n_people: int,
    *,
    tr: float = 2.0,
    seconds: float = 720.0,
    n_features: int = 30,
    n_states: int = 4,
    block: float = 90.0,
    coupling: float = 0.6,
    rhythm: float = 0.0,
    seed: int = 0,
) -> list[Samples]:
    """Raw signals whose mean and variance are the same in every state, in blocks of random order and length.

    Each state couples the signals in its own three modules, by an amount that varies between people, on top of
    a covariance that is each person's own. A `rhythm` makes that share of each state's signals fluctuate slower.
    """
    rng = np.random.default_rng(seed)
    n_frames, runs = round(seconds / tr), []
    modules, slowed = rng.integers(3, size=(n_states, n_features)), rng.random((n_states, n_features)) < rhythm
    shared = np.eye(n_features) + rng.normal(size=(n_features, n_features)) / np.sqrt(2 * n_features)
    for person in range(n_people):
        order = np.concatenate([rng.permutation(n_states) for _ in range(int(seconds / block))])
        labels = order.repeat((block / tr * rng.uniform(0.7, 1.3, len(order))).astype(int))[:n_frames]
        mixing = shared + 0.3 * rng.normal(size=shared.shape) / np.sqrt(n_features)
        values = brain.draw_spontaneous(n_frames, n_features, tr, rng) @ (mixing / np.linalg.norm(mixing, axis=0))
        sources = brain.draw_spontaneous(n_frames, 3, tr, rng)
        values += coupling * rng.uniform(0.7, 1.3) * np.take_along_axis(sources, modules[labels], axis=1)
        noise = rng.normal(size=values.shape), brain.draw_spontaneous(n_frames, n_features, tr, rng)
        values += 100 + 0.7 * np.where(slowed[labels], noise[1], noise[0])
        runs.append(Samples(values, labels, np.ones(n_frames, bool), tr, f"{person:04}"))
    return runs


def clean(runs: Sequence[Samples], *, causal: bool = False) -> list[Samples]:
    """Each run detrended and z-scored, from all its frames or from past frames alone."""
    if causal:
        return [replace(run, values=clean_causally(run.values[:], run.tr, usable=run.usable)) for run in runs]
    detrended = [signal.detrend(run.values[:], axis=0) for run in runs]
    return [
        replace(run, values=(values / values.std(axis=0)).astype(np.float32))
        for run, values in zip(runs, detrended, strict=True)
    ]


def score(model: Model, runs: Sequence[Samples], *, balanced: bool = False) -> float:
    """The share of scored frames that get their state, or its mean over the states."""
    scored = np.concatenate([run.scored for run in runs])
    truth = np.concatenate([run.labels for run in runs])[scored]
    predicted = np.concatenate(model.predict(runs)).argmax(axis=1)[scored]
    return float((balanced_accuracy_score if balanced else accuracy_score)(truth, predicted))


def _read_events(path: Path) -> Events:
    """Every run of both studies has every state, so each file numbers them alike."""
    with path.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    names = sorted({row["trial_type"] for row in rows})
    return [(float(r["onset"]), float(r["duration"]), names.index(r["trial_type"]) + 1) for r in rows]


def _record(values: np.ndarray, events: Events, *, tr: float, lag: float, unit: str) -> Samples:
    times = (np.arange(len(values)) - round(lag / tr)) * tr + 1e-6
    labels = np.full(len(values), REST)
    for onset, duration, state in events:
        labels[(onset <= times) & (times < onset + duration)] = state
    return Samples(values, labels, np.ones(len(values), bool), tr, unit)
