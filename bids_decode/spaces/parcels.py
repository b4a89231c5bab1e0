"""Named parcels: time-series tables and CIFTI ptseries."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import sparse

from bids_decode.errors import DataError, UsageError
from bids_decode.files import check_file, reading
from bids_decode.limits import MAX_FRAMES, MIN_FRAMES
from bids_decode.spaces import nifti
from bids_decode.spaces.base import MapFile, Space
from bids_decode.spaces.header import Header, check_size
from bids_decode.spaces.surface import read_cifti_axis, read_cifti_header
from bids_decode.spreadsheet import format_table, unescape
from bids_decode.tables import INFINITE, MISSING_NUMBERS, NUMBER, Table, read_table, simplify
from bids_decode.upstream import Pipeline, find_home, recognise

# A parcel with gaps in more of a run's frames than this is given up, rather than all of those frames.
MOST_GAPS = 0.2
CLOCK_NAME = re.compile(r"((time|onset|frame|index|volume|scan|sec|unnamed).*|t|tr|)")
MAP_NAME = "map_name"  # the column that says which map each row of our tables is
ATLAS_SIZE = re.compile(r"\d+(?=Parcels|dimensions)|(?<=MIST)\d+")


@dataclass(frozen=True)
class ParcelSpace(Space):
    """Columns are found by name, in whatever order a file has them."""

    format = "parcels"
    names: tuple[str, ...]

    @classmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        return cls(_read(paths[0])[0].names)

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
        header, values = _read(paths[0])
        self.check_names(paths[0], header.names)
        columns = {name: column for column, name in enumerate(header.names)}
        yield values[:, [columns[name] for name in self.names]]

    def encode(self, maps: np.ndarray, names: Sequence[str], outside: float = 0) -> list[MapFile]:
        table = pd.DataFrame(maps, columns=list(self.names))
        table.insert(0, MAP_NAME, list(names))
        text = format_table(table, float_format="%.5g")
        return [MapFile(".tsv", {}, lambda file: file.write(text.encode()))]

    def neighbours(self, faces: dict[str, np.ndarray]) -> sparse.csr_array:
        raise UsageError("Parcels have no neighbours, so networks cannot be fitted to them.")


def read_parcel_header(paths: Sequence[Path], *, whole: bool) -> Header:
    return _read(paths[0])[0]


def _read(path: Path) -> tuple[Header, np.ndarray]:
    """What a file holds, and its (n_rows, n_parcels) float32 values."""
    if path.suffix != ".nii":
        names, values, skipped = _read_signals(path)
    else:
        read_cifti_header([path], whole=True)
        names, skipped = tuple(read_cifti_axis(path, nib.cifti2.ParcelsAxis).name.tolist()), ()
        with reading(path):
            values = nifti.load_lazily(path).get_fdata(dtype="f4")
    check_size(path, (len(names),), len(values))
    return Header(len(values), (len(names),), names=names, blank=_find_blank(values), skipped=skipped), values


def _find_blank(values: np.ndarray) -> tuple[int, ...]:
    """The rows to mask, so that a gap costs a frame and not a parcel's whole run."""
    gaps = ~np.isfinite(values)
    gaps = gaps[:, ~gaps.all(axis=0)]  # a parcel outside the field of view has no number at all
    is_blank = gaps.all(axis=1) | (2 * gaps.sum(axis=1) > gaps.shape[1])
    is_kept = gaps[~is_blank].sum(axis=0) <= MOST_GAPS * (~is_blank).sum()
    return tuple(np.flatnonzero(is_blank | gaps[:, is_kept].any(axis=1)).tolist())


def _read_signals(path: Path) -> tuple[tuple[str, ...], np.ndarray, tuple[int, ...]]:
    """A table's names, its values, and the frames that a clock column shows to be cut out."""
    pipeline = recognise(path)
    table = _read_rows(path, pipeline)
    named = [
        index for index, name in enumerate(table.columns) if name not in ("", MAP_NAME) and not _is_text(table, index)
    ]
    values = table.matrix(named)
    columns = {table.columns[index]: values[:, i] for i, index in enumerate(named)}
    if not table.columns[0]:
        with contextlib.suppress(DataError):  # row names may be text
            columns[""] = table.matrix([0])[:, 0]
    clocks = [name for name, column in columns.items() if _is_clock(name, column)]
    names = tuple(name for name in columns if name and name not in clocks)
    values = values[:, [table.columns[index] not in clocks for index in named]].astype(np.float32)
    if pipeline.own_atlases and names == tuple(map(str, range(len(names)))):
        names, values = _restore_lost_parcels(path, pipeline.own_atlases, values)
    return tuple(map(unescape, names)), values, _find_skipped(path, columns[clocks[0]]) if clocks else ()


