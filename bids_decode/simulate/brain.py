"""Planted networks and their activity, as arrays."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree, distance

from bids_decode.signals.activation import OVERSAMPLING, SUBSTEPS, convolve_haemodynamics, sample_response

RESPONSE_SECONDS = 32  # the length of the haemodynamic response
PEAK_SECONDS = 6  # left after the last block, for its response to show


def make_mask(shape: Sequence[int]) -> np.ndarray:
    """An ellipsoid that nearly fills the grid."""
    axes = np.meshgrid(*[(np.arange(n) - (n - 1) / 2) / (0.48 * n) for n in shape], indexing="ij")
    return np.square(axes).sum(axis=0) <= 1


def plant_maps(
    coordinates: np.ndarray,
    n_networks: int,
    *,
    seed: int,
    person: int | None = None,
    variation: float = 0.5,
    width: float = 0.4,
    n_blobs: int = 2,
) -> np.ndarray:
    """(n_networks, n_locations) maps of peak 1, each of `n_blobs` Gaussian blobs.

    `width` is a blob's SD over the spacing of blobs. For a `person` every blob moves, with an SD along
    each axis of `variation` blob SDs; with no person the maps are the population's.
    """
    centres = _spread_out(coordinates, n_networks * n_blobs, np.random.default_rng(seed))
    sd = width * np.median(KDTree(centres).query(centres, k=2)[0][:, 1])
    if person is not None:
        moved = centres + np.random.default_rng([seed, person, 1]).normal(0, variation * sd, centres.shape)
        centres = coordinates[KDTree(coordinates).query(moved)[1]]
    maps = np.empty((n_networks, len(coordinates)), np.float32)
    for network, own in enumerate(centres.reshape(n_networks, n_blobs, -1)):
        maps[network] = np.exp(-distance.cdist(own, coordinates, "sqeuclidean").min(axis=0) / (2 * sd**2))
    return np.where(maps > 0.05, maps, np.float32(0))


def _spread_out(coordinates: np.ndarray, n_points: int, rng: np.random.Generator) -> np.ndarray:
    candidates = rng.permutation(coordinates)[: 20 * n_points].astype(float)
    chosen, gaps = [0], np.full(len(candidates), np.inf)
    while len(chosen) < n_points:
        gaps = np.minimum(gaps, np.linalg.norm(candidates - candidates[chosen[-1]], axis=1))
        chosen.append(int(gaps.argmax()))
    return rng.permutation(candidates[chosen])


def draw_spontaneous(n_frames: int, n_networks: int, tr: float, rng: np.random.Generator) -> np.ndarray:
    """(n_frames, n_networks) resting fluctuations of unit variance."""
    n_settling = round(RESPONSE_SECONDS / tr)
    neural = rng.normal(size=(n_settling + n_frames, n_networks))
    bold = convolve_haemodynamics(neural, sample_response(tr))[n_settling:]
    return (bold / bold.std(axis=0)).astype(np.float32)


def draw_blocks(
    n_states: int, seconds: float, rng: np.random.Generator, *, block: float = 20.0, gap: float = 10.0
) -> list[tuple[float, float, int]]:
    """(onset, duration, state) of blocks in a fresh random order, with jittered rest between them."""
    events: list[tuple[float, float, int]] = []
    waiting: list[int] = []
    onset = gap
    while onset + block + PEAK_SECONDS <= seconds:
        waiting = waiting or rng.permutation(n_states).tolist()
        events.append((round(onset, 2), block, waiting.pop()))
        onset += block + gap * rng.uniform(0.5, 1.5)
    return events


def evoke(
    events: Sequence[tuple[float, float, int]], patterns: np.ndarray, n_frames: int, tr: float, *, delay: float = 0.0
) -> np.ndarray:
    """(n_frames, n_networks) BOLD response to events, given (n_states, n_networks) patterns of activation.

    The response is Glover's, `delay` seconds late, so that no analysis gains from assuming the true shape.
    """
    from nilearn.glm.first_level import glover_hrf  # slow to import

    step = tr / OVERSAMPLING
    neural = np.zeros((n_frames * OVERSAMPLING, patterns.shape[1]))
    for onset, duration, state in events:
        neural[round(onset / step) : round((onset + duration) / step)] += patterns[state]
    response = glover_hrf(step, SUBSTEPS, onset=delay)[::SUBSTEPS]
    return convolve_haemodynamics(neural, response / response.sum())[::OVERSAMPLING].astype(np.float32)
