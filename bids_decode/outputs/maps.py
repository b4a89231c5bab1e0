"""Maps among a result's files, in the format of their space."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.outputs.store import Draft
from bids_decode.spaces.base import Space


def add_maps(
    draft: Draft, record: Path, space: Space, maps: np.ndarray, labels: Sequence[str], **about: Any
) -> list[str]:
    """Add maps named like the JSON file `record`, and return their names."""
    files = []
    for part in space.encode(maps, labels):
        stem = record.stem
        if hemi := part.entities.get("hemi"):
            key = next(key for key in ("_space-", "_stat-", "_desc-") if key in stem)
            stem = stem.replace(key, f"_hemi-{hemi}{key}")
        files.append(stem + part.extension)
        draft.add(record.with_name(files[-1]), part.write, LabelMap=list(labels), **about)
    return files
