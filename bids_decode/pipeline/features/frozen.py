"""Whether a stored basis still serves. A template of networks is frozen; the other kinds follow their options."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from bids_decode.errors import UsageError
from bids_decode.inputs.study import Study
from bids_decode.outputs import names
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.store import Record, read_record
from bids_decode.pipeline.context import Context
from bids_decode.pipeline.features import builders
from bids_decode.settings.declare import spell
from bids_decode.settings.networks import NetworkOptions
from bids_decode.spaces.atlases import find_names
from bids_decode.spaces.formats import with_other_hemisphere

REVISION = 2
SHAPED_BY = {
    "networks": (
        *(field.name for field in fields(NetworkOptions) if field.name != "network_fit"),
        *("mask", "template", "mesh", "denoise", "dummy_scans", "fd_threshold", "random_seed"),
    ),
    "atlas": ("mask", "atlas"),
    "voxels": ("mask",),
    "clips": ("mask", "recipe", "voxel_size"),
    "parcels": (),
}
# Left unset, these take what the stored template has.
ADOPTED_IF_UNSET = ("mask", "template", "mesh", "n_networks")
MUCH_LARGER = 2  # times the people of a template, beyond which it was a pilot's


def locate_basis(context: Context, study: Study, label: str) -> Path:
    return context.store.root / names.place({"tpl": study.space_name, "seg": label}, "basis.json")


def list_options(context: Context, kind: str) -> dict[str, Any]:
    values = context.settings.as_options()
    return {name: _describe(context, values[name]) for name in SHAPED_BY[kind]}


def _describe(context: Context, value: Any) -> Any:
    """A file stands for its content."""
    if isinstance(value, tuple):
        return [_describe(context, member) for member in value] or None
    if isinstance(value, Path) or (isinstance(value, str) and Path(value).is_file()):
        path = Path(value)
        files = [*(with_other_hemisphere(path) if path.name.endswith(".func.gii") else [path]), find_names(path)]
        return "a file with checksum " + "+".join(context.checksum(file) for file in files if file and file.is_file())
    return value


def find_owner(study: Study, kind: str) -> str | None:
    """The participant in whose own brain a basis lies, if it lies in one."""
    return None if study.is_aligned or kind == "clips" else study.runs[0].participant


def fingerprint_basis(context: Context, sample: Study, kind: str) -> str:
    runs = builders.list_mask_runs(sample)
    masks = [context.checksum(run.run.mask) if run.run.mask else context.identify(run) for run in runs]
    return fingerprint(REVISION, list_options(context, kind), masks, [run.header.shape for run in runs])


def is_usable(context: Context, study: Study, path: Path, kind: str, draw_sample: Callable[[], Study] | None) -> bool:
    """Without `draw_sample`, as in a participant's job, the runs that it came from are taken on trust."""
    record = context.store.intact(path)
    if kind == "networks":
        check_frozen(context, study)
        if record is None or draw_sample is None or _is_pinned(context, record):
            return record is not None
        return _has_same_runs(context, study, record["Runs"]) and not _is_outgrown(context, draw_sample(), record)
    if record is None or (record["Options"], record["Owner"]) != (list_options(context, kind), find_owner(study, kind)):
        return False
    return draw_sample is None or record["Fingerprint"] == fingerprint_basis(context, draw_sample(), kind)


def _is_pinned(context: Context, record: Record) -> bool:
    """Whether --template names the stored template itself."""
    named = (path := context.settings.features.template) and builders.find_stored_template(path)
    return bool(named and named.hash == record["TemplateHash"])


def _is_outgrown(context: Context, sample: Study, record: Record) -> bool:
    """A template from elsewhere has no runs, and never is."""
    n_people = len({name.partition("_")[0] for name in record["Runs"]})
    return 0 < MUCH_LARGER * n_people < len({run.participant for run in builders.list_template_runs(context, sample)})


def _has_same_runs(context: Context, study: Study, digests: dict[str, str]) -> bool:
    """A few new people leave the template as it is. A run of its own that has changed or is now left out does not."""
    runs = {run.name: run for own in study.network_runs.values() for run in own if run.name in digests}
    is_unchanged = all(digests[name] == context.digest(run) for name, run in runs.items())
    return is_unchanged and study.left_out.keys().isdisjoint(digests.keys() - runs.keys())


def check_frozen(context: Context, study: Study) -> None:
    """Refuse options that the stored template, if there is one, was not built with."""
    path, options = locate_basis(context, study, "networks"), list_options(context, "networks")
    if (record := read_record(path)) is None:
        return
    strategies = {run.denoise for own in study.network_runs.values() for run in own}
    built = record["Options"] | {"n_networks": record["NumberOfFeatures"]}
    faults = [
        f"{spell(name)} is {_show(value)}, where the template has {_show(built.get(name))}"
        for name, value in options.items()
        if value != record["Options"].get(name)
        and not (name == "template" and _is_pinned(context, record))
        and not (name == "denoise" and not record["Runs"])
        and not (value is None and name in ADOPTED_IF_UNSET)
        and not (name == "n_networks" and value == record["NumberOfFeatures"])
        and not (name == "denoise" and strategies == set(record["Denoising"]))
    ]
    if record["Owner"] not in (None, study.runs[0].participant):
        faults.append(f"--participant-label is another, but the template is in the brain of sub-{record['Owner']}")
    if faults:
        raise UsageError(
            f"The stored template is frozen, and {'; '.join(faults)}. Use its settings, or another output folder, "
            f"or delete {path.parent.parent} to build a new one."
        )


def _show(value: Any) -> str:
    return "the default" if value is None else str(value)
