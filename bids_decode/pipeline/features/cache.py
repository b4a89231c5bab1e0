"""Frames too wide for a table, kept as arrays in the work folder."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from bids_decode.errors import OutputError
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.basis import Basis
from bids_decode.pipeline.context import Context
from bids_decode.spaces import boxes
from bids_decode.spaces.volume import VolumeSpace

WIDEST_TABLE = 2000  # more voxels than this are cached as an array, not written as a table


@dataclass(frozen=True)
class CachedFrames:
    """Mapped only while it is read, so that a cohort holds neither memory nor open files."""

    path: Path

    @property
    def shape(self) -> tuple[int, ...]:
        return np.load(self.path, mmap_mode="r").shape

    def __getitem__(self, frames: Any) -> np.ndarray:
        return np.array(np.load(self.path, mmap_mode="r")[frames])


def is_cached(basis: Basis) -> bool:
    return basis.kind == "clips" or (basis.kind == "voxels" and basis.space.n_locations > WIDEST_TABLE)


def check_disk(context: Context, basis: Basis, runs: Sequence[CheckedRun]) -> None:
    """Refuse before the first image is read if the cache of `runs` cannot fit."""
    frame_bytes = 4 * basis.space.n_locations
    if isinstance(basis.space, VolumeSpace) and basis.kind == "clips":
        frame_bytes = 2 * boxes.pool(basis.space, basis.about["pooling"])[0].mask.size
    check_room(context.store.work, frame_bytes * sum(len(run.usable) for run in runs), what="The frame cache")


def check_room(work: Path, needed: int, *, what: str, advice: str = "Name a larger disk with --work-dir.") -> None:
    folder = next(folder for folder in (work, *work.parents) if folder.exists())
    if needed > (free := shutil.disk_usage(folder).free):
        raise OutputError(f"{what} needs {needed / 1e9:.3g} GB, and {folder} has {free / 1e9:.3g} GB free. {advice}")


def write_cache(file: IO[bytes], values: np.ndarray, grid: VolumeSpace | None) -> None:
    if grid is None:
        np.save(file, values)
        return
    header = {"descr": "<f2", "fortran_order": False, "shape": (len(values), *map(int, grid.mask.shape))}
    np.lib.format.write_array_header_1_0(file, header)
    for frame in values:
        file.write(grid.unmask(frame.astype("<f2")).data)
