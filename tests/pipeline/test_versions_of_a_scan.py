"""Runs and people that are the same without having the same bytes."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from studies import QUICK, compute, copy, read_metrics, read_predictions, write

from bids_decode import load_model
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.simulate.study import simulate_study

N_FRAMES, N_PARCELS, PEOPLE = 100, 60, "123456"
APPLY = ("--no-explanation", "--model")


def scan(seed):
    return np.random.default_rng([0, seed]).normal(size=(N_FRAMES, N_PARCELS))


def preprocess_again(values):
    """Other noise, another scale, and the global signal regressed out."""
    values = values + 0.3 * np.random.default_rng(int(abs(values[0, 0]) * 1e6)).normal(size=values.shape)
    mean = values.mean(axis=1, keepdims=True)
    return 100 + 3 * (values - mean @ np.linalg.lstsq(mean, values, rcond=None)[0])


def write_study(root, runs):
    """`runs` has the values of each run, by its name, and the seed of its order of blocks."""
    write(root / "dataset_description.json", {"Name": "noise"})
    derived = root / "derivatives/parcels"
    write(derived / "dataset_description.json", {"DatasetType": "derivative", "GeneratedBy": [{"Name": "parcels"}]})
    for name, (values, order) in runs.items():
        stem = f"{name.partition('_')[0]}/{'ses-b/' * ('ses-b' in name)}func/{name}"
        table = pd.DataFrame(values).add_prefix("parcel").to_csv(sep="\t", index=False, float_format="%.4f")
        write(derived / f"{stem}_seg-a_stat-mean_timeseries.tsv", table)
        write(derived / f"{stem}_seg-a_stat-mean_timeseries.json", {"RepetitionTime": 2})
        labels = np.random.default_rng(order).permutation(list("abc" * 3))
        rows = "".join(f"{20 * index}\t14\t{label}\n" for index, label in enumerate(labels))
        write(root / f"{stem}_events.tsv", "onset\tduration\ttrial_type\n" + rows)
    return root


def folds_of(out):
    """By run; 0 for the final model."""
    return {name.partition("_desc")[0]: fold for (name, _), fold in read_predictions(out)["fold"].fillna(0).items()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("noise")
    write_study(root / "study", {f"sub-{p}_task-x": (scan(int(p)), int(p)) for p in PEOPLE})
    return compute(root / "study", root / "out", "--folds", "3", "--max-steps", "5", "--no-explanation")


@pytest.mark.parametrize(
    ("label", "change", "has_same_events"),
    [
        ("{}", lambda values: values * 1.01, True),
        ("{}", lambda values: values[::-1], True),
        ("{}", preprocess_again, False),
        ("x{}", preprocess_again, False),
        ("x{}", lambda values: preprocess_again(values)[7:], False),
    ],
    ids=["rescaled", "events alone", "signals alone", "another label", "frames cut"],
)
def test_people_who_were_preprocessed_again_get_their_fold_models(trained, tmp_path, label, change, has_same_events):
    runs = {
        f"sub-{label.format(p)}_task-x": (change(scan(int(p))), int(p) + 10 * (not has_same_events)) for p in PEOPLE
    }
    study = write_study(tmp_path / "study", runs | {"sub-new_task-x": (scan(99), 1)})
    folds = folds_of(compute(study, tmp_path / "out", *APPLY, trained))
    assert [folds[name] for name in runs] == list(folds_of(trained).values())
    assert folds["sub-new_task-x"] == 0


def test_a_shared_label_is_a_stranger_only_if_the_model_can_show_it(trained, tmp_path):
    study = write_study(tmp_path / "study", {f"sub-{p}_task-x": (scan(20 + int(p)), 20 + int(p)) for p in PEOPLE})
    assert set(folds_of(compute(study, tmp_path / "a", *APPLY, trained)).values()) == {0}
    path = copy(next(trained.glob("models/*")), tmp_path / "model") / "model.json"
    record = {key: value for key, value in json.loads(path.read_text()).items() if key != "Checksum"}
    record["members"] = [{k: v for k, v in m.items() if k not in ("events", "signatures")} for m in record["members"]]
    write(path, record | {"Checksum": fingerprint(record)})
    assert folds_of(compute(study, tmp_path / "b", *APPLY, path)) == folds_of(trained)


def test_fine_tuning_recognises_renamed_people(trained, tmp_path):
    runs = {f"sub-x{7 - int(p)}_task-x": (preprocess_again(scan(int(p))), 10 + int(p)) for p in PEOPLE}
    options = ("--fine-tune", trained, "--folds", "2", "--max-steps", "5", "--no-explanation")
    folds = folds_of(compute(write_study(tmp_path / "study", runs), tmp_path / "out", *options))
    assert [folds[name] for name in runs] == list(folds_of(trained).values())


def test_an_array_of_a_training_scan_gets_its_fold_model(trained):
    final, held_out = load_model(trained), load_model(trained, participant="4")
    again = preprocess_again(scan(4))[3:]
    assert final.predict_proba(again, tr=2).equals(held_out.predict_proba(again, tr=2))
    assert not final.predict_proba(scan(99), tr=2).equals(held_out.predict_proba(scan(99), tr=2))


@pytest.mark.parametrize("name", ["task-x_acq-nordic_run-{}", "ses-b_task-x_run-{}", "task-x_run-1{}", "task-y_run-{}"])
def test_versions_of_a_scan_share_a_fold_under_any_name(tmp_path, name):
    pairs = {run: (f"sub-1_task-x_run-{run}", f"sub-1_{name.format(run)}") for run in (1, 2, 3)}
    runs = {first: (scan(run), run) for run, (first, _) in pairs.items()}
    runs |= {second: (preprocess_again(scan(run))[run - 1 :], run) for run, (_, second) in pairs.items()}
    options = (*QUICK, "--folds", "6", "--across-tasks")
    folds = folds_of(compute(write_study(tmp_path / "study", runs), tmp_path / "out", *options))
    assert sorted((folds[first], folds[second]) for first, second in pairs.values()) == [(1, 1), (2, 2), (3, 3)]


def test_a_person_under_two_labels_stays_in_one_fold_in_every_task(tmp_path):
    runs = {f"sub-{p}_task-{task}": (scan(10 * p + t), p) for p in (1, 2, 3) for t, task in enumerate("xy")}
    runs["sub-3_task-x"] = preprocess_again(scan(10)), 1
    folds = folds_of(compute(write_study(tmp_path / "study", runs), tmp_path / "out", *QUICK, "--folds", "3"))
    for task in "xy":
        assert folds[f"sub-1_task-{task}"] == folds[f"sub-3_task-{task}"] != folds[f"sub-2_task-{task}"]


def test_other_scans_that_differ_only_in_acq_stay_apart(tmp_path):
    study = write_study(tmp_path / "study", {f"sub-1_task-x_acq-{acq}": (scan(acq), 1) for acq in (1, 2)})
    assert sorted(folds_of(compute(study, tmp_path / "out", *QUICK)).values()) == [1, 2]


@pytest.mark.parametrize("features", [("--features", "voxels"), ("--n-networks", "6")])
def test_a_strong_response_to_one_schedule_joins_nobody(small_design, tmp_path, features):
    design = replace(small_design, n_participants=3, n_runs=1, shared_order=True, signal=20)
    out = compute(simulate_study(tmp_path / "study", design), tmp_path / "out", *QUICK, "--folds", "3", *features)
    assert read_metrics(out)["n_folds"] == 3


@pytest.mark.parametrize(
    ("name", "options", "n_folds"), [("haxby", ("--features", "voxels"), 12), ("qtab-movie", (), 40)]
)
def test_real_scans_with_one_schedule_stay_apart(real_data, tmp_path, name, options, n_folds):
    out = compute(real_data / name, tmp_path, *QUICK, *options, "--folds", n_folds, "--fold", "0")
    assert len(json.loads(next(out.glob("models/*/model.json")).read_text())["folds"]) == n_folds
