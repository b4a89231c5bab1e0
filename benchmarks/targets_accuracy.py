"""Ratings and groups beside the usual recipe: pain-heat and qtab-movie through the command, and planted ratings."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import make_parser, show_row
from benchmarks.targets_data import plant_ratings, read_pain
from benchmarks.trials_data import RESPONSE, find_data
from benchmarks.trials_peer import estimate
from bids_decode import cli
from bids_decode.decoders.trials import ratings
from bids_decode.evaluation.trials.ratings import correlate_within

PENALTIES = np.logspace(0, 6, 13)
SPACINGS = (4, 8, 14)  # seconds between planted trials


def run_command(dataset, target, names):
    with tempfile.TemporaryDirectory() as out, mock.patch("bids_decode.pipeline.levels.write_reports"):
        options = ["--target", target, "--no-explanation", "--nprocs", "1"]
        assert cli.main([str(find_data() / dataset), out, "group", *options]) == 0
        metrics = json.loads(next(Path(out).glob("group/*_metrics.json")).read_text())
    return {name: metrics[name] for name in names}


def list_trials(study):
    return pd.concat(
        pd.DataFrame({"person": run.unit, "condition": 0, "observed": run.amounts, "fold": folds})[run.scored]
        for run, folds in zip(study.runs, study.folds, strict=True)
    ).reset_index(drop=True)


def score_usual(study):
    """Ridge regression on LSA or LSS estimates, as they are or centred within runs, in the decoder's own folds."""
    trials, scores = list_trials(study), {}
    for method in ("LSA", "LSS"):
        estimates = [estimate(run, method, 0) for run in study.runs]
        pairs = list(zip(study.runs, estimates, strict=True))
        plain = np.vstack([own[run.scored] for run, own in pairs]), trials["observed"].to_numpy()
        centred = np.vstack([run.centre(own) for run, own in pairs]), np.hstack([r.centre(r.amounts) for r, _ in pairs])
        for name, (X, y) in {method: plain, f"{method} centred": centred}.items():
            predicted = np.zeros(len(y))
            for test in (trials["fold"].to_numpy() == fold for fold in trials["fold"].unique()):
                model = make_pipeline(StandardScaler(), RidgeCV(PENALTIES)).fit(X[~test], y[~test])
                predicted[test] = model.predict(X[test])
            scores[name] = correlate_within(trials.assign(predicted=predicted)).mean()
    return scores


def score_decoder(study):
    pairs = [(run, folds[0]) for run, folds in zip(study.runs, study.folds, strict=True)]
    models = {
        fold: ratings.fit([run for run, own in pairs if own != fold], RESPONSE) for fold in {own for _, own in pairs}
    }
    predicted = np.concatenate([ratings.predict(models[fold], run)[run.scored, 0] for run, fold in pairs])
    return correlate_within(list_trials(study).assign(predicted=predicted)).mean()


def run_pain(options):
    for column in ("temperature", "rating")[: 1 if options.quick else None]:
        show_row(column, run_command("pain-heat", column, ["r", "permutation_p"]) | score_usual(read_pain(column)))


def run_planted(options):
    for spacing in SPACINGS:
        seeds = range(1 if options.quick else options.each)
        studies = (plant_ratings(np.random.default_rng([spacing, s]), 8, effect=0.02, spacing=spacing) for s in seeds)
        rows = pd.DataFrame({"r": score_decoder(study)} | score_usual(study) for study in studies)
        show_row(f"planted, {spacing} s apart", rows.mean().to_dict())


def run_movie(options):
    show_row("sex", run_command("qtab-movie", "sex", ["auc", "balanced_accuracy", "permutation_p"]))


def main():
    parts, parser = {"pain": run_pain, "planted": run_planted, "movie": run_movie}, make_parser(__doc__)
    parser.add_argument("--only", choices=list(parts))
    parser.add_argument("--each", type=int, default=2, help="planted studies at each spacing")
    options = parser.parse_args()
    for name, run in parts.items():
        if options.only in (None, name):
            run(options)


if __name__ == "__main__":
    main()
