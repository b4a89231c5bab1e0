"""One pass over a run: weighted means of its frames, and the activation of each state."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from bids_decode.errors import DataError
from bids_decode.signals.weighting import Weights, prepare_product
from bids_decode.spaces.base import Space


@dataclass(frozen=True)
class Source:
    """`stream()` yields a run's frames as (n, n_locations) float32 chunks, which may be overwritten.

    order : (n_locations,) the location in each column of a chunk
    """

    name: str
    order: np.ndarray
    stream: Callable[[], Iterable[np.ndarray]]

    @classmethod
    def of_files(cls, space: Space, paths: Sequence[Path]) -> Self:
        return cls(str(paths[0]), space.compact_order, partial(space.stream_compactly, paths))

    @property
    def n_locations(self) -> int:
        return len(self.order)


@dataclass(frozen=True)
class Extraction:
    """What one pass over a run gives.

    signals : (n_frames, n_features), with zeros in unusable frames
    activation : (n_contrasts, n_locations) in SDs of each location's signal
    n_dead : locations that were left out because some usable frame has no number there
    """

    signals: np.ndarray
    activation: np.ndarray
    n_dead: int


def extract(
    source: Source,
    *,
    weights: Weights | None,
    usable: np.ndarray,
    stored: np.ndarray,
    contrasts: np.ndarray | None = None,
    covered: np.ndarray | None = None,
) -> Extraction:
    """Signals D V of frames D, with each row of (n_features, n_locations) `weights` scaled to sum 1.

    With no weights each location is a feature. The file holds the `stored` frames. `contrasts` is
    (n_contrasts, n_frames), with rows that sum to zero over the usable frames. Only `covered` locations count.
    """
    contrasts = np.empty((0, len(usable)), np.float32) if contrasts is None else contrasts.astype(np.float32)
    dead = np.zeros(source.n_locations, bool) if covered is None else ~covered[source.order]
    columns, n_uncovered = np.empty_like(source.order), dead.sum()
    columns[source.order] = np.arange(source.n_locations)
    weigh = partial(np.take, indices=columns, axis=1) if weights is None else prepare_product(weights, source.order)
    signals = np.zeros((len(usable), source.n_locations if weights is None else weights.shape[0]), np.float32)
    read = partial(_pass_over, source, weigh, signals, usable, stored, contrasts, dead)
    activation, failed_midway = read()
    if failed_midway and weights is not None:  # such a location is in the earlier means
        activation, _ = read()
    if dead.all():
        raise DataError(f"{source.name} has no location with a number in every usable frame. Is a whole frame NaN?")
    totals = weigh((~dead).astype(np.float32)[None])[0]
    signals *= (totals > 0) / np.where(totals > 0, totals, 1).astype(np.float32)
    if not np.ptp(signals[usable], axis=0).any():
        raise DataError(f"{source.name} is constant over time everywhere in the mask.")
    return Extraction(signals, (activation * ~dead).take(columns, axis=1), int(dead.sum() - n_uncovered))


def _pass_over(
    source: Source,
    weigh: Callable[[np.ndarray], np.ndarray],
    signals: np.ndarray,
    usable: np.ndarray,
    stored: np.ndarray,
    contrasts: np.ndarray,
    dead: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Fill `signals` and mark `dead` columns. Returns the activation, and whether one failed after the first chunk."""
    # The last row sums the frames, for their variance.
    design = np.vstack([contrasts, np.ones((1, len(usable)), np.float32)])
    sums, squares = np.zeros((len(design), len(dead)), np.float32), np.zeros(len(dead), np.float32)
    waiting, origin, n_dead_at_first = np.flatnonzero(stored), None, 0
    for chunk in source.stream():
        frames, waiting = waiting[: len(chunk)], waiting[len(chunk) :]
        if not usable[frames].all():
            chunk, frames = chunk[usable[frames]], frames[usable[frames]]
        if not len(chunk):
            continue
        with np.errstate(invalid="ignore"):
            dead |= ~np.isfinite(np.ones(len(chunk), np.float32) @ chunk)  # one fast pass finds NaN and infinity
        chunk[:, np.flatnonzero(dead)] = 0
        signals[frames] = weigh(chunk)
        if origin is None:
            origin, n_dead_at_first = chunk[0].copy(), dead.sum()
        if len(contrasts):
            chunk -= origin
            sums += design[:, frames] @ chunk
            squares += np.einsum("tl,tl->l", chunk, chunk)
    spread = np.sqrt(np.maximum(squares / usable.sum() - (sums[-1] / usable.sum()) ** 2, 0))
    return sums[:-1] / np.where(spread > 0, spread, np.float32(np.inf)), dead.sum() > n_dead_at_first
