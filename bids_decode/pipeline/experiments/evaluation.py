"""The evaluation stage: each fold's model on the runs that it has never seen."""

from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np
import pandas as pd

from bids_decode.evaluation import explanation
from bids_decode.evaluation.metrics import accuracy, count_confusion
from bids_decode.evaluation.scoring import Outcome
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.decoder import load_fit
from bids_decode.outputs.store import Record
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.resources import choose_device, using_threads
from bids_decode.samples import UNSCORED, Samples

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

# Zeroing a feature costs a prediction, so each fold explains a bounded number of runs.
MOST_ZEROED_FEATURES, MOST_ZEROED_RUNS = 1100, 2000
MOST_EMBEDDED_RUNS = 16


def read_model(experiment: Experiment, fold: int) -> Record:
    if experiment.source and experiment.is_applied:
        return experiment.source.record(fold)
    return experiment.model(fold).read()


def read_lag(experiment: Experiment, fold: int) -> float:
    """With `auto`, each fold has its own, chosen on its training runs."""
    labelling = experiment.context.settings.labelling
    return read_model(experiment, fold)["lag"] if labelling.lag == "auto" else labelling.nominal_lag


def _load(experiment: Experiment, fold: int, device: str) -> "Fit":
    return load_fit(experiment.model(fold).path.parent, read_model(experiment, fold), device=device)


def evaluate_fold(experiment: Experiment, fold: int, device: str) -> None:
    from bids_decode.evaluation.held_out import evaluate

    decoding, slot = experiment.context.settings.decoding, experiment.evaluation(fold)
    fit, lag, tested = _load(experiment, fold, device), read_lag(experiment, fold), {}
    arrays: dict[str, np.ndarray] = {}
    for run in experiment.held_out_runs(fold):
        recording = experiment.record(run, experiment.signals[run.name].load(), lag)
        own = evaluate(fit, recording, seed=[decoding.random_seed, crc32(run.name.encode())])
        arrays |= {f"{run.name}.{name}": values for name, values in own.items()}
        if run.name in experiment.task.tested and recording.scored.any():
            tested[run.name] = recording
    if tested and not decoding.no_explanation:
        explain = _explain_volumes if experiment.basis.kind == "clips" else _explain_signals
        arrays |= explain(experiment, fold, fit, tested)
    with experiment.context.store.writing(*slot, []) as draft:
        draft.add_bare(slot.path.with_suffix(".npz"), lambda file: np.savez(file, allow_pickle=False, **arrays))


