"""Group networks from a sample of people."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from tqdm import trange

from bids_decode.errors import DataError
from bids_decode.networks.dimension import Dimension, estimate_dimension, find_group_cliff
from bids_decode.networks.group import GroupFit, Sample
from bids_decode.networks.maps import FEWEST_LOCATIONS, Networks, Person
from bids_decode.networks.solver import solve_maps
from bids_decode.networks.summary import Summary, add_run, check_run, choose_rank, merge, pack, summarise
from bids_decode.settings.networks import NetworkOptions
from bids_decode.stash import Stash

T = TypeVar("T")
DEFAULT_NETWORKS, MOST_AUTO_NETWORKS = 90, 150  # the paper has 90
N_ESTIMATES = 7  # runs on which the number of networks is estimated
USUAL_LOCATIONS = 20  # for each network, where their number is estimated
FEWEST_AT_CLIFF = 0.75  # times the signals of a single run; an earlier cliff only ends the strongest networks
# A run of under SHORT_RUN frames can seem complete though there are up to MOST_AT_CLIFF times as many networks.
SHORT_RUN, MOST_AT_CLIFF = 200, 1.75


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
    """The maps that fit everyone's frames at once, how well they repeat, and the sum of people's own squared maps.

    `n_jobs` people are worked on at a time, by `n_threads` in all; the result is the same for any number. Each
    person's summary is left in one of `stashes`; without those, people are read twice.
    """
    if not people:
        raise DataError("A template needs at least one participant with usable runs.")
    asked = options.n_networks
    rank = choose_template_rank(options)
    read = partial(summarise, n_locations=adjacency.shape[0], rank=rank, device=device)
    solve = partial(solve_maps, adjacency=adjacency, options=options, device=device)
    runs_each = 0 if isinstance(asked, int) else math.ceil(N_ESTIMATES / len(people))
    estimates: list[list[Dimension]] = [[] for _ in people]
    n_runs, everyone = [0] * len(people), range(len(people))
    halves: dict[int, Summary] = {}  # of the people or, if there is only one, of each run
    join = partial(merge, rank=3 * rank // 2, device=device)  # more components, so that weak shared ones can build up

    def watch_runs(index: int) -> Iterator[np.ndarray]:
        """The person's runs, with all else that needs their frames done as they go by."""
        quota = min(runs_each, N_ESTIMATES - index * runs_each)
        for run in people[index]():
            check_run(run, adjacency.shape[0])
            n_runs[index] += 1
            if len(estimates[index]) < quota and (estimate := estimate_dimension(run, adjacency)):
                estimates[index].append(estimate)
            if len(people) == 1:
                _add_halves(halves, run, rank, device)
            yield run
            del run

    def read_first(index: int) -> Summary:
        summary = read(partial(watch_runs, index))
        if stashes:
            stashes[index].save(pack(summary))
        return summary

    def read_again(index: int) -> Summary:
        return read(people[index], stash=stashes[index] if stashes else None)

    if len(people) == 1:
        group = read_first(0)
        samples = [Sample(half, partial(iter, [half])) for half in halves.values()]
    else:
        for index, summary in enumerate(_map_people(read_first, len(people), n_jobs, "Template: reading")):
            halves[index % 2] = join(halves.get(index % 2), summary)
        group = join(halves[0], halves[1])
        samples = [Sample(half, partial(map, read_again, everyone[side::2])) for side, half in halves.items()]
    n_networks = _choose_number(asked, list(chain(*estimates)), group, n_people=len(people), n_runs=sum(n_runs))
    group_fit = GroupFit(adjacency, options, seed, device, n_threads)
    weights, is_unmixed = group_fit.fit(Sample(group, partial(map, read_again, everyone)), n_networks)
    repeatability = group_fit.measure_repeatability(weights, samples, is_unmixed=is_unmixed)

    def fit_own(index: int) -> np.ndarray:
        summary = read_again(index).truncate(choose_rank(n_networks))
        return solve(summary, weights, n_threads=max(1, n_threads // n_jobs))

    coupling = np.zeros_like(weights)
    for own in _map_people(fit_own, len(people), n_jobs, "Template: coupling"):
        coupling += own**2
    return Networks(weights, coupling, len(people), rank, repeatability)


def choose_template_rank(options: NetworkOptions) -> int:
    asked = options.n_networks
    return choose_rank(MOST_AUTO_NETWORKS if asked == "auto" else asked or DEFAULT_NETWORKS)


def _map_people(work: Callable[[int], T], n_people: int, n_jobs: int, title: str) -> Iterator[T]:
    """In threads, which inflating and matrix products leave free to run, and a batch at a time to bound memory."""
    for start in trange(0, n_people, n_jobs, desc=title, unit="batch", disable=None, leave=False):
        batch = range(start, min(start + n_jobs, n_people))
        yield from Parallel(n_jobs, backend="threading")(delayed(work)(index) for index in batch)


def _add_halves(halves: dict[int, Summary], run: np.ndarray, rank: int, device: str) -> None:
    """Add the first half of the run's frames to the first of `halves`, and the rest to the second."""
    for side, frames in enumerate(np.array_split(run, 2)):
        if len(frames) > 1:
            halves[side] = add_run(halves.get(side), frames.copy(), rank, device)


def _choose_number(
    asked: int | str | None, estimates: list[Dimension], group: Summary, *, n_people: int, n_runs: int
) -> int:
    """The number that was given, the median estimate for "auto", or by default as many as the data support."""
    n_locations = int(group.covered.sum())
    most = min(n_locations // FEWEST_LOCATIONS, len(group.spectrum))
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
    return max(2, min(_count_supported(found, estimates, group, n_people, n_runs), DEFAULT_NETWORKS, most))


def _count_supported(found: int, estimates: list[Dimension], group: Summary, n_people: int, n_runs: int) -> int:
    """The networks before a cliff in the sample's spectrum, or else what follows from the `found` in a single run."""
    cliff = find_group_cliff(group.spectrum, fewest=math.ceil(FEWEST_AT_CLIFF * found))
    # People's networks lie in different places, which adds components to a sample's spectrum and none to a run's.
    if n_people > 1 and 2 * sum(estimate.is_complete for estimate in estimates) > len(estimates):
        most = MOST_AT_CLIFF * found if group.n_frames < SHORT_RUN * n_runs else found
        return cliff if cliff and found < cliff <= most else found
    # Without a cliff finer networks are still networks, but the runs together hold no more than their sum.
    return cliff or found * n_runs
