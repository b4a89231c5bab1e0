"""Recovery of planted networks from a fitted template, its stability, and frozen against joint fits."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import make_parser, print_table, timed
from benchmarks.networks_data import Cohort, MemoryStash, agree, make_sphere, make_volume
from bids_decode.networks.joint import fit_jointly
from bids_decode.networks.maps import Networks
from bids_decode.networks.personal import fit_person
from bids_decode.networks.quality import correlate, match
from bids_decode.networks.template import fit_template
from bids_decode.settings.networks import NetworkOptions


def build(cohort: Cohort, n_people: int, *, first: int = 0, seed: int = 0, **settings) -> Networks:
    options = NetworkOptions(**{"n_networks": cohort.n_networks, **settings})
    return fit_template(cohort.people(n_people, first=first), cohort.adjacency, options, seed=seed, device="cpu")


def fit_each(people, template: Networks, adjacency) -> list:
    return [fit_person(person, template, adjacency, NetworkOptions(), device="cpu") for person in people]


def recover(cohort: Cohort, n_people: int) -> list:
    """Scored on four people outside the template's sample, all paired with the truth in the template's order."""
    template, other = build(cohort, n_people), build(cohort, n_people, first=50)
    order, people = match(template.weights, cohort.population), cohort.people(4, first=100)
    fits = fit_each(people, template, cohort.adjacency)
    truths = [cohort.plant(person.number) for person in people]
    matches = np.array([correlate(fit.weights[order], t) for (fit, _), t in zip(fits, truths, strict=True)])
    own = matches.diagonal(axis1=1, axis2=2)
    ideal = fit_each(people, Networks(cohort.population), cohort.adjacency)
    return [
        float(np.mean([agree(template.weights[order], truth) for truth in truths])),
        float(own.mean()),
        float(own.mean(axis=1).min()),
        f"{np.sum(own < matches.max(axis=2))}/{own.size}",
        sum(int(np.sum(quality.flag != "ok")) for _, quality in fits),
        agree(other.weights[match(other.weights, template.weights)], template.weights),
        float(np.mean([agree(fit.weights, truth) for (fit, _), truth in zip(ideal, truths, strict=True)])),
    ]


def compare_modes(cohort: Cohort, n_sample: int, n_people: int) -> list[list]:
    template, people = build(cohort, n_sample), cohort.people(n_people)
    order, bare = match(template.weights, cohort.population), replace(template, coupling=None, n_people=0)
    jointly = fit_jointly(
        people, template, cohort.adjacency, NetworkOptions(), stashes=[MemoryStash() for _ in people], device="cpu"
    )
    modes = {
        "joint": timed(list, jointly),
        "frozen table": timed(fit_each, people, template, cohort.adjacency),
        "no table": timed(fit_each, people, bare, cohort.adjacency),
    }
    rows = []
    for name, (fits, seconds) in modes.items():
        recovery = [agree(fit.weights[order], cohort.plant(i)) for i, (fit, _) in enumerate(fits)]
        same = [agree(a.weights, b.weights) for (a, _), (b, _) in zip(fits, modes["joint"][0], strict=True)]
        rows.append([cohort.noise, name, float(np.mean(recovery)), f"{min(same):.4f}", f"{seconds:.1f}"])
    return rows


def main() -> None:
    quick = make_parser(__doc__).parse_args().quick
    n_people = 3 if quick else 10
    base = Cohort(make_sphere(1500), 6, 200, seed=8) if quick else Cohort(make_sphere(8000), 20, 600, seed=8)
    cases = {
        "compact": base,
        "volume": replace(base, anatomy=make_volume((14, 16, 14) if quick else (26, 30, 24))),
        "varied anatomy (1 SD)": replace(base, variation=1.0),
        "wide (0.7)": replace(base, width=0.7),
        "very wide (1.0)": replace(base, width=1.0),
        "low signal (noise 3)": replace(base, noise=3.0),
        "very low signal (noise 6)": replace(base, noise=6.0),
        "wide and low signal": replace(base, width=0.7, noise=3.0),
        "smooth noise": replace(base, blur=2),
        "short (150 frames)": replace(base, n_frames=150),
    }
    print_table(
        f"Simulated: {base.n_networks} networks, {base.n_frames} frames, templates from {n_people} people",
        [
            "Case",
            "Group r",
            "Personal r",
            "Worst person",
            "Out of order",
            "Flagged",
            "Two samples agree",
            "Personal r, planted template",
        ],
        [[name, *recover(cohort, n_people)] for name, cohort in cases.items()],
    )
    print_table(
        f"Coupling, with {2 * n_people} people and a template from {n_people // 2} of them",
        ["Noise", "Mode", "Personal r", "Lowest r with joint", "CPU s"],
        [row for sd in (1.0, 6.0) for row in compare_modes(replace(base, noise=sd), n_people // 2, 2 * n_people)],
    )
    rules = [{"n_networks": None}, {"n_networks": "auto"}, {"n_networks": 2 * base.n_networks, "prune": True}]
    print_table(
        f"Networks found, of {base.n_networks} planted",
        ["Case", "default", "auto", "twice too many, pruned"],
        [
            [name, *(len(build(cases[name], 3, **rule).weights) for rule in rules)]
            for name in ("compact", "wide (0.7)", "low signal (noise 3)", "smooth noise")
        ],
    )


if __name__ == "__main__":
    main()
