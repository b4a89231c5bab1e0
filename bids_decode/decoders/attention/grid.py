"""The grid that the network sees. It never depends on hardware, because CPU jobs write the clip cache."""

import math
from collections.abc import Sequence

from bids_decode.settings.attention import AttentionOptions

# A whole brain at about 8 mm, which one CPU core trains on in minutes.
MOST_VOXELS = 12_000
SAME_SIZE = 1.05  # ratios of voxel sizes below this count as equal


def choose_pooling(
    shape: Sequence[int], voxel_sizes_mm: Sequence[float], *, recipe: str, options: AttentionOptions
) -> tuple[int, int, int]:
    """How many voxels of the cropped grid `shape` are averaged into one, along each axis."""
    factors = [1, 1, 1]
    if options.voxel_size is not None:
        factors = [
            min(n, max(1, round(options.voxel_size / size))) for n, size in zip(shape, voxel_sizes_mm, strict=True)
        ]
    elif recipe != "paper":
        while math.prod(math.ceil(n / factor) for n, factor in zip(shape, factors, strict=True)) > MOST_VOXELS:
            # Axes that reach the same size grow together, so that cubes stay cubes.
            grown = {a: (factors[a] + 1) * voxel_sizes_mm[a] for a in range(3) if factors[a] < shape[a]}
            for axis, size in grown.items():
                factors[axis] += size < SAME_SIZE * min(grown.values())
    return int(factors[0]), int(factors[1]), int(factors[2])
