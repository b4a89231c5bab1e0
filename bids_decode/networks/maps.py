"""The types that go in and out of a fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

# Calling it yields one person's runs, each (n_usable_frames, n_locations) float32 and z-scored, with
# zeros where the run has no data. A fit may overwrite them.
Person = Callable[[], Iterable[np.ndarray]]

FEWEST_LOCATIONS = 4  # for each network
FLOOR = 0.05  # share of its peak below which a location is not part of a group network
DUPLICATE = 0.9  # spatial correlation from which two maps count as the same
MIN_REPEATABILITY = 0.6  # between halves; most networks of noise, or of a template with too many, stay below it


@dataclass(frozen=True)
class Networks:
    """The maps of a group or of one person, in the order of the template."""

    weights: np.ndarray  # (n_networks, n_locations) float32, >= 0, each map with peak 1 unless it is empty
    coupling: np.ndarray | None = None  # like weights: the sum of squared personal maps; templates only
    n_people: int = 0  # how many people that sum runs over
    rank: int = 0  # of those people's summaries
    repeatability: np.ndarray | None = None  # (n_networks,) spatial correlation between two halves of those people
    keeps_apart: bool = True  # whether the solver keeps similar maps apart; as it was for the template's own people


def scale_to_peak(weights: np.ndarray) -> np.ndarray:
    """(n_networks, n_locations) maps with peak 1; an empty map stays empty."""
    peaks = weights.max(axis=1, keepdims=True)
    return np.ascontiguousarray(weights / np.where(peaks > 0, peaks, 1), np.float32)
