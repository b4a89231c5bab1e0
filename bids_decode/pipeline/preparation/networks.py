"""The personal-networks stage."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bids_decode.features.networks import add_networks, name_task
from bids_decode.features.reading import count_summary_bytes, read_cleaned, stash_summary
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.networks.maps import Networks
from bids_decode.outputs.atomic import LEFTOVER
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.stash import FileStash
from bids_decode.outputs.workspace import Slot, Workspace
from bids_decode.pipeline.adoption import PERSONAL_FIT
from bids_decode.resources import check_room
from bids_decode.settings.networks import NetworkOptions

if TYPE_CHECKING:
    from bids_decode.networks.quality import Quality

REVISION = 4


@dataclass(frozen=True)
class PersonalNetworks:
    """The runs that one person's networks come from, and where they go."""

    store: Workspace
    basis: Basis
    options: NetworkOptions
    runs: list[CheckedRun]
    slot: Slot

    @property
    def is_current(self) -> bool:
        return self.store.is_current(self.slot)

    @property
    def files(self) -> list[Path]:
        return [self.slot.path.with_name(name) for name in self.slot.read()["Maps"]]

    def read(self) -> np.ndarray:
        return self.basis.space.read(self.files)

    def fit(self, device: str, n_threads: int) -> None:
        from bids_decode.networks.personal import fit_person

        basis, template = self.basis, self.basis.networks()
        person = partial(read_cleaned, basis.space, self.runs, basis)
        stash = stash_summary(self.store, basis.space, self.runs, rank=template.rank, basis=basis)
        self.write(
            *fit_person(
                person, template, basis.neighbours(), self.options, device=device, stash=stash, n_threads=n_threads
            )
        )

    def write(self, networks: Networks, quality: "Quality") -> None:
        store, basis, path = self.store, self.basis, self.slot.path
        table = pd.DataFrame({"network": basis.names} | asdict(quality))
        # Networks overlap, so each location counts for the one that is strongest there.
        strongest = networks.weights.argmax(axis=0)[networks.weights.any(axis=0)]
        table["size"] = np.bincount(strongest, minlength=len(table))
        with store.writing(*self.slot, [*store.sources(*self.runs), store.uri(basis.path)]) as draft:
            named = path.with_name(path.name.replace("_quality.", "_probseg."))
            maps = add_networks(draft, named, basis, networks.weights)
            draft.add_table(path.with_suffix(".tsv"), table, TemplateHash=basis.hash, Maps=maps)
            # What lies beyond the coverage that everyone is read at says nothing about this person.
            expected = ["ok"] if basis.coverage(self.runs[0].run.task) is None else ["ok", "uncovered"]
            draft.record["Flags"] = {row.network: row.flag for row in table.itertuples() if row.flag not in expected}


def locate_networks(
    store: Workspace, basis: Basis, cohort: dict[str, list[CheckedRun]], options: NetworkOptions, mark: str
) -> dict[str, PersonalNetworks]:
    digests = {label: list(map(store.digest, runs)) for label, runs in cohort.items()}
    others = fingerprint(options.network_fit == "joint" and digests)
    settings, located = [getattr(options, name) for name in PERSONAL_FIT], {}
    for label, runs in cohort.items():
        sessions = {run.run.entities.get("ses") for run in runs}
        entities = {"sub": label, "ses": sessions.pop() if len(sessions) == 1 else None, "task": name_task(runs)}
        entities |= {"space": runs[0].run.space.get("space"), "seg": basis.label + mark}
        named = {key: value for key, value in entities.items() if value}
        slot = store.shared_slot(named, "quality.json", REVISION, basis.hash, settings, digests[label], others)
        located[label] = PersonalNetworks(store, basis, options, runs, slot)
    return located


def fit_cohort(cohort: Sequence[PersonalNetworks], *, device: str, n_threads: int) -> None:
    from bids_decode.networks.joint import fit_jointly
    from bids_decode.networks.summary import choose_rank

    store, basis, template = cohort[0].store, cohort[0].basis, cohort[0].basis.networks()
    rank = template.rank or choose_rank(basis.n_features)
    sizes = [count_summary_bytes(basis.space, own.runs, rank=rank) + template.weights.nbytes for own in cohort]
    check_room(store.work, sum(sizes), what="The joint fit of the networks")
    store.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.work, prefix=".", suffix=LEFTOVER) as folder:
        fits = fit_jointly(
            [partial(read_cleaned, basis.space, own.runs, basis) for own in cohort],
            template,
            basis.neighbours(),
            cohort[0].options,
            stashes=[FileStash(store, Path(folder, f"{index}.json"), "") for index in range(len(cohort))],
            summaries=[stash_summary(store, basis.space, own.runs, rank=template.rank, basis=basis) for own in cohort],
            device=device,
            n_threads=n_threads,
        )
        for own, fit in zip(cohort, fits, strict=True):
            own.write(*fit)
