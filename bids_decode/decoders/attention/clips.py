"""Clips of volumes, each named by its anchor: the frame whose state it predicts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from bids_decode.decoders.reordering import bridge_gaps
from bids_decode.samples import UNSCORED, Samples, find_blocks


@dataclass(frozen=True, kw_only=True)
class Clip:
    """Which frames make a clip.

    spacing : seconds that each sample averages, so that a clip means the same at any TR; beyond the run
        it is zero. None takes frames as they are, and repeats the first and the last.
    causal : the clip ends on its anchor, and is otherwise centred on it
    """

    n_samples: int
    spacing: float | None = None
    causal: bool = False


@lru_cache
def weigh_frames(clip: Clip, tr: float) -> tuple[np.ndarray, torch.Tensor]:
    """A clip's frames as offsets from its anchor, and their (n_samples, n_offsets) share in each sample."""
    width = clip.spacing / tr if clip.spacing else 1.0
    start = 0.5 - clip.n_samples * width if clip.causal else -(clip.n_samples // 2 + 0.5) * width
    edges = np.round(start + width * np.arange(clip.n_samples + 1), 4)
    offsets = np.arange(math.floor(edges[0] + 0.5), math.ceil(edges[-1] - 0.5) + 1)
    overlap = np.minimum(edges[1:, None], offsets + 0.5) - np.maximum(edges[:-1, None], offsets - 0.5)
    return offsets, torch.from_numpy(overlap.clip(min=0) / width).float()


def read_clips(
    run: Samples, anchors: np.ndarray, clip: Clip, *, device: str = "cpu", within: slice = slice(None)
) -> torch.Tensor:
    """(n_anchors, n_samples, nx, ny, nz) clips, as though the run had only the frames `within`."""
    offsets, weights = weigh_frames(clip, run.tr)
    start, stop, _ = within.indices(len(run.usable))
    wanted = anchors[:, None] + offsets
    present = wanted.clip(start, stop - 1)
    # Overlapping clips share their frames, which are read and sent to the device once.
    frames, positions = np.unique(present, return_inverse=True)
    unbroken = frames[-1] - frames[0] + 1 == len(frames)
    stored = run.values[slice(frames[0], frames[-1] + 1) if unbroken else frames]
    volumes = torch.from_numpy(np.require(stored, requirements="W")).to(device)
    if clip.spacing is None:
        return volumes[None] if wanted.shape == (1, len(frames)) else volumes[positions]
    shares = weights * torch.from_numpy(wanted == present)[:, None]
    mixing = torch.zeros(len(anchors), clip.n_samples, len(frames))
    mixing.scatter_add_(2, torch.from_numpy(positions)[:, None].expand_as(shares), shares)
    return (mixing.to(device) @ volumes.flatten(1).float()).unflatten(2, volumes.shape[1:])


def split_evenly(anchors: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Consecutive parts of `most` anchors; the last may be shorter."""
    return (anchors[start : start + most] for start in range(0, len(anchors), most))


def spread(items: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of `items`, evenly spaced."""
    n_kept = min(most, len(items))
    return items[((np.arange(n_kept) + 0.5) * len(items) / max(n_kept, 1)).astype(int)]


def list_blocks(run: Samples) -> list[tuple[slice, int]]:
    """The frames and the state of each block or trial. A censored frame cuts none in two."""
    labels = bridge_gaps(run)
    return [(b, int(labels[b.start])) for b in find_blocks(labels) if labels[b.start] != UNSCORED]


def place_windows(block: slice, n_frames: int, *, margin: int) -> np.ndarray:
    """Anchors of each window of `n_frames` in `block` and its margins; a shorter block gets one."""
    n_spare = block.stop - block.start + 2 * margin - n_frames
    first = block.start - margin + n_frames // 2
    return np.arange(first, first + n_spare + 1) if n_spare >= 0 else np.array([first + (n_spare + 1) // 2])
