"""Trial estimates of real studies by the usual recipe, one regressor a trial, for the maps' benchmarks and tests."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.glm.first_level import make_first_level_design_matrix

from bids_decode.spaces.volume import VolumeSpace


@dataclass
class Trials:
    """(n_trials, n_features) estimates, with each trial's condition and run."""

    X: np.ndarray
    conditions: np.ndarray
    runs: np.ndarray

    @property
    def labels(self):
        return np.unique(self.conditions, return_inverse=True)[1]

    @property
    def splits(self):
        return leave_runs_out(self.runs)


def leave_runs_out(runs):
    return [(runs != run, runs == run) for run in np.unique(runs)]


def permute_within_runs(labels, runs, n_permutations, rng):
    """(1 + n_permutations, n_trials), with the true labels first."""
    rows = np.tile(labels, (1 + n_permutations, 1))
    for run in np.unique(runs):
        rows[1:, runs == run] = rng.permuted(rows[1:, runs == run], axis=1)
    return rows


def estimate_trials(signals, events, tr):
    """Least squares, in SDs of each of the (n_frames, n_features) signals."""
    numbered = events[["onset", "duration"]].assign(trial_type=[f"trial{i:04}" for i in range(len(events))])
    design = make_first_level_design_matrix(tr * np.arange(len(signals)), numbered, hrf_model="spm", oversampling=8)
    scaled = (signals - signals.mean(axis=0)) / np.maximum(signals.std(axis=0), 1e-6)
    return (np.linalg.pinv(design.to_numpy())[: len(events)] @ scaled).astype(np.float32)


def join_runs(signals, events, tr):
    X = np.vstack([estimate_trials(values, rows, tr) for values, rows in zip(signals, events, strict=True)])
    runs = np.repeat(np.arange(len(events)), [len(rows) for rows in events])
    return Trials(X, np.concatenate([rows.trial_type.to_numpy(str) for rows in events]), runs)


def read_objects(data: Path):
    """The 72 blocks of decnef-objects, and the space of their voxels."""
    folder = data / "decnef-objects"
    masks = [nib.load(path) for path in sorted(folder.glob("derivatives/*/sub-1/func/*mask.nii.gz"))]
    space = VolumeSpace(np.all([mask.get_fdata() > 0 for mask in masks], axis=0), masks[0].affine)
    signals = (space.read([path]) for path in sorted(folder.glob("derivatives/*/sub-1/func/*bold.nii.gz")))
    events = [pd.read_table(path) for path in sorted(folder.glob("sub-1/func/*events.tsv"))]
    return join_runs(signals, events, tr=2.0), space


def read_working_memory(data: Path):
    """Each person's 16 blocks of hcp-wm."""
    people = []
    for person in sorted((data / "hcp-wm").glob("sub-*")):
        tables = sorted(person.parent.glob(f"derivatives/parcels/{person.name}/func/*.tsv"))
        events = [pd.read_table(path) for path in sorted(person.glob("func/*events.tsv"))]
        people.append(join_runs([np.loadtxt(path, skiprows=1) for path in tables], events, tr=0.72))
    return people
