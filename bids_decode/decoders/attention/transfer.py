"""Weights carried from one network to another, across grids and clip lengths."""

import torch
from torch.nn import functional

from bids_decode.decoders.attention.network import Architecture, Network


def transfer_weights(source: Network, target: Network) -> None:
    """Give `target` every layer of `source` but the head, resampling those whose size follows the input."""
    old, new = source.sizes, target.sizes
    weights = target.state_dict()
    for name, value in source.state_dict().items():
        if name.startswith("head.") or name not in weights:
            continue
        if name == "readout.weight":
            value = _resample_positions(value, old, new)
        elif value.shape != weights[name].shape:
            value = _resample_steps(name, value, old, new)
        weights[name] = value
    target.load_state_dict(weights)


def _resample_positions(weight: torch.Tensor, old: Architecture, new: Architecture) -> torch.Tensor:
    """Both grids are a brain's bounding box, so stretching one over the other roughly aligns them."""
    before, after = (sizes.stage_grid(len(sizes.widths) - 1) for sizes in (old, new))
    stretched = functional.interpolate(
        weight.unflatten(1, (-1, *before)), after, mode="trilinear", align_corners=True
    ).flatten(1)
    return stretched * (weight.shape[1] / stretched.shape[1])


def _resample_steps(name: str, value: torch.Tensor, old: Architecture, new: Architecture) -> torch.Tensor:
    if name.startswith("stem."):
        value = _stretch(value, 0, old.n_filters, new.n_stem_steps)
        if value.ndim == 1:
            return value
        return _stretch(value, 1, 1, new.n_samples) * (old.n_samples / new.n_samples)
    return _stretch(value, 1, old.n_filters, new.n_stem_steps) * (old.n_stem_steps / new.n_stem_steps)


def _stretch(value: torch.Tensor, axis: int, n_groups: int, length: int) -> torch.Tensor:
    """Resample `axis`, which holds `n_groups` time courses one after another, to `length` points for each."""
    courses = value.movedim(axis, -1)
    stretched = functional.adaptive_avg_pool1d(courses.reshape(-1, courses.shape[-1] // n_groups), length)
    return stretched.reshape(*courses.shape[:-1], -1).movedim(-1, axis)
