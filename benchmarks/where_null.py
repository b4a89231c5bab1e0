"""How often maps and regions find something in real data with random labels, and with planted effects."""

import os
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.harness import make_parser, show_row
from benchmarks.where_data import leave_runs_out, permute_within_runs, read_objects, read_working_memory
from bids_decode.evaluation.group import ALPHA, flip_signs
from bids_decode.evaluation.patterns import measure_pattern, patterns_across, patterns_within
from bids_decode.evaluation.searchlight import searchlight
from bids_decode.spaces.spheres import find_spheres

GROUP_SIZES = (8, 20, 40)
REGION_SIZES = (1, 3, 10, 30, 100, 300, 1000, 3000)


def draw_labels(shares, runs, n_permutations, rng):
    """Random conditions in the given proportions, and their permutations. None has to do with the real task."""
    labels = np.resize(np.repeat(np.arange(len(shares)), shares), len(runs))
    return permute_within_runs(labels, runs, 1 + n_permutations, rng)[1:]


def check_one_person(trials, space, n_studies, rng):
    """The planted pattern fills one sphere and the region of 100 voxels. `effect` is in SDs of each voxel's noise."""
    nearest = np.argsort(np.linalg.norm(np.argwhere(space.mask) - np.argwhere(space.mask).mean(axis=0), axis=1))
    keep = np.isin(np.arange(space.n_locations), nearest[: sum(REGION_SIZES)])
    X, spheres = trials.X[:, keep], find_spheres(space.restrict(keep), 8, {})[::20]
    regions = sparse.csr_array(np.repeat(np.eye(len(REGION_SIZES), dtype=bool), REGION_SIZES, axis=1))
    planted = np.union1d(spheres[[spheres.shape[0] // 2]].indices, regions[[REGION_SIZES.index(100)]].indices)
    for effect, n in (0.0, n_studies), (0.5, n_studies // 10):
        found = []
        for _ in range(n):
            labels, values = draw_labels((2, 3, 4), trials.runs, 99, rng), X.copy()
            values[:, planted] += effect * X[:, planted].std(axis=0) * rng.normal(size=(3, len(planted)))[labels[0]]
            tests = [searchlight(values, labels, trials.splits, sets, device="cpu") for sets in (spheres, regions)]
            tests.append(patterns_within(values, labels, trials.runs, n_conditions=3))
            found.append([np.nanmin(test.p_fwe) <= ALPHA for test in tests])
        shares = dict(zip(("spheres", "regions", "patterns"), np.mean(found, axis=0), strict=True))
        show_row(f"one person, effect {effect}, {n} studies", shares)


def check_groups(name, pool, n_studies, rng):
    """`pool` is (n_people, n_labellings, n_sets) scores. Each study draws its people, and a labelling for each."""
    shares = {}
    for size in GROUP_SIZES:
        found = []
        for seed in range(n_studies):
            scores = pool[rng.choice(len(pool), size, replace=False), rng.integers(pool.shape[1], size=size)]
            found.append(flip_signs(scores, n_permutations=499, seed=seed).p_fwe.min() <= ALPHA)
        shares[f"{size} people"] = np.mean(found)
    skew = np.mean((pool - pool.mean()) ** 3) / pool.std() ** 3
    show_row(name, shares | {"mean score": pool.mean(), "skew": skew})


def score_labellings(X, runs, shares, sets, n_labellings, rng):
    labels = draw_labels(shares, runs, n_labellings - 1, rng)
    return [searchlight(X, row[None], leave_runs_out(runs), sets, device="cpu").score for row in labels]


def check_planted_groups(trials, spheres, n_studies, rng):
    """Twelve people, each with a pattern of their own in the first sphere, a quarter as large as the noise."""
    X, planted, found = trials.X[:, spheres.indices], np.arange(spheres.indptr[1]), []
    sets = sparse.csr_array((spheres.data, np.arange(spheres.nnz), spheres.indptr))
    for seed in range(n_studies):
        scores = []
        for _ in range(12):
            labels, values = draw_labels((1, 1), trials.runs, 0, rng), X.copy()
            values[:, planted] += 0.25 * X[:, planted].std(axis=0) * rng.normal(size=(2, len(planted)))[labels[0]]
            scores.append(searchlight(values, labels, trials.splits, sets, device="cpu").score)
        found.append(flip_signs(scores, n_permutations=499, seed=seed).p_fwe[0] <= ALPHA)
    show_row(f"group spheres, effect 0.25, {n_studies} studies", {"12 people": np.mean(found)})


def check_group_patterns(people, n_studies, rng):
    """The planted effect is in one parcel of one condition, and half as large as the noise."""
    for effect in 0.0, 0.5:
        shares = {}
        for size in GROUP_SIZES:
            found = []
            for seed in range(n_studies):
                patterns = []
                for index in rng.choice(len(people), size, replace=False):
                    X, runs = people[index].X.copy(), people[index].runs
                    labels = draw_labels((1, 1, 1, 1), runs, 0, rng)[0]
                    X[labels == 0, 0] += effect * X[:, 0].std()
                    patterns.append(measure_pattern(X, labels, runs, n_conditions=4))
                found.append(patterns_across(patterns, n_permutations=499, seed=seed).p_fwe.min() <= ALPHA)
            shares[f"{size} people"] = np.mean(found)
        show_row(f"group patterns, hcp-wm, effect {effect}", shares)


def main():
    quick = make_parser(__doc__).parse_args().quick
    data, rng = Path(os.environ["BIDS_DECODE_DATA"]), np.random.default_rng(0)
    n_studies, n_labellings = (10, 2) if quick else (500, 20)
    (trials, space), people = read_objects(data), read_working_memory(data)

    parcels = {
        "100 single parcels": sparse.eye_array(100, format="csr"),
        "10 regions": sparse.csr_array(np.repeat(np.eye(10), 10, axis=1)),
    }
    spheres = find_spheres(space, 8, {})[::100]
    for shares in (1, 1), (1, 3), (1, 1, 1, 1):
        for name, sets in parcels.items():
            pool = np.array([score_labellings(one.X, one.runs, shares, sets, n_labellings, rng) for one in people])
            check_groups(f"group, hcp-wm, {name}, {shares}", pool, n_studies, rng)
        pool = np.array(score_labellings(trials.X, trials.runs, shares, spheres, 20 * n_labellings, rng))
        check_groups(f"group, decnef-objects, spheres, {shares}", pool[:, None], n_studies, rng)
    check_planted_groups(trials, spheres[spheres.sum(axis=1) > 60], max(1, n_studies // 25), rng)
    check_group_patterns(people, n_studies, rng)
    check_one_person(trials, space, n_studies, np.random.default_rng(0))


if __name__ == "__main__":
    main()
