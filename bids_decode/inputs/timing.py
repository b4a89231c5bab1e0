"""When each stored frame was acquired. Pipelines cut frames out, so a row's number is not its time."""

import contextlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.errors import DataError, UserError
from bids_decode.files import read_json, read_text
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_FRAMES, MAX_JSON_BYTES, MAX_TR
from bids_decode.spaces.formats import read_header
from bids_decode.spaces.header import Header
from bids_decode.tables import read_table
from bids_decode.upstream import GENERIC, Metadata, find_home, look_up

MIN_TR = 0.05  # seconds
MOST_JITTER = 0.05  # of the TR: far less than the differences between one volume's slices
# The signal is steady within seconds. A longer gap that nothing records is censoring, or a file cut short.
MOST_DUMMY_SECONDS = 30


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
    tr, first_volume = _read_tr(run, header, metadata)
    start = _seconds(run, "StartTime", metadata["StartTime"] if "StartTime" in metadata else _inherit_start(run))
    stored, censored = _list_frames(run, header, metadata)
    n_cut = _count_first_frames(run, metadata, len(stored), tr=tr, start=start, dummy_scans=dummy_scans)
    note = None
    if n_cut is None and run.pipeline != GENERIC:
        note = "no raw image or log says whether first frames were cut, so none is assumed (see --dummy-scans)"
    return Timing(tr, first_volume + start, np.pad(stored, (n_cut or 0, 0)), np.pad(censored, (n_cut or 0, 0)), note)


def read_passband(run: Run) -> tuple[float | None, float | None]:
    """The high-pass and the low-pass cut-off, in Hz, with which the run's pipeline has filtered it."""
    # Pipelines write 0, or a frequency that no scanner samples, for a side that is left open.
    high_pass, low_pass = (
        float(cutoff) if isinstance(cutoff, float | int) and 0 < cutoff < 1 / (2 * MIN_TR) else None
        for cutoff in run.pipeline.read_passband(_merge(run.sidecars), run.space)
    )
    return high_pass, low_pass


def _merge(sidecars: tuple[Path, ...]) -> Metadata:
    return {key: value for path in sidecars for key, value in read_json(path).items()}


def _read_tr(run: Run, header: Header, metadata: Metadata) -> tuple[float, float]:
    """The TR, and the time of the first volume."""
    if isinstance(rate := metadata.get("SamplingFrequency"), float | int) and rate:
        metadata = {"RepetitionTime": round(1 / rate, 6)} | metadata
    try:
        metadata = _merge(run.raw_sidecars) | metadata
    except UserError:
        if "RepetitionTime" not in metadata:  # otherwise the raw sidecar is not needed
            raise
    tr, first = metadata.get("RepetitionTime", header.tr if run.pipeline.has_true_header else None), 0.0
    if isinstance(listed := metadata.get("VolumeTiming"), list) and len(listed) > 1:
        times = np.array([_seconds(run, "VolumeTiming", time, most=math.inf) for time in listed])
        steps, first = np.diff(times), float(times[0])
        tr = round(float(steps.mean()), 6)
        if np.abs(times - np.linspace(first, times[-1], len(times))).max() > MOST_JITTER * tr:
            raise DataError(
                f"{run.bold[0]} is a sparse or clustered acquisition: its VolumeTiming puts volumes from "
                f"{steps.min():g} to {steps.max():g} s apart. Only evenly spaced volumes can be decoded, "
                "so leave this task out with --task."
            )
    if tr is None:
        raise DataError(
            f"No JSON sidecar of {run.bold[0]} gives its RepetitionTime, and image headers are too often wrong. "
            "Add it, or name the raw dataset with --raw."
        )
    return _seconds(run, "RepetitionTime", tr, MIN_TR, MAX_TR), first


def _inherit_start(run: Run) -> float:
    """Slice timing correction moves every frame, and pipelines that go on from fMRIPrep may not repeat by how much."""
    starts = {_seconds(run, "StartTime", read_json(path).get("StartTime", 0)): path for path in run.source_sidecars}
    if len(starts) > 1:
        raise DataError(
            f"{run.bold[0]} has no StartTime, and its possible sources differ: "
            f"{', '.join(f'{start:g} in {path}' for start, path in starts.items())}. Add the right one to its sidecar."
        )
    return next(iter(starts), 0.0)


def _seconds(run: Run, key: str, written: Any, least: float = -3600, most: float = 3600) -> float:
    try:
        value = float(str(written))
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise DataError(
            f"The sidecar of {run.bold[0]} gives {key} {written!r}; it must be in seconds, from {least:g} to {most:g}."
        )
    return value


