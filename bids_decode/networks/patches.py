"""The solver's work on one stretch of locations.

Patches depend on the data's size alone and their sums are added in order, so any number of threads gives the same
bytes. The letters are those of the objective in `solver`, and locations are the first axis.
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

    inverse, projection : (U'U + (a_L + g + rho) I)^-1, where 1 / rho is the step size, and U times that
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
    """Its `rows` of N, X', W and the other people's squared maps, and the Douglas-Rachford state of those rows."""

    def __init__(
        self, rows: slice, N: sparse.csr_array, Xt: torch.Tensor, W: torch.Tensor, others: torch.Tensor | None
    ) -> None:
        self.rows, self.N, self.Xt, self.W = rows, _to_torch(N[rows], Xt.device), Xt[rows], W[rows]
        self.others = None if others is None else others[rows]
        self.outside = (self.W < FLOOR).float()
        self.state, self.velocity = self.W.clone(), torch.zeros_like(self.W)

    def measure(self, V: torch.Tensor, peaks: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Divide by `peaks`, and return its shares of V'V, V'X', ||p_k||_1 and ||p_k||_2 squared."""
        own = V[self.rows].div_(peaks)
        self.state /= peaks
        squares = own * own if self.others is None else torch.addcmul(self.others, own, own)
        l2_squared = squares.sum(dim=0)
        return own.T @ own, own.T @ self.Xt, squares.sqrt_().sum(dim=0), l2_squared

    def project_residual(self, V: torch.Tensor, U: torch.Tensor, out: torch.Tensor) -> None:
        """Write its rows of (X' - V U') U to `out`: the residual times each time course, the baseline aside."""
        torch.mm(self.Xt[:, 1:], U, out=out[self.rows]).addmm_(V[self.rows], U.T @ U, alpha=-1)

    def sum_smoothed_squares(self, values: torch.Tensor) -> torch.Tensor:
        return (self.N @ values).square_().sum(dim=0)

    def advance(self, V: torch.Tensor, step: Step, out: torch.Tensor) -> torch.Tensor:
        """Write its rows of the next maps to `out`, and return their peaks."""
        own, new = V[self.rows], out[self.rows]
        # The graph term and the concave part of the sparsity term enter by their slopes at V.
        work = torch.addmm(self.state, self.N, V, beta=-step.rho, alpha=step.a_L)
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


def _to_torch(matrix: sparse.csr_array, device: torch.device) -> torch.Tensor:
    parts = [torch.as_tensor(part, device=device) for part in (matrix.indptr, matrix.indices, matrix.data)]
    # For good, as threads share the filters. torch 2.11 gives the second notice though the checks are asked for.
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are)")
    return torch.sparse_csr_tensor(parts[0], parts[1], parts[2], matrix.shape, check_invariants=True)
