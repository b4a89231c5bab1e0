"""The data behind the interactive viewer, whose code is templates/viewer.js."""

import base64
import gzip
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps

from bids_decode.report.brains import RAMPS, Brain, Maps
from bids_decode.report.surfaces import SurfaceBrain
from bids_decode.report.volumes import Grid, VolumeBrain

LEVELS = 127  # of each sign, in a signed byte
MOST_BYTES = 4_000_000  # of packed maps in a page


@dataclass(frozen=True)
class Layer:
    """Maps for the viewer, and the brain whose locations they are on."""

    heading: str
    maps: Maps
    brain: Brain


def _pack(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(gzip.compress(values.astype(dtype).tobytes(), 6, mtime=0)).decode()


def _move(values: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """A map from one brain's locations to another's. A searchlight has other locations than networks or an atlas."""
    if source is target:
        return values
    if isinstance(target, VolumeBrain):
        sample = target.space.sampler(source.space.mask.shape, source.space.affine, nearest=True)
        return sample(source.space.unmask(values))
    moved, numbers = np.zeros(target.space.n_locations + 1), np.arange(1, target.space.n_locations + 1)
    for hemi in target.meshes:
        moved[target.space.on_hemisphere(numbers, hemi).astype(int)] = source.space.on_hemisphere(values, hemi)
    return moved[1:]


def _find_peak(sizes: np.ndarray, shape: Sequence[int]) -> int:
    """Of the points that tie for the largest size, as those of one voxel or region do, that nearest their middle."""
    tied = np.flatnonzero(sizes == sizes.max())
    points = np.transpose(np.unravel_index(tied, shape))
    return int(tied[np.square(points - points.mean(axis=0)).sum(axis=1).argmin()])


def describe_viewer(layers: Sequence[Layer]) -> dict[str, Any] | None:
    """As many maps as fit, on the largest of their brains. Values are rounded to 127 levels of a map's peak."""
    brains = [layer.brain for layer in layers if isinstance(layer.brain, VolumeBrain | SurfaceBrain)]
    brain = max(brains, key=lambda own: own.space.n_locations, default=None)
    if isinstance(brain, VolumeBrain):
        # A grid that is coarser than the voxels could miss a peak.
        grid = Grid(brain, finest=np.clip(brain.space.voxel_sizes.min(), 2, 3) if brain.is_mni else 3)
        locations, about = grid.locations.ravel(), _describe_grid(grid)
    elif isinstance(brain, SurfaceBrain):
        numbers = np.arange(1, brain.space.n_locations + 1)
        locations = np.concatenate([brain.space.on_hemisphere(numbers, hemi) for hemi in brain.meshes]).astype(int) - 1
        about = {"meshes": [_describe_mesh(hemi, *mesh) for hemi, mesh in brain.meshes.items()]}
    else:
        return None
    used, places = np.unique(np.append(locations, -1), return_inverse=True)
    listed, size, shape = [], 0, about.get("shape", locations.shape)
    for layer in layers:
        maps = layer.maps
        scale = {"heading": layer.heading, "unit": maps.unit, "signed": maps.is_signed, "faintest": maps.faintest}
        for label, values, limit in zip(maps.labels, maps.values, maps.limits.tolist(), strict=True):
            if size < MOST_BYTES:
                step = float(np.abs(values).max()) / LEVELS or 1.0
                shown = np.append(_move(values, layer.brain, brain), 0)[used]
                packed, peak = _pack(np.rint(shown / step), "i1"), _find_peak(np.abs(shown)[places[:-1]], shape)
                listed.append(scale | {"label": label, "limit": limit, "step": step, "values": packed, "peak": peak})
                size += len(packed)
    ramps = [colormaps[RAMPS[signed]](np.linspace(0, 1, 255), bytes=True)[:, :3].tolist() for signed in (False, True)]
    about |= {"places": _pack(places[:-1], "<u4"), "maps": listed, "ramps": ramps}
    return about | {"n_maps": sum(len(layer.maps.labels) for layer in layers)}


def _describe_grid(grid: Grid) -> dict[str, Any]:
    return {
        "shape": grid.locations.shape,
        "origin": grid.affine[:3, 3].tolist(),
        "voxel": float(grid.affine[0, 0]),
        "background": _pack(255 * grid.background, "u1"),
    }


def _describe_mesh(hemi: str, coordinates: np.ndarray, faces: np.ndarray) -> dict[str, Any]:
    centred = coordinates - (coordinates.max(axis=0) + coordinates.min(axis=0)) / 2
    scaled = 32767 * centred / np.linalg.norm(centred, axis=1).max()
    return {"hemi": hemi, "points": _pack(scaled, "<i2"), "faces": _pack(faces, "<u4")}
