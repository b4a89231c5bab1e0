"""The training stage: a model for each fold, then the final one."""

import logging
from dataclasses import replace

from bids_decode.errors import UsageError
from bids_decode.outputs.decoder import RECORD, TEMPLATE, add_fit
from bids_decode.outputs.stash import FileStash
from bids_decode.pipeline.experiments.evaluation import evaluate_fold
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.pipeline.features.cache import WIDEST_TABLE
from bids_decode.resources import choose_device, count_cpus, run_jobs, using_threads

logger = logging.getLogger(__name__)
NEURAL = ("lstm", "attention4d")  # the decoders that can use a GPU
BYTES_PER_VALUE = 16  # a fit holds a few float32 copies of the signals


def list_folds(experiment: Experiment) -> list[int]:
    """The models that this call is responsible for."""
    numbers, asked = experiment.folds.numbers, experiment.context.settings.decoding.fold
    if experiment.is_applied:
        return numbers
    if asked not in (None, 0, *numbers):
        raise UsageError(f"--fold {asked} does not exist: task {experiment.task.name} has the folds {numbers}.")
    return [*numbers, 0] if asked is None else [asked]


def train_and_evaluate(experiment: Experiment, *, evaluating: bool) -> None:
    """Without `evaluating`, the scores are current and only the models are checked."""
    context = experiment.context
    folds, options = list_folds(experiment), context.settings.execution
    untrained = [fold for fold in folds if not experiment.is_applied and not context.is_current(experiment.model(fold))]
    held_out = [fold for fold in folds if evaluating and fold in experiment.folds.numbers]
    unscored = [fold for fold in held_out if not context.is_current(experiment.evaluation(fold))]
    logger.info("%s: %d model(s) to train, %d to score.", experiment.name, len(untrained), len(unscored))
    waiting = [fold for fold in folds if fold in untrained + unscored]
    device = choose_device(options) if waiting and context.settings.decoding.decoder in NEURAL else "cpu"
    jobs = [(experiment, fold, device, fold in untrained, fold in unscored) for fold in waiting]
    if experiment.basis.kind == "clips":
        # One network fills a GPU or a node, so folds take turns.
        for job in jobs:
            with using_threads(count_cpus(options)):
                _run_fold(*job)
    elif jobs:
        width = min(WIDEST_TABLE, experiment.basis.n_features)
        n_values = width * sum(len(run.usable) for run in experiment.task.runs)
        # On a GPU, folds take turns in this process, which owns it.
        options = options if device == "cpu" else replace(options, nprocs=1)
        run_jobs(_run_fold, jobs, options, title="Folds", n_bytes=BYTES_PER_VALUE * n_values)
    if untrained and context.settings.decoding.fold is None:
        stored = set(experiment.model(0).path.parent.glob(f"fold-*/{RECORD}"))
        for outdated in stored - {experiment.model(fold).path for fold in folds}:
            context.store.remove(outdated)


def _run_fold(experiment: Experiment, fold: int, device: str, training: bool, scoring: bool) -> None:
    from bids_decode.decoders.distributed import is_leader, join_group, wait_for_all

    device = join_group(device)
    if training:
        _train(experiment, fold, device)
    if scoring and is_leader():
        evaluate_fold(experiment, fold, device)
    if training:
        wait_for_all()


def _train(experiment: Experiment, fold: int, device: str) -> None:
    from bids_decode.decoders.distributed import is_leader
    from bids_decode.decoders.plan import Plan
    from bids_decode.evaluation.fitting import fit_decoder

    context, states, slot = experiment.context, experiment.task.states, experiment.model(fold)
    settings, store = context.settings, context.store
    checkpoints = FileStash(store, store.work / "checkpoints" / f"{experiment.name}_fold-{fold}.json", slot.fingerprint)
    plan = Plan.of(settings, states, device=device, checkpoints=checkpoints)
    runs = [(run, experiment.signals[run.name].load()) for run in experiment.training_runs(fold)]
    source = experiment.source
    fit = fit_decoder(
        lambda lag: [experiment.record(run, values, lag) for run, values in runs],
        plan,
        lag=None if settings.labelling.lag == "auto" and states else settings.labelling.nominal_lag,
        start=source.load_fit(experiment.folds.starts.get(fold, 0), device=device).model if source else None,
    )
    if not is_leader():
        return
    with store.writing(*slot, context.sources(*(run for run, _ in runs), events=True)) as draft:
        add_fit(draft, fit, experiment.describe_model(fold))
        if not fold:
            draft.add_bare(slot.path.with_name(TEMPLATE), experiment.basis.path.read_bytes())
    store.remove(checkpoints.path)
