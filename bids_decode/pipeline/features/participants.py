"""Preparing participants: networks, then signals. Each job writes its own participant's files alone."""

import logging
import math
from dataclasses import dataclass, replace

from bids_decode.errors import DataError
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study
from bids_decode.outputs.basis import Basis
from bids_decode.pipeline.context import Context, Slot
from bids_decode.pipeline.features.cache import check_disk, is_cached
from bids_decode.pipeline.features.networks import fit_cohort, fit_networks, locate_networks, read_networks
from bids_decode.pipeline.features.readings import drop_summary
from bids_decode.pipeline.features.signals import Signals, extract_signals, find_box, locate_signals
from bids_decode.resources import (
    choose_device,
    count_cpus,
    count_memory,
    count_network_bytes,
    count_workers,
    run_jobs,
    using_threads,
)
from bids_decode.signals.weighting import Weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Participant:
    label: str
    network_runs: list[CheckedRun]
    networks: Slot | None
    signals: list[Signals]

    @property
    def runs(self) -> list[CheckedRun]:
        return [signals.run for signals in self.signals]


def locate_participants(context: Context, study: Study, basis: Basis) -> dict[str, Participant]:
    networks = locate_networks(context, basis, study.network_runs)
    return {
        label: Participant(
            label,
            study.network_runs.get(label, []),
            networks.get(label),
            locate_signals(context, basis, runs, networks.get(label)),
        )
        for label, runs in study.tasks.items()
    }


def list_stale(context: Context, person: Participant) -> list[Signals]:
    return [own for own in person.signals if not all(map(context.is_current, filter(None, [own.slot, own.activation])))]


def lacks_networks(context: Context, person: Participant) -> bool:
    return person.networks is not None and not context.is_current(person.networks)


def prepare_participants(context: Context, basis: Basis, people: dict[str, Participant]) -> None:
    stale = {label: list_stale(context, person) for label, person in people.items()}
    waiting = [person for label, person in people.items() if stale[label] or lacks_networks(context, person)]
    logger.info("Networks and signals: %d of %d participant(s) to compute.", len(waiting), len(people))
    if waiting:
        if is_cached(basis):
            check_disk(context, basis, [signals.run for own in stale.values() for signals in own])
        _prepare_all(context, basis, people, waiting)
    for label in people if basis.kind == "networks" else ():
        drop_summary(context, label)


def _prepare_all(context: Context, basis: Basis, people: dict[str, Participant], waiting: list[Participant]) -> None:
    n_bytes = max(_count_bytes(basis, person) for person in waiting)
    if n_bytes / 2 > (granted := count_memory(context.settings.execution)):
        raise DataError(
            f"One participant needs about {n_bytes / 1e9:.0f} GB of memory, and {granted / 1e9:.0f} GB are granted. "
            "Ask for more, or use a coarser --space or a smaller --mask."
        )
    options, unfitted = context.settings.execution, [person for person in waiting if lacks_networks(context, person)]
    if unfitted and context.settings.networks.network_fit == "joint":
        slots = {label: person.networks for label, person in people.items() if person.networks}
        with using_threads(1):
            fit_cohort(context, basis, {label: people[label].network_runs for label in slots}, slots)
    elif unfitted and (device := choose_device(options)) != "cpu":
        fits = [(context, basis, person.network_runs, person.networks, 1) for person in unfitted]
        run_jobs(fit_networks, fits, options, title="Networks", n_bytes=n_bytes, device=device)
    context = replace(context, settings=context.settings.with_options(device="cpu"))  # workers leave the GPU alone
    n_threads = count_cpus(options) // count_workers(options, len(waiting), n_bytes)
    jobs = [(context, basis, person, n_threads) for person in waiting]
    run_jobs(_prepare, jobs, options, title="Participants", n_bytes=n_bytes)


def _prepare(context: Context, basis: Basis, person: Participant, n_threads: int) -> None:
    if person.networks and lacks_networks(context, person):
        fit_networks(context, basis, person.network_runs, person.networks, n_threads)
    if stale := list_stale(context, person):
        weights: Weights | None = basis.maps() if basis.kind == "atlas" else None
        if person.networks:
            weights = read_networks(basis, person.networks)
        space = find_box(context, basis, person.runs)
        for signals in stale:
            extract_signals(context, basis, space, signals, weights)


def _count_bytes(basis: Basis, person: Participant) -> float:
    """Roughly the memory that preparing one participant takes."""
    held = [*person.network_runs, *(person.runs if is_cached(basis) else ())]
    n_frames = max((len(run.usable) for run in held), default=0)
    n_networks = len(basis.names) if person.network_runs else 0
    n_streaming_bytes = 50 * math.prod(person.runs[0].header.shape)
    return count_network_bytes(basis.space.n_locations, n_frames, n_networks) + n_streaming_bytes
