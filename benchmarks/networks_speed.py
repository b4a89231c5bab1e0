"""Time, memory, objective and recovery beside pNet, on simulated data. Run it with one thread.

pNet in float32 runs to its end, which takes about ten minutes. Its default, float64, is extrapolated
from its first iterations, and so is its group fit.
"""

import numpy as np
from scipy import linalg, optimize

from benchmarks import pnet_peer
from benchmarks.harness import isolated, make_parser, print_table, timed
from benchmarks.networks_data import Cohort, MemoryStash, SimulatedPerson, agree, make_sphere, make_volume
from bids_decode.networks.graph import count_neighbours, normalise
from bids_decode.networks.maps import FLOOR, Networks, scale_to_peak
from bids_decode.networks.personal import fit_person
from bids_decode.networks.quality import match
from bids_decode.settings.networks import NetworkOptions

Size = tuple[int, int, int]  # vertices, networks, frames
N_SAMPLE = 10
NEWCOMER = 99


def make_cohort(size: Size) -> Cohort:
    return Cohort(make_sphere(size[0]), *size[1:])


def average_planted(cohort: Cohort) -> Networks:
    """A template that neither program made: the mean of other people's planted maps."""
    mean = scale_to_peak(sum(cohort.plant(person) for person in range(N_SAMPLE)))
    coupling = sum(cohort.plant(person) ** 2 for person in range(N_SAMPLE))
    return Networks(mean * (mean >= FLOOR), coupling, N_SAMPLE)


def run_ours(cohort: Cohort, template: Networks, fit_baseline: bool = False) -> tuple[np.ndarray, float]:
    person, options = SimulatedPerson(cohort, NEWCOMER), NetworkOptions(fit_baseline=fit_baseline)
    (networks, _), seconds = timed(fit_person, person, template, cohort.adjacency, options, device="cpu")
    return networks.weights, seconds - person.seconds


def run_pnet(size: Size, precision: str, n_iterations: int) -> pnet_peer.Fit:
    cohort = make_cohort(size)
    data = cohort.rest(NEWCOMER), average_planted(cohort).weights, cohort.adjacency
    return pnet_peer.fit_person(*data, precision=precision, n_iterations=n_iterations)


def measure_pnet(size: Size, precision: str, n_iterations: int) -> tuple[pnet_peer.Fit, float]:
    return isolated(run_pnet, size, precision, n_iterations)


def score(run: np.ndarray, weights: np.ndarray, adjacency) -> tuple[float, float]:
    """pNet's objective with the best U >= 0, and the same with a free baseline for each location."""
    data, maps = (run - run.min(axis=0)) / np.ptp(run, axis=0).astype(float), weights.astype(float)
    n_frames, n_networks = len(data), len(maps)
    a_s, a_l = (
        round(2 * n_frames / n_networks),
        round(30 * n_frames / n_networks / count_neighbours(adjacency)),
    )
    penalty = a_s * (maps.sum(axis=1) / np.linalg.norm(maps, axis=1)).sum()
    penalty += a_l * np.sum(maps * (maps - maps @ normalise(adjacency)))
    basis, factor = linalg.qr(maps.T, mode="economic")
    inside = data @ basis
    misfit = np.vdot(data, data) - np.vdot(inside, inside)
    bounded = misfit + sum(optimize.nnls(factor, frame)[1] ** 2 for frame in inside)
    baseline = n_frames * (np.sum(data.mean(axis=0) ** 2) - np.sum(inside.mean(axis=0) ** 2))
    return bounded + penalty, misfit - baseline + penalty


