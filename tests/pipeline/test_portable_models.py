import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from studies import QUICK, compute, copy, read_metrics, read_predictions, read_tsv, write

from bids_decode import Scan, load_model
from bids_decode.simulate.study import simulate_study

MODEL = "models/task-demo_desc-linear"
SHORT = ("--max-steps", "30", "--no-explanation")


@pytest.fixture(scope="module")
def strangers(small_design, tmp_path_factory):
    """Other people of the same population, with the labels 01 and 02 again."""
    design = replace(small_design, n_participants=2, n_frames=110, n_rest_frames=140)
    return simulate_study(tmp_path_factory.mktemp("strangers") / "study", design)


def folds_of(out):
    table = read_predictions(out)
    return {name[4:6]: fold for (name, _), fold in table["fold"].fillna(0).items()}


def test_on_its_own_study_each_person_gets_their_held_out_predictions(small_study, small_results, tmp_path):
    out = compute(small_study, tmp_path / "out", "--model", small_results / MODEL, "--no-explanation")
    assert read_predictions(out).equals(read_predictions(small_results))
    assert read_metrics(out)["controls"] == read_metrics(small_results)["controls"]
    alone = compute(
        small_study, tmp_path / "one", "--model", small_results, "--participant-label", "04", level="participant"
    )
    assert read_predictions(alone).equals(read_predictions(out).filter(like="sub-04", axis=0))


def test_strangers_get_the_final_model_and_need_no_events(strangers, small_results, tmp_path, capsys):
    out = compute(strangers, tmp_path / "out", "--model", small_results / MODEL)
    assert "count as other people" in capsys.readouterr().err
    assert folds_of(out) == {"01": 0, "02": 0}
    assert read_metrics(out)["accuracy"] > 0.65
    bare = compute(
        copy(strangers / "derivatives/fmriprep", tmp_path / "bare"), tmp_path / "out2", "--model", small_results / MODEL
    )
    assert read_predictions(bare)["state"].isna().all() and read_metrics(bare)["accuracy"] is None
    assert read_predictions(bare)["predicted"].equals(read_predictions(out)["predicted"])


def test_a_renamed_person_and_a_rescanned_one_are_recognised(small_study, strangers, small_results, tmp_path):
    study = copy(strangers, tmp_path / "study")
    for home in ("", "derivatives/fmriprep"):
        for path in (small_study / home).glob("sub-05/func/*"):
            write(study / home / "sub-77/func" / path.name.replace("sub-05", "sub-77"), path.read_bytes())
    known = folds_of(small_results)
    options = ("--model", small_results / MODEL, "--no-explanation")
    assert folds_of(compute(study, tmp_path / "a", *options)) == {"01": 0, "02": 0, "77": known["05"]}
    shutil.copytree(small_study / "derivatives/fmriprep/sub-03", study / "derivatives/fmriprep/sub-03")
    out = compute(study, tmp_path / "b", *options, "--participant-label", "01", level="participant")
    assert folds_of(out) == {"01": known["01"]}


def test_the_doi_shows_that_a_label_is_the_same_person(small_study, strangers, tmp_path):
    studies = [copy(study, tmp_path / name) for name, study in {"v1": small_study, "v2": strangers}.items()]
    for study in studies:
        write(study / "dataset_description.json", {"DatasetDOI": f"doi:10.18112/openneuro.ds000000.{study.name}.0.0"})
    trained = compute(studies[0], tmp_path / "trained", *QUICK, "--features", "voxels")
    applied = compute(studies[1], tmp_path / "applied", "--model", trained, "--no-explanation")
    assert folds_of(applied).items() <= folds_of(trained).items()


