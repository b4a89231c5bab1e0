"""The trials decoder against the usual recipe's best variant, on planted responses and on real studies.

The decoder's constants were set with seed 0, noise from the first 40 people of hcp-wm, and the studies in TUNED.
"""

import numpy as np

from benchmarks.harness import make_parser, show_row
from benchmarks.trials_data import (
    HCP_TASKS,
    REAL,
    RESPONSE,
    cross_validate,
    draw_schedule,
    plant,
    read_design,
    read_real,
)
from benchmarks.trials_peer import score_usual
from bids_decode.evaluation.trials.controls import score_controls
from bids_decode.evaluation.trials.permutation import run_permutations
from bids_decode.evaluation.trials.scores import score_trials

FIVE_REGIONS = tuple(f"hcp-{task}" for task in HCP_TASKS)
TUNED = ("hcp-wm", "haxby", "pyhrf-localizer", *FIVE_REGIONS)
EFFECT = 0.1
DESIGNS = [
    ("ds000001", "balloonanalogrisktask"),
    ("ds000102", "flanker"),
    ("ds000233", "beh"),
    ("ds003465", "Stroop"),
    ("ds003745", "trust"),
    ("ds004636", "stopSignal"),
    ("ds006239", "LocalSem"),
    ("ds002306", "training"),
]


def compare(study):
    probabilities, models = cross_validate(study.runs, study.folds, study.n_conditions, RESPONSE)
    scores, usual = score_trials(study.runs, probabilities), max(score_usual(study).values())
    figures = {"chance": scores.balanced_chance, "usual": usual, "trials": scores.balanced_accuracy}
    return figures | {"gain": scores.balanced_accuracy - usual}, scores, models


def show_mean(name, rows):
    show_row(name, {key: np.mean([row[key] for row in rows]) for key in rows[0]})


def run_planted(seeds, n_people):
    for spacing in (2.5, 4, 10):
        for name, n_runs, runs_each in [(f"{n_people} people", n_people, 1), ("one person, 4 runs", 4, 4)]:
            rows = []
            for rng in (np.random.default_rng([seed, int(spacing), n_runs]) for seed in seeds):
                schedules = [draw_schedule(rng, 4, spacing) for _ in range(n_runs)]
                rows.append(compare(plant(rng, schedules, 4, effect=EFFECT, runs_each=runs_each))[0])
            show_mean(f"planted, {spacing} s apart, {name}", rows)


def run_designs(seeds, quick):
    for number, (dataset, task) in enumerate(DESIGNS[: 1 if quick else None]):
        schedules, n_conditions = read_design(dataset, task)
        schedules = [schedules[index % len(schedules)] for index in range(8)]
        rngs = [np.random.default_rng([seed, number]) for seed in seeds[:2]]
        rows = [compare(plant(rng, schedules, n_conditions, effect=EFFECT, runs_each=2))[0] for rng in rngs]
        show_mean(f"planted, {dataset} {task}", rows)


def run_real(quick):
    rows = {}
    for name in ["haxby", "giga-stopsignal"] if quick else REAL:
        study = read_real(name)
        rows[name], scores, models = compare(study)
        test = run_permutations(study.runs, study.folds, RESPONSE)
        further = {
            "low": scores.interval[0],
            "high": scores.interval[1],
            "auc": scores.auc,
            "delay": np.median([model.config["delay"] for model in models.values()]),
            "p": test.p,
            "least p": 1 / test.n_distinct,
        }
        show_row(name, rows[name] | further | score_controls(study.runs, study.folds, study.n_conditions, RESPONSE))
    show_mean("real, all", list(rows.values()))
    show_mean("real, not used for tuning", [row for name, row in rows.items() if name not in TUNED])


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=["planted", "designs", "real"])
    options = parser.parse_args()
    seeds = [101] if options.quick else [101, 102, 103]
    if options.only in (None, "planted"):
        run_planted(seeds, 6 if options.quick else 24)
    if options.only in (None, "designs"):
        run_designs(seeds, options.quick)
    if options.only in (None, "real"):
        run_real(options.quick)


if __name__ == "__main__":
    main()
