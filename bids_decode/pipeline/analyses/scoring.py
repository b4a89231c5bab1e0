"""The scoring stage: held-out outcomes to predictions, metrics and the tables behind each figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bids_decode.decoders.units import assign_folds
from bids_decode.evaluation import metrics
from bids_decode.evaluation.scoring import Outcome, Tables
from bids_decode.evaluation.splits import Split, list_splits
from bids_decode.inputs.participants import read_all_traits
from bids_decode.inputs.timing import read_passband
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.store import Record, read_record
from bids_decode.outputs.workspace import Slot
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.analyses.predictions import read_outcomes, write_predictions
from bids_decode.pipeline.explanations import choose_explanation, where
from bids_decode.resources import using_threads
from bids_decode.targets.base import HeldOut
from bids_decode.targets.states import States

REVISION = 7
MOST_TRAITS = 20
NO_SCORES = dict.fromkeys(("accuracy", "balanced_accuracy", "chance", "controls"))


def locate_scores(analysis: Analysis) -> Slot:
    return analysis.store.slot(
        analysis.group_file("metrics.json"),
        REVISION,
        [analysis.evaluation(split).fingerprint for split in analysis.folds.held_out],
        [signals.activation and signals.activation.fingerprint for signals in analysis.signals.values()],
        [(run.confounds.displacement, run.confounds.motion) for run in analysis.target.runs],
        _find_passband(analysis),
        where.describe_inputs(analysis),
        (read_all_traits(analysis.store.datasets), analysis.target.notes, analysis.folds.notes),
        (bool(analysis.applied), analysis.settings.decoding.permutations),
    )


def is_scored(analysis: Analysis) -> bool:
    slots = [locate_scores(analysis), *map(analysis.predictions, analysis.target.tested_runs)]
    return all(map(analysis.store.is_current, slots))


def score(analysis: Analysis) -> Record:
    if not is_scored(analysis):
        _write_scores(analysis)
    analysis.loaded.clear()
    return locate_scores(analysis).read()


@using_threads(1)
def _write_scores(analysis: Analysis) -> None:
    store, target, slot = analysis.store, analysis.target, locate_scores(analysis)
    outcomes, predictions = read_outcomes(analysis), []
    for run in target.tested_runs:
        if not store.is_current(analysis.predictions(run)):
            own = outcomes[run.name]
            write_predictions(
                analysis, run, own.outputs, own.labels, lag=own.lag, stretches=own.stretches, no_task=own.no_task
            )
        predictions.append(analysis.predictions(run).path)
    _remove_superseded(analysis, slot.path, predictions)
    scored = [own for name, own in outcomes.items() if name in target.tested and (own.labels >= 0).any()]
    models = {split.fold: analysis.read_model(split.fold) for split in analysis.folds.held_out}
    with store.writing(*slot, [store.uri(path.with_suffix(".tsv")) for path in predictions]) as draft:
        draft.sources = [store.uri(slot.path)]
        held_out = _gather(analysis, outcomes, scored)
        scores, tables = target.score(held_out) if scored else (dict(NO_SCORES), {})
        scores |= where.add_results(analysis, held_out, draft, tables) if scored else {}
        if scored and not analysis.settings.decoding.no_explanation:
            scores["explanation"] = choose_explanation(analysis).add_results(analysis, held_out, draft, tables)
        if "participants" in tables and analysis.settings.decoder.sample == "frame":
            tables |= _relate_to_traits(analysis, tables["participants"])
        if isinstance(target, States):
            found, dynamics = target.describe_predictions(outcomes, models.values())
            scores, tables = scores | found, tables | dynamics
        tables |= _tabulate_training(models)
        files = {name: analysis.group_file(f"{name}.tsv") for name in tables}
        for name, table in tables.items():
            draft.add_table(files[name], table)
        draft.record = _describe(analysis, scored, models) | scores | draft.record
        draft.record["tables"] = {name: store.relative(path) for name, path in files.items()}
        draft.record["predictions"] = [store.relative(path.with_suffix(".tsv")) for path in predictions]


def _gather(analysis: Analysis, outcomes: dict[str, Outcome], scored: list[Outcome]) -> HeldOut:
    units, decoding = analysis.folds.unit, analysis.settings.decoding
    splits: list[Split] = analysis.folds.held_out
    if analysis.applied:  # the model holds no controls of this study, so it is split for them
        by_unit = assign_folds((own.unit for own in scored), decoding.folds, seed=decoding.random_seed)
        splits = list_splits({own.run: by_unit[own.unit] for own in scored}, units)
    return HeldOut(
        outcomes=outcomes,
        scored=scored,
        splits=splits,
        units=units,
        read=analysis.read,
        seed=decoding.random_seed,
        n_permutations=decoding.permutations,
        is_applied=bool(analysis.applied),
        is_causal=decoding.causal,
    )


def _tabulate_training(models: dict[int, Record]) -> Tables:
    rows: dict[str, list[Record]] = {"learning": [], "search": []}
    for fold, model in models.items():
        rows["learning"] += [{"fold": fold} | row for row in model["history"]]
        rows["search"] += [{"fold": fold} | row for row in model["config"].get("search", ())]
    return {name: pd.DataFrame(own) for name, own in rows.items() if own}


def _remove_superseded(analysis: Analysis, own: Path, predictions: Sequence[Path]) -> None:
    """Predictions of replaced models go, and so do metrics whose predictions --across-tasks has replaced."""
    store, current = analysis.store, set(predictions)
    for path in own.parent.glob("*_metrics.json"):
        listed = {(store.root / name).with_suffix(".json") for name in (read_record(path) or {}).get("predictions", [])}
        if path != own and listed & current:
            store.remove(path)
        elif path == own and not analysis.applied:
            for outdated in listed - current:
                store.remove(outdated)


def _relate_to_traits(analysis: Analysis, people: pd.DataFrame) -> Tables:
    """Accuracy against motion, activation similarity and the numbers in participants.tsv."""
    labels, accuracy = people["participant_id"].str.removeprefix("sub-"), people["accuracy"].to_numpy(float)
    seed = analysis.settings.decoding.random_seed
    traits = list(read_all_traits(analysis.store.datasets).items())[:MOST_TRAITS]
    columns = {name: people[name] for name in ("mean_fd", "activation_similarity") if name in people}
    table = pd.DataFrame(columns | {name: labels.map(values) for name, values in traits if name not in people})
    rows = [
        (name, values.notna().sum(), *metrics.correlate_ranks(accuracy, values.to_numpy(float), seed=seed))
        for name, values in table.items()
    ]
    associations = pd.DataFrame(rows, columns=["variable", "n", "spearman_r", "p"]).dropna()
    if associations.empty:
        return {}
    return {
        "associations": associations,
        "covariates": people[["participant_id", "accuracy"]].join(table[associations["variable"]]),
    }


def _find_passband(analysis: Analysis) -> dict[str, float | None] | None:
    """The narrowest band, in Hz, that some run was filtered to before it came here."""
    highs, lows = zip(*(read_passband(run.run) for run in analysis.target.runs), strict=True)
    band = {"high_pass": max(filter(None, highs), default=None), "low_pass": min(filter(None, lows), default=None)}
    return band if any(band.values()) else None


def _describe_frames(analysis: Analysis) -> str:
    """Equal for two decoders that are scored on the same frames, labels and kind of split, and so can be compared."""
    target, store = analysis.target, analysis.store
    runs = [(store.identify(r), r.timing, r.usable, target.describe_truth(r), r.confounds.motion) for r in target.runs]
    return fingerprint(runs, analysis.folds.unit, sorted(target.trained), sorted(target.tested), bool(analysis.applied))


def _describe(analysis: Analysis, scored: Sequence[Outcome], models: dict[int, Record]) -> dict[str, Any]:
    target, basis, decoding = analysis.target, analysis.basis, analysis.settings.decoding
    config = next(iter(models.values()))["config"]
    return {
        "task": target.task,
        "decoder": decoding.decoder,
        "sample": analysis.settings.decoder.sample,
        "select": analysis.settings.labelling.select,
        "test_select": analysis.settings.labelling.test_select,
        "title": analysis.settings.decoder.fitted_title(config) or analysis.settings.decoder.title,
        "variant": decoding.variant,
        "recipe": decoding.recipe,
        "causal": decoding.causal,
        "features": basis.kind,
        "basis": analysis.store.relative(basis.path),
        "template_hash": basis.hash,
        "states": target.states,
        "target": decoding.target,
        "target_of": decoding.target and ("events" if decoding.target_is_of_events else "participants"),
        "covariates": decoding.covariates,
        "training": "applied" if analysis.applied else "fine-tuned" if analysis.source else "cross-validated",
        "split_by": analysis.folds.split_by,
        "n_folds": len(models.keys() - {0}),
        "n_participants": len({outcome.participant for outcome in scored}),
        "n_runs": len(scored),
        "within": decoding.within_participant,
        "trained_tasks": sorted({analysis.runs[name].run.task for name in target.trained}),
        "tested_tasks": sorted({analysis.runs[name].run.task for name in target.tested}),
        "tested_on_other_runs": target.tested != target.trained,
        "lags": sorted(set(map(analysis.read_lag, models))),
        "better_lag": None,
        "passband": _find_passband(analysis),
        "lag_is_chosen": target.chooses_lag,
        "trs": sorted({run.timing.tr for run in target.runs}),
        "denoising": sorted({run.denoise for run in target.runs}),
        "model_summary": config["summary"],
        "notes": target.notes + analysis.folds.notes,
        "frames": _describe_frames(analysis),
    }
