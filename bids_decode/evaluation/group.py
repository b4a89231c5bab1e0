"""Tests across people, of one value a person for each of many features, regions or spheres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from bids_decode.errors import DataError
from bids_decode.evaluation.significance import correct_by_maximum, count_reaching

BATCH_VALUES = 2_000_000
ALPHA = 0.05


@dataclass(frozen=True)
class GroupTest:
    """For each column: the people who have a value, their mean and t, its p alone, and p corrected for all columns.

    t and both p are NaN with fewer than two people. t is also NaN if they all have the same value.
    """

    n_people: np.ndarray
    mean: np.ndarray
    t: np.ndarray
    p: np.ndarray
    p_fwe: np.ndarray


@dataclass(frozen=True)
class Share:
    """How many people are significant on their own, with the exact (Clopper-Pearson) 95% interval of their share."""

    n_significant: int
    n_people: int
    share: float
    interval: tuple[float, float]


def flip_signs(
    people: Sequence[np.ndarray] | np.ndarray, *, n_permutations: int, seed: int, two_sided: bool = False
) -> GroupTest:
    """Test whether the mean of (n_people, n_columns) values is above 0, or with `two_sided`, away from it.

    Without an effect, each person's values are taken to be as likely as their negatives. Every pattern of signs is
    used if there are no more than 1 + `n_permutations`. NaN is a missing value. Columns are read a few at a time, so
    the rows may be memory-mapped files.

    The statistic is z = sum(x) / sqrt(sum(x^2)). It rises with t, so the p are those of the largest t, and a flip
    leaves its denominator alone. Unlike t, it has no long tails in columns that only a few people have.
    """
    shapes = {person.shape for person in people}
    if len(shapes) != 1 or people[0].ndim != 1:
        raise DataError(f"Each person needs one row of the same length, but the shapes are {sorted(shapes)}.")
    signs = _draw_signs(len(people), n_permutations, seed)
    n_people, (mean, t, z, p) = np.zeros(len(people[0]), int), np.zeros((4, len(people[0])))
    maxima = np.full(len(signs), -np.inf)
    step = max(1, BATCH_VALUES // max(signs.shape))
    for start in range(0, len(mean), step):
        columns = slice(start, start + step)
        values = np.array([person[columns] for person in people], float)
        n_people[columns], mean[columns], t[columns] = _summarise(values)
        values[np.isnan(values) | (n_people[columns] < 2)] = 0
        values /= np.maximum(np.linalg.norm(values, axis=0), np.finfo(float).tiny)
        flipped = signs @ values.astype(np.float32)
        if two_sided:
            np.abs(flipped, out=flipped)
        z[columns], p[columns] = flipped[0], count_reaching(flipped, flipped[0]) / len(signs)
        maxima = np.maximum(maxima, flipped.max(axis=1))
    z[n_people < 2] = p[n_people < 2] = np.nan
    return GroupTest(n_people, mean, t, p, correct_by_maximum(z, maxima))


def count_significant(p: np.ndarray) -> Share:
    """The share of the (n_people,) p that are below ALPHA. People with NaN had no test, and are left out."""
    n_significant, n_people = int((p < ALPHA).sum()), int(np.isfinite(p).sum())
    if not n_people:
        return Share(0, 0, np.nan, (0.0, 1.0))
    low, high = scipy.stats.binomtest(n_significant, n_people).proportion_ci(method="exact")
    return Share(n_significant, n_people, n_significant / n_people, (float(low), float(high)))


def _draw_signs(n_people: int, n_permutations: int, seed: int) -> np.ndarray:
    """(n_rows, n_people) of 1 and -1. The first row flips nobody."""
    if 2**n_people <= 1 + n_permutations:
        flips = (np.arange(2**n_people)[:, None] >> np.arange(n_people)) & 1
    else:
        flips = np.random.default_rng(seed).integers(2, size=(1 + n_permutations, n_people))
        flips[0] = 0
    return (1 - 2 * flips).astype(np.float32)


def _summarise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, the mean and the one-sample t of each column."""
    n = np.isfinite(values).sum(axis=0)
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.nansum(values, axis=0) / n
        variance = np.nansum((values - mean) ** 2, axis=0) / (n - 1)
        return n, mean, np.where(varies, mean / np.sqrt(variance / n), np.nan)
