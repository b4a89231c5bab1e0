"""What the reports are built from: one summary for each participant and one for the group.

A summary lists the results that apply to this call, so those of an earlier one never reach a report.
"""

import gzip
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.events import REST
from bids_decode.inputs.datasets import generated_by, read_description
from bids_decode.inputs.flavours import describe_space
from bids_decode.inputs.inspection import CheckedRun, name_kind
from bids_decode.outputs import names
from bids_decode.outputs.dataset import is_simulated
from bids_decode.outputs.maps import name_space
from bids_decode.outputs.store import Draft, Record, Store, read_record
from bids_decode.outputs.tables import read_tsv
from bids_decode.outputs.workspace import Slot
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.analyses.scoring import locate_scores
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.group.jobs import Work
from bids_decode.pipeline.preparation.networks import PersonalNetworks
from bids_decode.pipeline.preparation.participants import Participant
from bids_decode.pipeline.preparation.signals import Signals
from bids_decode.settings import Settings, list_options
from bids_decode.spaces.volume import VolumeSpace
from bids_decode.version import __version__

LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "nibabel", "nilearn", "pybids")
N_MEAN_FRAMES = 20  # enough to show the anatomy, where all would take another pass over the run
LARGEST_R = 1 - 1e-7  # keeps Fisher's z finite
# What only reading the images could show.
STORED_NOTES = {
    "NumberOfMissingLocations": "location(s) without numbers are left out",
    "NumberOfFlatFeatures": "feature(s) are flat",
}


def summarise(call: Call, finished: Sequence[Work], pooled: Sequence[Slot]) -> None:
    """`pooled` are the group's results on the people who were decoded alone."""
    datasets = call.store.datasets
    description = read_description(datasets.raw or datasets.preprocessed)
    study = {
        "dataset": description.get("Name"),
        "license": description.get("License"),
        "preprocessed_by": "HCP pipelines" if datasets.is_hcp else generated_by(datasets.preprocessed),
        "simulated": is_simulated(datasets),
        "space": describe_space(call.study.chosen.space),
    }
    analyses, records = [analysis for work in finished for analysis in work.analyses], dict[str, Record]()
    for work in finished:
        about = study | {"basis": call.store.relative(work.basis.path), "template_hash": work.basis.hash}
        for label in [label for label in work.people if label not in records]:
            own = [analysis for analysis in analyses if label in analysis.people]
            records[label] = _summarise_participant(work.call, about, work.people[label], own)
    if call.at_group:
        results = [locate_scores(own) for own in analyses if not own.settings.decoding.within_participant]
        results += pooled
        # The page draws on the basis of a result with maps, if there is one.
        with_maps = [own for own in map(Slot.read, results) if not own["within"] or "explanation" in own]
        drawn = with_maps or list(records.values())
        _summarise_group(call, study | {key: drawn[0][key] for key in ("basis", "template_hash")}, records, results)
        _withdraw_outdated(call.store, list(records))


def _summarise_participant(
    call: Call, study: dict[str, Any], person: Participant, analyses: Sequence[Analysis]
) -> Record:
    store, left_out = call.store, call.study.left_out
    runs = [_describe_run(call, signals, analyses) for signals in person.signals]
    alone = [own for own in analyses if own.settings.decoding.within_participant]
    summary: Record = study | {
        "participant": person.label,
        "left_out": {name: why for name, why in left_out.items() if name.split("_")[0] == f"sub-{person.label}"},
        "networks": person.networks and _describe_networks(person.networks),
        "lag": runs[0]["lag"],
        "runs": runs,
        "results": [store.relative(locate_scores(own).path) for own in alone],
        "mean_images": _name_mean_image(call, person),
    }
    upstream = [(own.slot.fingerprint, own.run.rows, own.run.events, own.run.confounds) for own in person.signals]
    digests = [
        own.predictions(run).fingerprint for own in analyses for run in person.runs if run.name in own.target.tested
    ]
    digests += [locate_scores(own).fingerprint for own in alone]
    path = names.place_overview(person.label, "summary.json", call.settings.decoding.variant)
    if not store.is_current(slot := store.slot(path, summary, upstream, digests)):
        with store.writing(*slot, store.sources(*person.runs, events=True)) as draft:
            draft.record |= summary
            for file in summary["mean_images"].values():
                _add_mean_image(draft, store.root / file, person.runs[0], call.study.space_name)
            for run, listed in zip(person.runs, runs, strict=True):
                draft.sources = store.sources(run, events=True)
                draft.add_table(store.root / listed["frames"], _tabulate_frames(run, listed["lag"]))
                if run.rows:
                    draft.add_table(
                        store.root / listed["trials"],
                        pd.DataFrame(map(asdict, run.rows))[["onset", "duration", "label"]],
                    )
    return slot.read()


