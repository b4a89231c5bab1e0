"""A trained decoder on disk: JSON and safetensors, so that nothing is ever unpickled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bids_decode.errors import DataError, MissingInputError
from bids_decode.files import check_file, read_json
from bids_decode.limits import MAX_MODEL_BYTES
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis, check_version, load_basis
from bids_decode.outputs.store import Draft, Record, list_intact, read_record
from bids_decode.settings import Settings
from bids_decode.signals.signature import match_signatures

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

FORMAT_VERSION = 1
RECORD, WEIGHTS, TEMPLATE = "model.json", "weights.safetensors", "template.safetensors"
OPTIONS_IF_ABSENT = {"default_denoise": "motion"}  # what was in force for the models that do not record them


@dataclass(frozen=True, kw_only=True)
class Member:
    """A person, or a `scan` of a one-person study, whom the final model has seen.

    study : the DOI, or else a digest of its files. A label means one person only within it
    files : the checksum of each source image or table, by its name
    fold : the fold model that never saw them; None if all did, as after fine-tuning
    events, signatures : digests of their events, and the signature of each task run, which outlast preprocessing.
        Only a final model stores them, and older ones may lack them
    """

    study: str
    participant: str
    scan: str | None
    files: dict[str, str]
    fold: int | None
    events: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)

    def describe(self, *, is_final: bool) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if is_final or name not in ("events", "signatures")}


def match_members(members: Sequence[Member], signatures: Sequence[str]) -> list[list[Member]]:
    """For each signature, the members who have a version of that scan."""
    owners = [member for member in members for _ in member.signatures]
    found: list[list[Member]] = [[] for _ in signatures]
    for run, own in match_signatures(signatures, [own for member in members for own in member.signatures]):
        found[run].append(owners[own])
    return found


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """All that is needed to apply a model elsewhere. Weights are loaded by `load_fit`.

    options : those that shaped its inputs and labels, by their names in `Settings`
    folds : the fingerprint of each fold model, so that one of another training is never taken for it
    """

    folder: Path
    task: str
    states: list[str] | None
    options: dict[str, Any]
    label_map: dict[str, str | None]
    members: list[Member]
    folds: dict[str, str]
    fingerprint: str

    @cached_property
    def basis(self) -> Basis:
        return load_basis(self.folder / TEMPLATE)

    @cached_property
    def settings(self) -> Settings:
        lists = {name: self.options.get(name, ()) for name in ("label_column", "confound_columns")}
        tuples = {name: (own,) if isinstance(own, str) else tuple(own) for name, own in lists.items()}
        return Settings().with_options(**self.options | tuples)

    def locate(self, fold: int) -> Path:
        """The record of a fold model, or of the final one for 0."""
        return self.folder / names.fold_folder(fold) / RECORD

    def record(self, fold: int = 0) -> Record:
        path = self.locate(fold)
        record = _read_intact(path)
        if fold and record["Fingerprint"] != self.folds.get(str(fold)):
            raise DataError(f"{path} is from another training than {self.folder / RECORD}. Let that training finish.")
        return record

    def load_fit(self, fold: int = 0, *, device: str) -> "Fit":
        return load_fit(self.locate(fold).parent, self.record(fold), device=device)


def add_fit(draft: Draft, fit: "Fit", description: dict[str, Any]) -> None:
    """Add a fit to the result whose record is its model.json. `description` has the fields of `StoredModel`."""
    import safetensors.torch

    draft.record = {"format_version": FORMAT_VERSION} | description | fit.describe() | draft.record
    draft.add_bare(draft.path.with_name(WEIGHTS), safetensors.torch.save(fit.tensors()))


def load_fit(folder: Path, record: Record, *, device: str) -> "Fit":
    import safetensors.torch

    from bids_decode.evaluation.fitting import Fit

    return Fit.restore(record, safetensors.torch.load_file(folder / WEIGHTS), device=device)


def open_model(folder: Path) -> StoredModel:
    """From a model's folder, its model.json, or an output folder that holds one model."""
    folder = folder.parent if folder.name == RECORD else folder
    patterns = RECORD, f"*/{RECORD}", f"models/*/{RECORD}"
    found = [path.parent for pattern in patterns for path in sorted(folder.glob(pattern))]
    if not found:
        raise MissingInputError(
            f"{folder} holds no {RECORD}. Name a folder such as OUTPUT_DIR/models/task-x_desc-lstm."
        )
    if found[0] != folder and len(found) > 1:  # a trial decoder runs beside every other, and must be named
        found = [path for path in found if read_json(path / RECORD).get("decoder") != "trials"] or found
    if found[0] != folder and len(found) > 1:
        raise MissingInputError(f"{folder} holds several models. Name one:" + "".join(f"\n  {path}" for path in found))
    folder = found[0].resolve()
    record = _read_intact(folder / RECORD)
    if TEMPLATE not in record["Files"]:
        raise DataError(f"{folder} is a fold model. Name its parent, which gives each person the right fold.")
    values = {own.name: record[own.name] for own in fields(StoredModel) if own.name in record}
    values["options"] = OPTIONS_IF_ABSENT | record["options"]
    values["members"] = [Member(**member) for member in record["members"]]
    return StoredModel(folder=folder, fingerprint=record["Fingerprint"], **values)


def _read_intact(path: Path) -> Record:
    check_version(path, read_json(path).get("format_version"), FORMAT_VERSION)
    if (record := read_record(path)) is None:
        raise DataError(f"{path} has been changed or damaged since it was written. Copy the model again.")
    files = [path.parent / name for name in record["Files"]]
    for file in files:
        check_file(file, max_bytes=MAX_MODEL_BYTES)
    if harmed := set(files) - set(list_intact(path, record)):
        raise DataError(f"{harmed.pop()} has been changed or damaged since it was written. Copy the model again.")
    return record
