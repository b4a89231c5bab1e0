"""Who trains and who is held out. A unit is never split."""

from collections.abc import Iterable, Sequence

import numpy as np

from bids_decode.samples import Samples


def assign_folds(units: Iterable[str], n_folds: int, *, seed: int) -> dict[str, int]:
    """A fold, from 1 to `n_folds`, for each unit, whatever order the units come in."""
    names = sorted(set(units))
    order = np.random.default_rng(seed).permutation(len(names))
    return {names[index]: position % n_folds + 1 for position, index in enumerate(order)}


def hold_out(recordings: Sequence[Samples], share: float, *, seed: int) -> tuple[list[Samples], list[Samples]]:
    """Training and validation runs. Validation gets `share` of the units and at least one, unless that is all."""
    units = sorted({recording.unit for recording in recordings})
    n_held = min(max(1, round(share * len(units))), len(units) - 1)
    held = set(np.random.default_rng(seed).permutation(units)[:n_held])
    return [r for r in recordings if r.unit not in held], [r for r in recordings if r.unit in held]
