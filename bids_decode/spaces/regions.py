"""--regions: sets of locations from atlases and masks, and systems of parcels or networks from their tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.spaces.atlases import read_atlas
from bids_decode.spaces.base import Space
from bids_decode.spaces.formats import read_header, with_other_hemisphere
from bids_decode.spaces.masks import read_maps
from bids_decode.tables import read_table

Regions = dict[str, np.ndarray]  # the columns of each
INSIDE = 0.5  # of a probabilistic map's peak
NAME_COLUMNS = ("name", "label", "feature")
SYSTEM_COLUMNS = ("system", "network", "network_label", "network_name", "yeo_networks7")
SCHAEFER_NAME = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)_")


def read_regions(space: Space, path: Path, name: str) -> Regions:
    """Each region of an atlas, or else the one mask, which is called `name`."""
    if read_header(with_other_hemisphere(path), whole=False).n_frames == 1:
        values = read_maps(space, path, nearest=True)[0]
        if not (values > 0).any():
            raise DataError(f"{path} holds no location within the mask. Is it in the space of the runs?")
        if len(np.unique(values[values > 0])) == 1 or not np.allclose(values, values.round(), atol=0.01):
            return {name: np.flatnonzero(values >= INSIDE * values.max())}
    maps, names, _ = read_atlas(space, path)
    rows = (maps[[index]] for index in range(len(names)))
    return {own: row.indices[row.data >= INSIDE * row.data.max()] for own, row in zip(names, rows, strict=True)}


def read_systems(features: Sequence[str], path: Path | None) -> Regions:
    """By a column of the table at `path`, or by Schaefer's names. Failing both, each feature stands alone."""
    system_of = {name: found[1] for name in features if (found := SCHAEFER_NAME.match(name))}
    table = read_table(path) if path else None
    if table and (column := next(filter(table.has, SYSTEM_COLUMNS), None)):
        named = next((own for own in (*NAME_COLUMNS, "network") if table.has(own) and own != column), None)
        listed = dict(zip(table.text(named), table.text(column), strict=True)) if named else {}
        system_of = {name: system for name in features if (system := listed.get(name))}
        if not system_of:
            raise DataError(
                f"{path} names the system of no feature. It needs a column `name` with {features[0]} and so on."
            )
    columns = defaultdict(list)
    for index, name in enumerate(features):
        if system := system_of.get(name) if system_of else name:
            columns[system].append(index)
    return {system: np.array(own) for system, own in columns.items()}
