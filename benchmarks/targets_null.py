"""Ratings and traits that the brain does not carry: how often is p < 0.05? All signals are real.

Last come faint planted effects, for the tests' power.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.signal import lfilter

from benchmarks.harness import make_parser, show_row
from benchmarks.targets_data import describe_movie, describe_noise, plant_ratings, read_movie, read_pain
from benchmarks.trials_data import RESPONSE, draw_schedule, make_study, plant
from bids_decode.decoders.trials.design import CANONICAL_LAG
from bids_decode.decoders.trials.folds import list_folds
from bids_decode.evaluation.traits import find_trait_p
from bids_decode.evaluation.trials.permutation import list_estimates
from bids_decode.evaluation.trials.ratings import rank_amounts

N_PERMUTATIONS = 199
STUDIES_EACH = 10  # sets of numbers that are drawn for one set of runs, whose estimates cost the most
read_once = cache(read_pain)


def pain(rng):
    """Eight people with their real responses to heat, which change over a run in the same way in many."""
    runs = read_once("temperature").runs
    people = rng.choice(sorted({run.unit for run in runs}), 8, replace=False)
    return make_study([run for run in runs if run.unit in people], 1)


def noise(n_runs, runs_each):
    """Two conditions that differ strongly."""

    def make(rng):
        schedules = [draw_schedule(rng, 2, 6) for _ in range(n_runs)]
        return plant(rng, schedules, 2, effect=0.3, runs_each=runs_each)

    return make


def independent(rng, runs):
    return [rng.normal(size=len(run.onsets)) for run in runs]


def skewed(rng, runs):
    return [np.exp(own) for own in independent(rng, runs)]


def drifting(rng, runs):
    return [lfilter([1], [1, -0.9], own) for own in independent(rng, runs)]


def fading(rng, runs):
    """All runs share a trend, as with habituation."""
    return [own - 3 * run.onsets / run.times[-1] for own, run in zip(independent(rng, runs), runs, strict=True)]


def one_order(rng, runs):
    order = rng.normal(size=max(len(run.onsets) for run in runs))
    return [order[: len(run.onsets)] for run in runs]


def one_order_with_gaps(rng, runs):
    return [np.where(rng.random(len(own)) < 0.1, np.nan, own) for own in one_order(rng, runs)]


def one_order_roughly(rng, runs):
    """People half agree on their ratings of the same stimuli."""
    return [shared + own for shared, own in zip(one_order(rng, runs), independent(rng, runs), strict=True)]


def levels(rng, runs):
    """Large differences between people, runs and conditions."""
    people = {run.unit: rng.normal() for run in runs}
    offsets = [people[run.unit] + rng.normal() + run.labels for run in runs]
    return [own + 5 * offset for own, offset in zip(independent(rng, runs), offsets, strict=True)]


def as_planted(rng, runs):
    return [run.amounts for run in runs]


DESIGNS = {"pain-heat": pain, "8 people": noise(8, 1), "one person": noise(4, 4), "one run": noise(1, 1)}
NUMBERS = [independent, skewed, drifting, fading, one_order, one_order_with_gaps, one_order_roughly, levels]


def rank_ratings(rng, study, kinds, n_each):
    """For each kind of numbers, `n_each` values of p. A trial without a number is not scored."""
    estimates, found = list(list_estimates(study.runs, RESPONSE, CANONICAL_LAG)), {kind.__name__: [] for kind in kinds}
    for kind in kinds * n_each:
        pairs = list(zip(study.runs, kind(rng, study.runs), strict=True))
        kept = np.concatenate([np.isfinite(own[run.scored]) for run, own in pairs])
        runs = [replace(run, amounts=own).keep_labels(np.isfinite(own)) for run, own in pairs]
        splits, seed = list_folds(runs, study.folds, RESPONSE), rng.integers(2**32)
        test = rank_amounts(runs, [X[kept] for X in estimates], splits, n_permutations=N_PERMUTATIONS, seed=seed)
        found[kind.__name__].append(test.p)
    return found


def draw_people(rng, n_people=40):
    return describe_noise()[rng.choice(80, n_people, replace=False), rng.integers(2)]


def read_off(rng, X):
    """A standardised number that the brain carries: a mixture of its five main components."""
    centred = X - X.mean(axis=0)
    values = np.linalg.eigh(centred @ centred.T)[1][:, -5:] @ rng.normal(size=5)
    return values / values.std()


def unrelated(rng):
    return {"X": draw_people(rng), "trait": rng.normal(size=40)}


def families(rng):
    """A person's two runs stand for twins, who share most of their trait. A third of the families have one child."""
    people, sizes = rng.choice(80, 27, replace=False), np.repeat([1, 2], [9, 18])
    X = np.vstack([describe_noise()[person, :size] for person, size in zip(people, sizes, strict=True)])
    trait = np.repeat(rng.normal(size=len(sizes)), sizes) + 0.3 * rng.normal(size=len(X))
    return {"X": X, "trait": trait, "units": np.repeat(people, sizes)}


