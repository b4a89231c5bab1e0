"""Who trains and who is held out. A unit is never split."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bids_decode.decoders.plan import Plan
from bids_decode.errors import DataError, UsageError
from bids_decode.samples import Samples

SEQUENCE_VALIDATION_SHARE = 50 / 450  # that of Li and Fan (2019)


def assign_folds(
    units: Iterable[str], n_folds: int, *, seed: int, strata: Mapping[str, str] | None = None
) -> dict[str, int]:
    """A fold, from 1 to `n_folds`, for each unit, whatever order the units come in. Each stratum is spread evenly."""
    names = sorted(set(units))
    order = np.random.default_rng(seed).permutation(len(names)).tolist()
    if strata:
        order.sort(key=lambda index: strata[names[index]])
    return {names[index]: position % n_folds + 1 for position, index in enumerate(order)}


def hold_out(runs: Sequence[Samples], share: float, *, seed: int) -> tuple[list[Samples], list[Samples]]:
    """Training and validation runs. Validation gets `share` of the units and at least one, unless that is all."""
    units = sorted({run.unit for run in runs})
    n_held = min(max(1, round(share * len(units))), len(units) - 1)
    held = set(np.random.default_rng(seed).permutation(units)[:n_held])
    return [r for r in runs if r.unit not in held], [r for r in runs if r.unit in held]


def keep_informative(runs: Sequence[Samples], plan: Plan) -> list[Samples]:
    """The runs that have a frame to learn from."""
    if plan.n_states is None:
        kept = [run for run in runs if run.usable.any() and run.target is not None]
    else:
        kept = [run for run in runs if run.scored.any()]
    if not kept:
        wanted = "a value of the target" if plan.n_states is None else "a state"
        raise DataError(f"No usable training frame has {wanted}. Check the labels and the censoring.")
    return kept


def hold_out_scored(runs: Sequence[Samples], plan: Plan) -> tuple[list[Samples], list[Samples]]:
    """A sequence decoder's training and validation runs. A single unit leaves none for validation."""
    training, validation = hold_out(keep_informative(runs, plan), SEQUENCE_VALIDATION_SHARE, seed=plan.seed)
    if plan.sequence.search and not validation:
        raise UsageError("--search needs two training participants or runs, and there is one. Leave it out.")
    return training, validation
