"""Which kind of basis the options and the data ask for."""

from pathlib import Path

from bids_decode.errors import UsageError
from bids_decode.inputs.datasets import list_anatomical_sessions
from bids_decode.inputs.flavours import atlas_name
from bids_decode.inputs.study import Study, uses_networks
from bids_decode.outputs import names
from bids_decode.settings import Settings


def choose_kind(settings: Settings, study: Study) -> tuple[str, str]:
    """The kind of basis and its label."""
    options, example = settings.features, study.runs[0].run.bold[0].name
    if settings.decoding.decoder == "attention4d":
        if study.format != "volume":
            raise UsageError(
                f"--decoder attention4d reads volumes, and {example} is {study.format} data. "
                "Choose a volume with --space, or --decoder lstm."
            )
        return "clips", "clips"
    if study.format == "parcels":
        label = atlas_name(study.chosen.space) or "parcels"
        if (
            options.features in ("networks", "voxels")
            or options.template
            or options.mask
            or options.atlas not in (None, label)
        ):
            raise UsageError(
                f"{example} holds the parcels of {label}, "
                "which are used as they are. Drop the other options for features."
            )
        return "parcels", label
    if uses_networks(settings, study.format):
        return "networks", "networks"
    if options.features == "voxels":
        return "voxels", "voxels"
    name = Path(options.atlas or "atlas").name.partition(".")[0]
    return "atlas", names.as_label(name.partition("atlas-")[2].partition("_")[0] or name)


def check_alignment(study: Study, kind: str, n_people: int) -> None:
    if kind == "clips" or study.is_aligned:
        return
    if n_people > 1:
        raise UsageError(
            f"The images are in {study.space_name} space, where brains are not aligned, so {kind} cannot be pooled "
            "across people. Use a standard --space, --decoder attention4d, or one --participant-label with group."
        )
    for label, runs in study.tasks.items():
        sessions = {run.run.entities.get("ses", "") for run in [*runs, *study.network_runs.get(label, ())]}
        if len(apart := sessions & list_anatomical_sessions(study.index.datasets.preprocessed, label)) > 1:
            raise UsageError(
                f"The sessions {', '.join(sorted(apart))} of sub-{label} each have a T1w space of their own, so they "
                "are not aligned. Use a standard --space, or one --session-label."
            )
