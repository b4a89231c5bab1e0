"""How well each personal network matches its group map and the person's data."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize

from bids_decode.networks.maps import DUPLICATE
from bids_decode.networks.summary import Summary

MIN_CORRESPONDENCE = 0.3  # spatial correlation with its group map below which a network is weak
MIN_COVERAGE = 0.5  # share of the group map's weight on which the person must have data


@dataclass(frozen=True)
class Quality:
    """One value a network; NaN where it is undefined, as for an empty map."""

    correspondence: np.ndarray  # spatial correlation with its own group map
    margin: np.ndarray  # that, less the highest correlation with another group map
    homogeneity: np.ndarray  # weighted mean correlation of its locations with its signal
    group_homogeneity: np.ndarray  # the same for the group map, on this person's data
    flag: np.ndarray  # "ok", or the first fault that `assess` lists


def assess(weights: np.ndarray, group: np.ndarray, summary: Summary) -> Quality:
    """Judge (n_networks, n_locations) personal maps, over the locations where the person has data."""
    own, visible = weights[:, summary.covered], group[:, summary.covered]
    matches = correlate(own, visible)
    correspondence = np.where(own.any(axis=1), matches.diagonal(), np.nan)
    margin = correspondence - _best_other(matches)
    faults = {
        "empty": ~own.any(axis=1),
        "uncovered": visible.sum(axis=1) < MIN_COVERAGE * group.sum(axis=1),
        "duplicate": _best_other(correlate(own, own)) > DUPLICATE,
        "swapped": margin <= 0,
        "weak": correspondence < MIN_CORRESPONDENCE,
    }
    return Quality(
        correspondence,
        margin,
        _measure_homogeneity(weights, summary),
        _measure_homogeneity(group, summary),
        np.select(list(faults.values()), list(faults), "ok"),
    )


def correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's r of every row of `first` with every row of `second`; 0 for a constant row."""
    first, second = (rows - rows.mean(axis=1, keepdims=True, dtype=float) for rows in (first, second))
    norms = np.sqrt(np.outer(np.vecdot(first, first), np.vecdot(second, second)))
    return np.clip(first @ second.T / np.maximum(norms, 1e-12), -1, 1)


def match(maps: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The order of `maps` that pairs them best, one to one, with `reference`."""
    return optimize.linear_sum_assignment(correlate(reference, maps), maximize=True)[1]


def _best_other(correlations: np.ndarray) -> np.ndarray:
    return np.where(np.eye(len(correlations), dtype=bool), -1, correlations).max(axis=1)


def _measure_homogeneity(weights: np.ndarray, summary: Summary) -> np.ndarray:
    """With unit-length time series z_s and the signal y = sum_s v_s z_s, it is ||y|| / sum_s v_s.

    What the summary's components leave out is counted as independent between locations.
    """
    maps = torch.tensor(weights) * (summary.counts > 0)
    scaled = maps / summary.energy.clamp(min=1e-12).sqrt()
    left_out = (summary.energy - summary.components.square().sum(dim=0)).clamp(min=0)
    power = (scaled @ summary.components.T).square().sum(dim=1) + scaled.square() @ left_out
    return (power.sqrt() / maps.sum(dim=1)).numpy()
