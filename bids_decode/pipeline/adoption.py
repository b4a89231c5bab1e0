"""Repeating what a trained model did to its inputs, and refusing options that go against it."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from bids_decode.inputs.flavours import Preference
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.model import StoredModel
from bids_decode.settings import Settings
from bids_decode.settings.conflicts import find_conflicts, refuse
from bids_decode.settings.declare import spell
from bids_decode.settings.decoders import DECODERS, DEFAULT_DECODER
from bids_decode.settings.networks import NetworkOptions

# These must be the model's own.
FIXED = ("decoder", "recipe", "causal", "features")
# The other network options only shape the template.
PERSONAL_FIT = tuple(f.name for f in fields(NetworkOptions) if f.name not in ("n_networks", "prune", "template_size"))
# These are the model's unless they are given.
PREPARATION = ("denoise", "default_denoise", "confound_columns", "fd_threshold", *PERSONAL_FIT)
# What the labels mean is taken from a model that is applied, but not from one that is fine-tuned.
MEANING = ("label_column", "join_gap", "lag", "across_tasks", "target", "target_is_of_events", "rated")


def record_options(settings: Settings, runs: Sequence[CheckedRun], basis_kind: str) -> dict[str, Any]:
    """The options that a model keeps, with those that the data decided filled in."""
    values = settings.as_options()
    options = {name: values[name] for name in (*FIXED, *PREPARATION, *MEANING, "dummy_scans", "group_column")}
    strategies = {run.denoise for run in runs}
    if len(strategies) == 1 and not settings.decoding.causal:
        options["denoise"] = strategies.pop()
    options["features"] = basis_kind if basis_kind != "parcels" else None
    columns = settings.labelling.columns
    return options | {"label_column": columns if columns[1:] else columns[0]}


def adopt_options(settings: Settings, source: StoredModel | None) -> Settings:
    """`settings` with the decoder named, and with the model's options wherever the user gave none."""
    if source is None:
        return settings.with_options(decoder=settings.decoding.decoder or DEFAULT_DECODER)
    given, changed, stored = settings.as_options(), settings.given, source.settings.as_options()
    faults = [
        f"{spell(name)} is {given[name]}, but the model in {source.folder} was trained with {stored[name]}."
        for name in FIXED
        if name in changed and given[name] != stored[name]
    ]
    if not DECODERS[stored["decoder"]].reads_volumes:
        own_features = [name for name in ("atlas", "mask", "template", "n_networks") if name in changed]
        faults += [f"{spell(name)} cannot be given: the model brings its own features." for name in own_features]
    if stored["network_fit"] == "joint":  # new people cannot join a finished sweep
        stored["network_fit"] = "personal"
    adopted: tuple[str, ...] = FIXED + PREPARATION + (MEANING if settings.decoding.model else ())
    # In a table the number says how many frames were cut, which only the user knows of another study.
    if source.basis.kind != "parcels":
        adopted += ("dummy_scans",)
    elif stored["dummy_scans"] and "dummy_scans" not in changed:
        faults.append(
            f"The model's tables lacked {stored['dummy_scans']} first frames. Give --dummy-scans for these too."
        )
    repeated = settings.with_options(**{name: stored[name] for name in adopted if name not in changed})
    refuse(faults or find_conflicts(repeated.as_options(), settings.changed(), "group"))
    return repeated


def brings_basis(settings: Settings) -> bool:
    """Whether a source model's features are used. A 4D network is fine-tuned on the new study's own grid."""
    return settings.decoding.model is not None or not settings.decoder.reads_volumes


def prefer(settings: Settings, source: StoredModel | None) -> Preference:
    if source is None:
        return Preference(atlas=settings.features.atlas)
    basis, task = source.basis, source.task if settings.decoding.model else None
    atlas = basis.label if basis.kind == "parcels" else None
    return Preference(atlas, task, basis.space.format, basis.space_name, keeps_rest=not settings.decoding.model)
