"""The default number of networks from short runs, and how well right and wrong templates repeat between halves."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import make_parser, print_table
from benchmarks.networks_data import Cohort, make_sphere, make_volume
from benchmarks.networks_recovery import build
from bids_decode.networks.maps import MIN_REPEATABILITY

NO_SIGNAL = 1e3  # SDs of noise


def main() -> None:
    quick = make_parser(__doc__).parse_args().quick
    base, samples = Cohort(make_sphere(2000), 10, 100, seed=8), (3,) if quick else (1, 3, 10)
    volume = replace(base, anatomy=make_volume((16, 18, 16)))
    cases = {
        "compact": base,
        "volume": volume,
        "varied anatomy (1 SD)": replace(base, variation=1.0),
        "wide (0.7)": replace(base, width=0.7),
        "low signal (noise 3)": replace(base, noise=3.0),
        "smooth noise": replace(base, blur=2),
    }
    print_table(
        "Networks by default, of 10 planted, with 100 frames a person",
        ["Case", *(f"Sample of {n}" for n in samples)],
        [[name, *(len(build(own, n, n_networks=None).weights) for n in samples)] for name, own in cases.items()],
    )
    templates = {
        "right": (base, 8, 10),
        "right, from one person": (base, 1, 10),
        "right, in a volume": (volume, 8, 10),
        "right, low signal": (cases["low signal (noise 3)"], 8, 10),
        "right, varied anatomy": (cases["varied anatomy (1 SD)"], 8, 10),
        "twice too many": (base, 8, 20),
        "four times too many": (base, 8, 40),
        "white noise alone": (replace(base, noise=NO_SIGNAL), 8, 10),
        "smooth noise alone": (replace(base, noise=NO_SIGNAL, blur=6), 8, 10),
        "smooth noise alone, in a volume": (replace(volume, noise=NO_SIGNAL, blur=2), 8, 10),
    }
    rows = []
    for name, (cohort, n_people, n_networks) in templates.items():
        r = build(replace(cohort, n_frames=200), n_people, n_networks=n_networks).repeatability
        rows.append([name, float(np.median(r)), f"{np.sum(r < MIN_REPEATABILITY)}/{len(r)}"])
    print_table("Repeatability, with 200 frames a person", ["Template", "Median r", "Flagged"], rows)


if __name__ == "__main__":
    main()
