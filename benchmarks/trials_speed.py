"""CPU seconds of all folds and 1,000 permutations: on hcp-wm against scikit-learn, and on large invented studies."""

import numpy as np
from sklearn.model_selection import PredefinedSplit, permutation_test_score

from benchmarks.harness import isolated, make_parser, show_row, timed
from benchmarks.trials_data import RESPONSE, cross_validate, draw_schedule, make_study, read_real
from benchmarks.trials_peer import estimate, make_classifier
from bids_decode.decoders.trials.design import TrialRun
from bids_decode.evaluation.trials.controls import score_controls
from bids_decode.evaluation.trials.permutation import run_permutations
from bids_decode.evaluation.trials.scores import score_trials

N_PERMUTATIONS = 1000
# Runs, frames of 2 s, features, conditions.
LARGE = {
    "20,000 trials": (100, 405, 100, 4),
    "720 conditions": (20, 405, 100, 720),
    "200,000 voxels": (4, 200, 200_000, 4),
}


def time_ours(study):
    (probabilities, _), folds = timed(cross_validate, study.runs, study.folds, study.n_conditions, RESPONSE)
    seconds = {
        "folds": folds + timed(score_trials, study.runs, probabilities)[1],
        "permutations": timed(run_permutations, study.runs, study.folds, RESPONSE, n_permutations=N_PERMUTATIONS)[1],
        "controls": timed(score_controls, study.runs, study.folds, study.n_conditions, RESPONSE)[1],
    }
    return seconds | {"all": sum(seconds.values())}


def time_usual(study, name, n_permutations):
    """Extrapolated to N_PERMUTATIONS. The time of the estimates is left out."""
    estimates = np.vstack([estimate(run, "LSS", 0) for run in study.runs])
    model, folds = make_classifier(name, estimates.shape[1], study.n_conditions), np.concatenate(study.folds)
    runs = np.repeat(range(len(study.runs)), [len(run.labels) for run in study.runs])
    options = {"groups": runs, "cv": list(PredefinedSplit(folds).split()), "scoring": "balanced_accuracy"}
    seconds = timed(permutation_test_score, model, estimates, study.labels, n_permutations=n_permutations, **options)[1]
    return seconds * (N_PERMUTATIONS + 1) / (n_permutations + 1)


def time_large(n_runs, n_frames, n_features, n_conditions):
    rng, runs = np.random.default_rng(0), []
    for index in range(n_runs):
        onsets, durations, _ = draw_schedule(rng, 2, 4, seconds=2.0 * n_frames - 4, jitter=0.1)
        values, labels = (
            rng.standard_normal((n_frames, n_features), np.float32),
            rng.integers(n_conditions, size=len(onsets)),
        )
        runs.append(
            TrialRun(
                values, np.ones(n_frames, bool), np.zeros((n_frames, 0)), 2.0, onsets, durations, labels, str(index)
            )
        )
    return time_ours(make_study(runs, n_conditions))


def main():
    quick = make_parser(__doc__).parse_args().quick
    study = read_real("hcp-wm")
    show_row("hcp-wm", ours := time_ours(study))
    for name in ("LDA", "SVM"):
        seconds = time_usual(study, name, 1 if quick else 10)
        show_row(f"hcp-wm, permutation_test_score with {name}", {"all": seconds, "times ours": seconds / ours["all"]})
    for name, sizes in {} if quick else LARGE.items():
        seconds, peak = isolated(time_large, *sizes)
        show_row(name, seconds | {"peak GB": peak})


if __name__ == "__main__":
    main()
