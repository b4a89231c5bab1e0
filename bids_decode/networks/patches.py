"""The solver's work on one stretch of locations.

Patches depend on the data's size alone and their sums are added in order, so any number of threads gives the same
bytes. Locations are the first axis here, as the sparse product wants.
"""

import warnings
from dataclasses import dataclass

import torch
from scipy import sparse

from bids_decode.networks.maps import FLOOR

RELAXATION, MOMENTUM = 1.5, 0.3  # with twice the momentum, fits to real data oscillate


@dataclass(frozen=True, kw_only=True)
class Step:
    """What all locations share in one iteration. Vectors have an entry for each network.

    inverse, projection : the linear solve's (n_networks, n_networks) matrix, and the time courses times that
    slope : of the concave part of the sparsity term, over the maps
    barrier, threshold : what is taken off a weight outside its network's start, and off any weight
    """

    rho: float
    smoothness: float
    pull: float
    inverse: torch.Tensor
    projection: torch.Tensor
    slope: torch.Tensor
    barrier: torch.Tensor
    threshold: torch.Tensor


class Patch:
    """Its `rows` of the data, of the maps' start and of the other people's squared maps, and the state of their fit."""

    def __init__(
        self, rows: slice, graph: sparse.csr_array, data: torch.Tensor, centre: torch.Tensor, table: torch.Tensor | None
    ) -> None:
        self.rows, self.data, self.centre = rows, data[rows], centre[rows]
        self.table = None if table is None else table[rows]
        self.neighbours = _to_torch(graph[rows], data.device)
        self.outside = (self.centre < FLOOR).float()
        self.state, self.velocity = self.centre.clone(), torch.zeros_like(self.centre)

    def measure(self, maps: torch.Tensor, peaks: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Divide by `peaks`, and return its shares of V'V, V'X, ||p_k||_1 and ||p_k||_2 squared."""
        own = maps[self.rows].div_(peaks)
        self.state /= peaks
        squares = own * own if self.table is None else torch.addcmul(self.table, own, own)
        l2 = squares.sum(dim=0)
        return own.T @ own, own.T @ self.data, squares.sqrt_().sum(dim=0), l2

    def project_residual(self, maps: torch.Tensor, courses: torch.Tensor, out: torch.Tensor) -> None:
        """The product of what the maps leave unexplained with each time course, the baseline aside."""
        torch.mm(self.data[:, 1:], courses, out=out[self.rows]).addmm_(maps[self.rows], courses.T @ courses, alpha=-1)

    def sum_smoothed_squares(self, values: torch.Tensor) -> torch.Tensor:
        return (self.neighbours @ values).square_().sum(dim=0)

    def advance(self, maps: torch.Tensor, step: Step, out: torch.Tensor) -> torch.Tensor:
        """Write its rows of the next maps to `out`, and return their peaks."""
        own, new = maps[self.rows], out[self.rows]
        # The graph term and the concave part of the sparsity term enter by their slopes at `maps`.
        work = torch.addmm(self.state, self.neighbours, maps, beta=-step.rho, alpha=step.smoothness)
        work.addcmul_(own, 2 * step.rho + step.slope).add_(self.centre, alpha=step.pull)
        self.velocity.addmm_(work, step.inverse, beta=MOMENTUM, alpha=RELAXATION)
        self.velocity.addmm_(self.data, step.projection, alpha=RELAXATION).sub_(own, alpha=RELAXATION)
        self.state += self.velocity

        torch.addcmul(self.state, self.outside, step.barrier, value=-1, out=new)
        if self.table is None:
            new -= step.threshold
        else:
            share = torch.addcmul(self.table, new.clamp_(min=0), new, out=work).rsqrt_().mul_(new)
            new.addcmul_(share, step.threshold, value=-1)
        return new.clamp_(min=0).amax(dim=0)


def _to_torch(matrix: sparse.csr_array, device: torch.device) -> torch.Tensor:
    parts = [torch.as_tensor(part, device=device) for part in (matrix.indptr, matrix.indices, matrix.data)]
    # For good, as threads share the filters. torch 2.11 gives the second notice though the checks are asked for.
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are)")
    return torch.sparse_csr_tensor(parts[0], parts[1], parts[2], matrix.shape, check_invariants=True)
