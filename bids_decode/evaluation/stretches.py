"""The frames of one run, held out in stretches of time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bids_decode.decoders.reordering import bridge_gaps
from bids_decode.samples import UNSCORED, Samples, find_blocks

N_STRETCHES = 5  # each costs a training
GAP_SECONDS = 24.0  # a response has faded by then, its undershoot too


def cut_frames(n_frames: int) -> np.ndarray:
    """(n_frames,) the stretch that each frame lies in, numbered from 1."""
    return np.arange(n_frames) * N_STRETCHES // n_frames + 1


def split_frames(taught: Samples, tested: Samples, rest: int | None) -> Iterator[tuple[Samples, Samples]]:
    """For each stretch: the frames that may train its model, and the whole run with only its labels.

    No block is on both sides, as its frames share their slow noise.
    """
    stretches, labels, gap = cut_frames(len(taught.labels)), bridge_gaps(taught), int(np.ceil(GAP_SECONDS / taught.tr))
    for fold in range(1, N_STRETCHES + 1):
        is_tested = stretches == fold
        first, last = np.flatnonzero(is_tested)[[0, -1]]
        is_near = np.zeros(len(labels), bool)
        is_near[max(0, first - gap) : last + gap + 1] = True
        for block in find_blocks(labels):
            is_near[block] |= labels[block.start] not in (rest, UNSCORED) and is_tested[block].any()
        yield (
            taught.take(np.flatnonzero(~is_near)),
            replace(tested, labels=np.where(is_tested, tested.labels, UNSCORED)),
        )
