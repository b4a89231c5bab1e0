"""How well held-out trials were classified, and how precisely that is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import scipy

from bids_decode.decoders.trials.design import TrialRun
from bids_decode.evaluation.metrics import balanced_accuracy, count_confusion, recall
from bids_decode.samples import Samples

MIN_UNITS = 4  # the spread of fewer says almost nothing
Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class TrialScores:
    """Means are over the conditions that occur. `confusion` has the true conditions in rows."""

    balanced_accuracy: float
    interval: tuple[float, float]
    balanced_chance: float
    auc: float
    n_trials: int
    confusion: np.ndarray


def score_trials(runs: Sequence[TrialRun | Samples], probabilities: Sequence[np.ndarray]) -> TrialScores:
    """From each run's (n_trials, n_conditions) held-out probabilities. The AUC is NaN with one condition."""
    labels = np.concatenate([run.labels[run.scored] for run in runs])
    scores = np.vstack([own[run.scored] for run, own in zip(runs, probabilities, strict=True)])
    units = np.repeat(np.unique([run.unit for run in runs], return_inverse=True)[1], [r.scored.sum() for r in runs])
    confusion = count_confusion(labels, scores.argmax(axis=1), scores.shape[1])
    conditions = np.unique(labels)
    auc = np.mean([_find_auc(scores[:, c], labels == c) for c in conditions]) if len(conditions) > 1 else np.nan
    interval = _find_interval(labels, scores.argmax(axis=1) == labels, units, confusion)
    return TrialScores(balanced_accuracy(confusion), interval, 1 / len(conditions), float(auc), len(labels), confusion)


def _find_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """The chance that a trial of the condition outranks another trial: (mean rank - (n + 1) / 2) / n_others."""
    return (scipy.stats.rankdata(scores)[is_positive].mean() - (is_positive.sum() + 1) / 2) / (~is_positive).sum()


def _find_interval(
    labels: np.ndarray, hits: np.ndarray, units: np.ndarray, confusion: np.ndarray
) -> tuple[float, float]:
    """Wilson's 95% interval, at the number of independent trials that would give the margin m.

    m^2 = z^2 V + max(z^2 V, t^2 U), with V the binomial variance and U that found between units. V is added because
    in cross-validation two folds each train the other's model, which doubles the variance near chance.
    """
    accuracy, counts = balanced_accuracy(confusion), confusion.sum(axis=1)
    weights = 1 / (np.count_nonzero(counts) * counts[labels])  # of each trial in the balanced accuracy
    n_binomial, ratio = 1 / (weights**2).sum(), 1.0
    if (n_units := len(np.unique(units))) >= MIN_UNITS and 0 < accuracy < 1:
        # The residuals of a rare condition are too small by the share that each has in its own mean.
        residuals = (hits - recall(confusion)[labels]) * np.sqrt(counts / (counts - 1).clip(1))[labels]
        between = (np.bincount(units, weights * residuals) ** 2).sum() * n_units / (n_units - 1)
        t = scipy.stats.t.ppf(0.975, n_units - 1)
        ratio = max(1, t**2 * between * n_binomial / (Z**2 * accuracy * (1 - accuracy)))
    width = Z**2 * (1 + ratio) / n_binomial
    centre, margin = accuracy + width / 2, np.sqrt(width * accuracy * (1 - accuracy) + width**2 / 4)
    return round(float(centre - margin) / (1 + width), 9), round(float(centre + margin) / (1 + width), 9)
