"""--regions: sets of locations from atlases and masks, and systems of parcels or networks from their tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.spaces.atlases import ROUNDING, read_atlas
from bids_decode.spaces.base import Space
from bids_decode.spaces.formats import read_header, space_of, with_other_hemisphere
from bids_decode.spaces.masks import check_format, read_maps
from bids_decode.tables import read_table

Regions = dict[str, np.ndarray]  # each region's columns among the locations or features
INSIDE = 0.5  # share of a probabilistic map's peak from which a location belongs to its region
NAME_COLUMNS = ("name", "label", "feature", "network")
SYSTEM_COLUMNS = ("system", "network", "network_label", "network_name", "yeo_networks7")
SCHAEFER_NAME = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)_")


def read_regions(space: Space, path: Path, name: str) -> Regions:
    """Each region of an atlas, or else the one mask, which is called `name`. A region outside `space` is empty.

    What the file holds, and the peak of each map, are judged from all of it, so that no person's mask changes them.
    """
    files = with_other_hemisphere(path)
    whole = space_of(files)
    check_format(space, path)
    if read_header(files, whole=False).n_frames > 1:
        return _threshold_maps(space, whole, path)
    everywhere, values = read_maps(whole, path)[0], read_maps(space, path, nearest=True)[0]
    levels = np.unique(everywhere[everywhere > 0])
    if not len(levels):
        raise DataError(f"{path} has no value above zero, so it marks no region.")
    if len(levels) == 1 or "_probseg." in path.name or np.abs(levels - levels.round()).max() > ROUNDING:
        return {name: np.flatnonzero(values >= INSIDE * levels.max())}
    numbers, names = np.unique(levels[levels > ROUNDING].round()), read_atlas(whole, path)[1]
    return {own: np.flatnonzero(values.round() == number) for own, number in zip(names, numbers, strict=True)}


def _threshold_maps(space: Space, whole: Space, path: Path) -> Regions:
    """One map at a time, as a whole probabilistic atlas can take gigabytes."""
    members, is_peak = [], np.zeros(whole.n_locations, bool)
    for everywhere, values in zip(_stream_maps(whole, path), _stream_maps(space, path), strict=True):
        if everywhere.max() > 0:
            members.append(np.flatnonzero(values >= INSIDE * everywhere.max()))
            is_peak[everywhere.argmax()] = True
    names = read_atlas(whole.restrict(is_peak), path)[1]  # the peaks alone show which maps are not empty
    return dict(zip(names, members, strict=True))


def _stream_maps(space: Space, path: Path) -> Iterator[np.ndarray]:
    for chunk in space.stream(with_other_hemisphere(path), nearest=True):
        yield from np.nan_to_num(chunk, posinf=0, neginf=0)


def read_systems(features: Sequence[str], path: Path | None, *, needs_table: bool = False) -> Regions:
    """By a column of the table at `path`, or by Schaefer's names. Failing both, each feature stands alone."""
    table = read_table(path) if path else None
    column = next(filter(table.has, SYSTEM_COLUMNS), None) if table else None
    if table and column:
        named = next((own for own in NAME_COLUMNS if table.has(own) and own != column), None)
        listed = dict(zip(table.text(named), table.text(column), strict=True)) if named else {}
        system_of = {name: system for name in features if (system := listed.get(name))}
    else:
        system_of = {name: found[1] for name in features if (found := SCHAEFER_NAME.match(name))}
    if (needs_table and not column) or (column and not system_of):
        raise DataError(
            f"{path} names the system of no feature. It needs a column `name` with {features[0]} and so on, and a "
            "column `system`."
        )
    columns = defaultdict(list)
    for index, name in enumerate(features):
        if system := system_of.get(name) if system_of else name:
            columns[system].append(index)
    return {system: np.array(own) for system, own in columns.items()}