def _explain_signals(
    experiment: Experiment, fold: int, fit: "Fit", tested: dict[str, Samples]
) -> dict[str, np.ndarray]:
    states, n_features = experiment.task.states, next(iter(tested.values())).values.shape[1]
    if states is None or n_features > MOST_ZEROED_FEATURES:
        return {}
    # Everyone's first run comes before anyone's second.
    table = pd.DataFrame({"run": list(tested), "person": [name.partition("_")[0] for name in tested]})
    spread = table["run"][table.groupby("person").cumcount().sort_values(kind="stable").index].tolist()
    zeroed = spread[: MOST_ZEROED_RUNS // n_features]
    arrays = {f"{name}.lost": explanation.measure_sensitivity(fit.model, tested[name]) for name in zeroed}
    # Cells do not correspond from one fold's model to the next, so one fold is shown.
    if fold == experiment.folds.numbers[0] and hasattr(fit.model, "hidden_states"):
        seed, shown = experiment.context.settings.decoding.random_seed, spread[:MOST_EMBEDDED_RUNS]
        inside = explanation.look_inside(fit.model, [tested[name] for name in shown], len(states), seed=seed)
        arrays |= {f"inside.{name}": values for name, values in (inside | {"run": np.array(shown[0])}).items()}
    return arrays


def _explain_volumes(
    experiment: Experiment, fold: int, fit: "Fit", tested: dict[str, Samples]
) -> dict[str, np.ndarray]:
    from bids_decode.decoders.attention.model import AttentionModel

    assert isinstance(fit.model, AttentionModel)
    owners = {name: name.partition("_")[0] if experiment.basis.is_per_person else "group" for name in tested}
    arrays: dict[str, np.ndarray] = {}
    for owner in dict.fromkeys(owners.values()):
        maps = fit.model.explain([recording for name, recording in tested.items() if owners[name] == owner])
        own = {f"attention{stage}": masks for stage, masks in enumerate(maps.attention, 1)}
        own |= {"attribution": maps.attribution, "counts": maps.counts}
        arrays |= {f"maps-{owner}.{name}": values for name, values in own.items()}
    if experiment.source and not experiment.is_applied:
        from bids_decode.evaluation.attention import compare_masks

        source = experiment.source.load_fit(experiment.folds.starts.get(fold, 0), device=fit.model.device).model
        assert isinstance(source, AttentionModel)
        arrays["transfer.r"] = compare_masks(source, fit.model, list(tested.values())[:MOST_EMBEDDED_RUNS])
    return arrays


def read_arrays(experiment: Experiment, fold: int, prefix: str) -> dict[str, dict[str, np.ndarray]]:
    """A fold's arrays, by owner and name, of the owners that start with `prefix`."""
    grouped: dict[str, dict[str, np.ndarray]] = {}
    slot = experiment.evaluation(fold)
    slot.read()
    with np.load(slot.path.with_suffix(".npz"), allow_pickle=False) as arrays:
        for key in arrays:
            if key.startswith(prefix):
                owner, _, name = key.partition(".")
                grouped.setdefault(owner, {})[name] = arrays[key]
    return grouped


def read_outcomes(experiment: Experiment) -> dict[str, Outcome]:
    arrays = {
        name: own for fold in experiment.folds.numbers for name, own in read_arrays(experiment, fold, "sub-").items()
    }
    return {
        run.name: Outcome(
            run=run.name,
            participant=run.participant,
            unit=experiment.folds.unit[run.name],
            fold=experiment.folds.fold[run.name],
            tr=run.timing.tr,
            usable=run.usable,
            displacement=run.mean_displacement,
            **arrays[run.name],
        )
        for run in experiment.task.runs
        if run.name in arrays
    }


def predict_runs(experiment: Experiment) -> None:
    """The participant level's share of applying a model: predictions, with no scores."""
    context = experiment.context
    for fold in experiment.folds.numbers:
        runs = [run for run in experiment.held_out_runs(fold) if not context.is_current(experiment.predictions(run))]
        if runs:
            fit, lag = _load(experiment, fold, choose_device(context.settings.execution)), read_lag(experiment, fold)
            for run in runs:
                recording = experiment.record(run, experiment.signals[run.name].load(), lag)
                with using_threads(1):
                    outputs = fit.predict(recording)
                write_predictions(experiment, run, outputs.astype(np.float32), recording.labels, lag=lag)


def write_predictions(
    experiment: Experiment, run: CheckedRun, outputs: np.ndarray, labels: np.ndarray, *, lag: float
) -> None:
    context, states, fold = experiment.context, experiment.task.states, experiment.folds.fold[run.name]
    slot, signals = experiment.predictions(run), experiment.signals[run.name].slot
    table = pd.DataFrame(
        {"onset": run.onsets.round(6), "state": None, "predicted": outputs[:, 0], "fold": fold or None}
    )
    if states:
        table["state"] = [None if label == UNSCORED else states[label] for label in labels]
        table["predicted"] = [states[index] for index in outputs.argmax(axis=1)]
        table = table.join(pd.DataFrame(outputs, columns=[f"p_{state}" for state in states]))
    with context.store.writing(*slot, context.sources(run, events=True)) as draft:
        about = {"RepetitionTime": run.timing.tr, "Lag": lag, "States": states, "TemplateHash": experiment.basis.hash}
        about |= {"Model": experiment.model(fold).fingerprint, "Signals": signals.fingerprint}
        about["Accuracy"] = states and accuracy(count_confusion(labels, outputs.argmax(axis=1), len(states)))
        draft.add_table(slot.path.with_suffix(".tsv"), table, **about)
