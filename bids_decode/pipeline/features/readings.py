"""People's runs as the network fits read them, and the summaries that spare a second reading."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bids_decode.errors import DataError
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.stash import FileStash
from bids_decode.pipeline.context import Context
from bids_decode.signals.cleaning import clean
from bids_decode.spaces.base import Space

REVISION = 2


def read_cleaned(space: Space, runs: Sequence[CheckedRun], basis: Basis | None = None) -> Iterator[np.ndarray]:
    """The usable frames of each run, one run at a time, as the network fits take them: zero where not covered."""
    for run in runs:
        values = space.read(run.run.bold)
        if not run.timing.stored.all():  # cut frames get their place in time back, and are masked
            values = values[run.timing.stored.cumsum() - 1]
        if basis and (covered := basis.coverage(run.run.task)) is not None:
            values[:, ~covered] = 0
        clean(values, tr=run.timing.tr, usable=run.usable, regressors=run.confounds.regressors)
        if not values.any():
            raise DataError(f"{run.run.bold[0]} is constant, or not a number, everywhere in the mask.")
        for row, frame in enumerate(np.flatnonzero(run.usable)):  # in place, as a copy may take gigabytes
            values[row] = values[frame]
        yield values[: run.usable.sum()]
        del values


def stash_summary(
    context: Context, space: Space, runs: Sequence[CheckedRun], *, rank: int, basis: Basis | None = None
) -> FileStash:
    """Where the template leaves what it has read of one participant, until their own networks are fitted."""
    covered = [basis.coverage(run.run.task) if basis else None for run in runs]
    content = fingerprint(REVISION, space.describe(), covered, rank, list(map(context.digest, runs)))
    return FileStash(context.store, _locate_summary(context, runs[0].participant), content)


def count_summary_bytes(space: Space, runs: Sequence[CheckedRun], *, rank: int) -> int:
    """A float32 row for each component, and three of sums."""
    return 4 * space.n_locations * (min(rank, sum(int(run.usable.sum()) for run in runs)) + 3)


def drop_summary(context: Context, participant: str) -> None:
    context.store.remove(_locate_summary(context, participant))


def _locate_summary(context: Context, participant: str) -> Path:
    return context.store.work / "summaries" / f"sub-{participant}.json"
