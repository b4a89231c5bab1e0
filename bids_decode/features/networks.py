"""Functional networks as features. Their template is frozen once it is stored."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bids_decode.errors import DataError, UsageError
from bids_decode.features.base import MESH_PARTS, Features, check_fits
from bids_decode.features.reading import count_summary_bytes, read_cleaned, stash_summary
from bids_decode.inputs.inspection import CheckedRun, name_kind
from bids_decode.inputs.study import Study, group_by_participant
from bids_decode.networks.maps import FEWEST_LOCATIONS, MIN_REPEATABILITY, scale_to_peak
from bids_decode.outputs import names
from bids_decode.outputs.atomic import encode_json
from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.outputs.maps import add_maps
from bids_decode.outputs.store import Draft, Record, read_record
from bids_decode.resources import check_room, choose_device, count_cpus, count_network_bytes, count_workers
from bids_decode.settings.declare import spell
from bids_decode.settings.networks import NetworkOptions
from bids_decode.spaces import atlases
from bids_decode.spaces.anatomy import name_networks
from bids_decode.spaces.base import Space
from bids_decode.spaces.masks import read_maps

logger = logging.getLogger(__name__)
# Left unset, these take what the stored template has.
ADOPTED_IF_UNSET = ("mask", "template", "mesh", "n_networks")
MOST_GROWTH = 2  # a template is built again once its sample would have more than this many times its people
MANY_UNREPEATABLE = 1 / 3  # of the networks; exceeded when twice as many are fitted as the data hold


@dataclass(frozen=True)
class Networks(Features):
    """`earlier` is the template that is being built again. It gives the mask and meshes that no option names."""

    kind = "networks"
    basis_name = "template"
    shaped_by = (
        *(field.name for field in fields(NetworkOptions) if field.name != "network_fit"),
        *("mask", "template", "mesh", "denoise", "confound_columns", "dummy_scans", "fd_threshold", "random_seed"),
    )
    earlier: tuple[Record, Basis] | None = None

    def check(self, n_people: int) -> None:
        super().check(n_people)
        options = self.settings.features
        if given := self._find_given():
            check_fits(given, self.study, what=f"--template {options.template}")
            if given.kind != self.kind or options.mask:
                raise UsageError(f"--template {options.template} must hold networks, and brings its own mask.")

    def check_files(self, sample: Study) -> Space:
        if given := self._find_given():
            return given.space
        space, named, asked = super().check_files(sample), self.settings.features, self.settings.networks.n_networks
        if named.template:
            _read_weights(space, named.template)
        # The fit can lower this bound, as some locations may turn out to hold no data.
        most = min(space.n_locations // FEWEST_LOCATIONS, sum(run.usable.sum() for run in self._list_runs(sample)))
        if isinstance(asked, int) and asked > most:
            raise DataError(f"--n-networks is {asked}, but the mask and the runs carry at most {most}. Lower it.")
        return space

    def check_replaceable(self, path: Path) -> None:
        if (record := read_record(path)) and (faults := self._list_faults(record)):
            raise UsageError(
                f"The stored template is frozen, and {'; '.join(faults)}. Use its settings, or a new --variant or "
                f"output folder, or delete {path if 'sub' in self.home else path.parent.parent} to build a new one."
            )

    def serves(self, record: Record, draw_sample: Callable[[], Study] | None) -> bool:
        """The template is kept when a few people are added, but not when one of its runs changes or is left out."""
        if self._list_faults(record):
            return False
        if draw_sample is None or self._is_pinned(record):
            return True
        digests = record["Runs"]
        runs = {run.name: run for own in self.study.network_runs.values() for run in own if run.name in digests}
        has_changed = any(digests[name] != self.store.digest(run) for name, run in runs.items())
        is_left_out = self.study.left_out.keys() & (digests.keys() - runs.keys())
        n_people = len({name.partition("_")[0] for name in digests})  # none, for a template from elsewhere
        is_outgrown = 0 < MOST_GROWTH * n_people < len(group_by_participant(self._list_runs(draw_sample())))
        return not (has_changed or is_left_out or is_outgrown)

    def _list_faults(self, record: Record) -> list[str]:
        """The options that the stored template was not built with."""
        strategies = {run.denoise for own in self.study.network_runs.values() for run in own}
        built = record["Options"] | {"n_networks": record["NumberOfFeatures"]}
        faults = [
            f"{spell(name)} is {_show(value)}, where the template has {_show(built.get(name))}"
            for name, value in self.list_options().items()
            if value not in (record["Options"].get(name), built.get(name))
            and not (value is None and name in ADOPTED_IF_UNSET)
            and not (name == "template" and self._is_pinned(record))
            and not (name == "denoise" and (not record["Runs"] or strategies == set(record["Denoising"])))
        ]
        if record["Owner"] not in (None, self.study.runs[0].participant):
            faults.append(f"--participant-label is another, but the template is in the brain of sub-{record['Owner']}")
        return faults

    def _is_pinned(self, record: Record) -> bool:
        """Whether --template names the stored template itself."""
        given = self._find_given()
        return given is not None and given.hash == record["TemplateHash"]

    def _find_given(self) -> Basis | None:
        """Our own template, named by its basis file or by the image beside that, keeps its mask and coupling."""
        path = self.settings.features.template
        if path is None or path.suffix == ".safetensors":
            return load_basis(path) if path else None
        found = re.match(r"(tpl-[^_]+)_.*atlas-networks(_desc-[^_]+|)_probseg\.", path.name)
        beside = found and path.with_name(f"{found[1]}_seg-networks{found[2]}_basis.safetensors")
        return load_basis(beside) if beside and beside.is_file() and path.is_file() else None

    def _list_runs(self, sample: Study) -> list[CheckedRun]:
        """The runs to fit the template to: only rest if at least half of the sample has it; none with --template."""
        runs = [] if self.settings.features.template else [run for own in sample.network_runs.values() for run in own]
        rest = [run for run in runs if run.run.is_rest]
        return rest if 2 * len({run.participant for run in rest}) >= len(sample.network_runs) else runs

    def list_sources(self, sample: Study) -> list[CheckedRun]:
        return self._list_runs(sample) or super().list_sources(sample)

    def write(self, path: Path, sample: Study) -> None:
        record = self.store.intact(path)
        earlier = (record, load_basis(path.with_suffix(".safetensors"))) if record else None
        Features.write(replace(self, earlier=earlier), path, sample)

    def list_options(self) -> dict[str, Any]:
        options, before = super().list_options(), self.earlier[0]["Options"] if self.earlier else {}
        return options | {name: before.get(name) for name in ADOPTED_IF_UNSET if options[name] is None}

    def build(self, sample: Study) -> bytes:
        if given := self._find_given():
            return given.path.read_bytes()
        named, options = self.settings.features, self.list_options()
        kept = self.earlier[1] if self.earlier and (options["mask"] or options["mesh"]) else None
        space = kept.space if kept and not named.mask else self.find_space(sample)
        if kept and not named.mesh:
            arrays: Any = {f"{n}.{hemi}": kept.array(f"{n}.{hemi}") for hemi in space.mesh_sizes for n in MESH_PARTS}
        else:
            arrays = self.load_meshes(space, needed=True)
        if named.template:
            weights = _read_weights(space, named.template)
            about: dict[str, Any] = {"n_people": 0, "from": "elsewhere", "participants": [], "contents": []}
        else:
            weights, about = self._fit(sample, space, arrays)
        meshes = {hemi: arrays[f"coordinates.{hemi}"] for hemi in space.mesh_sizes}
        if self.study.is_aligned and (places := name_networks(weights, space, self.study.space_name, meshes)):
            about["places"] = places
        about["keeps_apart"] = True
        numbered = [f"network{number:0{len(str(len(weights)))}}" for number in range(1, len(weights) + 1)]
        return self.encode(space, names=numbered, about=about, arrays=arrays, maps=sparse.csr_array(weights))

    def _fit(self, sample: Study, space: Space, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, Any]]:
        """The group's maps and what is known about them. Their coupling is added to `arrays`."""
        from bids_decode.networks.template import MOST_AUTO_NETWORKS, choose_template_rank, fit_template

        store, execution, runs = self.store, self.settings.execution, self._list_runs(sample)
        options = replace(self.settings.networks, n_networks=self.list_options()["n_networks"])
        cohort, rank = group_by_participant(runs), choose_template_rank(options)
        stashes = [stash_summary(store, space, own, rank=rank) for own in cohort.values()]
        needed = sum(count_summary_bytes(space, own, rank=rank) for own in cohort.values())
        waiting = [file for own in stashes if (file := own.path.with_suffix(".safetensors")).is_file()]
        check_room(store.work, needed - sum(f.stat().st_size for f in waiting), what="Keeping the template's summaries")
        n_bytes = count_network_bytes(space.n_locations, max(len(run.usable) for run in runs), MOST_AUTO_NETWORKS)
        template = fit_template(
            [partial(read_cleaned, space, own) for own in cohort.values()],
            space.neighbours({hemi: arrays[f"faces.{hemi}"] for hemi in space.mesh_sizes}),
            options,
            seed=self.settings.decoding.random_seed,
            device=choose_device(execution),
            n_jobs=count_workers(execution, len(cohort), n_bytes),
            n_threads=count_cpus(execution),
            stashes=stashes,
        )
        if template.coupling is not None:
            arrays["coupling"] = template.coupling
        about: dict[str, Any] = {
            "n_people": template.n_people,
            "participants": list(cohort),
            "contents": list(map(store.identify, runs)),
            "rank": template.rank,
            "from": name_kind(runs),
        }
        if template.repeatability is not None:
            about["repeatability"] = template.repeatability.round(3).tolist()
        return template.weights, about

    def describe(self, draft: Draft, basis: Basis, sample: Study) -> None:
        super().describe(draft, basis, sample)
        logger.info("The template has %d networks.", basis.n_features)
        _add_quality(draft, basis)
        runs, root = self._list_runs(sample), self.store.root
        draft.record["Runs"] = {run.name: self.store.digest(run) for run in runs}
        draft.record["Denoising"] = sorted({run.denoise for run in runs})
        entities = self.home | {"task": name_task(runs), "atlas": basis.label}
        path = root / names.place(names.add_variant(entities, self.store.variant), "probseg.json")
        add_networks(draft, path, basis, basis.networks().weights)
        if basis.space.format == "volume":
            atlas = {"Name": "Group functional networks of this study", "License": "That of the source data"}
            draft.add_bare(root / f"atlas-{basis.label}_description.json", encode_json(atlas))