def _read_rows(path: Path, pipeline: Pipeline) -> Table:
    table = read_table(path, complete=True)
    if table.gaps:
        raise DataError(
            f"{path}, line {table.gaps[0]}: an empty row may be a censored frame or nothing, which times the "
            "later rows differently. Write n/a in it, or delete it."
        )
    names = list(filter(None, table.columns))
    # Columns may be numbered, so only other numbers show that the header is missing.
    has_fractions = any(NUMBER.fullmatch(name.replace(",", ".")) and not name.isdecimal() for name in names)
    if has_fractions or all(name.lower() in MISSING_NUMBERS for name in names):
        if not pipeline.has_bare_tables:
            raise DataError(f"{path} starts with numbers. It needs a header that names the parcels.")
        numbers = list(map(str, range(1, len(table.columns) + 1)))
        return replace(table, columns=numbers, rows=[table.columns, *table.rows], lines=[1, *table.lines])
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{path} has several columns named {repeated[0]!r}.")
    return table


def _is_text(table: Table, index: int) -> bool:
    """Whether a column holds only words, as remarks or a participant's label do."""
    cells = (row[index].strip().lower() for row in table.rows)
    written = (cell for cell in cells if cell not in MISSING_NUMBERS + INFINITE)
    return next(written, "")[:1].isalpha() and all(cell[0].isalpha() for cell in written)


def _is_clock(name: str, column: np.ndarray) -> bool:
    """Such a column would tell the decoder the time. No signal rises in even steps, whatever its name."""
    known = column[np.isfinite(column)]
    if not known.size or ((steps := known[1:] - known[:-1]) <= 0).any():
        return False
    is_even = len(steps) >= MIN_FRAMES and np.isclose(steps, np.median(steps), rtol=0.02).mean() > 1 / 2
    return bool(is_even or CLOCK_NAME.fullmatch(simplify(name)))


def _find_skipped(path: Path, clock: np.ndarray) -> tuple[int, ...]:
    rows = np.flatnonzero(np.isfinite(clock))
    if len(rows) < MIN_FRAMES:
        return ()
    steps, n_rows = np.diff(clock[rows]), np.diff(rows)
    n_skipped = np.round(steps / np.median(steps / n_rows)) - n_rows
    if n_skipped.min() < 0 or n_skipped.sum() > MAX_FRAMES:
        raise DataError(f"{path} has a column of times or frame numbers whose steps are uneven. Frames need one TR.")
    before = np.repeat(rows[1:], n_skipped.astype(int))
    return tuple((before + np.arange(len(before))).tolist())


def _restore_lost_parcels(path: Path, pattern: str, values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Columns numbered from 0 skip the parcels that a person lacks. Parcel k goes to the column named k - 1."""
    found, home, n_columns = re.search(r"_(?:seg|atlas)-([^_]+)", path.name), find_home(path), values.shape[1]
    atlas = found[1] if found else ""
    size = int(stated[0]) if (stated := ATLAS_SIZE.search(atlas)) else None
    images = sorted(home.parent.glob(pattern.format(participant=home.name, atlas=atlas))) if home else []
    if n_columns == size or not (size or images):
        return tuple(map(str, range(n_columns))), values
    fitting = {labels for image in images for labels in _list_labels(image) if len(labels) == n_columns}
    if home is None or len(fitting) != 1:
        raise DataError(
            f"{path} numbers its {n_columns} columns without saying which parcels of {atlas} they are. That needs "
            f"the person's own atlas with as many labels, {pattern.format(participant='sub-*', atlas=atlas)}. "
            "Copy it with the tables, or decode the preprocessed images with --atlas."
        )
    own = fitting.pop()
    # Only an atlas of unknown size costs a look at everyone's copy.
    others = [] if size else home.parent.glob(pattern.format(participant="sub-*", atlas=atlas))
    labels = sorted({*own, *range(1, (size or 0) + 1)}.union(*(_list_labels(image)[0] for image in others)))
    whole = np.full((len(values), len(labels)), np.nan, np.float32)
    whole[:, np.searchsorted(labels, own)] = values
    return tuple(str(label - 1) for label in labels), whole


def _list_labels(image: Path) -> list[tuple[int, ...]]:
    """The labels of an atlas, and then those within each grey-matter mask beside it."""
    paths = [image, *sorted(image.parent.glob("*_label-GM_mask.nii.gz"))]
    for path in paths:
        check_file(path)
    return _read_labels(tuple(paths), tuple(path.stat().st_mtime_ns for path in paths))


@lru_cache(maxsize=4096)
def _read_labels(paths: tuple[Path, ...], _modified: tuple[int, ...]) -> list[tuple[int, ...]]:
    with reading(paths[0]):
        atlas, *masks = (np.squeeze(nifti.load_lazily(path).dataobj).round().astype(int) for path in paths)
    insides = [atlas > 0, *((atlas > 0) & (mask > 0) for mask in masks if mask.shape == atlas.shape)]
    return [tuple(np.unique(atlas[inside]).tolist()) for inside in insides]
