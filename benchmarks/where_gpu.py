"""The searchlight on the CPU and on a GPU, in wall seconds with the transfers, on a simulated 2 mm brain."""

import time

import numpy as np
import torch

from benchmarks.harness import make_parser, show
from benchmarks.where_data import leave_runs_out
from benchmarks.where_searchlight import RADIUS_MM, simulate_fine_brain
from bids_decode.evaluation.searchlight import searchlight
from bids_decode.spaces.spheres import find_spheres

CPU_EVERY = 100  # the CPU decodes one sphere in so many, and its time is scaled up


def compare(X, labels, splits, spheres, device):
    start = time.perf_counter()
    on_cpu = searchlight(X, labels, splits, spheres[::CPU_EVERY], device="cpu")
    middle = time.perf_counter()
    on_gpu = searchlight(X, labels, splits, spheres, device=device)
    return {
        "Permutations": len(labels) - 1,
        "CPU, extrapolated s": CPU_EVERY * (middle - start),
        "GPU s": time.perf_counter() - middle,
        "Largest difference in accuracy": np.abs(on_gpu.score[::CPU_EVERY] - on_cpu.score).max(),
    }


def main():
    quick = make_parser(__doc__).parse_args().quick
    device = "cuda" if torch.cuda.is_available() else "cpu"
    space, X, labels, runs = simulate_fine_brain(5 if quick else 100)
    spheres, splits = find_spheres(space, RADIUS_MM, {})[:: 1000 if quick else 1], leave_runs_out(runs)
    searchlight(X, labels[:1], splits, spheres[:10], device=device)  # loads the device's libraries
    show(
        f"{spheres.shape[0]:,} spheres and {len(X)} trials, {torch.get_num_threads()} CPU threads",
        [compare(X, rows, splits, spheres, device) for rows in (labels[:1], labels)],
    )


if __name__ == "__main__":
    main()
