"""When each stored frame was acquired, and how it was filtered in time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_decode.errors import DataError, UserError
from bids_decode.files import read_json
from bids_decode.inputs.cuts import count_first_frames, list_frames
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_TR
from bids_decode.spaces.header import Header
from bids_decode.upstream import GENERIC, Metadata

MIN_TR = 0.05
MOST_JITTER = 0.05  # of the TR: far less than the differences between one volume's slices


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
    stored, censored = list_frames(run, header, metadata)
    n_cut = count_first_frames(run, metadata, len(stored), tr=tr, start=start, dummy_scans=dummy_scans)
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
