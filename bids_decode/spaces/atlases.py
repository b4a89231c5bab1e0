"""Atlases: images of labels or of maps, and the tables that name their regions."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from bids_decode.errors import DataError
from bids_decode.spaces.base import Space
from bids_decode.spaces.formats import read_header, with_other_hemisphere
from bids_decode.spaces.masks import read_maps
from bids_decode.tables import read_table

NEGLIGIBLE = 0.05  # of the peak: the ringing that resampling leaves
ROUNDING = 0.01  # how far a stored label may lie from a whole number
NAMING_COLUMNS = [("index", "name"), ("Component", "Difumo_names")]


def as_weights(maps: np.ndarray, path: Path) -> np.ndarray:
    if maps.min() < -NEGLIGIBLE * maps.max():
        raise DataError(f"{path} has negative values, which a weighted mean cannot use. Set them to zero first.")
    return np.maximum(maps, 0, out=maps)


def read_atlas(space: Space, path: Path) -> tuple[sparse.csr_array, list[str], int]:
    """(n_regions, n_locations) weights, the regions' names, and how many named regions miss the mask."""
    if is_maps := read_header(with_other_hemisphere(path), whole=False).n_frames > 1:
        maps = sparse.csr_array(as_weights(read_maps(space, path), path))
        numbers = np.arange(1, maps.shape[0] + 1)
    else:
        labels = read_maps(space, path, nearest=True)[0]
        if np.abs(labels - labels.round()).max() > ROUNDING:
            raise DataError(f"{path} is a single map whose values are not whole numbers, so it labels no regions.")
        inside = np.flatnonzero(labels.round() > 0)
        numbers, rows = np.unique(labels.round()[inside].astype(int), return_inverse=True)
        maps = sparse.csr_array((np.ones(len(rows), np.float32), (rows, inside)), shape=(len(numbers), len(labels)))
    filled, known = np.flatnonzero(maps.sum(axis=1)), _read_names(path)
    if is_maps and len(known) == len(numbers):  # tables count maps from 0 or from 1
        known = dict(zip(numbers.tolist(), (known[index] for index in sorted(known)), strict=True))
    if len(filled) < 2:
        raise DataError(f"{path} has {len(filled)} region(s) within the mask. Is it in the space of the runs?")
    names = [known.get(number) or f"region{number}" for number in numbers[filled].tolist()]
    if len(set(names)) < len(names):
        names = [f"{name}_{number}" for name, number in zip(names, numbers[filled], strict=True)]
    return maps[filled], names, max(len(numbers), len(known.keys() - {0})) - len(filled)


def find_names(path: Path) -> Path | None:
    """The table beside an atlas that names its regions."""
    stem = path.name.partition(".")[0]
    tables = (path.with_name(f"{name}.tsv") for name in (stem, re.sub(r"_res-[^_]+", "", stem)))
    return next((table for table in tables if table.is_file() and table.stat().st_size), None)


def _read_names(path: Path) -> dict[float, str | None]:
    table = read_table(found) if (found := find_names(path)) else None
    for index, name in NAMING_COLUMNS:
        if table and table.has(index) and table.has(name):
            return dict(zip(table.numbers(index).tolist(), table.text(name), strict=True))
    return {}


def read_centres(root: Path, label: str, names: Sequence[str]) -> np.ndarray | None:
    """(n_parcels, 3) positions in mm, if the dataset's table of its parcels has `x`, `y` and `z`."""
    for path in sorted(root.glob(f"*-{label}_dseg.tsv")):
        table = read_table(path)
        if all(map(table.has, ["name", *"xyz"])) and set(names) <= set(listed := table.text("name")):
            return np.column_stack([table.numbers(axis) for axis in "xyz"])[[listed.index(name) for name in names]]
    return None
