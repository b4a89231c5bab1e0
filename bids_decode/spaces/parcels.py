"""Named parcels: time-series tables and CIFTI ptseries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import sparse

from bids_decode.errors import DataError, UsageError
from bids_decode.spaces import nifti
from bids_decode.spaces.base import MapFile, Space
from bids_decode.spaces.cifti import read_cifti_axis, read_cifti_header
from bids_decode.spaces.columns import Signals, read_signals
from bids_decode.spaces.header import Header, check_size, reading
from bids_decode.spreadsheet import format_table, unescape

# A parcel with gaps in more of a run's frames than this is given up, rather than all of those frames.
MOST_GAPS = 0.2


@dataclass(frozen=True)
class ParcelSpace(Space):
    """Columns are found by name, in whatever order a file has them."""

    format = "parcels"
    names: tuple[str, ...]

    @staticmethod
    def read_header(paths: Sequence[Path], *, whole: bool) -> Header:
        names, values, skipped = _read(paths[0])
        check_size(paths[0], (len(names),), len(values))
        return Header(len(values), (len(names),), names=names, blank=_find_blank(values), skipped=skipped)

    @classmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        return cls(cls.read_header(paths, whole=False).names)

    @classmethod
    def restore(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(tuple(about["parcels"]))

    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"parcels": list(self.names)}, {}

    @property
    def n_locations(self) -> int:
        return len(self.names)

    def restrict(self, keep: np.ndarray) -> Self:
        return type(self)(tuple(compress(self.names, keep)))

    def check_names(self, path: Path, names: Sequence[str]) -> None:
        if differing := sorted(set(self.names) ^ set(names)):
            raise DataError(
                f"{path} has {len(names)} parcels where {len(self.names)} are needed; {len(differing)} names differ, "
                f"such as {differing[0]!r}. Every run, and a model, must have the same atlas."
            )

    def stream(self, paths: Sequence[Path], *, nearest: bool = False) -> Iterator[np.ndarray]:
        names, values, _ = _read(paths[0])
        self.check_names(paths[0], names)
        columns = {name: column for column, name in enumerate(names)}
        yield values[:, [columns[name] for name in self.names]]

    def read(self, paths: Sequence[Path], *, nearest: bool = False) -> np.ndarray:
        return next(self.stream(paths))

    def encode(self, maps: np.ndarray, names: Sequence[str]) -> list[MapFile]:
        text = format_table(pd.DataFrame(maps, columns=list(self.names)), float_format="%.5g")
        return [MapFile(".tsv", {}, lambda file: file.write(text.encode()))]

    def neighbours(self, faces: dict[str, np.ndarray]) -> sparse.csr_array:
        raise UsageError("Parcels have no neighbours, so networks cannot be fitted to them.")


def _read(path: Path) -> Signals:
    if path.suffix != ".nii":
        signals = read_signals(path)
        return signals._replace(names=tuple(map(unescape, signals.names)))
    read_cifti_header(path, whole=True)
    names = tuple(read_cifti_axis(path, nib.cifti2.ParcelsAxis).name.tolist())
    with reading(path):
        return Signals(names, nifti.load_lazily(path).get_fdata(dtype="f4"))


def _find_blank(values: np.ndarray) -> tuple[int, ...]:
    """The rows to mask, so that a gap costs a frame and not a parcel's whole run."""
    gaps = ~np.isfinite(values)
    gaps = gaps[:, ~gaps.all(axis=0)]  # a parcel outside the field of view has no number at all
    is_blank = gaps.all(axis=1) | (2 * gaps.sum(axis=1) > gaps.shape[1])
    is_kept = gaps[~is_blank].sum(axis=0) <= MOST_GAPS * (~is_blank).sum()
    return tuple(np.flatnonzero(is_blank | gaps[:, is_kept].any(axis=1)).tolist())
