"""Scores from confusion counts, and their uncertainty over participants."""

import numpy as np
import scipy

from bids_decode.samples import UNSCORED, find_blocks

N_RESAMPLES = 10_000


def count_confusion(labels: np.ndarray, predicted: np.ndarray, n_states: int) -> np.ndarray:
    """(n_states, n_states) scored frames, with true states in rows."""
    scored = labels != UNSCORED
    pairs = labels[scored] * n_states + predicted[scored]
    return np.bincount(pairs, minlength=n_states**2).reshape(n_states, n_states)


def divide(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where `whole` is zero."""
    return part / np.where(whole == 0, np.nan, whole)


def accuracy(confusion: np.ndarray) -> float:
    return float(divide(confusion.trace(), confusion.sum()))


def recall(confusion: np.ndarray) -> np.ndarray:
    return divide(confusion.diagonal(), confusion.sum(axis=1))


def balanced_accuracy(confusion: np.ndarray) -> float:
    """The mean recall of the states that occur."""
    occurs = confusion.any(axis=1)
    return float(recall(confusion)[occurs].mean()) if occurs.any() else np.nan


def chance(confusion: np.ndarray) -> float:
    """The best accuracy of a constant answer: the share of the commonest state."""
    return float(divide(confusion.sum(axis=1).max(), confusion.sum()))


def find_interval(hits: np.ndarray, totals: np.ndarray) -> tuple[float, float] | None:
    """Student's 95% interval of a pooled score; None for a single unit.

    Counts of shape (n_units,) give that of accuracy, and (n_units, n_states) that of balanced accuracy.
    With equal totals it is that of the units' mean. A bootstrap would be too narrow for a small study.
    """
    if (n_units := len(hits)) < 2:
        return None
    occurs = totals.reshape(n_units, -1).any(axis=0)
    hits, totals = (counts.reshape(n_units, -1)[:, occurs] for counts in (hits, totals))
    recalls = hits.sum(axis=0) / totals.sum(axis=0)
    deviations = ((hits - recalls * totals) / totals.sum(axis=0)).mean(axis=1)
    margin = scipy.stats.t.ppf(0.975, n_units - 1) * np.sqrt(n_units / (n_units - 1) * (deviations**2).sum())
    return float(max(0, recalls.mean() - margin)), float(min(1, recalls.mean() + margin))


def compare_paired(first: np.ndarray, second: np.ndarray) -> float | None:
    """The two-sided p of Wilcoxon's signed-rank test over units; None for a single unit."""
    if len(first) < 2:
        return None
    return float(scipy.stats.wilcoxon(first, second).pvalue) if (first != second).any() else 1.0


def correlate_ranks(first: np.ndarray, second: np.ndarray, *, seed: int) -> tuple[float, float]:
    """Spearman's r where both are known, and its two-sided p by permutation. NaN where it is undefined."""
    known = np.isfinite(first) & np.isfinite(second)
    if known.sum() < 3 or not np.ptp(first[known]) or not np.ptp(second[known]):
        return np.nan, np.nan
    x, y = (scipy.stats.zscore(scipy.stats.rankdata(values[known])) for values in (first, second))
    shuffled = np.random.default_rng(seed).permuted(np.tile(y, (N_RESAMPLES, 1)), axis=1)
    n_as_large = (np.abs(shuffled @ x) >= np.abs(y @ x) - 1e-9).sum()
    return float(y @ x / len(x)), float((n_as_large + 1) / (N_RESAMPLES + 1))


def count_since_transition(labels: np.ndarray) -> np.ndarray:
    """(n_frames,) frames since the state last changed; -1 before the first change."""
    since = np.full(len(labels), -1)
    for block in find_blocks(labels)[1:]:
        since[block] = np.arange(block.stop - block.start)
    return since
