"""Where the network looks: its attention masks, and a gradient attribution beside them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from bids_decode.decoders.attention.network import Network


@dataclass(frozen=True)
class AttentionMaps:
    """Means over clips of each state, and zero for a state without clips. Regression has one state.

    attention : for each stage, (n_states, n_channels, *stage_grid) masks between 0 and 1
    attribution : (n_states, nx, ny, nz) gradient times input, summed over a clip's samples. It is positive
        where a voxel raised the state's logit above the mean logit; for regression it is the absolute value.
    counts : (n_states,) clips behind each mean
    """

    attention: list[np.ndarray]
    attribution: np.ndarray
    counts: np.ndarray


def average_maps(network: Network, batches: Iterable[tuple[int, torch.Tensor, torch.Tensor | float]]) -> AttentionMaps:
    """`batches` gives a state, clips of it, and the baseline that their attribution is measured from."""
    sizes = network.sizes
    gates = [module for module in network.modules() if isinstance(module, nn.Sigmoid)]
    sums = [
        np.zeros((sizes.n_outputs, sizes.widths[stage], *sizes.stage_grid(stage)), np.float32)
        for stage in range(len(gates))
    ]
    sums.append(np.zeros((sizes.n_outputs, *sizes.grid), np.float32))
    counts = np.zeros(sizes.n_outputs, int)
    masks: list[torch.Tensor] = []
    hooks = [gate.register_forward_hook(lambda _, __, mask: masks.append(mask.detach())) for gate in gates]
    try:
        for state, clips, baseline in batches:
            masks.clear()
            attribution = _attribute(network, clips.float(), state, baseline)
            for total, maps in zip(sums, [*masks, attribution], strict=True):
                total[state] += maps.sum(dim=0).cpu().numpy()
            counts[state] += len(clips)
    finally:
        for hook in hooks:
            hook.remove()
    for total in sums:
        np.moveaxis(total, 0, -1)[:] /= counts.clip(min=1)
    if sizes.stem_stride == 2:
        # The stem reads odd and even voxels through different taps. This kernel cancels that checkerboard.
        for axis in (1, 2, 3):
            sums[-1] = ndimage.convolve1d(sums[-1], [0.25, 0.5, 0.25], axis=axis, mode="mirror")
    return AttentionMaps(sums[:-1], sums[-1], counts)


@torch.enable_grad()
def _attribute(network: Network, clips: torch.Tensor, state: int, baseline: torch.Tensor | float) -> torch.Tensor:
    outputs = network(clips.requires_grad_())
    regression = outputs.shape[1] == 1
    evidence = outputs[:, 0] if regression else outputs[:, state] - outputs.mean(dim=1)
    (gradient,) = torch.autograd.grad(evidence.sum(), clips)
    attribution = (gradient * (clips.detach() - baseline)).sum(dim=1)
    # People above and below the mean trait would cancel.
    return attribution.abs() if regression else attribution


def enlarge(maps: np.ndarray, stage: int, shape: Sequence[int]) -> np.ndarray:
    """(..., *stage_grid) maps on the network's input grid `shape`, by linear interpolation.

    After padded convolutions of total stride s, cell i is centred on voxel i * s. A plain resize would
    put it (s - 1) / 2 voxels further on.
    """
    for axis, n_voxels in zip((-3, -2, -1), shape, strict=True):
        n_cells, stride = maps.shape[axis], 1
        while math.ceil(n_voxels / stride) > n_cells:
            stride *= 2
        if math.ceil(n_voxels / stride) != n_cells:
            raise ValueError(f"Stage {stage} has {n_cells} cells on an axis, which {n_voxels} cannot give.")
        positions = np.arange(n_voxels) / stride
        weights = np.array([np.interp(positions, np.arange(n_cells), cell) for cell in np.eye(n_cells)])
        maps = np.moveaxis(np.moveaxis(maps, axis, -1) @ weights.astype(np.float32), -1, axis)
    return maps
