"""Any number of frames, reduced to the few rows that the objective needs.

With X = 1 m' + Z and Z centred, the best fit ||X - U V'||^2 for given maps V depends on the data only
through X'X = T m m' + Z'Z, and so through the mean m and the leading principal components of Z.
"""

import math
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from bids_decode.errors import DataError
from bids_decode.networks.maps import Person
from bids_decode.stash import Stash, Tensors, copy_to_cpu

BLOCK = 600  # frames folded in at a time; the cost of a fold grows with its square
N_PROBES = 30_000  # locations that are enough to find the leading time courses
MIN_FRAMES = 10
_GPU = threading.Lock()


@dataclass(frozen=True)
class Summary:
    components: torch.Tensor  # (<= rank, n_locations) C, strongest first, with C'C close to Z'Z
    total: torch.Tensor  # (n_locations,) sum of X over the frames that have data there
    counts: torch.Tensor  # (n_locations,) how many frames those are
    energy: torch.Tensor  # (n_locations,) sum of Z^2, with what the components leave out
    n_frames: int

    @property
    def covered(self) -> np.ndarray:
        return (self.counts > 0).numpy()

    @property
    def spectrum(self) -> np.ndarray:
        """The falling energies of those components that are more than rounding error."""
        energies = self.components.norm(dim=1).square().numpy()
        return energies[energies > 1e-6 * energies[0]]

    def truncate(self, rank: int) -> Self:
        return replace(self, components=self.components[:rank])


def taking_turn(device: str) -> AbstractContextManager[Any]:
    """Many threads read people, and one at a time has its tensors on the GPU, whose memory may hold no more."""
    return nullcontext() if device == "cpu" else _GPU


def pack(summary: Summary) -> Tensors:
    return copy_to_cpu({name: torch.as_tensor(value) for name, value in vars(summary).items()})


def unpack(tensors: Tensors) -> Summary:
    # Copies, because sums round differently over a file's unaligned memory.
    parts = {name: tensors[name].clone() for name in ("components", "total", "counts", "energy")}
    return Summary(**parts, n_frames=int(tensors["n_frames"]))


def choose_rank(n_networks: int) -> int:
    return max(2 * n_networks, 64)  # components, with room for what a person has beyond the group's networks


def check_run(run: np.ndarray, n_locations: int) -> None:
    if run.ndim != 2 or run.shape[1] != n_locations:
        raise DataError(f"A run has shape {run.shape}, where (n_frames, {n_locations}) is needed.")
    if not np.isfinite(run.sum()):
        raise DataError("A run holds NaN or infinite values, so no networks can be fitted.")


def summarise(person: Person, n_locations: int, *, rank: int, device: str, stash: Stash | None = None) -> Summary:
    """Read a person once, scaling each location of each run to [0, 1] as the model asks.

    If `stash` holds their summary, that is taken and nothing is read.
    """
    if stash and (kept := stash.load()):
        return unpack(kept)
    summary = None
    for run in person():
        check_run(run, n_locations)
        if len(run) > 1:
            summary = add_run(summary, run, rank, device)
        del run  # or it would stay in memory while the next one is read
    if summary is None or summary.n_frames < MIN_FRAMES:
        found = summary.n_frames if summary else 0
        raise DataError(f"Networks need at least {MIN_FRAMES} usable frames a person, and found {found}.")
    if not summary.covered.any():
        raise DataError("No location varies over time, so no networks can be fitted. Check the mask.")
    return summary


def merge(first: Summary | None, second: Summary, *, rank: int, device: str) -> Summary:
    """The summary of both sets of frames."""
    if first is None:
        return second
    return Summary(
        _reduce([first.components, second.components], rank, device),
        first.total + second.total,
        first.counts + second.counts,
        first.energy + second.energy,
        first.n_frames + second.n_frames,
    )


def add_run(summary: Summary | None, run: np.ndarray, rank: int, device: str) -> Summary:
    """`summary` with the frames of `run`, which is overwritten."""
    low, high, mean = run.min(axis=0), run.max(axis=0), run.mean(axis=0)
    covered = high > low
    scale = covered / np.where(covered, high - low, 1)
    run -= mean
    run *= scale
    level, counted = (torch.tensor(a, dtype=torch.float32) for a in ((mean - low) * scale, covered))
    for block in np.array_split(run, math.ceil(len(run) / BLOCK)):
        frames, n = torch.as_tensor(block, dtype=torch.float32), len(block)
        energy = torch.as_tensor(np.einsum("ts,ts->s", block, block), dtype=torch.float32)
        rows = _reduce([frames], rank, device) if summary is None else frames
        summary = merge(summary, Summary(rows, n * level, n * counted, energy, n), rank=rank, device=device)
    assert summary is not None
    return summary


def _reduce(parts: list[torch.Tensor], rank: int, device: str) -> torch.Tensor:
    """The leading components of the stacked rows of `parts`, without stacking them. They come back to the CPU."""
    with taking_turn(device):
        parts = [rows.to(device) for rows in parts]
        stride = math.ceil(parts[0].shape[1] / N_PROBES)
        probes = torch.cat([rows[:, ::stride] for rows in parts])
        _, courses = torch.linalg.eigh((probes @ probes.T).double())
        leading = courses[:, -rank:].flip(1).T.float()
        components = leading.new_zeros(len(leading), parts[0].shape[1])
        for weights, rows in zip(leading.split([len(rows) for rows in parts], dim=1), parts, strict=True):
            components.addmm_(weights, rows)
        return components.cpu()
