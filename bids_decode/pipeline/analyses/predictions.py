"""Each model on the runs that it has never seen."""

from zlib import crc32

import numpy as np

from bids_decode.evaluation.scoring import Outcome
from bids_decode.evaluation.splits import Split
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.store import Record
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.explanations import choose_explanation
from bids_decode.resources import choose_device, using_threads


def evaluate_split(analysis: Analysis, split: Split, device: str) -> None:
    decoding, slot = analysis.settings.decoding, analysis.evaluation(split)
    fit, lag, tested, arrays = analysis.load_fit(split.fold, device), analysis.read_lag(split.fold), {}, {}
    plan = analysis.target.plan(analysis.settings, device=device)
    for name in split.test:
        run = analysis.runs[name]
        samples = analysis.read(run.for_testing, lag)
        arrays["runs", name] = analysis.target.evaluate(
            fit, run, samples, plan, seed=[decoding.random_seed, crc32(name.encode())]
        )
        if name in analysis.target.tested and samples.scored.any():
            tested[name] = samples
    # A run that is split in time has trained the one stored model, which cannot then be explained on it.
    if tested and not (decoding.no_explanation or analysis.target.splits_in_time):
        arrays |= choose_explanation(analysis).explain_split(analysis, split, fit, tested)
    named = {"/".join([*owner, name]): values for owner, own in arrays.items() for name, values in own.items()}
    with analysis.store.writing(*slot, []) as draft:
        draft.add_bare(slot.path.with_suffix(".npz"), lambda file: np.savez(file, allow_pickle=False, **named))


def read_outcomes(analysis: Analysis) -> dict[str, Outcome]:
    outcomes = {}
    for split in analysis.folds.held_out:
        lag = analysis.read_lag(split.fold)
        for name, arrays in analysis.read_arrays(split, "runs").items():
            run = analysis.runs[name]
            outcomes[name] = Outcome(
                run=name,
                participant=run.participant,
                unit=analysis.folds.unit[name],
                fold=split.fold,
                lag=lag,
                tr=run.timing.tr,
                usable=run.usable,
                displacement=run.mean_displacement,
                **arrays,
            )
    return {name: outcomes[name] for name in analysis.runs if name in outcomes}


def predict_runs(analysis: Analysis) -> None:
    """The participant level's share of applying a model: predictions, with no scores."""
    for split in analysis.folds.held_out:
        runs = [analysis.runs[name] for name in split.test]
        if runs := [run for run in runs if not analysis.store.is_current(analysis.predictions(run))]:
            fit = analysis.load_fit(split.fold, choose_device(analysis.settings.execution))
            lag = analysis.read_lag(split.fold)
            for run in runs:
                samples = analysis.read(run, lag)
                with using_threads(1):
                    outputs, no_task = fit.predict(samples), fit.predict_no_task(samples)
                write_predictions(analysis, run, outputs.astype(np.float32), samples.labels, lag=lag, no_task=no_task)


def write_predictions(
    analysis: Analysis,
    run: CheckedRun,
    outputs: np.ndarray,
    labels: np.ndarray,
    *,
    lag: float,
    stretches: np.ndarray | None = None,
    no_task: np.ndarray | float | None = None,
) -> None:
    store, fold, slot = analysis.store, analysis.folds.fold[run.name], analysis.predictions(run)
    table, accuracy = analysis.target.tabulate(run, outputs, labels)
    table.insert(table.columns.get_loc("predicted") + 1, "fold", (fold or None) if stretches is None else stretches)
    with store.writing(*slot, store.sources(run, events=True)) as draft:
        about: Record = {
            "RepetitionTime": run.timing.tr,
            "Lag": lag,
            "States": analysis.target.states,
            "Accuracy": accuracy,
            "NoTaskProbability": None if no_task is None else float(no_task),
        }
        about |= {"Decoder": analysis.entities["desc"], "Model": analysis.models[fold].fingerprint}
        about |= {"TemplateHash": analysis.basis.hash, "Signals": analysis.signals[run.name].slot.fingerprint}
        draft.add_table(slot.path.with_suffix(".tsv"), table, **about)
