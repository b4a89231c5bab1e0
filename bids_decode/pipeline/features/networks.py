"""The personal-networks stage."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bids_decode.inputs.inspection import CheckedRun
from bids_decode.networks.maps import Networks
from bids_decode.outputs import names
from bids_decode.outputs.atomic import LEFTOVER
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.stash import FileStash
from bids_decode.pipeline.adoption import PERSONAL_FIT
from bids_decode.pipeline.context import Context, Slot
from bids_decode.pipeline.features.builders import describe_maps, name_task
from bids_decode.pipeline.features.cache import check_room
from bids_decode.pipeline.features.readings import count_summary_bytes, read_cleaned, stash_summary
from bids_decode.resources import choose_device, count_cpus

if TYPE_CHECKING:
    from bids_decode.networks.quality import Quality

REVISION = 3


def _name(basis: Basis, runs: Sequence[CheckedRun]) -> dict[str, str]:
    sessions = {run.run.entities.get("ses") for run in runs}
    entities = {
        "sub": runs[0].participant,
        "ses": sessions.pop() if len(sessions) == 1 else None,
        "task": name_task(runs),
    }
    entities |= {"space": runs[0].run.space.get("space"), "seg": basis.label}
    return {key: value for key, value in entities.items() if value}


def locate_networks(context: Context, basis: Basis, cohort: dict[str, list[CheckedRun]]) -> dict[str, Slot]:
    """The slot of each participant's networks, given the runs that they come from."""
    options = context.settings.networks
    digests = {label: list(map(context.digest, runs)) for label, runs in cohort.items()}
    shared = fingerprint(options.network_fit == "joint" and digests)
    settings = [getattr(options, name) for name in PERSONAL_FIT]
    return {
        label: context.slot(
            names.place(_name(basis, runs), "quality.json"), REVISION, basis.hash, settings, digests[label], shared
        )
        for label, runs in cohort.items()
    }


def fit_networks(context: Context, basis: Basis, runs: Sequence[CheckedRun], slot: Slot, n_threads: int) -> None:
    from bids_decode.networks.personal import fit_person

    template, device = basis.networks(), choose_device(context.settings.execution)
    person = partial(read_cleaned, basis.space, runs, basis)
    stash = stash_summary(context, basis.space, runs, rank=template.rank, basis=basis)
    fit = fit_person(
        person, template, basis.neighbours(), context.settings.networks, device=device, stash=stash, n_threads=n_threads
    )
    _write(context, basis, runs, slot, *fit)


def fit_cohort(context: Context, basis: Basis, cohort: dict[str, list[CheckedRun]], slots: dict[str, Slot]) -> None:
    from bids_decode.networks.joint import fit_jointly
    from bids_decode.networks.summary import choose_rank

    template, store = basis.networks(), context.store
    rank = template.rank or choose_rank(basis.n_features)
    sizes = [count_summary_bytes(basis.space, runs, rank=rank) + template.weights.nbytes for runs in cohort.values()]
    check_room(store.work, sum(sizes), what="The joint fit of the networks")
    store.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.work, prefix=".", suffix=LEFTOVER) as folder:
        fits = fit_jointly(
            [partial(read_cleaned, basis.space, runs, basis) for runs in cohort.values()],
            template,
            basis.neighbours(),
            context.settings.networks,
            stashes=[FileStash(store, Path(folder, f"sub-{label}.json"), label) for label in cohort],
            summaries=[
                stash_summary(context, basis.space, runs, rank=template.rank, basis=basis) for runs in cohort.values()
            ],
            device=choose_device(context.settings.execution),
            n_threads=count_cpus(context.settings.execution),
        )
        for label, fit in zip(cohort, fits, strict=True):
            _write(context, basis, cohort[label], slots[label], *fit)


def _write(
    context: Context, basis: Basis, runs: Sequence[CheckedRun], slot: Slot, networks: Networks, quality: "Quality"
) -> None:
    sources = [*context.sources(*runs), context.store.uri(basis.path)]
    table = pd.DataFrame({"network": basis.names} | asdict(quality))
    with context.store.writing(*slot, sources) as draft:
        maps = []
        for part in basis.space.encode(networks.weights, basis.names):
            maps.append(
                context.store.root / names.place(_name(basis, runs) | part.entities, f"probseg{part.extension}")
            )
            draft.add(maps[-1], part.write, **describe_maps(basis, sources))
        draft.add_table(
            slot.path.with_suffix(".tsv"), table, TemplateHash=basis.hash, Maps=[path.name for path in maps]
        )
        # What lies beyond the coverage that everyone is read at says nothing about this person.
        expected = ["ok"] if basis.coverage(runs[0].run.task) is None else ["ok", "uncovered"]
        draft.record["Flags"] = {row.network: row.flag for row in table.itertuples() if row.flag not in expected}


def read_networks(basis: Basis, slot: Slot) -> np.ndarray:
    return basis.space.read([slot.path.with_name(name) for name in slot.read()["Maps"]])
