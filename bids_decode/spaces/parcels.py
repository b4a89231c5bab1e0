"""Named parcels: time-series tables and CIFTI ptseries."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from scipy import sparse

from bids_decode.errors import DataError, UsageError
from bids_decode.spaces import nifti
from bids_decode.spaces.base import MapFile, Space
from bids_decode.spaces.cifti import read_cifti_axis, read_cifti_header
from bids_decode.spaces.header import Header, check_size
from bids_decode.tables import MISSING_NUMBERS, NUMBER, Table, read_table, simplify

# Such columns would hand the decoder the clock.
CLOCK_NAMES = ("time", "onset", "frame", "index", "volume", "tr", "unnamed:0")


@dataclass(frozen=True)
class ParcelSpace(Space):
    """Columns are found by name, in whatever order a file has them."""

    format = "parcels"
    names: tuple[str, ...]

    @staticmethod
    def read_header(paths: Sequence[Path], *, whole: bool) -> Header:
        path, blank = paths[0], list[int]()
        if path.suffix == ".nii":
            n_frames = read_cifti_header(path, whole=whole).n_frames
            names = tuple(read_cifti_axis(path, nib.cifti2.ParcelsAxis).name.tolist())
        else:
            table = read_table(path)
            n_frames, names = len(table.rows), _list_parcels(table)
            blank = [i for i, row in enumerate(table.rows) if all(c.lower() in MISSING_NUMBERS for c in row)]
        check_size(path, (len(names),), n_frames)
        return Header(n_frames, (len(names),), names=names, blank=tuple(blank))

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
        path = paths[0]
        if path.suffix == ".nii":
            names = self.read_header(paths, whole=True).names
            self.check_names(path, names)
            yield nifti.load_lazily(path).get_fdata(dtype="f4")[:, [names.index(name) for name in self.names]]
        else:
            table = read_table(path)
            self.check_names(path, _list_parcels(table))
            yield table.matrix(self.names).astype(np.float32)

    def read(self, paths: Sequence[Path], *, nearest: bool = False) -> np.ndarray:
        return next(self.stream(paths))

    def encode(self, maps: np.ndarray, names: Sequence[str]) -> list[MapFile]:
        text = io.StringIO()
        rows = ([f"{value:.5g}" for value in row] for row in maps.tolist())
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows([self.names, *rows])
        return [MapFile(".tsv", {}, lambda file: file.write(text.getvalue().encode()))]

    def neighbours(self, faces: dict[str, np.ndarray]) -> sparse.csr_array:
        raise UsageError("Parcels have no neighbours, so networks cannot be fitted to them.")


def _is_clock(table: Table, name: str) -> bool:
    return simplify(name) in CLOCK_NAMES and not (np.diff(table.numbers(name)) <= 0).any()


def _list_parcels(table: Table) -> tuple[str, ...]:
    if table.gaps:
        raise DataError(
            f"{table.path}, line {table.gaps[0]}: an empty row may be a censored frame or nothing, which times the "
            "later rows differently. Write n/a in it, or delete it."
        )
    names = tuple(name for name in table.columns if name and not _is_clock(table, name))
    # giga_connectome numbers its columns, so only other numbers show that the header is missing.
    if any(NUMBER.fullmatch(name.replace(",", ".")) and not name.isdecimal() for name in names):
        raise DataError(f"{table.path} starts with numbers. It needs a header that names the parcels.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{table.path} has several columns named {repeated[0]!r}.")
    return names
