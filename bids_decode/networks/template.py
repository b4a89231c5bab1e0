"""Group networks from a sample of people."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from tqdm import trange

from bids_decode.errors import DataError
from bids_decode.networks.dimension import Dimension, estimate_dimension
from bids_decode.networks.maps import FEWEST_LOCATIONS, FLOOR, Networks, Person
from bids_decode.networks.quality import DUPLICATE, correlate
from bids_decode.networks.solver import RIDGE, solve_maps
from bids_decode.networks.start import cluster_locations, unmix
from bids_decode.networks.summary import Summary, check_run, choose_rank, merge, pack, summarise
from bids_decode.settings.networks import NetworkOptions
from bids_decode.stash import Stash

T = TypeVar("T")
Solve = Callable[[np.ndarray], np.ndarray]  # from the maps to start at, to fitted maps
DEFAULT_NETWORKS, MOST_AUTO_NETWORKS = 90, 150  # the paper has 90
N_ESTIMATES = 7  # runs on which the number of networks is estimated
USUAL_LOCATIONS = 20  # for each network, where their number is estimated
N_ROUNDS, ROUND_ITERATIONS = 3, 16  # each round moves the centre of the prior to the last round's maps
CLEARLY_LESS = 0.9  # the unmixed start wins if it leaves at most this share of the other's residual
REDUNDANT = 0.1  # share of a typical network's variance that pruning asks a network to add


def fit_template(
    people: Sequence[Person],
    adjacency: sparse.csr_array,
    options: NetworkOptions,
    *,
    seed: int,
    device: str,
    n_jobs: int = 1,
    n_threads: int = 1,
    stashes: Sequence[Stash] = (),
) -> Networks:
    """The maps that fit everyone's frames at once, and the sum of these people's own squared maps.

    `n_jobs` people are worked on at a time, by `n_threads` in all; the result is the same for any number. Each
    person's summary is left in one of `stashes`; without those, people are read twice.
    """
    if not people:
        raise DataError("A template needs at least one participant with usable runs.")
    asked = options.n_networks
    rank = choose_template_rank(options)
    read = partial(summarise, n_locations=adjacency.shape[0], rank=rank, device=device)
    solve = partial(solve_maps, adjacency=adjacency, options=options, device=device)
    share = 0 if isinstance(asked, int) else math.ceil(N_ESTIMATES / len(people))
    estimates: list[list[Dimension]] = [[] for _ in people]

    def read_first(index: int) -> Summary:
        quota = min(share, N_ESTIMATES - index * share)
        summary = read(partial(_estimate_in_passing, people[index], adjacency, estimates[index], quota))
        if stashes:
            stashes[index].save(pack(summary))
        return summary

    group = None
    for summary in _map_people(read_first, len(people), n_jobs, "Template: reading"):
        # The group keeps more components than a person, so that weak shared ones can build up.
        group = merge(group, summary, rank=3 * rank // 2, device=device)
    assert group is not None
    n_networks = _choose_number(asked, [estimate for own in estimates for estimate in own], group)
    solve_group = partial(solve, group, n_iterations=ROUND_ITERATIONS, n_threads=n_threads)
    weights = _fit_group(solve_group, group, n_networks, adjacency, options, seed)

    def fit_own(index: int) -> np.ndarray:
        summary = read(people[index], stash=stashes[index] if stashes else None)
        return solve(summary, weights, n_threads=max(1, n_threads // n_jobs))

    coupling = np.zeros_like(weights)
    for own in _map_people(fit_own, len(people), n_jobs, "Template: coupling"):
        coupling += own**2
    return Networks(weights, coupling, len(people), rank)


def choose_template_rank(options: NetworkOptions) -> int:
    asked = options.n_networks
    return choose_rank(MOST_AUTO_NETWORKS if asked == "auto" else asked or DEFAULT_NETWORKS)


def _map_people(work: Callable[[int], T], n_people: int, n_jobs: int, title: str) -> Iterator[T]:
    """In threads, which inflating and matrix products leave free to run, and a batch at a time to bound memory."""
    for start in trange(0, n_people, n_jobs, desc=title, unit="batch", disable=None, leave=False):
        batch = range(start, min(start + n_jobs, n_people))
        yield from Parallel(n_jobs, backend="threading")(delayed(work)(index) for index in batch)


def _estimate_in_passing(
    person: Person, adjacency: sparse.csr_array, estimates: list[Dimension], quota: int
) -> Iterator[np.ndarray]:
    """The person's runs, with `estimates` filled up to `quota` from them as they go by."""
    for run in person():
        check_run(run, adjacency.shape[0])
        if len(estimates) < quota and (estimate := estimate_dimension(run, adjacency)):
            estimates.append(estimate)
        yield run
        del run


def _choose_number(asked: int | str | None, estimates: list[Dimension], group: Summary) -> int:
    """The number that was given, or the median estimate: always for "auto", and by default if only noise follows."""
    n_locations = int(group.covered.sum())
    strengths = group.components.norm(dim=1)
    n_components = int((strengths > 1e-3 * strengths[0]).sum())
    most = min(n_locations // FEWEST_LOCATIONS, n_components)
    sizes = f"{n_locations} locations with data and {group.n_frames} usable frames"
    if most < 2:
        raise DataError(f"{sizes} cannot carry two networks. Use --features voxels or atlas.")
    if isinstance(asked, int):
        if asked > most:
            raise DataError(f"--n-networks is {asked}, but {sizes} carry at most {most}. Lower it.")
        return asked
    most = min(n_locations // USUAL_LOCATIONS, group.n_frames // 2, most)
    # The higher median, because a network too few costs more than one too many.
    found = statistics.median_high([estimate.n_signals for estimate in estimates] or [DEFAULT_NETWORKS])
    if asked == "auto":
        if not estimates:
            raise DataError(f"--n-networks auto needs longer runs or more locations ({sizes}). Give a number.")
        return max(2, min(found, MOST_AUTO_NETWORKS, most))
    complete = 2 * sum(estimate.is_complete for estimate in estimates) > len(estimates)
    return max(2, min(found if complete else DEFAULT_NETWORKS, DEFAULT_NETWORKS, most))


def _fit_group(
    solve: Solve, group: Summary, n_networks: int, adjacency: sparse.csr_array, options: NetworkOptions, seed: int
) -> np.ndarray:
    """The better of the fits from two starts, without its empty and repeated maps."""

    def refine(weights: np.ndarray) -> np.ndarray:
        for _ in range(N_ROUNDS):
            weights = solve(weights)
            weights[weights < FLOOR] = 0
        return weights

    covered = group.covered
    start = np.zeros((n_networks, len(covered)), np.float32)
    components = group.components[:n_networks].numpy()[:, covered]
    graph = adjacency[covered][:, covered]
    start[:, covered] = cluster_locations(components, graph, seed=seed)
    weights = refine(start)
    if (unmixed := unmix(components, weights[:, covered], graph)) is not None:
        start[:, covered] = unmixed
        other = refine(start)
        if _measure_unexplained(other, group) < CLEARLY_LESS * _measure_unexplained(weights, group):
            weights = other
    if options.prune:
        weights = refine(_prune(weights, group))
    repeated = np.tril(correlate(weights, weights) > DUPLICATE, -1).any(axis=1)
    sound = weights.any(axis=1) & ~repeated
    if sound.sum() < 2 or (not sound.all() and isinstance(options.n_networks, int) and not options.prune):
        raise DataError(
            f"Only {sound.sum()} of {len(weights)} group networks are neither empty nor copies of another. "
            "Lower --n-networks, --sparsity or --smoothness, or add --prune."
        )
    return weights[sound]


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
