"""Real studies as `TrialRun`s, and studies with responses planted in real noise."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.glm.first_level import spm_hrf
from scipy import stats

from bids_decode.decoders.trials.design import Response, TrialRun, find_scorable
from bids_decode.decoders.trials.folds import cut_stretches, split
from bids_decode.decoders.trials.model import fit, predict
from bids_decode.decoders.units import assign_folds
from bids_decode.signals.cleaning import list_drifts

RESPONSE = Response(spm_hrf(1.0, oversampling=20), 0.05)
HCP_TR = 0.72
HCP_TASKS = ("language", "emotion", "relational", "social", "gambling")
# By name: folder, task, TR, and the delay that the usual recipe is given.
REAL = {
    "hcp-wm": ("hcp-wm", "wm", HCP_TR, 0),
    **{f"hcp-{task}": ("hcp-tasks-5roi", task, HCP_TR, 0) for task in HCP_TASKS},
    "haxby": ("haxby", "objectviewing", 2.5, -5),
    "pyhrf-localizer": ("pyhrf-localizer", "localizer", 2.4, 0),
    "decnef-objects": ("decnef-objects", "objects", 2.0, 0),
    "forrest-objects": ("forrest-objects", "oneback", 2.0, 0),
    "giga-stopsignal": ("giga-stopsignal", "selectivestopsignaltask", 2.0, 0),
}


@dataclass(frozen=True)
class Study:
    runs: list[TrialRun]
    folds: list[np.ndarray]
    n_conditions: int
    delay: float = 0

    @property
    def labels(self):
        return np.concatenate([run.labels for run in self.runs])


def find_data():
    return Path(os.environ["BIDS_DECODE_DATA"])


def make_run(values, tr, onsets, durations, labels, unit, *, usable=None, others=()):
    """Detrended and z-scored. Trials with too little data are not scored."""
    usable = np.ones(len(values), bool) if usable is None else usable
    drifts = list_drifts(len(values), tr)
    basis = np.linalg.qr(np.column_stack([np.ones(len(values)), drifts])[usable])[0]
    residuals = values[usable] - basis @ (basis.T @ values[usable])
    cleaned = np.zeros(values.shape, np.float32)
    cleaned[usable] = residuals / residuals.std(axis=0).clip(1e-6)
    run = TrialRun(
        cleaned, usable, drifts, tr, np.array(onsets, float), np.array(durations, float), labels, unit, others
    )
    return replace(run, labels=np.where(find_scorable(run, RESPONSE), labels, -1))


def make_study(runs, n_conditions, delay=0, n_folds=5):
    if len(runs) == 1:
        return Study(runs, [cut_stretches(runs[0])], n_conditions, delay)
    folds = assign_folds([run.unit for run in runs], n_folds, seed=0)
    return Study(runs, [np.full(len(run.onsets), folds[run.unit]) for run in runs], n_conditions, delay)


def read_real(name):
    """People are held out in five folds, one person's runs one at a time, and a single run in stretches."""
    folder, task, tr, delay = REAL[name]
    root = find_data() / folder
    paths = sorted(root.glob(f"sub-*/**/*task-{task}_*events.tsv"))
    tables = [pd.read_csv(path, sep="\t").dropna(subset="trial_type") for path in paths]
    if name == "forrest-objects":  # sixteen rows are a block
        tables = [table[::16].assign(duration=16.0) for table in tables]
    names = sorted(set(pd.concat(tables).trial_type) - {"junk"})
    is_one_person = len(list(root.glob("sub-*"))) == 1
    files = [
        path for path in root.glob("derivatives/*/sub-*/**/*") if path.name.endswith(("series.tsv", "bold.nii.gz"))
    ]
    runs = []
    for path, table in zip(paths, tables, strict=True):
        stem = path.name.removesuffix("events.tsv").replace("run-0", "run-")
        values = _read_values(next(file for file in files if file.name.replace("run-0", "run-").startswith(stem)))
        if name == "giga-stopsignal":  # its sidecars say that five frames were cut
            values = np.vstack([np.zeros((5, values.shape[1])), values])
        junk, table = table[table.trial_type == "junk"], table[table.trial_type != "junk"]
        labels = np.array([names.index(label) for label in table.trial_type])
        unit, others = stem if is_one_person else stem.split("_")[0], [junk[["onset", "duration"]].to_numpy()]
        runs.append(
            make_run(
                values,
                tr,
                table.onset,
                table.duration,
                labels,
                unit,
                usable=values.any(axis=1),
                others=others[: len(junk)],
            )
        )
    return make_study(runs, len(names), delay, len(runs) if is_one_person else 5)


def _read_values(path):
    if path.suffix == ".tsv":
        return pd.read_csv(path, sep="\t").fillna(0).to_numpy()
    import nibabel

    values = nibabel.load(path).get_fdata(dtype=np.float32)
    masks = sorted(path.parent.glob("*mask.nii.gz"))
    return values[nibabel.load(masks[0]).get_fdata() > 0 if masks else values.std(axis=3) > 0].T.astype(float)


