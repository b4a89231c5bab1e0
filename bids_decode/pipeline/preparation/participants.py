"""Preparing participants: networks, then signals. Each job writes its own participant's files alone."""

import logging
import math
from collections import Counter
from dataclasses import dataclass

from bids_decode import resources
from bids_decode.errors import DataError
from bids_decode.features.kinds import find_box
from bids_decode.features.reading import locate_summary
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.basis import Basis
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.preparation.networks import PersonalNetworks, fit_cohort, locate_networks
from bids_decode.pipeline.preparation.signals import Signals, locate_signals, mark_own
from bids_decode.settings import Settings

logger = logging.getLogger(__name__)
STREAMING_BYTES = 50  # for each voxel of an image that is being read


@dataclass(frozen=True)
class Participant:
    label: str
    basis: Basis
    networks: PersonalNetworks | None
    signals: list[Signals]

    @property
    def runs(self) -> list[CheckedRun]:
        return [signals.run for signals in self.signals]

    @property
    def is_current(self) -> bool:
        return all(own.is_current for own in filter(None, [self.networks, *self.signals]))

    def prepare(self, settings: Settings, n_threads: int) -> None:
        if self.networks and not self.networks.is_current:
            self.networks.fit("cpu", n_threads)  # workers leave the GPU alone
        if stale := [signals for signals in self.signals if not signals.is_current]:
            weights = self.networks.read() if self.networks else None
            space, causal = find_box(self.basis, self.runs, settings.features.mask), settings.decoding.causal
            for signals in stale:
                signals.extract(self.basis.chain(signals.run.run.task, causal=causal, weights=weights, space=space))
                signals.sign()  # here it is spread over the CPUs, or over the jobs of an array

    def count_bytes(self) -> float:
        """Roughly the memory that preparing them takes."""
        basis = self.basis
        held = [*(self.networks.runs if self.networks else ()), *(self.runs if basis.is_cached else ())]
        n_frames = max((len(run.usable) for run in held), default=0)
        n_fitting = resources.count_network_bytes(
            basis.space.n_locations, n_frames, len(basis.names) if self.networks else 0
        )
        return n_fitting + STREAMING_BYTES * math.prod(self.runs[0].header.shape)


def prepare_participants(call: Call, basis: Basis) -> dict[str, Participant]:
    store, settings, people = call.store, call.settings, {}
    networks = locate_networks(store, basis, call.study.network_runs, settings.networks, mark_own(basis, settings))
    for label, runs in call.study.tasks.items():
        own = networks.get(label)
        people[label] = Participant(
            label, basis, own, locate_signals(store, basis, runs, own.slot if own else None, settings)
        )
    waiting = [person for person in people.values() if not person.is_current]
    logger.info("Networks and signals: %d of %d participant(s) to compute.", len(waiting), len(people))
    if waiting:
        _prepare_all(call, list(networks.values()), waiting)
    for label in networks:
        store.remove(locate_summary(store, label))
    if flags := Counter(flag for own in networks.values() for flag in own.slot.read()["Flags"].values()):
        logger.warning(
            "Some personal networks are flagged (%s); the reports say which. Fewer networks help, as with "
            "--n-networks auto in a new output folder, and so does more rest data.",
            ", ".join(f"{count} {flag}" for flag, count in flags.most_common()),
        )
    return people


def _prepare_all(call: Call, cohort: list[PersonalNetworks], waiting: list[Participant]) -> None:
    options, basis, n_bytes = call.settings.execution, waiting[0].basis, max(map(Participant.count_bytes, waiting))
    if n_bytes / 2 > (granted := resources.count_memory(options)):
        raise DataError(
            f"One participant needs about {n_bytes / 1e9:.0f} GB of memory, and {granted / 1e9:.0f} GB are granted. "
            "Ask for more, or use a coarser --space or a smaller --mask."
        )
    if basis.is_cached:
        grid = basis.chain("", causal=False, space=find_box(basis, waiting[0].runs, call.settings.features.mask)).grid
        n_frames = sum(len(own.run.usable) for person in waiting for own in person.signals if not own.is_current)
        frame_bytes = 2 * grid.mask.size if grid else 4 * basis.n_features
        resources.check_room(call.store.work, n_frames * frame_bytes, what="The frame cache")
    unfitted, n_cpus = [own for own in cohort if not own.is_current], resources.count_cpus(options)
    device = resources.choose_device(options) if unfitted else "cpu"
    if unfitted and call.settings.networks.network_fit == "joint":
        with resources.using_threads(1):
            fit_cohort(cohort, device=device, n_threads=n_cpus)
    elif device != "cpu":
        fits = [(own, device, 1) for own in unfitted]
        resources.run_jobs(PersonalNetworks.fit, fits, options, title="Networks", n_bytes=n_bytes, device=device)
    n_threads = n_cpus // resources.count_workers(options, len(waiting), n_bytes)
    jobs = [(person, call.settings, n_threads) for person in waiting]
    resources.run_jobs(Participant.prepare, jobs, options, title="Participants", n_bytes=n_bytes)