def compare_people(size: Size, cache) -> None:
    cohort, full = make_cohort(size), pnet_peer.PERSONAL_ITERATIONS
    single, single_peak = cache.cache(measure_pnet)(size, "single", full)
    double, double_peak = cache.cache(measure_pnet)(size, "double", 6)
    template, run, truth = average_planted(cohort), cohort.rest(NEWCOMER), cohort.plant(NEWCOMER)
    reference = np.array(score(run, single.weights, cohort.adjacency))
    slow, fast = double.extrapolate(len(single.stamps)), single.stamps[-1]

    def describe(name: str, weights: np.ndarray | None, seconds: float, peak: float) -> list:
        costs = [name, f"{seconds:.1f}", f"{slow / seconds:.0f}", f"{fast / seconds:.1f}", f"{peak:.2f}"]
        if weights is None:
            return [*costs, "", "", ""]
        changes = score(run, weights, cohort.adjacency) / reference - 1
        return [*costs, *(f"{change:+.2%}" for change in changes), agree(weights, truth)]

    rows = [
        describe("pNet, defaults (extrapolated from 6 iterations)", None, slow, double_peak),
        describe(f"pNet, float32 ({len(single.stamps)} iterations)", single.weights, fast, single_peak),
    ]
    for name, fit_baseline in [("ours, --fit-baseline", True), ("ours, default", False)]:
        (weights, seconds), peak = isolated(run_ours, cohort, template, fit_baseline)
        rows.append(describe(name, weights, seconds, peak))
    start = agree(template.weights, truth)
    print_table(
        "One simulated person: {} vertices, {} networks, {} frames. ".format(*size)
        + f"The template alone has r {start:.3f}.",
        ["Fit", "CPU s", "x defaults", "x float32", "GB", "pNet's objective", "Free baseline", "Recovery r"],
        rows,
    )


def run_template(cohort: Cohort, n_people: int) -> tuple[Networks, float]:
    """The template and its CPU seconds, less those of simulating the runs."""
    from bids_decode.networks.template import fit_template  # a personal fit never loads scikit-learn

    people, options = cohort.people(n_people), NetworkOptions(n_networks=cohort.n_networks)
    stashes = [MemoryStash() for _ in people]
    template, seconds = timed(fit_template, people, cohort.adjacency, options, seed=0, device="cpu", stashes=stashes)
    return template, seconds - sum(person.seconds for person in people)


def run_pnet_group(size: Size, n_people: int) -> pnet_peer.Fit:
    cohort = make_cohort(size)
    runs = [cohort.rest(person) for person in range(n_people)]
    return pnet_peer.fit_group(runs, cohort.n_networks, cohort.adjacency, n_iterations=12)


def compare_groups(size: Size, n_people: int, cache) -> None:
    cohort = make_cohort(size)
    slow = cache.cache(run_pnet_group)(size, n_people).extrapolate(pnet_peer.GROUP_ITERATIONS)
    template, seconds = run_template(cohort, n_people)
    recovery = agree(template.weights[match(template.weights, cohort.population)], cohort.population)
    print_table(
        "A template from {} simulated people: {} vertices, {} networks, {} frames each.".format(n_people, *size),
        ["Fit", "CPU s", "x pNet", "Recovery r"],
        [
            ["pNet, one of its 50 fits (extrapolated from 12 iterations)", f"{slow:.0f}", 1, ""],
            ["ours, with the coupling table", f"{seconds:.1f}", f"{slow / seconds:.0f}", recovery],
        ],
    )


def measure_volume(shape: tuple[int, int, int], n_networks: int, n_frames: int, n_people: int) -> None:
    cohort = Cohort(make_volume(shape), n_networks, n_frames)
    (template, group_seconds), group_peak = isolated(run_template, cohort, n_people)
    (weights, seconds), peak = isolated(run_ours, cohort, template)
    order = match(template.weights, cohort.population)
    recovery = (
        agree(template.weights[order], cohort.population),
        agree(weights[order], cohort.plant(NEWCOMER)),
    )
    print_table(
        f"A simulated volume: {weights.shape[1]} voxels, {n_networks} networks, {n_frames} frames a person.",
        ["Fit", "CPU s", "GB", "Recovery r"],
        [
            [f"template from {n_people} people", f"{group_seconds:.0f}", f"{group_peak:.2f}", recovery[0]],
            ["one new person", f"{seconds:.0f}", f"{peak:.2f}", recovery[1]],
        ],
    )


def main() -> None:
    parser = make_parser(__doc__, peer=True)
    parser.add_argument("--only", choices=["person", "group", "volume"])
    arguments = parser.parse_args()
    small = (2000, 8, 150) if arguments.quick else None
    if arguments.only in (None, "person"):
        compare_people(small or (59_412, 90, 1200), arguments.cache)
    if arguments.only in (None, "group"):
        compare_groups(small or (20_000, 17, 400), 5, arguments.cache)
    if arguments.only in (None, "volume"):
        measure_volume(*(((20, 24, 20), 8, 150, 2) if arguments.quick else ((76, 92, 73), 90, 600, 3)))


if __name__ == "__main__":
    main()
