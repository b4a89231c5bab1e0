"""The scoring stage: held-out outcomes to predictions, metrics and the tables behind each figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.evaluation import metrics
from bids_decode.evaluation.scoring import Outcome, Tables, pool, score_states, score_trait
from bids_decode.inputs.participants import read_all_traits
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.store import Record, read_record
from bids_decode.pipeline.context import Slot
from bids_decode.pipeline.experiments.attention_maps import add_attention_maps
from bids_decode.pipeline.experiments.checks import add_motion_control, check_lag, find_passband
from bids_decode.pipeline.experiments.evaluation import read_lag, read_model, read_outcomes, write_predictions
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.pipeline.experiments.explanation import add_explanation
from bids_decode.resources import using_threads

REVISION = 3
MOST_TRAITS = 20


def locate_scores(experiment: Experiment) -> Slot:
    return experiment.context.slot(
        experiment.group_file("metrics.json"),
        REVISION,
        [experiment.evaluation(fold).fingerprint for fold in experiment.folds.numbers],
        [signals.activation and signals.activation.fingerprint for signals in experiment.signals.values()],
        [(run.confounds.displacement, run.confounds.motion) for run in experiment.task.runs],
        find_passband(experiment),
        (read_all_traits(experiment.context.datasets), experiment.task.notes, experiment.folds.notes),
        experiment.is_applied,
    )


def is_scored(experiment: Experiment) -> bool:
    slots = [locate_scores(experiment), *map(experiment.predictions, experiment.task.tested_runs)]
    return all(map(experiment.context.is_current, slots))


def describe_frames(experiment: Experiment) -> str:
    """Equal for two decoders that are scored on the same frames, labels and kind of split, and so can be compared."""
    contents = [
        (experiment.context.identify(run), run.timing, run.usable, run.events, run.confounds.motion)
        for run in experiment.task.runs
    ]
    labelling = experiment.context.settings.labelling
    split = (
        experiment.folds.unit,
        sorted(experiment.task.trained),
        sorted(experiment.task.tested),
        experiment.is_applied,
    )
    return fingerprint(contents, split, experiment.task.targets, labelling.lag == "auto" or labelling.nominal_lag)


@using_threads(1)
def score(experiment: Experiment) -> None:
    context, task, slot = experiment.context, experiment.task, locate_scores(experiment)
    outcomes, tested = read_outcomes(experiment), task.tested_runs
    lags = {fold: read_lag(experiment, fold) for fold in experiment.folds.numbers}
    for run in tested:
        if not context.is_current(experiment.predictions(run)):
            outcome = outcomes[run.name]
            write_predictions(experiment, run, outcome.outputs, outcome.labels, lag=lags[outcome.fold])
    predictions = [experiment.predictions(run).path for run in tested]
    _remove_superseded(experiment, slot.path, predictions)
    outcomes = add_motion_control(experiment, outcomes, lags)
    scored = [outcomes[run.name] for run in tested if (outcomes[run.name].labels >= 0).any()]
    models = {fold: read_model(experiment, fold) for fold in experiment.folds.numbers}
    with context.store.writing(*slot, [context.store.uri(path.with_suffix(".tsv")) for path in predictions]) as draft:
        scores, tables = _measure(experiment, scored, outcomes)
        draft.sources = [context.store.uri(slot.path)]
        if scored and not context.settings.decoding.no_explanation:
            explain = add_attention_maps if experiment.basis.kind == "clips" else add_explanation
            scores["explanation"] = explain(experiment, scored, draft, tables)
        if "participants" in tables:
            tables |= _relate_to_traits(experiment, tables["participants"])
        tables |= _tabulate_training(models)
        files = {name: experiment.group_file(f"{name}.tsv") for name in tables}
        for name, table in tables.items():
            draft.add_table(files[name], table)
        draft.record = scores | _describe(experiment, scored, models, lags) | draft.record
        draft.record["tables"] = {name: context.store.relative(path) for name, path in files.items()}
        draft.record["predictions"] = [context.store.relative(path.with_suffix(".tsv")) for path in predictions]


def _tabulate_training(models: dict[int, Record]) -> Tables:
    rows: dict[str, list[Record]] = {"learning": [], "search": []}
    for fold, model in models.items():
        rows["learning"] += [{"fold": fold} | row for row in model["history"]]
        rows["search"] += [{"fold": fold} | row for row in model["config"].get("search", ())]
    return {name: pd.DataFrame(own) for name, own in rows.items() if own}


def _remove_superseded(experiment: Experiment, own: Path, predictions: Sequence[Path]) -> None:
    """Predictions of replaced models go, and so do metrics whose predictions --across-tasks has replaced."""
    store, current = experiment.context.store, set(predictions)
    for path in store.root.glob("group/*_metrics.json"):
        listed = {(store.root / name).with_suffix(".json") for name in (read_record(path) or {}).get("predictions", [])}
        if path != own and listed & current:
            store.remove(path)
        elif path == own and not experiment.is_applied:
            for outdated in listed - current:
                store.remove(outdated)


def _measure(
    experiment: Experiment, scored: Sequence[Outcome], outcomes: dict[str, Outcome]
) -> tuple[dict[str, Any], Tables]:
    task, seed = experiment.task, experiment.context.settings.decoding.random_seed
    if not scored:
        return {"accuracy": None, "balanced_accuracy": None, "chance": None, "controls": None}, {}
    if task.states is None:
        return score_trait(scored, task.targets, seed=seed)
    scores, tables = score_states(scored, task.states)
    if others := [
        outcomes[name]
        for name in sorted(task.trained - task.tested)
        if name in outcomes and outcomes[name].linear is not None
    ]:
        scores["accuracy_on_other_runs"] = metrics.accuracy(pool(others))
    scores["orders"]["n_orders"] = len({task.name_order(run) for run in task.runs if run.events})
    return scores, tables


def _relate_to_traits(experiment: Experiment, people: pd.DataFrame) -> Tables:
    """Accuracy against motion, activation similarity and the numbers in participants.tsv."""
    labels, accuracy = people["participant_id"].str.removeprefix("sub-"), people["accuracy"].to_numpy(float)
    seed = experiment.context.settings.decoding.random_seed
    traits = list(read_all_traits(experiment.context.datasets).items())[:MOST_TRAITS]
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


def _describe(
    experiment: Experiment, scored: Sequence[Outcome], models: dict[int, Record], lags: dict[int, float]
) -> dict[str, Any]:
    context, task, basis = experiment.context, experiment.task, experiment.basis
    decoding = context.settings.decoding
    return {
        "task": task.name,
        "decoder": decoding.decoder,
        "variant": decoding.variant,
        "recipe": decoding.recipe,
        "causal": decoding.causal,
        "features": basis.kind,
        "basis": context.store.relative(basis.path),
        "template_hash": basis.hash,
        "states": task.states,
        "target": decoding.target,
        "training": "applied" if experiment.is_applied else "fine-tuned" if experiment.source else "cross-validated",
        "split_by": experiment.folds.split_by,
        "n_folds": len([fold for fold in experiment.folds.numbers if fold]),
        "n_participants": len({outcome.participant for outcome in scored}),
        "n_runs": len(scored),
        "tested_on_other_runs": task.tested != task.trained,
        "lags": sorted(set(lags.values())),
        "better_lag": check_lag(experiment, float(np.median(list(lags.values())))),
        "passband": find_passband(experiment),
        "lag_is_chosen": context.settings.labelling.lag == "auto",
        "trs": sorted({run.timing.tr for run in task.runs}),
        "denoising": sorted({run.denoise for run in task.runs}),
        "model_summary": next(iter(models.values()))["config"]["summary"],
        "notes": task.notes + experiment.folds.notes,
        "frames": describe_frames(experiment),
    }
