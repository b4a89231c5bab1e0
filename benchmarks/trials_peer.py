"""The usual recipe: an estimate for each trial by least squares, then a linear classifier from scikit-learn."""

import warnings

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.trials_data import RESPONSE
from bids_decode.decoders.trials.design import model_others
from bids_decode.decoders.trials.folds import find_training


def estimate(run, method, delay):
    """LSA has a regressor for each trial; LSS a model for each trial, with all other trials as one regressor."""
    times = run.times[run.usable] - delay
    trials = RESPONSE.convolve(run.onsets, run.durations, times)
    nuisance = np.column_stack([np.ones(len(times)), run.nuisance[run.usable], model_others(run, RESPONSE, times)])
    if method == "LSA":
        weights = np.linalg.pinv(np.hstack([trials, nuisance]), rtol=1e-6)[: trials.shape[1]]
    else:
        rest = trials.sum(axis=1)
        weights = np.array([np.linalg.pinv(np.column_stack([own, rest - own, nuisance]))[0] for own in trials.T])
    return weights @ run.values[run.usable]


def make_classifier(name, n_features, n_conditions):
    """Both weigh the conditions equally, as the score does."""
    if name == "LDA":
        last = LinearDiscriminantAnalysis(
            solver="lsqr", shrinkage="auto", priors=np.full(n_conditions, 1 / n_conditions)
        )
    else:
        last = LinearSVC(class_weight="balanced")
    return make_pipeline(SelectKBest(k=min(500, n_features)), StandardScaler(), last)


def balance(labels, predicted):
    return float(np.mean([np.mean(predicted[labels == label] == label) for label in np.unique(labels[labels >= 0])]))


def score_usual(study):
    """The balanced accuracy of each variant, with the decoder's own folds and gaps."""
    labels, folds, scores = study.labels, np.concatenate(study.folds), {}
    by_run = {method: [estimate(run, method, study.delay) for run in study.runs] for method in ("LSA", "LSS")}
    if len(study.runs) > 1:
        by_run |= {f"{method} centred": [x - x.mean(axis=0) for x in own] for method, own in by_run.items()}
    for method, own in by_run.items():
        estimates = np.vstack(own)
        for name in ("LDA", "SVM"):
            predicted = np.zeros_like(labels)
            for fold in np.unique(folds):
                apart = [
                    find_training(run, own == fold, RESPONSE) for run, own in zip(study.runs, study.folds, strict=True)
                ]
                train = np.concatenate(apart) & (labels >= 0)
                with warnings.catch_warnings(action="ignore"):  # rare conditions, constant voxels, slow convergence
                    model = make_classifier(name, estimates.shape[1], len(set(labels[train])))
                    predicted[folds == fold] = model.fit(estimates[train], labels[train]).predict(
                        estimates[folds == fold]
                    )
            scores[f"{method} {name}"] = balance(labels, predicted)
    return scores
