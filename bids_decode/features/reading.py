"""A study's runs, read through a chain."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.stash import FileStash
from bids_decode.outputs.workspace import Workspace
from bids_decode.signals.chain import Chain
from bids_decode.signals.extraction import Extraction, Source
from bids_decode.spaces.base import Space

REVISION = 2


def read_run(chain: Chain, run: CheckedRun, contrasts: np.ndarray | None = None) -> Extraction:
    assert chain.space
    return chain.read(
        Source.of_files(chain.space, run.run.bold),
        tr=run.timing.tr,
        usable=run.usable,
        regressors=run.confounds.regressors,
        stored=run.timing.stored,
        contrasts=contrasts,
    )


def read_cleaned(space: Space, runs: Sequence[CheckedRun], basis: Basis | None = None) -> Iterator[np.ndarray]:
    """The usable frames of each run, one run at a time, as the network fits take them: zero where not covered."""
    for run in runs:
        values = read_run(Chain(space=space, covered=basis.coverage(run.run.task) if basis else None), run).signals
        for row, frame in enumerate(np.flatnonzero(run.usable)):  # in place, as a copy may take gigabytes
            values[row] = values[frame]
        yield values[: run.usable.sum()]
        del values


def stash_summary(
    store: Workspace, space: Space, runs: Sequence[CheckedRun], *, rank: int, basis: Basis | None = None
) -> FileStash:
    """Where the template leaves what it has read of one participant, until their own networks are fitted."""
    covered = [basis.coverage(run.run.task) if basis else None for run in runs]
    content = fingerprint(REVISION, space.describe(), covered, rank, list(map(store.digest, runs)))
    return FileStash(store, locate_summary(store, runs[0].participant), content)


def locate_summary(store: Workspace, participant: str) -> Path:
    return names.place(names.add_variant({"sub": participant}, store.variant), "frames.json", store.work / "summaries")


def count_summary_bytes(space: Space, runs: Sequence[CheckedRun], *, rank: int) -> int:
    """The size of one person's summary: a float32 row of locations for each component, and three rows of sums."""
    return 4 * space.n_locations * (min(rank, sum(int(run.usable.sum()) for run in runs)) + 3)
