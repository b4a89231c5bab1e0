"""What the reports are built from: one summary for each participant and one for the group.

A summary lists the results that apply to this call, so those of an earlier one never reach a report.
"""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from bids_decode.events import REST
from bids_decode.inputs.datasets import generated_by, read_description
from bids_decode.inputs.flavours import describe_space
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.outputs.dataset import is_simulated
from bids_decode.outputs.store import read_record
from bids_decode.outputs.tables import read_tsv
from bids_decode.pipeline.context import Context
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.pipeline.experiments.scoring import locate_scores
from bids_decode.pipeline.features.participants import Participant
from bids_decode.settings import list_options
from bids_decode.version import __version__

LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "nibabel", "nilearn", "pybids")


def _describe_study(context: Context, study: Study, basis: Basis) -> dict[str, Any]:
    datasets = context.datasets
    return {
        "dataset": read_description(datasets.raw or datasets.preprocessed).get("Name"),
        "license": read_description(datasets.raw or datasets.preprocessed).get("License"),
        "preprocessed_by": "HCP pipelines" if datasets.is_hcp else generated_by(datasets.preprocessed),
        "simulated": is_simulated(datasets),
        "space": describe_space(study.chosen.space),
        "basis": context.store.relative(basis.path),
        "template_hash": basis.hash,
    }


def list_run_notes(context: Context, run: CheckedRun) -> list[str]:
    n_masked, n_unseen = (~run.usable).sum(), run.count_unseen_events(context.settings.labelling.nominal_lag)
    counts = {f"of {len(run.usable)} frames are masked": n_masked, "event(s) hold no frame": n_unseen}
    return run.notes + [f"{count} {what}" for what, count in counts.items() if count]


def _list_stored_notes(person: Participant) -> dict[str, list[str]]:
    """What only reading the images could show."""
    faults = {
        "NumberOfMissingLocations": "location(s) without numbers are left out",
        "NumberOfFlatFeatures": "feature(s) are flat",
    }
    records = {signals.run.name: read_record(signals.slot.path) or {} for signals in person.signals}
    return {
        name: [f"{record[key]} {text}" for key, text in faults.items() if record.get(key)]
        for name, record in records.items()
    }


def _describe_networks(context: Context, person: Participant) -> dict[str, Any] | None:
    if person.networks is None:
        return None
    record, path = person.networks.read(), person.networks.path
    return {
        "maps": [context.store.relative(path.with_name(name)) for name in record["Maps"]],
        "quality": context.store.relative(path.with_suffix(".tsv")),
        "flags": record["Flags"],
        "from": "rest" if person.network_runs[0].run.is_rest else "task",
        "runs": [run.name for run in person.network_runs],
    }


def summarise_participant(
    context: Context, study: Study, basis: Basis, person: Participant, experiments: Sequence[Experiment]
) -> None:
    store, lag, stored_notes = context.store, context.settings.labelling.nominal_lag, _list_stored_notes(person)
    summary: dict[str, Any] = _describe_study(context, study, basis) | {
        "participant": person.label,
        "left_out": {name: why for name, why in study.left_out.items() if name.split("_")[0] == f"sub-{person.label}"},
        "networks": _describe_networks(context, person),
    }
    slots = {
        run.name: [experiment.predictions(run) for experiment in experiments if run.name in experiment.task.tested]
        for run in person.runs
    }
    # An automatic lag differs from fold to fold.
    lags = {name: own[0].read()["Lag"] if own else lag for name, own in slots.items()}
    summary["lag"] = lags[person.runs[0].name]
    summary["runs"] = [
        {
            "name": run.name,
            "task": run.run.task,
            "tr": run.timing.tr,
            "n_frames": len(run.usable),
            "n_usable": run.usable.sum(),
            "mean_fd": run.mean_displacement,
            "denoising": run.denoise,
            "notes": list_run_notes(context, run) + stored_notes[run.name],
            "frames": names.place(run.run.entities, "frames.tsv").as_posix(),
            "trials": names.place(run.run.entities, "trials.tsv").as_posix() if run.rows else None,
            "predictions": next((store.relative(slot.path.with_suffix(".tsv")) for slot in slots[run.name]), None),
        }
        for run in person.runs
    ]
    upstream = [(s.slot.fingerprint, s.run.rows, s.run.events, s.run.confounds) for s in person.signals]
    digests = [(read_record(slot.path) or {}).get("Fingerprint") for own in slots.values() for slot in own]
    slot = context.slot(names.participant_summary(person.label), summary, upstream, digests)
    if context.is_current(slot):
        return
    for listed in summary["runs"]:
        listed["accuracy"] = _read_accuracy(store.root / listed["predictions"]) if listed["predictions"] else None
    with store.writing(*slot, context.sources(*person.runs, events=True)) as draft:
        draft.record |= summary
        for run, listed in zip(person.runs, summary["runs"], strict=True):
            draft.sources = context.sources(run, events=True)
            draft.add_table(store.root / listed["frames"], _tabulate_frames(run, lags[run.name]))
            if run.rows:
                draft.add_table(store.root / listed["trials"], pd.DataFrame(map(asdict, run.rows)))


