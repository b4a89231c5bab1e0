"""The training stage: a model for each split, and what it makes of the runs that it has never seen."""

import logging
from dataclasses import replace
from functools import partial

from bids_decode.evaluation.splits import Split
from bids_decode.outputs.basis import WIDEST_TABLE
from bids_decode.outputs.model import RECORD, TEMPLATE, add_fit
from bids_decode.outputs.stash import FileStash
from bids_decode.outputs.store import read_record
from bids_decode.pipeline import torchrun
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.analyses.predictions import evaluate_split
from bids_decode.pipeline.analyses.scoring import is_scored, locate_scores
from bids_decode.resources import choose_device, count_cpus, run_jobs, using_threads

logger = logging.getLogger(__name__)
BYTES_PER_VALUE = 16  # a fit holds a few float32 copies of the signals


def train(analysis: Analysis) -> None:
    store, decoder, options = analysis.store, analysis.settings.decoder, analysis.settings.execution
    splits = [split for split in analysis.folds.splits if analysis.settings.decoding.fold in (None, split.fold)]
    untrained = [split for split in splits if split.train and not store.is_current(analysis.models[split.fold])]
    unscored = []
    if not is_scored(analysis):
        unscored = [split for split in splits if split.test and not store.is_current(analysis.evaluation(split))]
        _announce_replacement(analysis)
    logger.info("%s: %d model(s) to train, %d to score.", analysis.name, len(untrained), len(unscored))
    waiting = [split for split in splits if split in untrained + unscored]
    device = choose_device(options) if waiting and decoder.is_neural else "cpu"
    jobs = [(analysis, split, device, split in untrained, split in unscored) for split in waiting]
    if decoder.reads_volumes:
        # One network fills a GPU or a node, so folds take turns.
        with using_threads(count_cpus(options)):
            for job in jobs:
                _run_split(*job)
    else:
        n_values = min(WIDEST_TABLE, analysis.basis.n_features) * sum(len(run.usable) for run in analysis.target.runs)
        # Folds stay in this process if it owns a GPU, and for trials, which train faster than a worker starts.
        options = options if device == "cpu" and decoder.sample == "frame" else replace(options, nprocs=1)
        run_jobs(_run_split, jobs, options, title="Folds", n_bytes=BYTES_PER_VALUE * n_values)
    if untrained and splits == analysis.folds.splits:
        stored = set(analysis.models[0].path.parent.glob(f"fold-*/{RECORD}"))
        for outdated in stored - {slot.path for slot in analysis.models.values()}:
            store.remove(outdated)


def _announce_replacement(analysis: Analysis) -> None:
    """Before any training, so that there is time to stop."""
    path, fingerprint = locate_scores(analysis)
    if (record := read_record(path)) and record["Fingerprint"] != fingerprint:
        logger.warning(
            "%s is from other options or data, and will be replaced. To keep both, stop now and add --variant NAME.",
            path,
        )


def _run_split(analysis: Analysis, split: Split, device: str, training: bool, scoring: bool) -> None:
    from bids_decode.decoders.distributed import join_group

    if training:
        fit = partial(_fit, analysis, split, device)
        torchrun.run_together(fit, shared=analysis.settings.decoder.is_neural)
    if scoring:
        evaluate_split(analysis, split, join_group(device))


def _fit(analysis: Analysis, split: Split, device: str) -> None:
    from bids_decode.decoders.distributed import join_group
    from bids_decode.evaluation.fitting import fit_decoder

    store, target, source, slot = analysis.store, analysis.target, analysis.source, analysis.models[split.fold]
    path = store.work / "checkpoints" / f"{analysis.name}_fold-{split.fold}.json"
    checkpoints = FileStash(store, path, slot.fingerprint)
    plan = target.plan(analysis.settings, device=join_group(device), checkpoints=checkpoints)
    runs = [(analysis.runs[name].for_training, analysis.load(name)) for name in split.train]
    taught = replace(analysis, target=target.for_split(split))
    fit = fit_decoder(
        lambda lag: [taught.read(run, lag, values) for run, values in runs],
        plan,
        lag=None if target.chooses_lag else target.lag,
        start=source.load_fit(split.start, device=plan.device).model if source else None,
    )
    if torchrun.is_follower():
        return
    with store.writing(*slot, store.sources(*(run for run, _ in runs), events=True)) as draft:
        add_fit(draft, fit, analysis.describe_model(split))
        if not split.fold:
            draft.add_bare(slot.path.with_name(TEMPLATE), analysis.basis.path.read_bytes())
    store.remove(checkpoints.path)
