"""Studies whose conditions are identical: how often is p < 0.05, and is the accuracy at chance?

All have real noise and a response that all trials share. Last come faint true differences, to compare the test's
sensitivity with the decoder's.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.harness import make_parser, show_row
from benchmarks.trials_data import (
    RESPONSE,
    cross_validate,
    draw_schedule,
    make_run,
    make_study,
    plant,
    read_design,
    read_real,
)
from bids_decode.evaluation.trials.permutation import run_permutations
from bids_decode.evaluation.trials.scores import score_trials

N_PERMUTATIONS = 199
COMMON = 0.3
read_once = cache(read_real)


def events(rng):
    return draw_schedule(rng, 3, rng.choice([3, 5, 10]))


def blocks(rng):
    return draw_schedule(rng, 2, 22, (14,), jitter=0.1)


def unequal_events(rng):
    return draw_schedule(rng, 2, 7, (1, 3), jitter=0.3)


def unequal_blocks(rng):
    return draw_schedule(rng, 2, 26, (10, 20), jitter=0.1)


def rare(rng):
    onsets, durations, _ = draw_schedule(rng, 3, 4)
    return onsets, durations, rng.choice(3, len(onsets), p=[0.75, 0.18, 0.07])


def streaks(rng):
    onsets, durations, _ = draw_schedule(rng, 2, 3)
    return onsets, durations, rng.permutation(np.arange(12) % 2)[np.arange(len(onsets)) // 8]


def planted(schedule, n_runs, runs_each=1, *, shared=False, effect=0):
    """The common response grows with duration not at all, as its root, or in proportion."""

    def make(rng):
        schedules = [schedule(rng)] * n_runs if shared else [schedule(rng) for _ in range(n_runs)]
        n_conditions, power = 1 + max(own[2].max() for own in schedules), rng.choice([0, 0.5, 1])
        return plant(rng, schedules, n_conditions, effect=effect, common=COMMON, runs_each=runs_each, power=power)

    return make


def real_design(rng):
    names = [("ds000102", "flanker"), ("ds003465", "Stroop"), ("ds001497", "LTM"), ("ds004636", "stopSignal")]
    schedules, n_conditions = read_design(*names[rng.integers(len(names))])
    return plant(rng, schedules[:4], n_conditions, effect=0, common=COMMON, runs_each=min(len(schedules), 4) // 2)


def voxels(rng):
    """Invented trials on 3,000 voxels of two of decnef-objects' runs."""
    runs = read_once("decnef-objects").runs
    kept = rng.choice(runs[0].values.shape[1], 3000, replace=False)
    return make_study([make_run(run.values[:, kept], run.tr, *events(rng), run.unit) for run in runs[:2]], 3)


def position(rng):
    """One invented order on hcp-wm's LR runs. Their real responses come at the same times in everyone."""
    runs, schedule = read_once("hcp-wm").runs[::2], events(rng)
    runs = [runs[index] for index in rng.choice(len(runs), 8, replace=False)]
    return make_study([replace(run, onsets=schedule[0], durations=schedule[1], labels=schedule[2]) for run in runs], 3)


KINDS = {
    "events, one run": planted(events, 1),
    "events, one person": planted(events, 4, 4),
    "events, 8 people": planted(events, 8),
    "blocks, one run": planted(blocks, 1),
    "blocks, one person": planted(blocks, 4, 4),
    "blocks, 8 people": planted(blocks, 8),
    "shared order, events": planted(events, 8, shared=True),
    "shared order, blocks": planted(blocks, 8, shared=True),
    "unequal events, one run": planted(unequal_events, 1),
    "unequal events, one person": planted(unequal_events, 4, 4),
    "unequal events, 8 people": planted(unequal_events, 8),
    "unequal blocks, 8 people": planted(unequal_blocks, 8),
    "rare conditions": planted(rare, 4, 4),
    "streaks": planted(streaks, 4, 4),
    "real designs": real_design,
    "voxels": voxels,
}
# Position is decodable here, and is no difference between conditions: only p should be at its nominal rate.
APART = {
    "shared order with real position effects": position,
    "faint differences, one person": planted(events, 4, 4, effect=0.025),
    "faint differences, 8 people": planted(events, 8, effect=0.025),
}


def measure(study, seed):
    scores = score_trials(study.runs, cross_validate(study.runs, study.folds, study.n_conditions, RESPONSE)[0])
    test = run_permutations(study.runs, study.folds, RESPONSE, n_permutations=N_PERMUTATIONS, seed=seed)
    return {
        "p < 0.05": test.p < 0.05,
        "mean p": test.p,
        "accuracy less chance": scores.balanced_accuracy - scores.balanced_chance,
        "interval above chance": scores.interval[0] > scores.balanced_chance,
        "interval below chance": scores.interval[1] < scores.balanced_chance,
    }


def summarise(name, rows):
    figures = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
    show_row(f"{name} ({len(rows)})", figures | {"SD of accuracy": np.std([r["accuracy less chance"] for r in rows])})


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--each", type=int, default=30, help="studies of each kind")
    options, nulls = parser.parse_args(), []
    for number, (name, make) in enumerate((KINDS | APART).items()):
        seeds = range(1 if options.quick else options.each)
        rows = [measure(make(np.random.default_rng([options.seed, number, seed])), seed) for seed in seeds]
        summarise(name, rows)
        nulls += rows if name in KINDS else []
    summarise("all null studies", nulls)


if __name__ == "__main__":
    main()
