"""The product of maps and frames, which skips the maps that are zero in a stretch of locations."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse

Weights: TypeAlias = np.ndarray | sparse.csr_array
Tile: TypeAlias = tuple[np.ndarray, Weights]  # the features that some locations feed, and those rows of the weights

TILE = 1024  # locations; a few dozen frames of them stay in a CPU's cache
MOST_DENSE_MAPS = 128  # a tile that feeds more, as when voxels are pooled, is faster left sparse


def prepare_product(weights: Weights, order: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from frames D to D W', for (n_features, n_locations) weights W.

    The frames are (n_frames, n_locations), with the locations in `order`.
    """
    tiles = list(_cut_dense(weights, order) if isinstance(weights, np.ndarray) else _cut_sparse(weights, order))

    def multiply(frames: np.ndarray) -> np.ndarray:
        sums = np.zeros((weights.shape[0], len(frames)))  # float64: a map's sum is large, and its changes small
        for index, (rows, tile) in enumerate(tiles):
            sums[rows] += tile @ frames[:, index * TILE : (index + 1) * TILE].T
        return sums.T

    return multiply


def _cut_dense(weights: np.ndarray, order: np.ndarray) -> Iterator[Tile]:
    for start in range(0, len(order), TILE):
        tile = weights.take(order[start : start + TILE], axis=1)
        rows = np.flatnonzero(tile.any(axis=1))
        yield rows, tile[rows]


def _cut_sparse(weights: sparse.csr_array, order: np.ndarray) -> Iterator[Tile]:
    columns = sparse.csc_array(weights)[:, order]
    for start in range(0, len(order), TILE):
        edges = columns.indptr[start : start + TILE + 1]
        features, values = (part[edges[0] : edges[-1]] for part in (columns.indices, columns.data))
        is_fed = np.bincount(features) > 0
        rows, places = np.flatnonzero(is_fed), (is_fed.cumsum() - 1)[features]
        tile = sparse.csc_array((values, places, edges - edges[0]), shape=(len(rows), len(edges) - 1))
        yield rows, tile if len(rows) > MOST_DENSE_MAPS else tile.toarray()
