"""Confound tables, from fMRIPrep 1.1 to today and from the HCP, to regressors and motion."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.files import read_json
from bids_decode.inputs import hcp
from bids_decode.settings.study import Cleaning
from bids_decode.tables import Table, matches_pattern, read_table, simplify

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
# Other names of fMRIPrep 1.1 differ from today's only in case and underscores.
OLD_NAMES = {"trans_x": "X", "trans_y": "Y", "trans_z": "Z"}
HEAD_RADIUS = 50.0  # mm, as in fMRIPrep's framewise displacement
N_COMPCOR = 6
STRATEGIES = {
    "none": (),
    "motion": ("motion",),
    "motion15": ("motion", "speed"),
    "motion24": ("motion", "expansion"),
    "simple": ("motion", "expansion", "tissue", "cosine"),
    "gsr": ("motion", "expansion", "tissue", "cosine", "global"),
    "acompcor": ("motion", "compcor", "cosine"),
}


@dataclass(frozen=True)
class Confounds:
    """`regressors` is (n_frames, n_regressors); `displacement` is in mm, and NaN where unknown.

    `motion` is the (n_frames, 6) head position, whatever is regressed out, and has no column where it is unknown.
    """

    regressors: np.ndarray
    displacement: np.ndarray
    non_steady: np.ndarray
    motion: np.ndarray

    def find_usable(self, cleaning: Cleaning) -> np.ndarray:
        """The frames that are neither dummy scans nor moved in."""
        n_dummies = cleaning.dummy_scans
        dummy = self.non_steady if n_dummies is None else np.arange(len(self.non_steady)) < n_dummies
        return ~dummy & ~(self.displacement > (cleaning.fd_threshold or np.inf))


def no_confounds(n_frames: int) -> Confounds:
    nothing = np.empty((n_frames, 0))
    return Confounds(nothing, np.full(n_frames, np.nan), np.zeros(n_frames, bool), nothing)


def read_confounds(
    path: Path, strategy: str, further: Sequence[str] = (), *, n_frames: int, stored: np.ndarray | None = None
) -> Confounds:
    """The table has a row for each of the `n_frames` acquired, or only for those that are `stored` in the image."""
    table = _read_hcp(path) if path.suffix == ".txt" else read_table(path, complete=True)
    rows = np.arange(n_frames)
    if stored is not None and len(table.rows) == stored.sum():
        n_frames, rows = len(table.rows), np.maximum(stored.cumsum() - 1, 0)  # cut frames are masked anyway
    if len(table.rows) != n_frames:
        raise DataError(
            f"{path} has {len(table.rows)} rows, but its image has {n_frames} frames. "
            "They must match: was one of them trimmed?"
        )
    parts = [_read_part(table, part) for part in STRATEGIES[strategy]]
    regressors = np.column_stack([*parts, _read_columns(table, _find_columns(table, further))])
    if np.isnan(regressors[1:]).any():
        line = table.lines[1 + np.isnan(regressors[1:]).any(axis=1).argmax()]
        raise DataError(
            f"{path}, line {line}: a confound that --denoise {strategy} or --confound-columns needs is missing."
        )
    non_steady = _read_columns(table, _numbered(table, "non_steady_state_outlier")) > 0
    motion = _read_columns(table, _motion_names(table) if all(map(table.has, _motion_names(table))) else [])
    return Confounds(regressors[rows], _read_displacement(table)[rows], non_steady[rows].sum(axis=1) > 0, motion[rows])


def _read_hcp(path: Path) -> Table:
    motion = hcp.read_columns(path, len(MOTION))
    motion[:, 3:] = np.radians(motion[:, 3:])
    return Table.of(path, MOTION, motion.tolist())


def _read_columns(table: Table, names: list[str]) -> np.ndarray:
    if missing := [name for name in names if not table.has(name)]:
        raise DataError(f"{table.path} has no column {', '.join(missing)}. Choose another --denoise, such as none.")
    values = np.column_stack([np.empty((len(table.rows), 0)), *map(table.numbers, names)])
    values[0] = np.where(np.isnan(values[0]), values[1], values[0])  # n/a is normal in the first row
    return values


def _find_columns(table: Table, patterns: Sequence[str]) -> list[str]:
    """Runs have different numbers of columns such as motion_outlier*, and may have none."""
    found = []
    for pattern in (part.strip() for listed in patterns for part in listed.split(",") if part.strip()):
        if "*" not in pattern and not table.has(pattern):
            raise DataError(f"{table.path} has no column {pattern!r}, which --confound-columns names.")
        found += [name for name in table.columns if matches_pattern(simplify(name), simplify(pattern))]
    if patterns and not found and not all("outlier" in pattern for pattern in patterns):
        raise DataError(f"No column of {table.path} matches --confound-columns {' '.join(patterns)}.")
    return list(dict.fromkeys(found))


def _motion_names(table: Table) -> list[str]:
    return [OLD_NAMES[name] if name in OLD_NAMES and table.has(OLD_NAMES[name]) else name for name in MOTION]


def _numbered(table: Table, stem: str) -> list[str]:
    return [name for name in table.columns if re.fullmatch(simplify(stem) + r"\d+", simplify(name))]


def _read_part(table: Table, part: str) -> np.ndarray:
    if part in ("expansion", "speed"):
        motion = _read_part(table, "motion")
        change = np.diff(motion, axis=0, prepend=motion[:1])
        if part == "expansion":
            return np.hstack([change, motion**2, change**2])
        # An artefact follows the speed whichever way the head moves, and lingers for a frame.
        speed = np.nan_to_num(_read_displacement(table))
        return np.column_stack([change, speed, speed**2, np.r_[0, speed[:-1]]])
    names = {
        "motion": lambda: _motion_names(table),
        "tissue": lambda: ["white_matter", "csf"],
        "global": lambda: ["global_signal"],
        "cosine": lambda: _numbered(table, "cosine"),
        "compcor": lambda: _compcor_names(table),
    }
    return _read_columns(table, names[part]())


def _compcor_names(table: Table) -> list[str]:
    """The first components of the combined mask, which the numbers in the names do not tell apart."""
    names, sidecar = _numbered(table, "a_comp_cor"), table.path.with_suffix(".json")
    if os.path.lexists(sidecar):
        about = read_json(sidecar)
        names = [name for name in names if isinstance(about.get(name), dict) and about[name].get("Mask") == "combined"]
    elif len(names) > N_COMPCOR:
        raise DataError(f"--denoise acompcor needs {sidecar} to tell which components are the combined ones.")
    if not names:
        raise DataError(f"{table.path} has no combined aCompCor components. Choose another --denoise.")
    return sorted(names, key=lambda name: int(re.sub(r"\D", "", name)))[:N_COMPCOR]


def _read_displacement(table: Table) -> np.ndarray:
    if table.has("framewise_displacement") and np.isfinite(listed := table.numbers("framewise_displacement")).any():
        return listed
    if not all(map(table.has, _motion_names(table))):
        return np.full(len(table.rows), np.nan)
    change = np.abs(np.diff(_read_part(table, "motion"), axis=0, prepend=np.nan))
    return change[:, :3].sum(axis=1) + HEAD_RADIUS * change[:, 3:].sum(axis=1)
