"""Which of the training runs teach, and which validate."""

from collections.abc import Sequence

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.units import hold_out
from bids_decode.errors import DataError, UsageError
from bids_decode.samples import Samples

VALIDATION_SHARE = 50 / 450  # the paper's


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
    """Informative training and validation runs. A single unit leaves none for validation."""
    training, validation = hold_out(keep_informative(runs, plan), VALIDATION_SHARE, seed=plan.seed)
    if plan.sequence.search and not validation:
        raise UsageError("--search needs two training participants or runs, and there is one. Leave it out.")
    return training, validation