def name_task(runs: Sequence[CheckedRun]) -> str:
    tasks = {run.run.task for run in runs}
    return tasks.pop() if len(tasks) == 1 else "all"


def add_networks(draft: Draft, path: Path, basis: Basis, weights: np.ndarray) -> list[str]:
    about: dict[str, Any] = {"TemplateHash": basis.hash, "SpatialReference": draft.sources[0]}
    return add_maps(draft, path, basis.space, weights, basis.names, **about)


def _add_quality(draft: Draft, basis: Basis) -> None:
    """Add the table of where each network lies and how well it repeats, and warn if many do not."""
    table = pd.DataFrame({"network": basis.names, "place": basis.about.get("places")})
    table["repeatability"] = r = pd.Series(basis.about.get("repeatability", np.nan), table.index)
    table["flag"] = pd.Series(np.where(r < MIN_REPEATABILITY, "unrepeatable", "ok")).where(r.notna())
    path = draft.path.with_name(draft.path.name.replace("_basis.json", "_quality.tsv"))
    draft.add_table(path, table, TemplateHash=basis.hash, MinimumRepeatability=MIN_REPEATABILITY)
    draft.record["Quality"] = path.name
    if (n_flagged := (r < MIN_REPEATABILITY).sum()) > MANY_UNREPEATABLE * len(table):
        logger.warning(
            f"{n_flagged} of the template's {len(table)} networks do not repeat between halves of its sample "
            f"(r < {MIN_REPEATABILITY}; see {path.name}). They can serve as features, but do not interpret them one "
            "by one. More data help, and so does a lower --n-networks in a new output folder."
        )


def _read_weights(space: Space, path: Path) -> np.ndarray:
    weights = scale_to_peak(atlases.as_weights(read_maps(space, path), path))
    if len(weights) < 2 or not weights.any(axis=1).all():
        raise DataError(f"--template {path} needs two maps or more, each with some weight in the mask.")
    return weights


def _show(value: Any) -> str:
    return "the default" if value is None else str(value)
