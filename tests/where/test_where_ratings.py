"""Patterns, regions and searchlights of a number for each trial. The data are simulated."""

import json

import nibabel as nib
import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.linear_model import Ridge
from studies import MNI, compute, read_metrics, read_tsv, write, write_image, write_tiny

from bids_decode.evaluation.patterns import slopes_within
from bids_decode.evaluation.searchlight import RIDGE_LIMITS, searchlight_amounts

SHAPE, N_FRAMES, N_TRIALS = (8, 4, 4), 120, 26


def test_a_set_scores_as_ridge_regressions_fitted_fold_by_fold():
    rng = np.random.default_rng(0)
    X, folds = rng.normal(size=(40, 9)).astype(np.float32), np.arange(40) % 4
    y = X[:, 0] + rng.normal(size=40)
    splits = [((folds != fold) & (folds != 3), folds == fold) for fold in range(3)] + [(folds < 2, folds == 3)]
    members = np.arange(9) < np.array([[3], [9]])
    found = searchlight_amounts(X, y[None], splits, sparse.csr_array(members), device="cpu")
    for score, own in zip(found.score, members, strict=True):
        predicted = np.zeros(40)
        for train, test in splits:
            ridge = Ridge(RIDGE_LIMITS[1] * X[:, own].var(axis=0).sum()).fit(X[train][:, own], y[train])
            predicted[test] = ridge.predict(X[test][:, own]) - y[train].mean()
        assert score == pytest.approx(predicted @ y / np.linalg.norm(predicted) / np.linalg.norm(y), abs=1e-3)


def test_unrelated_numbers_are_seldom_found_anywhere():
    rng, n_found = np.random.default_rng(1), np.zeros(2)
    splits = [(np.arange(30) // 10 != fold, np.arange(30) // 10 == fold) for fold in range(3)]
    for _ in range(100):
        X = (rng.normal(size=(30, 12)) + rng.normal(size=(30, 1))).astype(np.float32)
        amounts = rng.permuted(np.tile(stats.zscore(rng.normal(size=30)), (100, 1)), axis=1)
        sets = searchlight_amounts(X, amounts, splits, sparse.csr_array(np.repeat(np.eye(4), 3, 1) > 0), device="cpu")
        n_found += [(own.p_fwe <= 0.05).any() for own in (sets, slopes_within(X - X.mean(axis=0), amounts))]
    assert n_found.max() <= 11


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Six people, whose first two slices respond in proportion to the rating."""
    root, rng = tmp_path_factory.mktemp("rated") / "study", np.random.default_rng(2)
    derived, times = write_tiny(root, people=()), np.arange(N_FRAMES) * 2.0
    for name in (f"sub-{person}/func/sub-{person}_task-x_run-{run}" for person in range(6) for run in (1, 2)):
        onsets, rating = 6 + 8.3 * np.arange(N_TRIALS), rng.integers(1, 8, N_TRIALS)
        values = rng.normal(1000, 1, (*SHAPE, N_FRAMES))
        values[:2] += 4 * stats.gamma.pdf(times[:, None] - onsets, 6) @ rating
        write_image(derived / f"{name}_{MNI}_desc-preproc_bold.nii.gz", values.astype(np.float32))
        write(derived / f"{name}_{MNI}_desc-preproc_bold.json", {"RepetitionTime": 2})
        rows = "".join(f"{onset}\t1\t{value}\n" for onset, value in zip(onsets, rating, strict=True))
        write(root / f"{name}_events.tsv", "onset\tduration\trating\n" + rows)
    write_image(root.parent / "slabs.nii.gz", np.indices(SHAPE, np.int16)[0] // 2 + 1)
    return root


@pytest.mark.parametrize("options", [("--features", "voxels"), ("--within-participant", "--searchlight", "3")])
def test_the_planted_rating_is_found_where_it_lies(study, tmp_path, options):
    compute(study, tmp_path, "--target", "rating", "--regions", study.parent / "slabs.nii.gz", *options)
    metrics = read_metrics(tmp_path, "*trials*")
    assert metrics["r"] > 0.8 and metrics["permutation_p"] < 0.05
    regions = read_tsv(tmp_path / metrics["tables"]["regions"]).set_index("region")
    assert regions.index[regions["p_fwe"] < 0.05].tolist() == ["region1"] and regions["r"]["region1"] > 0.8
    patterns = read_tsv(tmp_path / metrics["tables"]["patterns"])
    assert set(patterns["state"]) == {"rating"} and set(patterns.nlargest(32, "pattern")["x"]) == {0, 3}
    if "searchlight" in metrics:
        scores = nib.load(tmp_path / metrics["searchlight"]["maps"]["score"][0]).get_fdata()
        assert scores[:2].min() > 0.5 > 0.2 > scores[4:].max()
        own = json.loads((tmp_path / metrics["people"][0]).read_text())
        assert own["explanation"]["n_significant"]["rating"] >= 32
