"""Under torchrun the first process does everything, and hands each training to the others too."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

from bids_decode.errors import UsageError
from bids_decode.outputs.store import Store
from bids_decode.pipeline.call import Call
from bids_decode.resources import choose_device, count_cpus, using_threads
from bids_decode.scratch import providing_scratch
from bids_decode.settings.run import Execution


def _is_active() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    return _is_active() and os.environ["RANK"] != "0"


def _share(job: Callable[[], object] | None) -> Any:
    """The first process's `job`, in every process."""
    import torch

    shared = [job]
    torch.distributed.broadcast_object_list(shared, device=torch.device("cpu"))
    return shared[0]


def _join(execution: Execution) -> None:
    from bids_decode.decoders.distributed import join_group

    join_group(choose_device(execution))


@contextlib.contextmanager
def leading(call: Call) -> Iterator[None]:
    settings = call.settings
    if _is_active():
        if (
            not (settings.decoder.reads_volumes and call.targets)
            or settings.decoding.model
            or any(target.splits_in_time for target in call.targets)
        ):
            raise UsageError("torchrun only serves to train --decoder attention4d at the group level.")
        _join(settings.execution)
    yield
    if _is_active():
        _share(None)


def run_together(job: Callable[[], object], *, shared: bool) -> None:
    if shared and _is_active():
        _share(job)
    job()


def follow(store: Store, execution: Execution) -> None:
    if execution.dry_run or execution.reports_only:
        return
    logging.getLogger("bids_decode").setLevel(logging.ERROR)
    with providing_scratch(store.work), using_threads(count_cpus(execution)):
        _join(execution)
        while job := _share(None):
            job()
