"""The Human Connectome Project's own layout."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.events import Event
from bids_decode.files import read_text
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_TABLE_BYTES
from bids_decode.upstream import HCP

RESULTS = "MNINonLinear/Results"
TRACES = ("MNINonLinear", "*/MNINonLinear", "*/unprocessed")
# The Lifespan studies have a folder for each of a person's visits.
VISIT = re.compile(r"(?P<sub>[a-zA-Z0-9]+)_(?P<ses>V?\d{1,2})_MR")
FOLDER = re.compile(r"[tr]fMRI_(?P<task>[A-Z]+)(?P<run>\d+[a-z]?)?(_(?P<acq>7T))?_(?P<dir>LR|RL|AP|PA)")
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
CUE = "cue"
# The emotion task's blocks follow a cue of 3 s (Barch et al. 2013), which has no file.
UNLISTED_CUES = {"fear": 3.0, "neut": 3.0}
CLEANING = r"(_hp\d+)?(_[rt]?clean)*"
COPIES = {
    rf"{CLEANING}\.nii\.gz": {"space": "MNI152NLin6Asym"},
    rf"_Atlas_MSMAll{CLEANING}\.dtseries\.nii": {"space": "fsLR", "den": "91k"},
    rf"_Atlas{CLEANING}\.dtseries\.nii": {"space": "fsLR", "den": "91k", "reg": "MSMSulc"},
}


def find_homes(root: Path) -> dict[str, list[Path]]:
    """Each participant's folders."""
    homes: dict[str, list[Path]] = {}
    for name in sorted(os.listdir(root)):  # noqa: PTH208
        if not name.startswith(".") and os.path.isdir(root / name / RESULTS):  # noqa: PTH112
            label = visit["sub"] if (visit := VISIT.fullmatch(name)) else re.sub(r"^sub-|[\W_]", "", name)
            homes.setdefault(label, []).append(root / name)
    return homes


def list_runs(home: Path, participant: str) -> list[Run]:
    """Every run in every space that it comes in."""
    runs, visit = [], VISIT.fullmatch(home.name)
    for folder in sorted((home / RESULTS).iterdir()):
        if not (name := FOLDER.fullmatch(folder.name)):
            continue
        entities = {"sub": participant, "ses": visit["ses"] if visit else None}
        entities |= {key: name[key] for key in ("task", "acq", "dir", "run")}
        motion = folder / "Movement_Regressors.txt"
        runs += [
            Run(
                entities={key: value for key, value in entities.items() if value},
                space=space,
                bold=(bold,),
                pipeline=HCP,
                is_rest=name["task"] == "REST",
                mask=None if "den" in space else min(folder.glob("brainmask_fs.*.nii.gz"), default=None),
                confounds=motion if os.path.lexists(motion) else None,
                events=_find_events(folder / "EVs", name["task"]),
            )
            for ending, space in COPIES.items()
            if (bold := _find_image(folder, ending))
        ]
    return runs


def _find_image(folder: Path, ending: str) -> Path | None:
    """The image that is only preprocessed or, in a package without it, the one that is cleaned most."""
    images = (path for path in folder.glob(f"{folder.name}*") if re.fullmatch(folder.name + ending, path.name))
    return min(images, key=lambda path: (bool(re.search("_hp|clean", path.name)), -len(path.name)), default=None)


def _find_events(folder: Path, task: str) -> tuple[Path, ...]:
    """A known task's blocks, and every condition of any other."""
    blocks = [folder / f"{block}.txt" for block in BLOCKS.get(task, ())]
    if any(map(os.path.lexists, blocks)):
        cues = folder.glob(f"{CUE}.txt") if task == "MOTOR" else ()  # the other tasks' cues lie within blocks
        return (*blocks, *cues)
    return tuple(path for path in sorted(folder.glob("[!.]*.txt")) if path.stem != "Sync")


def read_events(paths: Sequence[Path]) -> list[Event]:
    """Each file's rows, labelled with its name. A cue has no label: it is neither a state nor rest."""
    events = []
    for path in paths:
        for onset, duration in read_columns(path, 2).tolist():
            events.append(Event(onset, duration, None if path.stem == CUE else path.stem))
            if seconds := UNLISTED_CUES.get(path.stem):
                events.append(Event(onset - seconds, seconds, None))
    return events


def read_columns(path: Path, n_columns: int) -> np.ndarray:
    """The first columns of a headerless file of numbers, which may be empty."""
    is_empty = path.is_file() and not path.stat().st_size
    lines = [] if is_empty else read_text(path, max_bytes=MAX_TABLE_BYTES).strip().splitlines()
    try:
        return np.loadtxt(lines, usecols=range(n_columns), ndmin=2) if lines else np.empty((0, n_columns))
    except ValueError as error:
        raise DataError(f"{path} needs {n_columns} columns of numbers: {error}") from error
