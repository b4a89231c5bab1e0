"""How many networks the data hold."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, sparse, special

from bids_decode.networks.graph import count_neighbours

MAX_FRAMES, MAX_LOCATIONS = 800, 20_000  # bound the cost of the eigenvalues
MIN_COMPONENTS = 16  # a shorter spectrum shows no noise floor
FEWEST_SIGNALS = 4  # the first few components stand out in any brain
CLIFF_STEPS = 12  # a cliff is one step of the spectrum that falls further than so many next ones together
# A sample's spectrum has a cliff where one step of its logarithm is this share of the next CLIFF_STEPS together.
# Planted networks reach 0.6 to 1.9, and real runs 0.4 beyond their first four components.
GROUP_CLIFF = 0.6
FEW_SIGNALS, WHITE_NOISE = 30, 0.01  # without a cliff, only so few signals, in noise so little shared, are complete
KEPT_SHARE = 0.75  # of the eigenvalues; the lowest fall away from the flat floor that the criterion expects
STOP_BAND = 0.05  # share of the noise's usual power below which a frequency has been filtered out
REGRESSED_OUT = 0.01  # each confound that was removed leaves an eigenvalue below this share of the median


@dataclass(frozen=True)
class Dimension:
    n_signals: int
    # Whether nothing but noise follows them. In a real brain the components fade gradually, and finer
    # networks than `n_signals` are still networks.
    is_complete: bool


def estimate_dimension(run: np.ndarray, adjacency: sparse.csr_array) -> Dimension | None:
    """The Laplace criterion on one z-scored (n_frames, n_locations) run; None if it is too small to tell.

    The criterion assumes white noise and independent samples, and takes any other noise for signal. So
    it sees a whitened spectrum, locations count for less the more their noise is shared with neighbours,
    and where the spectrum ends in a cliff, what it finds beyond the cliff is dropped.
    """
    covered = np.flatnonzero(run.any(axis=0))
    graph = adjacency[covered][:, covered]
    degrees = np.diff(graph.indptr)
    linked = np.flatnonzero(degrees)
    if min(len(linked) // 2, len(run)) < MIN_COMPONENTS:
        return None
    chosen = linked[:: math.ceil(len(linked) / MAX_LOCATIONS)]
    partners = graph.indices[graph.indptr[chosen] + chosen % degrees[chosen]]
    spectrum = _whiten(run[:MAX_FRAMES, covered[chosen]], run[:MAX_FRAMES, covered[partners]])
    if len(spectrum) < MIN_COMPONENTS:
        return None
    shared = max(0, 1 - 1 / np.median(spectrum)) ** 2  # squared correlation of the noise at neighbours
    n_independent = len(linked) / (1 + count_neighbours(graph) * shared / (1 - shared))
    n_samples = float(np.clip(n_independent, 2 * len(spectrum), len(chosen)))
    # On a floor flatter than it expects, the evidence rises to the last rank. No signal lies below the
    # Marchenko-Pastur edge, variance * (1 + sqrt(n_dimensions / n_samples))^2, so the search ends there.
    n_dimensions = len(spectrum) / KEPT_SHARE
    edge = spectrum[int(n_dimensions / 2)] * (1 + (n_dimensions / n_samples) ** 0.5) ** 2
    n_signals = int(weigh_ranks(spectrum, n_samples)[: max(1, np.sum(spectrum > edge))].argmax()) + 1

    for k in reversed(range(FEWEST_SIGNALS, min(n_signals + 1, len(spectrum) - CLIFF_STEPS))):
        if spectrum[k - 1] - spectrum[k] > spectrum[k] - spectrum[k + CLIFF_STEPS]:
            return Dimension(k, is_complete=True)
    are_few = FEWEST_SIGNALS <= n_signals <= min(FEW_SIGNALS, len(spectrum) / 4)
    return Dimension(n_signals, is_complete=are_few and bool(shared < WHITE_NOISE))


def find_group_cliff(spectrum: np.ndarray, *, fewest: int) -> int | None:
    """How many of a sample's falling eigenvalues come before their highest cliff; None if they fade gradually.

    In a short run the networks' time courses correlate by chance, which rounds off the cliff. A sample's do not.
    """
    # Filters and confounds make cliffs of their own, in the lower half of the spectrum.
    most = min(len(spectrum) // 2, len(spectrum) - CLIFF_STEPS)
    k, level = np.arange(max(fewest, FEWEST_SIGNALS), most), np.log(spectrum)
    k = k[level[k - 1] - level[k] > GROUP_CLIFF * (level[k] - level[k + CLIFF_STEPS])]
    return int(k[np.argmax(spectrum[k - 1] - spectrum[k])]) if len(k) else None


def _whiten(own: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """Falling covariance eigenvalues of `own`, with each frequency divided by its noise level.

    Networks are smooth, so the difference from the neighbours in `beside` is mostly noise.
    """
    own, beside = (fft.dct(series, axis=0)[1:] for series in (own, beside))
    noise = np.mean((own - beside) ** 2, axis=1) / 2
    passed = noise > STOP_BAND * np.quantile(noise, 0.9)
    if not passed.any():
        return np.empty(0)
    white = own[passed].astype(float) / np.sqrt(noise[passed, None] * own.shape[1])
    spectrum = np.linalg.eigvalsh(white @ white.T)[::-1][: own.shape[1] // 2]
    spectrum = spectrum[spectrum > max(REGRESSED_OUT * np.median(spectrum), 1e-6)]
    return spectrum[: int(KEPT_SHARE * len(spectrum)) + 1]


def weigh_ranks(spectrum: np.ndarray, n_samples: float) -> np.ndarray:
    """Minka's (2000, equation 30) log evidence for ranks 1 to d - 1, from d falling covariance eigenvalues.

    scikit-learn has it only inside PCA, in loops that take minutes at this size.
    """
    d = len(spectrum)
    k = np.arange(1, d)
    kept = np.cumsum(np.log(spectrum))[:-1]
    noise = np.cumsum(spectrum[::-1])[::-1][1:] / (d - k)
    n_free = d * k - k * (k + 1) / 2
    prior = np.cumsum(special.gammaln((d - k + 1) / 2) - (d - k + 1) / 2 * np.log(np.pi) - np.log(2))
    gaps = np.triu(_log(spectrum[:, None] - spectrum), 1).sum(axis=1)
    among_kept = np.triu(_log(1 / spectrum - 1 / spectrum[:, None]), 1).sum(axis=0)
    to_noise = np.tril(_log(1 / noise[:, None] - 1 / spectrum)).sum(axis=1) * (d - k)
    curvature = np.cumsum(gaps + among_kept)[:-1] + to_noise + n_free * np.log(n_samples)
    likelihood = -n_samples / 2 * (kept + (d - k) * np.log(noise))
    return prior + likelihood + (n_free + k) / 2 * np.log(2 * np.pi) - (curvature + k * np.log(n_samples)) / 2


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 1e-30))