def test_models_that_do_not_fit_are_refused(small_study, small_results, small_design, tmp_path, capsys):
    other = simulate_study(tmp_path / "other", replace(small_design, n_participants=1, space="MNI152NLin6Asym"))
    compute(other, tmp_path / "out", "--model", small_results, code=64)
    assert "MNI152NLin6Asym" in capsys.readouterr().err
    for option in (("--causal",), ("--decoder", "lstm"), ("--features", "voxels")):
        compute(small_study, tmp_path / "out", "--model", small_results, *option, code=64)
    compute(small_study, tmp_path / "out", "--model", small_results / MODEL / "fold-1", code=65)
    compute(small_study, tmp_path / "out", "--model", other, code=66)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("weights.safetensors", "damaged"), ("model.json", "Upgrade"), ("fold-1", "another training")],
)
def test_harmed_models_are_refused(small_study, small_results, tmp_path, capsys, name, message):
    model = copy(small_results / MODEL, tmp_path / "model")
    if name == "fold-1":
        shutil.copytree(model / "fold-2", model / "fold-1", dirs_exist_ok=True)
    else:
        write(model / name, (model / name).read_bytes().replace(b'"format_version": 1', b'"format_version": 2') + b" ")
    compute(small_study, tmp_path / "out", "--model", model, code=65)
    assert message in capsys.readouterr().err


def test_a_model_in_one_persons_space_serves_that_person_alone(small_design, tmp_path, capsys):
    study = simulate_study(tmp_path / "study", replace(small_design, n_participants=2, n_runs=3, space="T1w"))
    first_two = write(tmp_path / "f.json", {"bold": {"run": [1, 2]}})
    trained = compute(study, tmp_path / "out", *QUICK, "--participant-label", "01", "--bids-filter-file", first_two)
    applied = compute(study, tmp_path / "applied", "--model", trained, "--participant-label", "01", "--no-explanation")
    by_run = read_predictions(applied)["fold"].fillna(0).groupby(level=0).first().tolist()
    assert sorted(by_run[:2]) == [1, 2] and by_run[2] == 0
    compute(study, tmp_path / "x", "--model", trained, "--participant-label", "02", code=64)
    compute(study, trained, *QUICK, "--participant-label", "02", code=64)
    assert "in the brain of sub-01" in capsys.readouterr().err


def test_fine_tuning_keeps_the_folds_that_never_saw_each_person(small_study, small_results, strangers, tmp_path):
    source = compute(
        small_study, copy(small_results, tmp_path / "source"), *SHORT, "--folds", "3", "--random-seed", "0"
    )
    folder, known = source / "models/task-demo_desc-lstm", folds_of(small_results)
    merge = write(tmp_path / "map.tsv", "label\tstate\nfaces\tseen\nplaces\tseen\n")
    people = [label for label, fold in known.items() if fold != 3]
    options = ("--fine-tune", folder, *SHORT, "--label-map", merge, "--participant-label", *people)
    tuned = compute(small_study, tmp_path / "tuned", *options, "--folds", "2", "--random-seed", "5")
    assert folds_of(tuned) == {label: known[label] for label in people}
    assert read_metrics(tuned)["states"] == ["hands", "seen", "words", "rest"]
    applied = read_predictions(compute(small_study, tmp_path / "applied", "--model", tuned, "--no-explanation"))
    scored = {name[4:6] for name, _ in applied.dropna(subset="state").index}
    assert scored == set(people)  # every tuned fold started from a model that saw the others
    compute(small_study, source, *options, code=73)
    compute(strangers, source, "--model", folder, code=73)
    # Another study's sub-01 and sub-02 are not mistaken for the source's.
    tuned = compute(strangers, tmp_path / "other", "--fine-tune", folder, *SHORT)
    again = compute(strangers, tmp_path / "again", "--model", tuned, "--no-explanation")
    assert read_predictions(again).equals(read_predictions(tuned))
    # One person: every new model starts from the fold that never saw them.
    alone = compute(small_study, tmp_path / "alone", "--fine-tune", folder, *SHORT, "--participant-label", "01")
    again = compute(small_study, tmp_path / "b", "--model", alone, "--participant-label", "01", "--no-explanation")
    assert read_predictions(again).equals(read_predictions(alone))