def _read_accuracy(predictions: Path) -> float | None:
    return (read_record(predictions.with_suffix(".json")) or {}).get("Accuracy")


def _tabulate_frames(run: CheckedRun, lag: float) -> pd.DataFrame:
    states = sorted({*run.labels, REST})
    return pd.DataFrame(
        {
            "onset": run.onsets.round(6),
            "state": [states[label] if label >= 0 else None for label in run.label_frames(states, lag)],
            "usable": run.usable.astype(int),
            "framewise_displacement": run.confounds.displacement,
        }
    )


def summarise_group(
    context: Context, study: Study, basis: Basis, people: dict[str, Participant], experiments: Sequence[Experiment]
) -> None:
    store = context.store
    records = {label: read_record(store.root / names.participant_summary(label)) or {} for label in people}
    results = [locate_scores(experiment).path for experiment in experiments]
    frames = {(read_record(path) or {}).get("frames") for path in results}
    comparable = [
        path
        for path in sorted(store.root.glob("group/*_metrics.json"))
        if path not in results and (record := store.intact(path)) and record["frames"] in frames
    ]
    summary: dict[str, Any] = _describe_study(context, study, basis) | {
        "results": [store.relative(path) for path in results],
        "comparable": [store.relative(path) for path in comparable],
        "participants": list(people),
        "left_out": study.left_out,
        "networks_from_task": [label for label, r in records.items() if (r["networks"] or {}).get("from") == "task"],
        "options": _describe_options(context),
        "versions": {"bids_decode": __version__} | {name: version(name) for name in LIBRARIES},
        "tables": {"runs": "group/runs.tsv"} | ({"quality": "group/quality.tsv"} if basis.kind == "networks" else {}),
    }
    upstream = (
        [record["Fingerprint"] for record in records.values()],
        [read_record(path) for path in results + comparable],
    )
    slot = context.slot(names.GROUP_SUMMARY, summary, upstream)
    if context.is_current(slot):
        return
    with store.writing(*slot, [store.uri(store.root / names.participant_summary(label)) for label in people]) as draft:
        draft.record |= summary
        runs = pd.DataFrame(
            {"participant_id": f"sub-{label}"} | run | {"notes": "; ".join(run["notes"]) or None}
            for label, record in records.items()
            for run in record["runs"]
        )
        draft.add_table(store.root / summary["tables"]["runs"], runs.drop(columns=["frames", "trials", "predictions"]))
        if "quality" in summary["tables"]:
            own = {f"sub-{label}": read_tsv(store.root / r["networks"]["quality"]) for label, r in records.items()}
            quality = pd.concat(own, names=["participant_id"]).reset_index(level=0)
            draft.add_table(store.root / summary["tables"]["quality"], quality)


def _describe_options(context: Context) -> dict[str, Any]:
    """Those that bear on results, with files by name alone."""

    def shorten(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(shorten, value))
        return Path(value).name if isinstance(value, Path | str) else value

    values = context.settings.as_options()
    passed_over = ("derivatives", "raw", "skip_bids_validator")
    return {
        o.name: shorten(values[o.name])
        for o in list_options()
        if o.section != "execution" and o.name not in passed_over
    }
