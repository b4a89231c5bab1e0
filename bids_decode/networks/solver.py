"""The regularised factorisation, on a CPU or a GPU.

For data X (frames by locations), time courses U and maps V >= 0 with peak 1:

    F = ||X - U V'||^2 + a_L tr(V' (I - N) V) + a_G sum_k ||p_k||_1 / ||p_k||_2 + prior

N is the normalised adjacency and p_sk = sqrt(V_sk^2 + others_sk), where `others` sums the squared maps
of the other people. With nobody else, the third term is pNet's sparsity. The prior holds V near the start W,

    prior = g ||V - W||^2 + 2 sum_k t_k sum_{s: W_sk < FLOOR} V_sk,

with g and t set by the noise in the data, so that it fades where the data are good. In the code, Xt is X', and l1
and l2 are the norms of each p_k.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from scipy import sparse

from bids_decode.networks.graph import count_neighbours, normalise
from bids_decode.networks.maps import scale_to_peak
from bids_decode.networks.patches import Patch, Step
from bids_decode.networks.summary import Summary
from bids_decode.networks.turns import taking_turn
from bids_decode.settings.networks import NetworkOptions

PAPER_SIZE = 90 * 59_412  # networks times locations
CLEAR_SIGNAL = 0.005  # variance of a time course, on the [0, 1] scale, that gets the full penalties
PRIOR_SD = 0.2  # how far a personal weight is expected to lie from the group's
EVIDENCE = 3.0  # SDs of noise that a location must pass to join a network that the start keeps it out of
PATCH = 2048  # locations, whose share of the work stays in a CPU's cache
NOISE_EVERY = 4  # iterations between estimates of the noise, which changes slowly
LOWEST_PEAK = 0.1  # rescaling a map that fades below this would blow up the iteration's state
RIDGE, TINY = 1e-3, 1e-12  # keep V'V invertible when a map is empty, and divisors above zero


def weigh_penalties(
    options: NetworkOptions, n_frames: int, n_networks: int, adjacency: sparse.csr_array
) -> tuple[float, float]:
    """(a_S, a_L): pNet's weights, lowered for problems smaller than the paper's.

    Unlowered, they outweigh the data of a few thousand locations, and the maps collapse or melt.
    """
    scale = n_frames / n_networks * min(1, n_networks * adjacency.shape[0] / PAPER_SIZE) ** 0.5
    return options.sparsity * scale, options.smoothness * scale / count_neighbours(adjacency)


def solve_maps(
    summary: Summary,
    start: np.ndarray,
    adjacency: sparse.csr_array,
    options: NetworkOptions,
    *,
    others: np.ndarray | None = None,
    n_others: int = 0,
    n_iterations: int = 32,
    device: str = "cpu",
    n_threads: int = 1,
) -> np.ndarray:
    """(n_networks, n_locations) maps that minimise F, zero where the summary has no data.

    Each iteration solves for U exactly and takes one Douglas-Rachford step on all of V: a linear solve
    for the quadratic terms, then a threshold for the rest. The number of iterations is fixed, so that
    rounding cannot change where the fit stops.
    """
    covered = summary.covered
    graph = adjacency[covered][:, covered]
    a_S, a_L = weigh_penalties(options, summary.n_frames, len(start), graph)
    a_G = a_S * (n_others + 1)
    level = summary.total / summary.counts.clamp(min=1) * options.fit_baseline
    # The summary's rows stand in for frames: first the mean, as heavy as all frames, and then the components.
    Xt = torch.cat([summary.n_frames**0.5 * level[:, None], summary.components.T], dim=1)[summary.counts > 0]
    W, N = torch.as_tensor(scale_to_peak(start[:, covered])).T.contiguous(), normalise(graph)

    # Asking for torch's number of threads makes a new thread adopt it.
    with taking_turn(device), ThreadPoolExecutor(n_threads, initializer=torch.get_num_threads) as pool:
        Xt, W = Xt.to(device), W.to(device)
        coupling = None if others is None else torch.as_tensor(others.T[covered], device=device).contiguous() + TINY
        # A GPU, and torch's own threads, do best on the whole.
        size = PATCH if Xt.is_cpu and torch.get_num_threads() == 1 else len(Xt)
        patches = [Patch(slice(row, row + size), N, Xt, W, coupling) for row in range(0, len(Xt), size)]
        eye = torch.eye(len(start), dtype=torch.float64, device=device)
        V, buffer, peaks = W.clone(), torch.empty_like(W), torch.ones_like(W[0])

        def on_patches(method: Callable[..., Any], *arguments: Any) -> list[Any]:
            spread = pool.map if min(n_threads, len(patches)) > 1 else map
            return list(spread(lambda patch: method(patch, *arguments), patches))

        for iteration in range(n_iterations):
            VtV, VtXt, l1, l2_squared = map(_add_up, zip(*on_patches(Patch.measure, V, peaks), strict=True))
            U, l2 = torch.linalg.solve(VtV + RIDGE * eye, VtXt).T, l2_squared.sqrt().clamp(min=1)
            power = U[1:].square().sum(dim=0).clamp(min=TINY)
            if iteration == 0:  # penalties that suit a clear signal would drown a faint one
                penalty_scale = min(1, float(power.median()) / summary.n_frames / CLEAR_SIGNAL)
                a_G, a_L = penalty_scale * a_G, penalty_scale * a_L
            if iteration % NOISE_EVERY == 0:
                # The error that the graph term cannot remove. It grows with the noise's correlation in time and
                # space, which is what makes real frames worth far less than their number.
                on_patches(Patch.project_residual, V, U[1:].float(), buffer)
                noise = (_add_up(on_patches(Patch.sum_smoothed_squares, buffer)) / len(Xt)).sqrt()
                g = float((noise**2 / power)[noise > 0].nanmedian().nan_to_num()) / PRIOR_SD**2
                t = EVIDENCE * noise
            rho = a_L + g + float(power.mean())
            inverse = torch.linalg.inv(U.T @ U + (a_L + g + rho) * eye)
            step = Step(
                rho=rho,
                a_L=a_L,
                g=g,
                inverse=inverse.float(),
                projection=(U @ inverse).float(),
                slope=(a_G / 2 * l1 / l2**3).float(),
                barrier=(t / rho).float(),
                threshold=(a_G / 2 / l2 / rho).float(),
            )
            peaks = torch.stack(on_patches(Patch.advance, V, step, buffer)).amax(dim=0)
            peaks = torch.where(peaks > 0, peaks.clamp(min=LOWEST_PEAK), 1)
            V, buffer = buffer, V
        V = V.cpu()

    weights = np.zeros(start.shape, np.float32)
    weights[:, covered] = V.T.numpy()
    return scale_to_peak(weights)


def _add_up(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(tuple(parts)).sum(dim=0, dtype=torch.float64)
