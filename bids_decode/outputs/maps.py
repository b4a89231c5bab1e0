"""Maps among a result's files, in the format of their space."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.inputs.flavours import UNALIGNED
from bids_decode.outputs.store import Draft, Store
from bids_decode.spaces import nifti
from bids_decode.spaces.base import Space
from bids_decode.spaces.volume import VolumeSpace

CODES = dict.fromkeys(UNALIGNED, nifti.ALIGNED) | dict.fromkeys(("native", "scanner", "orig"), nifti.SCANNER)
CODES["Talairach"] = nifti.TALAIRACH


def name_space(space: Space, name: str) -> Space:
    """The space, with the code that NIfTI images in the BIDS space `name` get."""
    code = nifti.MNI if name.startswith("MNI") else CODES.get(name, nifti.TEMPLATE)
    return replace(space, code=code) if isinstance(space, VolumeSpace) else space


def add_maps(
    draft: Draft, record: Path, space: Space, maps: np.ndarray, labels: Sequence[str], outside: float = 0, **about: Any
) -> list[str]:
    """Add maps named like the JSON file `record`, and return their names."""
    files = []
    for part in space.encode(maps, labels, outside):
        stem = record.stem
        if hemi := part.entities.get("hemi"):
            key = next(key for key in ("_space-", "_atlas-", "_stat-", "_desc-") if key in stem)
            stem = stem.replace(key, f"_hemi-{hemi}{key}")
        files.append(stem + part.extension)
        draft.add(record.with_name(files[-1]), part.write, LabelMap=list(labels), **about)
    return files


def add_listed_maps(
    draft: Draft,
    store: Store,
    record: Path,
    space: Space,
    maps: np.ndarray,
    labels: Sequence[str],
    *,
    is_p: bool = False,
) -> dict[str, list[str]]:
    """As `add_maps`, and what the metrics say of them. A p is 1 outside the mask, so that it can be thresholded."""
    files = add_maps(draft, record, space, maps, labels, outside=int(is_p))
    return {"files": [store.relative(record.with_name(file)) for file in files], "labels": list(labels)}
