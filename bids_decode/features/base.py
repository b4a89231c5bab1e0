"""What every kind of features can do."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bids_decode.errors import UsageError
from bids_decode.inputs.datasets import list_anatomical_sessions
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study
from bids_decode.outputs.basis import Basis, encode_basis, load_basis
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.maps import name_space
from bids_decode.outputs.store import Draft, Record
from bids_decode.outputs.workspace import Workspace
from bids_decode.settings import Settings
from bids_decode.spaces import library
from bids_decode.spaces.atlases import find_names
from bids_decode.spaces.base import Space
from bids_decode.spaces.formats import with_other_hemisphere
from bids_decode.spaces.masks import Source, choose_space
from bids_decode.spaces.parcels import ParcelSpace

logger = logging.getLogger(__name__)
REVISION = 2
MESH_PARTS = ("coordinates", "faces")


@dataclass(frozen=True)
class Features(ABC):
    """Builds the basis of one kind of features, and judges whether a stored one can be reused.

    shaped_by : the options that the basis depends on
    pools_brains : locations must correspond from one person to the next
    """

    kind: ClassVar[str]
    shaped_by: ClassVar[tuple[str, ...]] = ("mask", "mesh")
    pools_brains: ClassVar[bool] = True
    basis_name: ClassVar[str] = "mask"

    settings: Settings
    store: Workspace
    study: Study

    @property
    def label(self) -> str:
        """Its `seg` label in file names."""
        return self.kind

    @property
    def home(self) -> dict[str, str]:
        """The entities that say whose basis it is: the study's, or one person's own."""
        if self.settings.decoding.within_participant and len(self.study.tasks) == 1:
            return {"sub": self.study.runs[0].participant, "space": self.study.space_name}
        return {"tpl": self.study.space_name}

    @property
    def owner(self) -> str | None:
        """The participant in whose own brain the basis lies, if it lies in one."""
        return self.study.runs[0].participant if self.pools_brains and not self.study.is_aligned else None

    @abstractmethod
    def build(self, sample: Study) -> bytes:
        """The basis file, from a sample of the study."""

    def check(self, n_people: int) -> None:
        """Refuse, before any work, what cannot be built for `n_people`."""
        study, options = self.study, self.settings.features
        for path in (Path(value) for value in (options.mask, options.atlas, options.template) if value):
            check_named_space(path, study.space_name)
        if self.owner is None:
            return
        if n_people > 1:
            raise UsageError(
                f"The images are in {study.space_name} space, where brains are not aligned, so {self.kind} cannot be "
                "pooled across people. Use --within-participant, a standard --space, or --decoder attention4d."
            )
        for label, runs in study.tasks.items():
            sessions = {run.run.entities.get("ses", "") for run in [*runs, *study.network_runs.get(label, ())]}
            if len(apart := sessions & list_anatomical_sessions(self.store.datasets.preprocessed, label)) > 1:
                raise UsageError(
                    f"The sessions {', '.join(sorted(apart))} of sub-{label} each have a T1w space of their own, so "
                    "they are not aligned. Use a standard --space, or one --session-label."
                )

    def check_files(self, sample: Study) -> Space:
        """For a dry run: read the masks and maps that `build` would, but download nothing."""
        mask = self.settings.features.mask
        if mask == "gm" and sample.format == "volume":
            library.check_grey_matter(sample.space_name)
            mask = None
        runs = list_mask_runs(sample if sample.is_aligned else sample.of([sample.runs[0].participant]))
        space = find_space(runs, mask, sample.space_name)
        self.load_meshes(space)
        return space

    def check_replaceable(self, path: Path) -> None:
        """Raise if the basis whose record is at `path` must not be replaced. By default it may be."""

    def serves(self, record: Record, draw_sample: Callable[[], Study] | None) -> bool:
        """Whether the stored basis can be reused.

        Without `draw_sample`, as in a participant's job, the runs that it came from are taken on trust.
        """
        if (record["Options"], record["Owner"]) != (self.list_options(), self.owner):
            return False
        return draw_sample is None or record["Fingerprint"] == self.fingerprint(draw_sample())

    def write(self, path: Path, sample: Study) -> None:
        runs = self.list_sources(sample)
        logger.info("Building the %s from %d participant(s).", self.basis_name, len({run.participant for run in runs}))
        with self.store.writing(path, self.fingerprint(sample), self.store.sources(*runs)) as draft:
            file = path.with_suffix(".safetensors")
            draft.add_bare(file, self.build(sample))
            self.describe(draft, load_basis(draft.temporaries[file]), sample)

    def describe(self, draft: Draft, basis: Basis, sample: Study) -> None:
        draft.record |= {"Options": self.list_options(), "Owner": self.owner}
        draft.record |= {"TemplateHash": basis.hash, "NumberOfFeatures": basis.n_features}

    def list_sources(self, sample: Study) -> list[CheckedRun]:
        return list_mask_runs(sample)

    def list_options(self) -> dict[str, Any]:
        values = self.settings.as_options()
        return {name: self._describe_value(values[name]) for name in self.shaped_by}

    def _describe_value(self, value: Any) -> Any:
        """An option's value as it is recorded: a file by its checksum, so that moving it changes nothing."""
        if isinstance(value, tuple):
            return [self._describe_value(member) for member in value] or None
        if isinstance(value, Path) or (isinstance(value, str) and Path(value).is_file()):
            path = Path(value)
            files = [*(with_other_hemisphere(path) if path.name.endswith(".func.gii") else [path]), find_names(path)]
            return "a file with checksum " + "+".join(self.store.checksum(f) for f in files if f and f.is_file())
        return value

    def fingerprint(self, sample: Study) -> str:
        runs = list_mask_runs(sample)
        masks = [self.store.checksum(run.run.mask) if run.run.mask else self.store.identify(run) for run in runs]
        return fingerprint(REVISION, self.list_options(), masks, [run.header.shape for run in runs])

    def find_space(self, sample: Study) -> Space:
        return find_space(list_mask_runs(sample), self.settings.features.mask, sample.space_name)

    def load_meshes(self, space: Space, *, needed: bool = False) -> dict[str, np.ndarray]:
        """The meshes, as arrays of the basis. Unless `needed`, only those of --mesh are loaded, for the report."""
        given = self.settings.features.mesh
        meshes = library.load_meshes(space.mesh_sizes, given, self.study.space_name) if needed or given else {}
        return {f"{name}.{hemi}": mesh[i] for hemi, mesh in meshes.items() for i, name in enumerate(MESH_PARTS)}

    def encode(self, space: Space, **parts: Any) -> bytes:
        return encode_basis(kind=self.kind, label=self.label, space=space, space_name=self.study.space_name, **parts)


