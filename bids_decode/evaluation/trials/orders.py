"""Permutations of the labels that the design allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bids_decode.decoders.trials.design import TrialRun

SAME_ORDER = 0.3  # runs share an order if their labels disagree at most this share as often as unrelated orders would
STREAKY = 0.5  # labels come in streaks if they change at most this share as often as in a random order
MIN_STREAKY_TRIALS = 16  # fewer trials often form streaks by chance


@dataclass
class Order:
    """An order of conditions, and by index each run that has it, with the place in it of each of its scored trials."""

    onsets: np.ndarray
    labels: np.ndarray
    places: dict[int, np.ndarray] = field(default_factory=dict)

    def match(self, onsets: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        """The places of sorted trials, by their number or else by their time, as trials may have been dropped."""
        chance = 1 - ((np.bincount(labels) / len(labels)) ** 2).sum()
        for places in np.arange(len(labels)), np.searchsorted((self.onsets[1:] + self.onsets[:-1]) / 2, onsets):
            if np.count_nonzero(self.labels[places] != labels) <= SAME_ORDER * chance * len(labels):
                return places
        return None

    def find_items(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels of what is exchanged, and each trial's item: itself, or its streak in a design of streaks."""
        begins = np.diff(self.labels, prepend=-1) != 0
        n_trials = len(self.labels)
        n_changes = n_trials - (np.bincount(self.labels) ** 2).sum() / n_trials  # expected in a random order
        if n_trials < MIN_STREAKY_TRIALS or begins.sum() - 1 > STREAKY * n_changes:
            begins[:] = True
        return self.labels[begins], np.cumsum(begins) - 1


def find_orders(runs: Sequence[TrialRun]) -> list[Order]:
    orders: list[Order] = []
    for index in sorted((i for i, run in enumerate(runs) if run.scored.any()), key=lambda i: -runs[i].scored.sum()):
        onsets, labels = runs[index].onsets[runs[index].scored], runs[index].labels[runs[index].scored]
        by_time = np.argsort(onsets, kind="stable")
        onsets, labels = onsets[by_time], labels[by_time]
        for order in [*orders, new := Order(onsets, labels)]:
            if (places := order.match(onsets, labels)) is not None:
                order.places[index] = places[np.argsort(by_time)]
                break
        if new.places:
            orders.append(new)
    return orders


def permute(orders: Sequence[Order], n_permutations: int, rng: np.random.Generator) -> np.ndarray:
    """(n_permutations, n_scored_trials) labels, run after run. Runs that share an order get the same permutation."""
    by_run: dict[int, np.ndarray] = {}
    for order in orders:
        labels, items = order.find_items()
        permuted = rng.permuted(np.tile(labels.astype(np.int32), (n_permutations, 1)), axis=1)
        by_run |= {index: permuted[:, items[places]] for index, places in order.places.items()}
    return np.hstack([by_run[index] for index in sorted(by_run)])


def draw_labels(runs: Sequence[TrialRun], n_permutations: int, seed: int) -> tuple[np.ndarray, list[Order]]:
    """(1 + n_permutations, n_scored_trials) labels, the true ones first, and the orders that were permuted.

    Trials that only train keep their labels. In cross-decoding they may well differ, and the question is whether
    that carries over.
    """
    orders = find_orders([run.keep_labels(run.tests) for run in runs])
    truth = np.concatenate([run.labels[run.scored] for run in runs], dtype=np.int32)
    is_tested = np.concatenate([(run.scored & run.tests)[run.scored] for run in runs])
    labels = np.tile(truth, (1 + n_permutations, 1))
    labels[1:, is_tested] = permute(orders, n_permutations, np.random.default_rng(seed))
    return labels, orders


def count_permutations(orders: Sequence[Order], limit: int) -> int:
    """How many there are, up to `limit`. Those that only rename the conditions score alike, and count as one."""
    n_labels = 1 + max(order.labels.max() for order in orders)
    counts = np.array([np.bincount(order.find_items()[0], minlength=n_labels) for order in orders])
    n_alike = np.unique(counts[:, counts.any(axis=0)], axis=1, return_counts=True)[1]

    def log_factorials(numbers: np.ndarray) -> float:
        return sum(math.lgamma(n + 1) for n in numbers[numbers > 1])

    log_count = log_factorials(counts.sum(axis=1)) - log_factorials(counts) - log_factorials(n_alike)
    return round(math.exp(min(log_count, math.log(limit))))
