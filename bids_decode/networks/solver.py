"""The regularised factorisation, on a CPU or a GPU.

For data X (frames by locations), time courses U and maps V >= 0 with peak 1:

    F = ||X - U V'||^2 + a_L tr(V' (I - N) V) + a_G sum_k ||p_k||_1 / ||p_k||_2 + sum_k s_k ||u_k||^2 ||v_k||^2 + prior

N is the normalised adjacency and p_sk = sqrt(V_sk^2 + others_sk), where `others` sums the squared maps
of the other people. With nobody else, the third term is pNet's sparsity. The prior holds V near the start W,

    prior = g ||V - W||^2 + 2 sum_k t_k sum_{s: W_sk < FLOOR} V_sk,

with g and t set by the noise in the data, so that it fades where the data are good.

The difference of two nearly equal maps, with large and opposite time courses, fits a rough pattern that the other
penalties never see. Real data draw maps together in this way, so s_k rises from 0 once map k resembles another.

In the code, Xt is X', s is `shrinkage`, and l1 and l2 are the norms of each p_k.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from bids_decode.networks.graph import count_neighbours, normalise
from bids_decode.networks.maps import DUPLICATE, FLOOR, scale_to_peak
from bids_decode.networks.summary import Summary, taking_turn
from bids_decode.settings.networks import NetworkOptions

PAPER_SIZE = 90 * 59_412  # networks times locations
CLEAR_SIGNAL = 0.005  # variance of a time course, on the [0, 1] scale, that gets the full penalties
PRIOR_SD = 0.2  # how far a personal weight is expected to lie from the group's
EVIDENCE = 3.0  # SDs of noise that a location must pass to join a network that the start keeps it out of
PATCH = 2048  # locations, whose share of the work stays in a CPU's cache
NOISE_EVERY = 4  # iterations between estimates of the noise, which changes slowly
LOWEST_PEAK = 0.1  # rescaling a map that fades below this would blow up the iteration's state
RELAXATION, MOMENTUM = 1.5, 0.3  # with twice the momentum, fits to real data oscillate
ALIKE = 0.7  # spatial correlation from which two maps are kept apart
MOST_SHRINKAGE = 0.5  # s of a map that has become a duplicate
RIDGE, TINY = 1e-3, 1e-12  # keep V'V invertible when a map is empty, and divisors above zero


@dataclass(frozen=True, kw_only=True)
class Step:
    """What all locations share in one iteration. Vectors have an entry for each network.

    inverse, projection : (U'U + diag(s U'U) + (a_L + g + rho) I)^-1, where 1 / rho is the step size, and U times that
    slope : of the concave part of the sparsity term, over the maps
    barrier, threshold : what is taken off a weight outside its network's start, and off any weight
    """

    rho: float
    a_L: float
    g: float
    inverse: torch.Tensor
    projection: torch.Tensor
    slope: torch.Tensor
    barrier: torch.Tensor
    threshold: torch.Tensor


class Patch:
    """Some `rows` of N, X', W and the other people's squared maps, and the Douglas-Rachford state of those rows.

    Patches depend on the data's size alone and their sums are added in order, so any number of threads gives the
    same bytes. Locations are the first axis.
    """

    def __init__(
        self, rows: slice, N: sparse.csr_array, Xt: torch.Tensor, W: torch.Tensor, others: torch.Tensor | None
    ) -> None:
        self.rows, self.Xt, self.W, N = rows, Xt[rows], W[rows], N[rows]
        self.N = [torch.as_tensor(part, device=Xt.device) for part in (N.indices, N.indptr[:-1], N.data)]
        self.others = None if others is None else others[rows]
        self.outside = (self.W < FLOOR).float()
        self.state, self.velocity = self.W.clone(), torch.zeros_like(self.W)

    def measure(self, V: torch.Tensor, peaks: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Divide by `peaks`, and return its shares of V'V, V'1, V'X', ||p_k||_1 and ||p_k||_2 squared."""
        own = V[self.rows].div_(peaks)
        self.state /= peaks
        VtV, sums = own.T @ own, own.sum(dim=0)
        if self.others is None:  # p is V, and roots of zeros are slow
            l2_squared, l1 = VtV.diagonal(), sums
        else:
            squares = torch.addcmul(self.others, own, own)
            l2_squared, l1 = squares.sum(dim=0), squares.sqrt_().sum(dim=0)
        return VtV, sums, own.T @ self.Xt, l1, l2_squared

    def smooth(self, values: torch.Tensor) -> torch.Tensor:
        """Its rows of N times `values`. As weighted sums of rows, it is twice as fast as torch's sparse product."""
        neighbours, starts, weights = self.N
        return embedding_bag(neighbours, values, starts, mode="sum", per_sample_weights=weights)

    def project_residual(self, V: torch.Tensor, U: torch.Tensor, out: torch.Tensor) -> None:
        """Write its rows of (X' - V U') U to `out`: the residual times each time course, the baseline aside."""
        torch.mm(self.Xt[:, 1:], U, out=out[self.rows]).addmm_(V[self.rows], U.T @ U, alpha=-1)

    def sum_smoothed_squares(self, values: torch.Tensor) -> torch.Tensor:
        return self.smooth(values).square_().sum(dim=0)

    def advance(self, V: torch.Tensor, step: Step, out: torch.Tensor) -> torch.Tensor:
        """Write its rows of the next maps to `out`, and return their peaks."""
        own, new = V[self.rows], out[self.rows]
        # The graph term and the concave part of the sparsity term enter by their slopes at V.
        work = self.smooth(V).mul_(step.a_L).sub_(self.state, alpha=step.rho)
        work.addcmul_(own, 2 * step.rho + step.slope).add_(self.W, alpha=step.g)
        self.velocity.addmm_(work, step.inverse, beta=MOMENTUM, alpha=RELAXATION)
        self.velocity.addmm_(self.Xt, step.projection, alpha=RELAXATION).sub_(own, alpha=RELAXATION)
        self.state += self.velocity

        torch.addcmul(self.state, self.outside, step.barrier, value=-1, out=new)
        if self.others is None:
            new -= step.threshold
        else:
            share = torch.addcmul(self.others, new.clamp_(min=0), new, out=work).rsqrt_().mul_(new)
            new.addcmul_(share, step.threshold, value=-1)
        return new.clamp_(min=0).amax(dim=0)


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
    keeps_apart: bool = True,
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
        shrinkage = torch.zeros_like(eye[0])
        V, buffer, peaks = W.clone(), torch.empty_like(W), torch.ones_like(W[0])

        def on_patches(method: Callable[..., Any], *arguments: Any) -> list[Any]:
            spread = pool.map if min(n_threads, len(patches)) > 1 else map
            return list(spread(lambda patch: method(patch, *arguments), patches))

        for iteration in range(n_iterations):
            VtV, sums, VtXt, l1, l2_squared = map(_add_up, zip(*on_patches(Patch.measure, V, peaks), strict=True))
            if keeps_apart:
                shrinkage = torch.maximum(shrinkage, _choose_shrinkage(VtV, sums, len(V)))
            U = torch.linalg.solve(VtV + (RIDGE + shrinkage * VtV) * eye, VtXt).T
            l2 = l2_squared.sqrt().clamp(min=1)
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
            UtU = U.T @ U
            inverse = torch.linalg.inv(UtU + (a_L + g + rho + shrinkage * UtU) * eye)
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


def _choose_shrinkage(VtV: torch.Tensor, sums: torch.Tensor, n_locations: int) -> torch.Tensor:
    """(n_networks,) s, which rises from 0 as a map's correlation with another passes ALIKE."""
    covariance = VtV - torch.outer(sums, sums) / n_locations
    sd = covariance.diagonal().clamp(min=TINY).sqrt()
    closest = (covariance / torch.outer(sd, sd)).fill_diagonal_(0).amax(dim=1)
    return MOST_SHRINKAGE * ((closest - ALIKE) / (DUPLICATE - ALIKE)).clamp(0, 1)


def _add_up(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(tuple(parts)).sum(dim=0, dtype=torch.float64)
