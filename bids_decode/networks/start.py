"""Where the template's fit starts, which matters more than how it goes on."""

import math

import numpy as np
from scipy import linalg, optimize, sparse
from sklearn.cluster import KMeans

from bids_decode.networks.graph import count_neighbours, normalise
from bids_decode.networks.maps import scale_to_peak

REACH = 1.5  # steps of smoothing = REACH * sqrt(locations in a network) / neighbours, to suit the networks' size
FEWEST_NEIGHBOURS = 6  # that this formula assumes: as many as on a surface
NEGATIVE_COST, ROUNDING = 3, 0.01  # c below, and the e that makes |V| smooth as sqrt(V^2 + e)
MOST_UNMIXED_LOCATIONS = 10_000  # a sample that bounds the cost of each of the optimiser's steps
# Share of the maps' energy. Planted networks leave under 0.001 of it negative, and one real run about 0.02.
MOST_NEGATIVE = 0.003


def cluster_locations(components: np.ndarray, adjacency: sparse.csr_array, *, seed: int) -> np.ndarray:
    """(n_networks, n_locations) soft parcels, by k-means on as many components, smoothed over neighbours.

    Pivoted QR picks the first centres: each is the location least explained by those before it. Random
    centres often put two in one network and none in another, and differ from seed to seed.
    """
    n_networks, n_locations = components.shape
    smooth = normalise(adjacency)
    n_neighbours = max(count_neighbours(adjacency), FEWEST_NEIGHBOURS)
    n_steps = max(1, round(REACH * (n_locations / n_networks) ** 0.5 / n_neighbours))
    # Half whitened: overlapping networks differ in the weak components, but so does noise.
    features = components.T / np.linalg.norm(components, axis=1).clip(1e-12) ** 0.5
    for _ in range(n_steps):
        features = smooth @ features
    strength = np.linalg.norm(features, axis=1, keepdims=True)
    directions = features / np.maximum(strength, 1e-12)
    pivots = linalg.qr(features.T, mode="r", pivoting=True)[1][:n_networks]
    # In float64, the order in which threads add up cannot move a location to another cluster.
    clustering = KMeans(n_networks, init=directions[pivots], n_init=1, max_iter=30, random_state=seed % 2**32)
    labels = clustering.fit_predict(directions.astype(float), sample_weight=strength[:, 0] ** 2)
    parcels = (labels[:, None] == np.arange(n_networks)) * strength
    for _ in range(n_steps):
        parcels = smooth @ parcels
    return scale_to_peak(parcels.T)


def unmix(components: np.ndarray, start: np.ndarray, adjacency: sparse.csr_array) -> np.ndarray | None:
    """(n_networks, n_locations) maps V = Q B that span the components B exactly; None if they need negative weights.

    Where networks overlap widely no location belongs to one alone, so clusters find mixtures of them. This
    maximises the likelihood of sparse maps that are rarely negative: log |det Q| - mean(|V| + c (|V| - V)).
    """
    smooth, stride = normalise(adjacency), math.ceil(components.shape[1] / MOST_UNMIXED_LOCATIONS)
    basis = smooth @ (smooth @ components.T)
    basis /= np.sqrt((basis**2).mean(axis=0)).clip(1e-12)
    sample, n_networks = basis[::stride], len(start)
    first = np.linalg.lstsq(sample, start.T[::stride], rcond=None)[0]
    first /= np.abs(sample @ first).mean(axis=0).clip(1e-12)
    if np.linalg.matrix_rank(first) < n_networks:
        return None

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        Q, c = flat.reshape(n_networks, n_networks), NEGATIVE_COST
        V = sample @ Q.astype(np.float32)
        size = np.sqrt(V**2 + ROUNDING)
        value = ((1 + c) * size - c * V).sum(dtype=float) / len(V) - np.linalg.slogdet(Q)[1]
        return value, (sample.T @ ((1 + c) * V / size - c) / len(V) - np.linalg.pinv(Q).T).ravel()

    found = optimize.minimize(cost, first.ravel().astype(float), jac=True, method="L-BFGS-B", options={"maxiter": 150})
    maps = (basis @ found.x.reshape(n_networks, n_networks).astype(np.float32)).T
    is_positive = np.square(maps.clip(max=0)).sum() < MOST_NEGATIVE * np.square(maps).sum()
    return scale_to_peak(maps.clip(min=0)) if is_positive else None
