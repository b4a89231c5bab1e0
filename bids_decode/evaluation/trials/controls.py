"""What head motion, position in the run and duration each achieve alone, over the decoder's own folds."""

from collections.abc import Callable, Sequence

import numpy as np

from bids_decode.decoders.trials.design import Response, TrialRun, indicate
from bids_decode.decoders.trials.folds import list_folds
from bids_decode.decoders.trials.noise import Filter, normalise
from bids_decode.evaluation.metrics import balanced_accuracy, count_confusion
from bids_decode.samples import UNSCORED

SHRINKAGE = 0.2  # of the motion measures' covariance, towards the identity
MOTION_DELAYS = (-5.0, 0.0)  # a movement during the trial, and one during its response


def score_controls(
    runs: Sequence[TrialRun], folds: Sequence[np.ndarray], n_conditions: int, response: Response
) -> dict[str, float]:
    """Balanced accuracies by `position`, `duration` and, if every run has it, `motion`.

    Position is a trial's time or its number, whichever does better.
    """
    labels = np.concatenate([run.labels[run.scored] for run in runs])
    splits = list_folds(runs, folds, response)

    def score(describe: Callable[[TrialRun], np.ndarray], classify: Callable, *options: int) -> float:
        X, predicted = np.concatenate([describe(run)[run.scored] for run in runs]), np.zeros_like(labels)
        truth = np.where(np.any([test for _, test in splits], axis=0), labels, UNSCORED)
        for train, test in splits:
            predicted[test] = classify(X[train], labels[train], X[test], *options)
        return balanced_accuracy(count_confusion(truth, predicted, n_conditions))

    n_alike = max(len(runs) // 2, 1)  # trials at one position that any fold can be expected to train on
    positions = [lambda run: run.onsets, lambda run: np.argsort(np.argsort(run.onsets, kind="stable"))]
    controls = {
        "position": max(score(position, _vote, n_alike) for position in positions),
        "duration": score(lambda run: run.durations, _vote, round(np.sqrt(len(labels) / 2))),
    }
    if all(run.motion.size for run in runs):
        controls["motion"] = score(lambda run: describe_motion(run, response), _discriminate)
    return controls


def describe_motion(run: TrialRun, response: Response) -> np.ndarray:
    """(n_trials, 24): the head's detrended position, and its speed, on each axis around each trial."""
    motion = np.nan_to_num(run.motion)
    series = np.hstack([motion, np.abs(np.diff(motion, axis=0, prepend=motion[:1]))])
    detrend = Filter.of(np.zeros(0), len(series)).absorb(np.vander(run.times, 2))
    around = [detrend(response.convolve(run.onsets, run.durations, run.times - delay)) for delay in MOTION_DELAYS]
    return np.hstack([normalise(R).T @ normalise(detrend(series)) for R in around])


def _vote(known: np.ndarray, labels: np.ndarray, new: np.ndarray, n_neighbours: int) -> np.ndarray:
    """The nearest neighbours vote, with the same total weight for every condition.

    All that are as near as the last one vote too, or the order of the trials would choose among equal durations.
    """
    counts, answers = np.bincount(labels).clip(1), {}
    last = min(max(n_neighbours, 1), len(known)) - 1
    for value in np.unique(new):
        distances = np.abs(known - value)
        reach = np.partition(distances, last)[last]
        answers[value] = (np.bincount(labels[distances <= reach + 1e-9], minlength=len(counts)) / counts).argmax()
    return np.array([answers[value] for value in new])


def _discriminate(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Linear discriminant analysis with equal priors."""
    conditions = np.unique(labels)
    Z = indicate(labels, conditions)
    means = Z.T @ known / Z.sum(axis=0)[:, None]
    C = (known - Z @ means).T @ (known - Z @ means)
    weights = np.linalg.solve(C + (SHRINKAGE * C.diagonal().mean() + 1e-12) * np.eye(len(C)), means.T)
    return conditions[(new @ weights - (means.T * weights).sum(axis=0) / 2).argmax(axis=1)]
