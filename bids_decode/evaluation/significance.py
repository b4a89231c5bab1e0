"""p values from statistics under relabelling, of which the first is always the one observed."""

import numpy as np

TIE = 1e-5  # accuracies are discrete, and a tie that float32 has rounded apart must still count against a finding


def count_reaching(statistics: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """How many of each column's (n, n_tests) statistics are at least as large as its (n_tests,) observed one."""
    return (statistics >= _lower(observed)).sum(axis=0)


def correct_by_maximum(observed: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Family-wise p: the share of relabellings whose largest statistic reaches each observed one. NaN stays NaN.

    `maxima` has one value a relabelling, the true labels included, so p is never 0 (Nichols and Holmes 2002).
    """
    n_reaching = len(maxima) - np.searchsorted(np.sort(maxima), _lower(observed))
    return np.where(np.isnan(observed), np.nan, n_reaching / len(maxima))


def _lower(observed: np.ndarray) -> np.ndarray:
    return observed - TIE * np.maximum(np.abs(observed), 1)
