"""The searchlight beside nilearn's on real data, its cost on a simulated 2 mm brain, and the stability of patterns."""

import os
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn.decoding import SearchLight
from sklearn.model_selection import LeaveOneGroupOut

from benchmarks.harness import isolated, make_parser, show_row, timed
from benchmarks.where_data import leave_runs_out, permute_within_runs, read_objects, read_working_memory
from bids_decode.evaluation.patterns import measure_pattern, patterns_across, patterns_within
from bids_decode.evaluation.searchlight import count_affordable_permutations, searchlight
from bids_decode.spaces.spheres import find_spheres
from bids_decode.spaces.volume import VolumeSpace

RADIUS_MM = 8


def fit_nilearn(trials, space, centres):
    """Its balanced accuracy at some centres, and the CPU seconds."""
    chosen = np.isin(np.arange(space.n_locations), centres)
    mask, process_mask = (nib.Nifti1Image(m.astype("u1"), space.affine) for m in (space.mask, space.unmask(chosen)))
    peer = SearchLight(mask, process_mask, radius=RADIUS_MM, scoring="balanced_accuracy", cv=LeaveOneGroupOut())
    with warnings.catch_warnings(action="ignore"):
        _, seconds = timed(peer.fit, space.to_image(trials.X), trials.labels, groups=trials.runs)
    return peer.scores_[space.unmask(chosen)], seconds


def compare_with_nilearn(trials, space, n_sampled, rng):
    """nilearn's time is extrapolated from a random sample of spheres, with its set-up counted once."""
    spheres, finding = timed(find_spheres, space, RADIUS_MM, {})
    ours, decoding = timed(searchlight, trials.X, trials.labels[None], trials.splits, spheres, device="cpu")
    centres = np.sort(rng.choice(space.n_locations, n_sampled, replace=False))
    _, set_up = fit_nilearn(trials, space, centres[:1])
    theirs, sampled = fit_nilearn(trials, space, centres)
    whole = set_up + (sampled - set_up) * (space.n_locations - 1) / (n_sampled - 1)
    accuracy = ours.score[centres] + ours.chance
    show_row(
        "decnef-objects, CPU s", {"ours": finding + decoding, "nilearn": whole, "ratio": whole / (finding + decoding)}
    )
    figures = {"ours": accuracy.mean(), "nilearn": theirs.mean(), "r": np.corrcoef(accuracy, theirs)[0, 1]}
    show_row("decnef-objects, balanced accuracy", figures)

    n_permutations = count_affordable_permutations(space.n_locations, 3, trials.splits, seconds=n_sampled / 20)
    labels = permute_within_runs(trials.labels, trials.runs, n_permutations, rng)
    _, permuting = timed(searchlight, trials.X, labels, trials.splits, spheres, device="cpu")
    figures = {"promised s": n_sampled / 20, "CPU s": permuting - decoding}
    show_row(f"decnef-objects, {n_permutations} permutations", figures)


def simulate_fine_brain(n_permutations):
    """An ellipsoid of 230,000 voxels with 300 trials of four conditions in five runs: space, X, labels and runs."""
    rng = np.random.default_rng(0)
    grid = np.ogrid[-45:46, -54:55, -45:46]
    mask = sum((axis / size) ** 2 for axis, size in zip(grid, (35, 45, 35), strict=True)) <= 1
    space, runs = VolumeSpace(mask, np.diag([2.0, 2, 2, 1])), np.arange(300) // 60
    X = rng.standard_normal((len(runs), space.n_locations), np.float32)
    return space, X, permute_within_runs(np.arange(len(runs)) % 4, runs, n_permutations, rng), runs


def time_fine_brain(every):
    """Only some spheres are decoded."""
    space, X, labels, runs = simulate_fine_brain(1000 // every)
    spheres, finding = timed(find_spheres, space, RADIUS_MM, {})
    _, decoding = timed(searchlight, X, labels[:1], leave_runs_out(runs), spheres[::every], device="cpu")
    _, testing = timed(patterns_within, X, labels, runs, n_conditions=4)
    return {
        "spheres s": finding,
        "searchlight s": decoding * every,
        f"patterns, {len(labels) - 1} permutations s": testing,
    }


def check_agreement(people, trials):
    patterns = [measure_pattern(one.X, one.labels, one.runs, n_conditions=8) for one in people]
    loads = [np.char.startswith(one.conditions, "2bk").astype(int) for one in people]
    by_load = [measure_pattern(one.X, load, one.runs, n_conditions=2) for one, load in zip(people, loads, strict=True)]
    figures = {
        "hcp-wm": patterns_across(patterns, n_permutations=0, seed=0).agreement,
        "hcp-wm by load": patterns_across(by_load, n_permutations=0, seed=0).agreement,
        "decnef-objects": patterns_within(trials.X, trials.labels[None], trials.runs, n_conditions=3).agreement,
    }
    show_row("patterns, r between halves", figures)


def main():
    quick = make_parser(__doc__).parse_args().quick
    data = Path(os.environ["BIDS_DECODE_DATA"])
    trials, space = read_objects(data)
    check_agreement(read_working_memory(data), trials)
    compare_with_nilearn(trials, space, 20 if quick else 500, np.random.default_rng(0))
    figures, peak = isolated(time_fine_brain, 200 if quick else 10)
    show_row("simulated 2 mm brain", figures | {"peak GB": peak})


if __name__ == "__main__":
    main()