def through_sex(rng):
    sex = (read_movie()[0].sex == "M").to_numpy(float)
    return {"X": describe_movie(), "trait": 3 * sex + rng.normal(size=len(sex)), "covariates": sex}


def through_age(rng):
    age = read_off(rng, X := draw_people(rng))
    return {"X": X, "trait": age + 0.5 * rng.normal(size=len(X)), "covariates": age}


def through_site(rng):
    """Sites of unequal size differ in the mean and the spread of both the brain and the trait."""
    X, site = draw_people(rng), np.repeat([0, 1, 2], [20, 12, 8])
    X = (X - X.mean(axis=0)) * rng.uniform(0.8, 1.25, 3)[site, None] + 0.5 * draw_people(rng, 3)[site]
    trait = 1.5 * site + rng.uniform(0.5, 2, 3)[site] * rng.normal(size=len(X))
    return {"X": X, "trait": trait, "covariates": np.eye(3)[site, 1:]}


def carried(rng):
    X = draw_people(rng)
    return {"X": X, "trait": read_off(rng, X) + rng.normal(size=len(X))}


def carried_beside_age(rng):
    study = through_age(rng)
    return study | {"trait": study["trait"] + 0.5 * read_off(rng, study["X"])}


def ignoring(name, make):
    return lambda rng: {key: value for key, value in make(rng).items() if key != name}


# The quantiles at which a trait is cut into groups.
CUTS = {"a number": None, "two groups": [0.5], "20% and 80%": [0.8], "three groups": [0.4, 0.75]}
TRAITS = [unrelated, families, through_sex, through_age, through_site]
APART = {
    "families, not declared": ignoring("units", families),
    "through age, not declared": ignoring("covariates", through_age),
    "planted": carried,
    "planted beside age": carried_beside_age,
}


def rank_trait(rng, make, cuts):
    study = make(rng)
    X, Y = study["X"], study["trait"][:, None]
    if cuts:
        Y = np.eye(len(cuts) + 1)[np.digitize(Y[:, 0], np.quantile(Y, cuts))]
    C = np.column_stack([np.ones(len(X)), study.get("covariates", np.zeros((len(X), 0)))])
    units = list(map(str, study.get("units", range(len(X)))))
    return find_trait_p(X, Y, C, units, n_permutations=N_PERMUTATIONS, seed=rng.integers(2**31))


def summarise(name, found):
    """`found` has lists of p. Returns them all."""
    everything = np.concatenate(list(found.values()))
    rates = {key: np.mean(np.array(own) < 0.05) for key, own in found.items()}
    show_row(f"{name} ({len(everything)})", {"all": np.mean(everything < 0.05)} | (rates if len(rates) > 1 else {}))
    return everything


def run_ratings(rng, n_studies):
    found = {kind.__name__: {name: [] for name in DESIGNS} for kind in NUMBERS}
    for name, make in list(DESIGNS.items()) * -(-n_studies // STUDIES_EACH):
        for kind, own in rank_ratings(rng, make(rng), NUMBERS, min(n_studies, STUDIES_EACH)).items():
            found[kind][name] += own
    summarise("all null ratings", {"": np.concatenate([summarise(kind, own) for kind, own in found.items()])})
    studies = (plant_ratings(rng, 4, effect=0.012) for _ in range(-(-n_studies // 4)))
    summarise("planted rating", {"": [rank_ratings(rng, own, [as_planted], 1)["as_planted"][0] for own in studies]})


def run_traits(rng, n_studies):
    def rank_all(make, n):
        return {name: [rank_trait(rng, make, cuts) for _ in range(n)] for name, cuts in CUTS.items()}

    nulls = [summarise(make.__name__, rank_all(make, n_studies)) for make in TRAITS]
    summarise("all null traits", {"": np.concatenate(nulls)})
    for name, make in APART.items():
        summarise(name, rank_all(make, -(-n_studies // 4)))


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--each", type=int, default=80, help="studies of each kind")
    parser.add_argument("--only", choices=["ratings", "traits"])
    options = parser.parse_args()
    for name, run in {"ratings": run_ratings, "traits": run_traits}.items():
        if options.only in (None, name):
            run(np.random.default_rng(options.seed), 1 if options.quick else options.each)


if __name__ == "__main__":
    main()