def test_attention4d_from_cache_to_maps_and_on_to_unaligned_brains(small_study, small_design, tmp_path):
    options = ("--decoder", "attention4d", "--max-epochs", "1", "--folds", "2")
    people = ("--participant-label", "01", "02", "03")
    out = compute(small_study, tmp_path / "out", *options, *people)
    assert read_metrics(out)["n_blocks"] > 20
    image = nib.load(next(out.glob("group/*stat-mean_desc-attention1_statmap.nii.gz")))
    assert image.shape == (*small_design.shape, 5)
    np.testing.assert_allclose(image.affine, small_design.grid.affine, atol=1e-4)
    inside = image.get_fdata()[small_design.grid.mask]
    assert 0 < inside.min() < inside.max() < 1
    contrast = nib.load(next(out.glob("group/*stat-contrast_desc-attention1_statmap.nii.gz"))).get_fdata()
    np.testing.assert_allclose(contrast[small_design.grid.mask], inside - inside.mean(axis=1, keepdims=True), atol=1e-5)
    selectivity = nib.load(next(out.glob("group/*stat-selectivity_desc-attention1_statmap.nii.gz"))).get_fdata()
    assert selectivity.mean() > np.abs(contrast).mean() > 0
    applied = compute(small_study, tmp_path / "applied", "--model", out, *people, "--no-explanation")
    assert read_predictions(applied).equals(read_predictions(out))
    design = replace(small_design, n_participants=2, n_runs=1, space="T1w", shape=(9, 10, 11), tr=2.0, seed=1)
    tuned = compute(simulate_study(tmp_path / "own", design), tmp_path / "tuned", "--fine-tune", out, *options)
    assert not list(tuned.glob("group/*.nii.gz"))
    assert nib.load(next(tuned.glob("sub-02/func/*stat-mean_desc-attribution*.nii.gz"))).shape[:3] == (9, 10, 11)
    assert read_tsv(next(tuned.glob("group/*transfer.tsv")))["r"][0] > 0.3
    assert json.loads(next(tuned.glob("models/*/model.json")).read_text())["trs"] == [2.0]


@pytest.mark.system
def test_torchrun_trains_a_fold_with_two_processes(small_study, tmp_path):
    options = ["--decoder", "attention4d", "--max-epochs", "1", "--folds", "2", "--voxel-size", "30"]
    options += ["--no-explanation", "--participant-label", "01", "02"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    launch += ["--nproc-per-node", "2"]
    command = ["-m", "bids_decode", small_study, tmp_path, "group", "--nprocs", "1", "--device", "cpu"]
    command += ["--fold", "1", *options]
    subprocess.run([*launch, *command], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=600)
    weights = next(tmp_path.glob("models/*/fold-1/weights.safetensors"))
    written = weights.stat().st_mtime_ns
    assert len(list(tmp_path.glob("logs/*.log"))) == 1
    assert read_metrics(compute(small_study, tmp_path, *options))["n_participants"] == 2
    assert weights.stat().st_mtime_ns == written


def test_a_model_repeats_its_masking_unless_told_otherwise(small_study, tmp_path):
    options = ("--features", "voxels", "--dummy-scans", "7", "--fd-threshold", "0.15")
    trained = compute(small_study, tmp_path / "trained", *QUICK, *options)
    apply = ("--model", trained, "--no-explanation", "--participant-label", "01", "02")
    same, looser = (
        compute(small_study, tmp_path / "a", *apply),
        compute(small_study, tmp_path / "b", *apply, "--fd-threshold", "0.9"),
    )
    assert read_predictions(same).equals(read_predictions(trained)[:480])
    assert read_metrics(looser)["n_frames"] > read_metrics(same)["n_frames"]


def test_a_new_relative_gets_the_model_that_never_saw_the_family(small_study, tmp_path):
    study = copy(small_study, tmp_path / "study")
    write(study / "participants.tsv", "participant_id\tfamily\n" + "".join(f"sub-0{i}\t{i % 5}\n" for i in range(1, 7)))
    options = ("--features", "voxels", "--group-column", "family", "--participant-label", "01,02,03,04")
    trained = compute(study, tmp_path / "trained", *QUICK, *options)
    applied = compute(
        study, tmp_path / "applied", "--model", trained, "--participant-label", "05,06", level="participant"
    )
    assert folds_of(applied) == {"05": 0, "06": folds_of(trained)["01"]}


def test_an_image_loaded_from_a_training_file_gets_its_fold_model(small_study, small_results):
    model, path = load_model(small_results), next(small_study.rglob("sub-02_task-demo*preproc_bold.nii.gz"))
    image, motion = nib.load(path), np.zeros((120, 6))
    scans = (Scan(run, motion) for run in (path, image, image.slicer[...]))
    held_out = load_model(small_results, participant="02").predict_proba(Scan(image, motion), tr=1.5)
    for scan in scans:
        np.testing.assert_allclose(model.predict_proba(scan, tr=1.5), held_out, atol=1e-4)
