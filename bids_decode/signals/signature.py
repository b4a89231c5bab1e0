"""Recognising a scan by its own noise, however it was named, compressed or denoised.

Runs with one schedule share an evoked response, which is slow and lies along a few spatial patterns. Only versions
of one scan share the rest. A signature therefore keeps the signs of two views that leave little of that response:

fast : second differences from frame to frame
slow : means over a few seconds, which survive a low-pass filter

In both, the leading principal components are shrunk to the size of the median one.
"""

import base64
from collections.abc import Sequence

import numpy as np

from bids_decode.samples import Frames

SHAPE = N_VIEWS, N_STEPS, N_CHANNELS = 2, 160, 16
SLOW_SECONDS = 4
BLOCK_FRAMES, BLOCK_RUNS = 64, 1000  # read, and compared, at a time
# For each view: the most steps that may be cut from the start, and the agreement of signs that makes a match.
# Different real scans with one schedule reach 0.21 and 0.27; docs/usage.md has the figures.
MOST_CUT, LEAST_AGREEMENT = (20, 4), (0.35, 0.5)
# Few or smooth signals agree by chance, but not by CHANCE_SDS, even among the pairs of thousands of runs.
CHANCE_SDS, ALWAYS_ENOUGH, FEWEST_SIGNS = 6.5, 0.9, 40
# No scan has CROWD versions, so agreement with that many runs comes from the task. A match must exceed it by the lead.
CROWD, LEAD_OVER_CROWD = 5, 0.25


def make_signature(values: Frames, usable: np.ndarray, tr: float) -> str:
    """The signature of a run's signals or volumes, as 1.7 kB of text."""
    width = max(1, round(SLOW_SECONDS / tr))
    usable = usable[: N_STEPS * width + 2]
    blocks = np.array_split(np.arange(len(usable)), len(usable) // BLOCK_FRAMES + 1)
    channels = np.vstack([_average_channels(values[block]) for block in blocks])
    channels[~usable] = np.nan
    signs = np.zeros(SHAPE, np.int8)
    views = [np.diff(channels, 2, axis=0)]
    if channels.shape[1] == N_CHANNELS:  # with fewer, the evoked response may fill them all
        views.append(channels[: len(channels) // width * width].reshape(-1, width, N_CHANNELS).mean(axis=1))
    for own, view in zip(signs, views, strict=False):
        if len(steps := np.flatnonzero(np.isfinite(view[:N_STEPS]).all(axis=1))):
            own[steps, : view.shape[1]] = np.sign(_flatten_spectrum(view[steps]))
    return base64.b64encode(np.packbits([signs > 0, signs < 0]).tobytes()).decode()


def _average_channels(frames: np.ndarray) -> np.ndarray:
    """Means of neighbouring features, which thermal denoising and smoothing change little."""
    frames = frames.reshape(len(frames), -1)
    parts = np.array_split(frames, min(N_CHANNELS, frames.shape[1]), axis=1)
    return np.column_stack([part.mean(axis=1, dtype=float) for part in parts])


def _flatten_spectrum(view: np.ndarray) -> np.ndarray:
    spread = view.std(axis=0)
    scaled = (view - view.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    left, sizes, right = np.linalg.svd(scaled, full_matrices=False)
    return (left * np.minimum(sizes, np.median(sizes[: max(1, np.count_nonzero(spread))]))) @ right * (spread > 0)


def match_signatures(first: Sequence[str], second: Sequence[str] | None = None) -> list[tuple[int, int]]:
    """The indices of runs that are versions of one scan: across two lists, or within `first` and the lower first."""
    ours, pairs = _unpack(first), set[tuple[int, int]]()
    theirs = ours if second is None else _unpack(second)
    for view in range(N_VIEWS):
        b = theirs[:, view].astype(np.float32)
        n_theirs = _count_independent(b)
        for start in range(0, len(ours), BLOCK_RUNS):
            a = ours[start : start + BLOCK_RUNS, view].astype(np.float32)
            agreement = measure_agreement(a, b, MOST_CUT[view])
            if second is not None:  # within one list, the other run's row has the opposite cuts
                agreement = np.maximum(agreement, measure_agreement(b, a, MOST_CUT[view]).T)
            n_independent = np.minimum.outer(_count_independent(a), n_theirs)
            crowd = np.sort(np.pad(agreement, ((0, 0), (0, CROWD))))[:, [-CROWD]]
            needed = np.maximum(CHANCE_SDS / np.sqrt(n_independent + 1), crowd + LEAD_OVER_CROWD)
            found = (agreement > needed.clip(LEAST_AGREEMENT[view], ALWAYS_ENOUGH)) & (n_independent >= FEWEST_SIGNS)
            pairs |= {(start + i, j) for i, j in np.argwhere(found).tolist()}
    return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]} if second is None else pairs)


def _unpack(signatures: Sequence[str]) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(b"".join(map(base64.b64decode, signatures)), np.uint8)).reshape(-1, 2, *SHAPE)
    return (bits[:, 0] - bits[:, 1]).view(np.int8)


def _count_independent(signs: np.ndarray) -> np.ndarray:
    """Signs that seldom change, or seldom repeat, are worth fewer independent ones."""
    products = signs[:, 1:] * signs[:, :-1]
    return 2 * np.minimum((products > 0).sum(axis=(1, 2)), (products < 0).sum(axis=(1, 2)))


def measure_agreement(a: np.ndarray, b: np.ndarray, most_cut: int) -> np.ndarray:
    """(n_a, n_b) mean products of (n_steps, n_channels) signs, at the best number of steps cut from the start of a."""
    a, b = (signs.reshape(-1, N_STEPS * N_CHANNELS) for signs in (a, b))
    best = a @ b.T
    for start in N_CHANNELS * np.arange(1, most_cut + 1):
        np.maximum(best, a[:, start:] @ b[:, :-start].T, out=best)
    return best / np.minimum.outer(np.abs(a).sum(axis=1), np.abs(b).sum(axis=1)).clip(1)
