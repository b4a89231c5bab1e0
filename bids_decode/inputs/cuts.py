"""Which of the acquired frames a file holds. Pipelines cut frames out, so a row's number is not its time."""

import contextlib
import re

import numpy as np

from bids_decode.errors import DataError, UserError
from bids_decode.files import read_text
from bids_decode.inputs.run import Run
from bids_decode.limits import MAX_FRAMES, MAX_JSON_BYTES
from bids_decode.spaces.formats import read_header
from bids_decode.spaces.header import Header
from bids_decode.tables import read_table
from bids_decode.upstream import Metadata, find_home, look_up

# The signal is steady within seconds. A longer gap that nothing records is censoring, or a file cut short.
MOST_DUMMY_SECONDS = 30


def list_frames(run: Run, header: Header, metadata: Metadata) -> tuple[np.ndarray, np.ndarray]:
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


def count_first_frames(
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
