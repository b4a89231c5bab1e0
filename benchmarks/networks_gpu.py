"""One person's fit on the CPU and on a GPU, in wall seconds with the transfers, on simulated data."""

import time

import numpy as np
import torch

from benchmarks.harness import make_parser, print_table
from benchmarks.networks_data import VOLUME, Cohort, agree, make_sphere, make_volume
from bids_decode.networks.maps import Networks
from bids_decode.networks.personal import fit_person
from bids_decode.settings.networks import NetworkOptions


def compare(cohort: Cohort, devices: list[str]) -> list[list]:
    population, truth, run = cohort.population, cohort.plant(0), cohort.rest(0)
    template = Networks(population, population**2, 1)
    rows, reference = [], None
    for device in devices:
        runs, start = [run.copy()], time.perf_counter()
        weights = fit_person(runs.copy, template, cohort.adjacency, NetworkOptions(), device=device)[0].weights
        seconds = time.perf_counter() - start
        reference = weights if reference is None else reference
        difference = f"{np.abs(weights - reference).max():.0e}"
        rows.append([f"{run.shape[1]} x {len(run)}", device, f"{seconds:.2f}", agree(weights, truth), difference])
    return rows


def main() -> None:
    quick = make_parser(__doc__).parse_args().quick
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    rows = compare(Cohort(make_sphere(2000), 8, 150), devices)  # also loads each device's libraries
    if not quick:
        rows = compare(Cohort(make_sphere(59_412), 90, 1200), devices)
        rows += compare(Cohort(make_volume(VOLUME), 90, 600), devices)
    card = torch.cuda.get_device_name() if "cuda" in devices else "no GPU"
    print_table(
        f"{card}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}",
        ["Locations x frames", "Device", "Wall s", "Recovery r", "Largest difference from the CPU"],
        rows,
    )


if __name__ == "__main__":
    main()
