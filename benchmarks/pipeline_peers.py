"""What users would otherwise write, with nilearn and scikit-learn, to get from a simulated study to its scores.

None of these tests its score, runs controls, trains a final model or writes a report.
"""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.connectome import ConnectivityMeasure
from nilearn.decomposition import DictLearning
from nilearn.glm.first_level import make_first_level_design_matrix
from nilearn.maskers import NiftiLabelsMasker, NiftiMasker
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, cross_val_score, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from bids_decode import read_states

CLEANING = {"standardize": "zscore_sample", "detrend": True}
N_SELECTED = 1000  # voxels


def list_runs(study, task="demo"):
    return sorted(Path(study).glob(f"derivatives/*/sub-*/func/*task-{task}*preproc_bold.nii.gz"))


def read_tr(run):
    return json.loads(Path(str(run).replace(".nii.gz", ".json")).read_text())["RepetitionTime"]


def list_events(study):
    return sorted(Path(study).glob("sub-*/func/*events.tsv"))


def mask_voxels(study):
    return NiftiMasker(str(list_runs(study)[0]).replace("preproc_bold", "brain_mask"), **CLEANING).fit()


def mask_atlas(study):
    return NiftiLabelsMasker(Path(study, "atlas.nii.gz"), **CLEANING).fit()


def select_and_classify(n_voxels):
    """The estimator of nilearn's Decoder."""
    return make_pipeline(SelectKBest(k=min(N_SELECTED, n_voxels)), LinearSVC())


def estimate_trials(study, masker):
    """(n_trials, n_features) estimates from one regressor a trial, and the trials' events with `person` and `run`."""
    estimates, tables = [], []
    for run, path in zip(list_runs(study), list_events(study), strict=True):
        signals, events = masker.transform(run), pd.read_table(path)
        trials = events[["onset", "duration"]].assign(trial_type=[f"trial{row:04}" for row in events.index])
        design = make_first_level_design_matrix(np.arange(len(signals)) * read_tr(run), trials)
        estimates.append((np.linalg.pinv(design)[: len(events)] @ signals).astype(np.float32))
        tables.append(events.assign(person=path.parts[-3], run=path.name))
    return np.vstack(estimates), pd.concat(tables, ignore_index=True)


def score_each_person(X, trials):
    return [
        cross_val_score(
            select_and_classify(X.shape[1]), X[own.index], own["trial_type"], groups=own["run"], cv=LeaveOneGroupOut()
        )
        for _, own in trials.groupby("person")
    ]


def decode_frames(study):
    runs, masker = list_runs(study), mask_voxels(study)
    X = [masker.transform(run) for run in runs]
    y = [read_states(events, n_frames=len(X[0]), tr=read_tr(runs[0])) for events in list_events(study)]
    model, groups = select_and_classify(X[0].shape[1]), np.repeat(range(len(X)), len(X[0]))
    return cross_val_score(model, np.vstack(X), np.concatenate(y).astype(str), groups=groups, cv=GroupKFold(5))


def decode_trials(study):
    X, trials = estimate_trials(study, mask_atlas(study))
    return cross_val_score(LinearSVC(), X, trials["trial_type"], groups=trials["person"], cv=GroupKFold(5))


def permute_trials(study):
    X, trials = estimate_trials(study, mask_atlas(study))
    splits = list(GroupKFold(5).split(X, groups=trials["person"]))
    return permutation_test_score(
        LinearSVC(), X, trials["trial_type"], groups=trials["run"], cv=splits, n_permutations=100
    )


def decode_within(study):
    return score_each_person(*estimate_trials(study, mask_voxels(study)))


def decode_regions(study):
    masker = mask_voxels(study)
    X, trials = estimate_trials(study, masker)
    regions = nib.load(Path(study, "regions.nii.gz")).get_fdata()[masker.mask_img_.get_fdata() > 0]
    return [score_each_person(X[:, regions == region], trials) for region in np.unique(regions)]


def cross_decode(study):
    X, trials = estimate_trials(study, mask_atlas(study))
    is_seen = (trials["modality"] == "seen").to_numpy()
    folds = GroupKFold(5).split(X, groups=trials["person"])
    splits = [(train[is_seen[train]], test[~is_seen[test]]) for train, test in folds]
    return cross_val_score(LinearSVC(), X, trials["trial_type"], cv=splits)


def predict_ratings(study):
    X, trials = estimate_trials(study, mask_atlas(study))
    return cross_val_score(RidgeCV(), X, trials["rating"], groups=trials["person"], cv=GroupKFold(5))


def classify_groups(study):
    signals = list(map(mask_atlas(study).transform, list_runs(study, "rest")))
    X = ConnectivityMeasure(kind="correlation", vectorize=True).fit_transform(signals)
    return cross_val_score(LogisticRegression(), X, pd.read_table(Path(study, "participants.tsv"))["group"])


def connect_networks(study):
    """The maps are the group's alone: nilearn fits none to each person."""
    runs, n_networks = list(map(str, list_runs(study, "rest"))), 20
    maps = DictLearning(n_networks, mask=mask_voxels(study).mask_img_, random_state=0, **CLEANING).fit(runs)
    return ConnectivityMeasure(kind="correlation").fit_transform(maps.transform(runs))