def _list_frames(run: Run, header: Header, metadata: Metadata) -> tuple[np.ndarray, np.ndarray]:
    """Which frames are stored and which are censored, without any that were cut from the start."""
    if metadata.get("NumberOfVolumesDiscardedByMotionScrubbing"):
        raise DataError(
            f"{run.bold[0]} was scrubbed, and nothing says which frames are gone, so its rows cannot be timed. "
            "Extract it again without scrubbing."
        )
    stored = ~np.isin(np.arange(header.n_frames + len(header.skipped)), header.skipped)
    censored = ~stored
    if run.outliers:
        table = read_table(run.outliers, required=["framewise_displacement"])
        # Where XCP-D censors for several reasons, `denoising` is their union.
        censored = table.numbers("denoising" if table.has("denoising") else "framewise_displacement") > 0
        if header.n_frames not in (len(censored), (~censored).sum()):
            raise DataError(
                f"{run.bold[0]} has {header.n_frames} rows, but {run.outliers} lists {len(censored)} frames, "
                f"of which {(~censored).sum()} are kept."
            )
        stored = np.ones(len(censored), bool) if header.n_frames == len(censored) else ~censored
    censored[np.flatnonzero(stored)[list(header.blank)]] = True
    return stored, censored


def _count_first_frames(
    run: Run, metadata: Metadata, n_listed: int, *, tr: float, start: float, dummy_scans: int | None
) -> int | None:
    """How many frames were cut from the start of a file that accounts for `n_listed`; None if nothing says."""
    recorded = look_up(metadata, *run.pipeline.cut_key)
    if recorded is not None and not (isinstance(recorded, int) and 0 <= recorded <= MAX_FRAMES):
        raise DataError(f"{recorded!r} cannot be the number of frames cut from {run.bold[0]}.")
    log = _read_log(run) if run.is_postprocessed else {}
    logged = int(log["dummy_scans"]) if log.get("dummy_scans", "").isdecimal() else None
    n_acquired = _count_acquired(run)
    n_missing = None if n_acquired is None else n_acquired - n_listed
    if n_missing is not None and n_missing in (0, recorded, logged):
        return n_missing
    if not run.outliers and re.search("[1-9]", log.get("fd_thresh", "")) and log.get("output_interpolated") != "true":
        raise DataError(
            f"{run.pipeline.name} censored frames of {run.bold[0]}, and its _outliers.tsv, which says which, "
            "is missing. Copy or download that file too."
        )
    if n_missing is None:
        # For an image that is only preprocessed, --dummy-scans masks frames that are there.
        given = dummy_scans if run.is_postprocessed and not run.pipeline.keeps_every_frame else 0
        n_cut = next((n for n in (recorded, given, logged) if n is not None), None)
        if n_cut is None and "dummy_scans" in log:
            raise DataError(
                f"{run.pipeline.name} cut an unrecorded number of first frames from {run.bold[0]}. "
                "Download the raw image, whose length tells, or give the number with --dummy-scans."
            )
        return n_cut
    if n_missing < 0:
        raise DataError(
            f"{run.bold[0]} accounts for {n_listed} frames, but its raw image {run.raw_bold} has only {n_acquired}, "
            "so its frames cannot be timed. Is it several runs joined, or another run's file?"
        )
    if n_missing == int(start / tr + 1e-6):  # the sidecar's StartTime allows for them already
        return 0
    are_dummies = run.outliers or (logged is None and n_missing * tr <= MOST_DUMMY_SECONDS)
    if recorded is None and (n_missing == dummy_scans or (run.pipeline.cuts_only_first and are_dummies)):
        return n_missing
    if dummy_scans == 0 and not run.is_table:
        return recorded or 0
    raise DataError(
        f"{run.bold[0]} accounts for {n_listed} frames, but {run.raw_bold} has {n_acquired}, and nothing says which "
        f"are gone. If they are the first, give --dummy-scans {n_missing}, or add their {n_missing * tr:g} s to the "
        "sidecar's StartTime." + ("" if run.is_table else " If they are the last, give --dummy-scans 0.")
    )


def _count_acquired(run: Run) -> int | None:
    """The raw image is not needed, so one that is not downloaded, or only a placeholder, is no fault."""
    with contextlib.suppress(UserError):
        if run.raw_bold and (n_frames := read_header((run.raw_bold,), whole=False).n_frames) > 1:
            return n_frames
    return None


def _read_log(run: Run) -> dict[str, str]:
    """The settings in the pipeline's latest log, or in the latest with the hash of the file's name."""
    home = find_home(run.bold[0])
    paths = [path for pattern in run.pipeline.logs if home for path in home.glob(pattern)]
    texts = [read_text(path, max_bytes=MAX_JSON_BYTES) for path in sorted(paths, key=lambda path: path.parent.name)]
    texts.sort(key=lambda text: run.space.get("hash", "").rpartition("+")[2] in text)
    return dict(re.findall(r"^(\w+) *= *\W?([\w.]+)", texts[-1], re.M)) if texts else {}
