"""The Human Connectome Project's own layout."""

import os
import re
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.files import read_text
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_TABLE_BYTES

RESULTS = "MNINonLinear/Results"
FOLDER = re.compile(r"[tr]fMRI_(?P<task>[A-Z]+?)(?P<run>\d*)_(?P<dir>LR|RL|AP|PA)")
# The other files in EVs/ mark cues, errors and single trials, and are no states.
BLOCKS = {
    "WM": [f"{load}_{kind}" for load in ("0bk", "2bk") for kind in ("body", "faces", "places", "tools")],
    "MOTOR": ["lf", "rf", "lh", "rh", "t"],
    "SOCIAL": ["mental", "rnd"],
    "LANGUAGE": ["story", "math"],
    "RELATIONAL": ["relation", "match"],
    "EMOTION": ["fear", "neut"],
    "GAMBLING": ["win", "loss"],
}
COPIES = {".nii.gz": {"space": "MNI152NLin6Asym"}, "_Atlas_MSMAll.dtseries.nii": {"space": "fsLR", "den": "91k"}}


def list_participants(root: Path) -> list[str]:
    names = (entry.name for entry in os.scandir(root) if entry.name.isalnum())
    return sorted(name for name in names if os.path.isdir(root / name / RESULTS))  # noqa: PTH112


def list_runs(root: Path, participant: str) -> list[Run]:
    """Every run in every space that it comes in."""
    runs = []
    for folder in sorted((root / participant / RESULTS).iterdir()):
        if not (name := FOLDER.fullmatch(folder.name)):
            continue
        entities = {"sub": participant, "task": name["task"], "dir": name["dir"], "run": name["run"]}
        has_events = (folder / "EVs").is_dir()
        runs += [
            Run(
                entities={key: value for key, value in entities.items() if value},
                space=space,
                bold=(bold,),
                has_true_header=True,
                is_rest=name["task"] == "REST",
                mask=_if_present(folder / "brainmask_fs.2.nii.gz") if "den" not in space else None,
                confounds=_if_present(folder / "Movement_Regressors.txt"),
                events=tuple(folder / f"EVs/{block}.txt" for block in BLOCKS.get(name["task"], ()) if has_events),
            )
            for ending, space in COPIES.items()
            if (bold := _if_present(folder / (folder.name + ending)))
        ]
    return runs


def _if_present(path: Path) -> Path | None:
    return path if os.path.lexists(path) else None


def read_columns(path: Path, n_columns: int) -> np.ndarray:
    """The first columns of a headerless file of numbers, which may be empty."""
    is_empty = path.is_file() and not path.stat().st_size
    lines = [] if is_empty else read_text(path, max_bytes=MAX_TABLE_BYTES).strip().splitlines()
    try:
        return np.loadtxt(lines, usecols=range(n_columns), ndmin=2) if lines else np.empty((0, n_columns))
    except ValueError as error:
        raise DataError(f"{path} needs {n_columns} columns of numbers: {error}") from error