def _name_mean_image(call: Call, person: Participant) -> dict[str, str]:
    """The path of the mean image that a person's maps are drawn on. MNI space has its template for that."""
    if call.study.format != "volume" or call.study.space_name.startswith("MNI152"):
        return {}
    entities = names.add_variant(person.runs[0].run.entities | {"desc": "mean"}, call.settings.decoding.variant)
    return {f"sub-{person.label}": names.place(entities, "boldref.nii.gz").as_posix()}


def _add_mean_image(draft: Draft, path: Path, run: CheckedRun, space_name: str) -> None:
    space = name_space(VolumeSpace.of_file(run.run.bold), space_name)
    assert isinstance(space, VolumeSpace)
    frames = compress(chain.from_iterable(space.stream(run.run.bold)), run.usable[run.timing.stored])
    mean = np.mean([frame.copy() for frame in islice(frames, N_MEAN_FRAMES)], axis=0)
    content = gzip.compress(space.to_image(mean).to_bytes(), 1, mtime=0)
    draft.add(path, content, Description=f"The mean of the first {N_MEAN_FRAMES} usable frames of {run.name}.")


def _describe_networks(networks: PersonalNetworks) -> dict[str, Any]:
    return {
        "maps": list(map(networks.store.relative, networks.files)),
        "quality": networks.store.relative(networks.slot.path.with_suffix(".tsv")),
        "flags": networks.slot.read()["Flags"],
        "from": name_kind(networks.runs),
        "runs": [run.name for run in networks.runs],
    }


def _describe_run(call: Call, signals: Signals, analyses: Sequence[Analysis]) -> dict[str, Any]:
    run, stored = signals.run, signals.slot.read()
    slots = {
        own.settings.decoder.sample: own.predictions(run) for own in analyses[::-1] if run.name in own.target.tested
    }
    slot, trials = slots.get("frame"), slots.get("trial")
    predicted = slot.read() if slot else {}
    lag = predicted.get("Lag", call.settings.labelling.nominal_lag)  # an automatic lag differs from fold to fold
    entities = names.add_variant(run.run.entities, call.settings.decoding.variant)
    return {
        "name": run.name,
        "task": run.run.task,
        "tr": run.timing.tr,
        "n_frames": len(run.usable),
        "n_usable": run.usable.sum(),
        "mean_fd": run.mean_displacement,
        "denoising": run.denoise,
        "notes": run.list_notes(lag) + [f"{stored[key]} {text}" for key, text in STORED_NOTES.items() if stored[key]],
        "accuracy": predicted.get("Accuracy"),
        "lag": lag,
        "frames": names.place(entities, "frames.tsv").as_posix(),
        "trials": names.place(entities, "trials.tsv").as_posix() if run.rows else None,
        "predictions": slot and call.store.relative(slot.path.with_suffix(".tsv")),
        "trial_predictions": trials and call.store.relative(trials.path.with_suffix(".tsv")),
        "connectivity": signals.connectivity and call.store.relative(signals.connectivity.path.with_suffix(".tsv")),
        "trial_accuracy": trials and trials.read()["Accuracy"],
    }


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


