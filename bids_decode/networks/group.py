"""The maps that fit a sample's frames, and how well they repeat between its halves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bids_decode.errors import DataError
from bids_decode.networks.maps import DUPLICATE, FLOOR, scale_to_peak
from bids_decode.networks.quality import correlate, match
from bids_decode.networks.solver import RIDGE, solve_maps
from bids_decode.networks.start import cluster_locations, unmix
from bids_decode.networks.summary import Summary, choose_rank
from bids_decode.settings.networks import NetworkOptions

ReadPeople = Callable[[], Iterable[Summary]]  # calling it yields each person's summary in turn
N_ROUNDS, ROUND_ITERATIONS = 3, 16  # each round moves the centre of the prior to the last round's maps
N_AVERAGES = 3  # times that people's unmixed maps are paired with their last average
CLEARLY_LESS = 0.9  # the unmixed start wins if it leaves at most this share of the other's residual
REDUNDANT = 0.1  # share of a typical network's variance that pruning asks a network to add


@dataclass(frozen=True)
class Sample:
    pooled: Summary
    people: ReadPeople


@dataclass(frozen=True)
class GroupFit:
    """What the fits to a sample and to its halves share. Maps are (n_networks, n_locations)."""

    adjacency: sparse.csr_array
    options: NetworkOptions
    seed: int
    device: str
    n_threads: int

    def fit(self, sample: Sample, n_networks: int) -> tuple[np.ndarray, bool]:
        """The better of the fits from two starts, without its empty and repeated maps, and whether it was unmixed."""
        group = sample.pooled
        weights, is_unmixed = self._refine(group, self._cluster(group, n_networks)), False
        if (unmixed := self._unmix(group, weights)) is not None:
            other = self._refine(group, unmixed)
            is_unmixed = _measure_unexplained(other, group) < CLEARLY_LESS * _measure_unexplained(weights, group)
            if is_unmixed:
                weights = self._average_people(other, sample.people)
        if self.options.prune:
            weights = self._refine(group, _prune(weights, group))
        repeated = np.tril(correlate(weights, weights) > DUPLICATE, -1).any(axis=1)
        sound = weights.any(axis=1) & ~repeated
        is_exact = isinstance(self.options.n_networks, int) and not self.options.prune
        if sound.sum() < 2 or (is_exact and not sound.all()):
            raise DataError(
                f"Only {sound.sum()} of {len(weights)} group networks are neither empty nor copies of another. "
                "Lower --n-networks, --sparsity or --smoothness, or add --prune."
            )
        return weights[sound], is_unmixed

    def measure_repeatability(
        self, weights: np.ndarray, halves: Sequence[Sample], *, is_unmixed: bool
    ) -> np.ndarray | None:
        """(n_networks,) spatial correlation between the maps of two halves that pair with each of `weights`.

        Each half is fitted from a start of its own: from the template's maps, even noise would repeat. None if a half
        is too small for so many networks.
        """
        if len(halves) < 2 or any(len(half.pooled.spectrum) < len(weights) for half in halves):
            return None
        shared, fits = halves[0].pooled.covered & halves[1].pooled.covered, []
        if not shared.any():
            return None
        for half in halves:
            own = self._refine(half.pooled, self._cluster(half.pooled, len(weights)), n_rounds=1)
            if is_unmixed and (unmixed := self._unmix(half.pooled, own)) is not None:
                own = self._average_people(unmixed, half.people)
            fits.append(own[match(own, weights)][:, shared])
        return correlate(*fits).diagonal().copy()

    def _average_people(self, weights: np.ndarray, people: ReadPeople) -> np.ndarray:
        """The mean of people's own unmixed maps, or `weights` unless most people's can be unmixed.

        Wide networks differ in weak components. In a sample those are lost among the differences between people.
        """
        for _ in range(N_AVERAGES):
            total, failed = np.zeros_like(weights), []
            for person in people():
                own = self._unmix(person, weights)
                failed.append(own is None)
                if own is not None:
                    total += own[match(own, weights)]
            if np.mean(failed) >= 0.5:
                break
            weights = scale_to_peak(total)
            weights[weights < FLOOR] = 0
        return weights

    def _refine(self, summary: Summary, weights: np.ndarray, n_rounds: int = N_ROUNDS) -> np.ndarray:
        summary = summary.truncate(choose_rank(len(weights)))
        for _ in range(n_rounds):
            weights = solve_maps(
                summary,
                weights,
                self.adjacency,
                self.options,
                n_iterations=ROUND_ITERATIONS,
                device=self.device,
                n_threads=self.n_threads,
            )
            weights[weights < FLOOR] = 0
        return weights

    def _cluster(self, summary: Summary, n_networks: int) -> np.ndarray:
        components, graph = self._restrict(summary, n_networks)
        return _spread(cluster_locations(components, graph, seed=self.seed), summary.covered)

    def _unmix(self, summary: Summary, weights: np.ndarray) -> np.ndarray | None:
        if len(summary.spectrum) < len(weights):
            return None
        components, graph = self._restrict(summary, len(weights))
        unmixed = unmix(components, weights[:, summary.covered], graph)
        return None if unmixed is None else _spread(unmixed, summary.covered)

    def _restrict(self, summary: Summary, n_networks: int) -> tuple[np.ndarray, sparse.csr_array]:
        """The leading components and the adjacency, at the locations that have data."""
        covered = summary.covered
        return summary.components[:n_networks].numpy()[:, covered], self.adjacency[covered][:, covered]


def _spread(maps: np.ndarray, covered: np.ndarray) -> np.ndarray:
    weights = np.zeros((len(maps), len(covered)), np.float32)
    weights[:, covered] = maps
    return weights


def _measure_unexplained(weights: np.ndarray, group: Summary) -> float:
    """||C||^2 - tr((W W')^-1 W C' C W'): the energy of the components C that lies outside the span of the maps W."""
    components = group.components.numpy()
    overlap, shared = (weights @ weights.T).astype(float), (weights @ components.T).astype(float)
    explained = np.trace(np.linalg.solve(overlap + RIDGE * np.eye(len(weights)), shared @ shared.T))
    return float(np.square(components).sum(dtype=float) - explained)


def _prune(weights: np.ndarray, group: Summary) -> np.ndarray:
    """While a network adds little variance of its own, merge it into those that predict its time course."""
    components = group.components.numpy()
    while len(weights) > 2:
        overlap = (weights @ weights.T).astype(float)
        courses = np.linalg.solve(overlap + RIDGE * np.eye(len(weights)), weights @ components.T)
        gram = courses @ courses.T
        precision = np.linalg.inv(gram + 1e-9 * gram.trace() * np.eye(len(weights)))
        unique, whole = overlap.diagonal() / precision.diagonal(), overlap.diagonal() * gram.diagonal()
        weakest = unique.argmin()
        if unique[weakest] > REDUNDANT * np.average(whole, weights=whole):
            break
        shares = np.maximum(-precision[weakest] / precision[weakest, weakest], 0).astype(np.float32)
        weights = np.delete(weights + np.outer(shares, weights[weakest]), weakest, axis=0)
    return weights