@cache
def read_noise():
    """(n_people, 2, 405, 100): hcp-wm, z-scored, less its mean over people."""
    runs = read_real("hcp-wm").runs
    values = np.array([run.values for run in runs]).reshape(-1, 2, *runs[0].values.shape)
    return values - values.mean(axis=0)


def draw_schedule(rng, n_conditions, spacing, durations=(1.0,), seconds=275.0, jitter=0.5):
    """(onsets, durations, labels), balanced and in random order. `durations` go round the conditions."""
    onsets = 6 + np.cumsum(np.r_[0, spacing * rng.uniform(1 - jitter, 1 + jitter, int(2 * seconds / spacing))])
    onsets = onsets[: int((seconds - 6) / spacing)]
    labels = rng.permutation(np.arange(len(onsets)) % n_conditions)
    return onsets, np.resize(durations, n_conditions)[labels], labels


def read_design(dataset, task, column="trial_type"):
    """The schedules of a real study's runs, and its number of conditions."""
    paths = sorted((find_data() / "designs" / dataset).glob(f"sub-*/**/*task-{task}_*events.tsv"))
    tables = [pd.read_csv(path, sep="\t").dropna(subset=["onset", "duration", column]) for path in paths]
    names = sorted(set(pd.concat(tables)[column]))
    return [(t.onset.to_numpy(), t.duration.to_numpy(), t[column].map(names.index).to_numpy()) for t in tables], len(
        names
    )


def plant(rng, schedules, n_conditions, *, effect, common=None, runs_each=1, power=1.0, people=slice(40, None)):
    """A run for each schedule, `runs_each` to a person; the runs of a single person are the units.

    The decoder assumes none of this: the response is a difference of gammas whose peak (4 to 7.5 s), width and
    undershoot vary with the study, the person and the parcel; people have patterns of their own; trials vary in
    size by half; and a trial acts for 2 s x (duration / 2 s) ** `power`. `effect` is the SD over parcels of the peak
    that a typical trial of a condition adds, in SDs of the noise. All trials share a response of size `common`.
    """
    noise = read_noise()[people]
    n_features, step = noise.shape[-1], HCP_TR / 6
    sizes = np.r_[np.full(n_conditions, effect), 2 * effect if common is None else common][:, None]
    patterns = rng.normal(size=(n_conditions + 1, n_features))
    peak, shape, undershoot = rng.uniform(4, 7.5), rng.uniform(4, 9), rng.uniform(0, 0.4)
    regions, lags = rng.integers(3, size=n_features), np.arange(0, 32, step)
    typical = 2 * (max(np.median(np.concatenate([own[1] for own in schedules])), 0.2) / 2) ** power
    order, runs = rng.permutation(len(noise)), []
    for index, (onsets, durations, labels) in enumerate(schedules):
        person, number = divmod(index, runs_each)
        if number == 0:
            own, own_peak = sizes * (patterns + 0.5 * rng.normal(size=patterns.shape)), peak + rng.normal(0, 0.6)
        # Each person has two runs of noise. Further and longer runs take other people's, and start anywhere.
        n_frames = max(405, int(((onsets + durations).max() + 12) / HCP_TR))
        n_parts = -(-n_frames // 405)
        parts = range(index * n_parts, (index + 1) * n_parts) if runs_each > 1 else 2 * index + np.arange(n_parts)
        values = np.vstack([noise[order[part // 2 % len(order)], part % 2] for part in parts])[:n_frames].astype(float)
        times = np.arange(6 * n_frames)[:, None] * step
        acting = 2 * (np.maximum(durations, 0.2) / 2) ** power
        boxes = np.clip((np.minimum(times + step, onsets + acting) - np.maximum(times, onsets)) / step, 0, 1)
        drive = boxes * rng.uniform(0.5, 1.5, len(onsets)) @ np.c_[np.eye(n_conditions)[labels], np.ones(len(labels))]
        for region in range(3):
            scale = (own_peak + 0.7 * (region - 1)) / (shape - 1)
            kernel = stats.gamma.pdf(lags, shape, scale=scale) - undershoot * stats.gamma.pdf(lags, 14, scale=1.1)
            kernel /= np.convolve(kernel, np.ones(round(typical / step))).max()
            evoked = np.column_stack([np.convolve(column, kernel)[: len(drive) : 6] for column in drive.T])
            values[:, regions == region] += evoked @ own[:, regions == region]
        unit = f"{index if runs_each >= len(schedules) else person:03}"
        runs.append(make_run(values, HCP_TR, onsets, durations, labels, unit))
    return make_study(runs, n_conditions)


def cross_validate(runs, folds, n_conditions, response):
    """Each run's (n_trials, n_conditions) held-out probabilities, and each fold's model."""
    probabilities, models = [np.zeros((len(own), n_conditions)) for own in folds], {}
    for fold in np.unique(np.concatenate(folds)).tolist():
        views = {i: split(runs[i], own == fold, response) for i, own in enumerate(folds) if fold in own}
        training = [views[i][0] if i in views else run for i, run in enumerate(runs)]
        models[fold] = fit(training, n_conditions, response)
        for i, (_, test) in views.items():
            probabilities[i][folds[i] == fold] = predict(models[fold], test)[folds[i] == fold]
    return probabilities, models
