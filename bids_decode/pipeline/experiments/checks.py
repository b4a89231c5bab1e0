"""What could explain a score, or spoil it, other than the brain: motion, the lag and another pipeline's filter."""

from dataclasses import replace

import numpy as np

from bids_decode.decoders.units import assign_folds
from bids_decode.evaluation.lag import find_better_lag
from bids_decode.evaluation.motion import decode_motion, describe_motion
from bids_decode.evaluation.scoring import Outcome
from bids_decode.inputs.timing import read_passband
from bids_decode.pipeline.experiments.experiment import Experiment
from bids_decode.samples import Samples

# Enough to show a wrong lag, at a cost that does not grow with the study.
MOST_LAG_RUNS, MOST_LAG_FEATURES = 40, 500


def add_motion_control(
    experiment: Experiment, outcomes: dict[str, Outcome], lags: dict[int, float]
) -> dict[str, Outcome]:
    """The outcomes with their `motion`, if anything is known of it and something can be held out."""
    task, decoding = experiment.task, experiment.context.settings.decoding
    runs = [run for run in task.runs if run.name in outcomes or run.name in task.trained]
    if task.states is None or all(run.mean_displacement is None and np.trim_zeros(run.usable).all() for run in runs):
        return outcomes
    recordings, folds = {}, experiment.folds.fold
    for run in runs:
        lag, confounds = lags.get(folds[run.name], next(iter(lags.values()))), run.confounds
        values = describe_motion(confounds.motion, confounds.displacement, run.usable, tr=run.timing.tr, lag=lag)
        if (recording := experiment.record(run, values, lag)).scored.any():
            recordings[run.name] = recording
    trained = task.trained
    if experiment.is_applied:  # the model holds no such control, so this study is split for it
        by_unit = assign_folds((own.unit for own in recordings.values()), decoding.folds, seed=decoding.random_seed)
        folds, trained = {name: by_unit[own.unit] for name, own in recordings.items()}, set(recordings)
    splits = [
        ([n for n in recordings if folds[n] != fold and n in trained], [n for n in recordings if folds[n] == fold])
        for fold in sorted({folds[name] for name in recordings.keys() & outcomes.keys()})
    ]
    if not all(training for training, _ in splits):
        return outcomes
    counts = decode_motion(recordings, splits, len(task.states), seed=decoding.random_seed)
    return {name: replace(outcome, motion=counts.get(name)) for name, outcome in outcomes.items()}


def check_lag(experiment: Experiment, lag: float) -> float | None:
    """A lag that fits clearly better. It is only reported: choosing by it would tune on the test runs."""
    task = experiment.task
    runs = [run for run in task.runs if run.events]
    if task.states is None or not runs:
        return None
    runs = [runs[index] for index in np.sort(np.random.default_rng(0).permutation(len(runs))[:MOST_LAG_RUNS])]
    recordings: list[Samples] = []
    for run in runs:
        values = experiment.signals[run.name].load()[:].reshape(len(run.usable), -1)
        values = values[:, :: -(-values.shape[1] // MOST_LAG_FEATURES)].astype(np.float32)
        values = (values - values[run.usable].mean(axis=0)) * run.usable[:, None]  # the paper's clips are not centred
        recordings.append(experiment.record(run, values, lag))
    return find_better_lag(recordings, lambda lag: [task.label_frames(run, lag) for run in runs], lag)


def find_passband(experiment: Experiment) -> dict[str, float | None] | None:
    """The narrowest band, in Hz, that some run was filtered to before it came here."""
    highs, lows = zip(*(read_passband(run.run) for run in experiment.task.runs), strict=True)
    band = {"high_pass": max(filter(None, highs), default=None), "low_pass": min(filter(None, lows), default=None)}
    return band if any(band.values()) else None