def list_mask_runs(sample: Study) -> list[CheckedRun]:
    """Each person's first run of each task, rest too, as tasks may cover different parts of the brain."""
    firsts: dict[tuple[str, str], CheckedRun] = {}
    for run in chain(*sample.tasks.values(), *sample.network_runs.values()):
        firsts.setdefault((run.participant, run.run.task), run)
    return list(firsts.values())


def find_space(runs: Sequence[CheckedRun], mask: str | None, space_name: str) -> Any:
    sources = [Source(run.run.bold, run.run.mask, run.run.task) for run in runs]
    return name_space(choose_space(sources, mask=mask, space_name=space_name), space_name)


def check_named_space(path: Path, space_name: str) -> None:
    named = re.search(r"(?:^|_)space-([a-zA-Z0-9]+)", path.name) or re.match(r"tpl-([a-zA-Z0-9]+)", path.name)
    if named and named[1] != space_name.partition("+")[0]:
        raise UsageError(f"{path} is in {named[1]}, but the runs are in {space_name}. Choose runs with --space.")


def check_fits(basis: Basis, study: Study, *, what: str) -> None:
    """Grids within one template are resampled; formats and templates are never crossed."""
    first = study.chosen.runs[0].bold[0]
    both_unaligned = basis.is_per_person and not study.is_aligned
    same_space = basis.space_name == study.space_name or study.format == "parcels" or both_unaligned
    if basis.space.format != study.format or not same_space:
        raise UsageError(
            f"{what} is for {basis.space.format} data in {basis.space_name}, but {first.name} is "
            f"{study.format} data in {study.space_name}. Preprocess the study into that space."
        )
    if isinstance(basis.space, ParcelSpace) and study.runs:
        basis.space.check_names(study.runs[0].run.bold[0], study.runs[0].header.names)
