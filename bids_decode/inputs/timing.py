"""When each stored frame was acquired."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.errors import DataError
from bids_decode.files import read_json, read_text
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_FRAMES, MAX_JSON_BYTES, MAX_TR
from bids_decode.spaces.formats import read_header
from bids_decode.spaces.header import Header
from bids_decode.tables import read_table

MIN_TR = 0.05


@dataclass(frozen=True)
class Timing:
    """Acquired frame i is at `start + i * tr`.

    stored : (n_frames,) True for the acquired frames that the file holds
    censored : (n_frames,) True where another pipeline marked a frame as bad
    """

    tr: float
    start: float
    stored: np.ndarray
    censored: np.ndarray
    note: str | None = None


def read_timing(run: Run, header: Header, *, dummy_scans: int | None) -> Timing:
    metadata = _merge(run.sidecars)
    if "SamplingFrequency" in metadata and isinstance(rate := metadata["SamplingFrequency"], float | int) and rate:
        metadata.setdefault("RepetitionTime", round(1 / rate, 6))
    if "RepetitionTime" not in metadata:
        metadata["RepetitionTime"] = _merge(run.raw_sidecars).get("RepetitionTime")
    if metadata["RepetitionTime"] is None and run.has_true_header:
        metadata["RepetitionTime"] = header.tr
    if metadata["RepetitionTime"] is None:
        raise DataError(
            f"No JSON sidecar of {run.bold[0]} gives its RepetitionTime, and image headers are too often wrong. "
            "Add it, or name the raw dataset with --raw."
        )
    tr = _seconds(run, metadata, "RepetitionTime", MIN_TR, MAX_TR)
    start = _seconds(run, {"StartTime": 0} | metadata, "StartTime", -3600, 3600)
    if run.is_postprocessed:
        timing = Timing(tr, start, *_place_rows(run, metadata, header.n_frames, dummy_scans))
        timing.censored[np.flatnonzero(timing.stored)[list(header.blank)]] = True
        return timing
    return Timing(tr, start, np.ones(header.n_frames, bool), np.zeros(header.n_frames, bool))


def read_passband(run: Run) -> tuple[float | None, float | None]:
    """The high-pass and the low-pass cut-off, in Hz, with which the run's pipeline has filtered it."""
    found = _merge(run.sidecars).get("SoftwareFilters", {}).get("Bandpass filter", {})
    return found.get("High-pass cutoff (Hz)"), found.get("Low-pass cutoff (Hz)")


def _merge(sidecars: tuple[Path, ...]) -> dict[str, Any]:
    return {key: value for path in sidecars for key, value in read_json(path).items()}


def _seconds(run: Run, metadata: dict[str, Any], key: str, least: float, most: float) -> float:
    try:
        value = float(str(metadata[key]))
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise DataError(
            f"The sidecar of {run.bold[0]} gives {key} {metadata[key]!r}; "
            f"it must be in seconds, from {least:g} to {most:g}."
        )
    return value


def _place_rows(
    run: Run, metadata: dict[str, Any], n_rows: int, dummy_scans: int | None
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """XCP-D and giga_connectome cut frames out of their files, so a row's number is not its time."""
    if metadata.get("NumberOfVolumesDiscardedByMotionScrubbing"):
        raise DataError(
            f"{run.bold[0]} was scrubbed, and nothing says which frames are gone, so its rows cannot be timed. "
            "Extract it again without scrubbing."
        )
    censored = np.zeros(n_rows, bool)
    if run.outliers:
        table = read_table(run.outliers, required=["framewise_displacement"])
        # Where XCP-D censors for several reasons, `denoising` is their union.
        censored = table.numbers("denoising" if table.has("denoising") else "framewise_displacement") > 0
        if n_rows not in (len(censored), (~censored).sum()):
            raise DataError(
                f"{run.bold[0]} has {n_rows} rows, but {run.outliers} lists {len(censored)} frames, "
                f"of which {(~censored).sum()} are kept."
            )
    stored = np.ones(n_rows, bool) if n_rows == len(censored) else ~censored
    n_cut = _count_cut_frames(run, metadata, len(censored), dummy_scans)
    note = None
    if n_cut is None and (run.outliers or "SamplingFrequency" in metadata):
        note = "no raw image or log says whether first frames were cut, so none is assumed (see --dummy-scans)"
    return np.pad(stored, (n_cut or 0, 0)), np.pad(censored, (n_cut or 0, 0)), note


def _count_cut_frames(run: Run, metadata: dict[str, Any], n_listed: int, dummy_scans: int | None) -> int | None:
    n_cut = metadata.get("NumberOfVolumesDiscardedByNonsteadyStatesDetector", dummy_scans)
    if n_cut is not None and not (isinstance(n_cut, int) and 0 <= n_cut <= MAX_FRAMES):
        raise DataError(f"{n_cut!r} cannot be the number of frames cut from {run.bold[0]}.")
    if run.raw_bold and run.raw_bold.exists():
        n_acquired = read_header((run.raw_bold,), whole=False).n_frames
        # With a list of outliers, only the first frames can be unaccounted for.
        expected = n_acquired - n_listed if run.outliers and n_cut is None else n_cut or 0
        if expected < 0 or expected + n_listed != n_acquired:
            raise DataError(
                f"{run.bold[0]} accounts for {n_listed + max(expected, 0)} frames, but {run.raw_bold} has "
                f"{n_acquired}. If first frames were cut out, give their number with --dummy-scans."
            )
        return expected
    return _read_xcpd_log(run) if n_cut is None and run.outliers else n_cut


def _read_xcpd_log(run: Run) -> int | None:
    home = next(folder for folder in run.bold[0].parents if folder.name == f"sub-{run.participant}")
    logs = sorted(home.glob("log/*/xcp_d.toml"))
    found = logs and re.search(r"^dummy_scans *= *\W?(\w+)", read_text(logs[-1], max_bytes=MAX_JSON_BYTES), re.M)
    if found and not found[1].isdecimal():
        raise DataError(
            f"XCP-D cut an unrecorded number of first frames from {run.bold[0]}. "
            "Download the raw image, whose length tells, or give the number with --dummy-scans."
        )
    return int(found[1]) if found else None
