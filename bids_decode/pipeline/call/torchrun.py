"""Under torchrun the first process does everything, and the others only help it to train."""

import os

from bids_decode.errors import UsageError
from bids_decode.pipeline.call.request import Request
from bids_decode.resources import choose_device


def _is_active() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and "TORCHELASTIC_RUN_ID" in os.environ


def is_follower(request: Request) -> bool:
    """Join the other processes, if there are any, and tell whether this one is not the first."""
    if not _is_active():
        return False
    settings = request.context.settings
    if request.kind != "clips" or not request.tasks or settings.decoding.model or settings.execution.stop_after:
        raise UsageError("torchrun only serves to train --decoder attention4d at the group level.")
    from bids_decode.decoders.distributed import is_leader, join_group

    join_group(choose_device(settings.execution))
    return not is_leader()


def meet() -> None:
    """Wait for every process, so that all see the same stored results."""
    if _is_active():
        from bids_decode.decoders.distributed import wait_for_all

        wait_for_all()