def _summarise_group(call: Call, study: dict[str, Any], people: dict[str, Record], slots: Sequence[Slot]) -> None:
    store, variant = call.store, call.settings.decoding.variant
    results = {slot.path: slot.read() for slot in slots}
    frames = {record["frames"] for record in results.values()}
    others = {
        path: store.intact(path) for path in sorted(store.root.glob("group/*_metrics.json")) if path not in results
    }
    comparable = {path: record for path, record in others.items() if record and record["frames"] in frames}
    tables = ["runs", "quality"] if all(record["networks"] for record in people.values()) else ["runs"]
    matrices = {
        label: [run["connectivity"] for run in own["runs"] if run["connectivity"]] for label, own in people.items()
    }
    tables += ["relmat"] if all(matrices.values()) else []
    summary: Record = study | {
        "results": list(map(store.relative, results)),
        "comparable": list(map(store.relative, comparable)),
        "participants": list(people),
        "mean_images": {owner: file for own in people.values() for owner, file in own["mean_images"].items()},
        "left_out": call.study.left_out,
        "networks_from_task": [label for label, own in people.items() if (own["networks"] or {}).get("from") == "task"],
        "options": _describe_options(call.settings),
        "versions": {"bids_decode": __version__} | {name: version(name) for name in LIBRARIES},
        "tables": {name: names.place_overview(None, f"{name}.tsv", variant).as_posix() for name in tables},
    }
    upstream = [record["Fingerprint"] for record in [*people.values(), *results.values(), *comparable.values()]]
    slot = store.slot(names.place_overview(None, "summary.json", variant), summary, upstream)
    if store.is_current(slot):
        return
    sources = [store.uri(store.root / names.place_overview(label, "summary.json", variant)) for label in people]
    with store.writing(*slot, sources) as draft:
        draft.record |= summary
        runs = pd.DataFrame(
            {"participant_id": f"sub-{label}"} | run | {"notes": "; ".join(run["notes"]) or None}
            for label, record in people.items()
            for run in record["runs"]
        )
        draft.add_table(
            store.root / summary["tables"]["runs"],
            runs.drop(columns=["lag", "frames", "trials", "predictions", "trial_predictions", "connectivity"]),
        )
        if "relmat" in tables:
            draft.add_table(
                store.root / summary["tables"]["relmat"], _average_connectivity(store, list(matrices.values()))
            )
        if "quality" in tables:
            own = {f"sub-{label}": read_tsv(store.root / r["networks"]["quality"]) for label, r in people.items()}
            quality = pd.concat(own, names=["participant_id"]).reset_index(level=0)
            draft.add_table(store.root / summary["tables"]["quality"], quality)


def _average_connectivity(store: Store, people: Sequence[Sequence[str]]) -> pd.DataFrame:
    """The mean of Fisher's z over each person's runs and then over people, as a correlation again."""
    total = count = 0
    for files in people:
        runs = [read_tsv(store.root / file).set_index("feature").clip(-LARGEST_R, LARGEST_R) for file in files]
        own = np.arctanh(pd.concat(runs)).groupby("feature", sort=False).mean()
        total, count = total + own.fillna(0), count + own.notna()
    return np.tanh(total / count).round(6).reset_index()


def _withdraw_outdated(store: Store, kept: Sequence[str]) -> None:
    """Remove the pages of people outside this call that show predictions which are gone."""
    for path in store.root.glob("sub-*/sub-*_summary.json"):
        if (record := read_record(path)) and record["participant"] not in kept:
            shown = [
                store.root / run[key]
                for run in record["runs"]
                for key in ("predictions", "trial_predictions")
                if run.get(key)
            ]
            if not all(file.is_file() for file in shown):
                store.remove(store.root / names.place_overview(record["participant"], "report.json"))
                store.remove(path)


def _describe_options(settings: Settings) -> dict[str, Any]:
    """Those that bear on results, with files by name alone."""

    def shorten(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(shorten, value))
        return Path(value).name if isinstance(value, Path | str) and "=" not in str(value) else value

    values = settings.as_options()
    passed_over = ("derivatives", "raw", "skip_bids_validator")
    return {
        o.name: shorten(values[o.name])
        for o in list_options()
        if o.section != "execution" and o.name not in passed_over
    }
