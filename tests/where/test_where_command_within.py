"""--within-participant through the command, on simulated studies with one planted spot."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from planted_spots import AFFINE, FAR, SPOT, TRIALS, WITHIN, mark, read_group, read_table, write_spot_study
from studies import compute, copy, dry_run, read_tsv, snapshot, write, write_image

TWO = ("--participant-label", "1", "2")


def relabel(study, person, **new):
    for path in study.glob(f"sub-{person}/func/*events.tsv"):
        read_tsv(path).replace({"trial_type": new}).to_csv(path, sep="\t", index=False)


def drop_runs(study, person, runs):
    for path in list(study.rglob(f"sub-{person}_task-x_run-[{runs}]*")):
        path.unlink()


def stamp(path):
    return path.stat().st_mtime_ns


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_spot_study(tmp_path_factory.mktemp("own") / "study", n_runs=2, own=2)


@pytest.fixture(scope="module")
def mixed(study):
    """Person 1 has one run, person 2 never has c, and person 3 has only a."""
    mixed = copy(study, study.parent / "mixed")
    drop_runs(mixed, 1, "2")
    relabel(mixed, 2, c="n/a")
    relabel(mixed, 3, b="a", c="a")
    return mixed


@pytest.fixture(scope="module")
def atlas(study):
    return write_image(study.parent / "atlas.nii.gz", mark(SPOT) + 2 * mark(FAR), AFFINE)


@pytest.fixture(scope="module")
def everything(study, atlas):
    options = (*WITHIN, "--regions", atlas, "--searchlight", "4", "--folds", "2")
    return compute(study, study.parent / "everything", *options), options


def test_own_patterns_are_decoded_within_people_and_switching_loses_nothing(study, everything):
    out, options = copy(everything[0], study.parent / "switched"), everything[1]
    people, within = read_table(out, "participants"), read_group(out)
    assert list(people.participant_id) == ["sub-1", "sub-2", "sub-3"]
    assert (people.balanced_accuracy > 0.8).all() and (people.permutation_p < 0.05).all()
    assert within["balanced_accuracy"] == pytest.approx(people.balanced_accuracy.mean())
    assert within["significant"]["n_significant"] == 3 and within["permutation_p"] == 1 / 8

    def stamp_results():
        """Summaries, with their tables of frames and trials, follow the last call."""
        is_summary = re.compile(r"(summary|_frames|_trials|group.runs)\.")
        return {name: time for name, time in snapshot(out, stamp).items() if not is_summary.search(name)}

    before = stamp_results()
    compute(study, out, *TRIALS, "--features", "voxels", "--folds", "2")
    assert read_group(out, "trials")["balanced_accuracy"] < 0.55
    both = stamp_results()
    assert before.items() <= both.items()
    compute(study, out, *options)
    compute(study, out, *TRIALS, "--features", "voxels", "--folds", "2")
    assert stamp_results() == both


def test_the_groups_basis_comes_back_after_a_call_with_another_mask(study, atlas, everything):
    out, options = copy(everything[0], study.parent / "masked"), everything[1]
    basis = out / read_group(out)["basis"]
    before = basis.read_bytes()
    compute(study, out, *TRIALS, "--features", "voxels", "--mask", atlas, "--stop-after", "template")
    assert basis.read_bytes() != before
    compute(study, out, *options)
    assert basis.read_bytes() == before


def test_a_second_call_writes_nothing(study, everything):
    out, options = everything
    before = snapshot(out, stamp)
    assert snapshot(compute(study, out, *options), stamp) == before


def test_an_array_of_jobs_and_two_processes_give_the_bytes_of_one_call(study, everything):
    def read_results(out):
        return {name: content for name, content in snapshot(out).items() if not name.startswith("work")}

    alone, options = everything
    out = compute(study, study.parent / "array", *options, "--stop-after", "template")
    assert not list(out.rglob("*timeseries*"))
    for label in "312":
        compute(study, out, *options, "--participant-label", label, level="participant")
    assert not (out / "group").exists()
    done = {name: time for name, time in snapshot(out, stamp).items() if name.startswith(("sub-", "models"))}
    compute(study, out, *options)
    assert done.items() <= snapshot(out, stamp).items()
    assert read_results(out) == read_results(alone)
    assert read_results(compute(study, study.parent / "two", *options, "--nprocs", "2")) == read_results(alone)


def test_the_outputs_are_valid_bids(everything):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    done = subprocess.run([validator, everything[0], "--ignoreWarnings"], capture_output=True, env=environment)
    assert done.returncode == 0, done.stdout.decode()


def test_a_persons_model_is_applied_to_their_new_run(everything, tmp_path):
    longer = write_spot_study(tmp_path / "longer", n_people=1, own=2)
    drop_runs(longer, 1, "12")
    out = compute(longer, tmp_path / "out", "--model", everything[0] / "models/sub-1_task-x_desc-trialsWithin")
    found = read_group(out, "trials")
    assert found["training"] == "applied" and found["n_trials"] == 12 and found["balanced_accuracy"] > 0.8


def test_the_console_repeats_no_line_for_each_person_but_the_log_has_all(study, atlas, tmp_path, capsys):
    out = compute(study, tmp_path / "out", *WITHIN, *TWO, "--atlas", atlas, "--no-explanation")
    lines, log = capsys.readouterr().err.splitlines(), next(out.glob("logs/*.log")).read_text()
    assert len(set(lines)) == len(lines)
    assert sum("folds are used" in line for line in lines) == 1
    assert sum("balanced accuracy" in line for line in lines if line.startswith("sub-")) == 2
    assert log.count("folds are used") == log.count("Networks and signals") == 2


def test_people_with_one_run_or_fewer_conditions_are_kept_and_those_with_one_left_out(mixed, atlas, tmp_path, capsys):
    out = compute(mixed, tmp_path / "out", *WITHIN, "--mask", atlas)
    people, found = read_table(out, "participants").set_index("participant_id"), read_group(out)
    assert people.balanced_chance.to_dict() == pytest.approx({"sub-1": 1 / 3, "sub-2": 1 / 2})
    assert found["split_by"] == ["run", "time"] and any("decoded in sub-2." in note for note in found["notes"])
    assert "sub-3_task-x" in json.loads((out / "group/summary.json").read_text())["left_out"]
    compute(mixed, out, *WITHIN, "--participant-label", "3", level="participant", code=65)
    assert "no conditions to tell apart" in " ".join(capsys.readouterr().err.split())


def test_telling_one_condition_from_rest_is_not_averaged_with_telling_conditions_apart(mixed, atlas, tmp_path):
    quick = ("--atlas", atlas, "--no-explanation", "--permutations", "0")
    out = compute(mixed, tmp_path / "out", "--within-participant", "--decoder", "linear", *quick)
    people = read_table(out, "participants", "linearWithin").set_index("participant_id")
    assert np.isnan(people.balanced_accuracy["sub-3"]) and people.accuracy["sub-3"] > 0
    assert read_group(out, "linearWithin")["balanced_accuracy"] == pytest.approx(people.balanced_accuracy[:2].mean())


@pytest.mark.parametrize(
    ("decoder", "options"),
    [
        ("forest", ("--atlas", "atlas.nii.gz", "--causal")),
        ("lstm", ("--atlas", "atlas.nii.gz", "--max-steps", "10", "--hidden-size", "8")),
        ("attention4d", ("--max-epochs", "1", "--voxel-size", "6")),
    ],
)
def test_every_decoder_is_trained_for_each_person(study, atlas, tmp_path, monkeypatch, decoder, options):
    monkeypatch.chdir(atlas.parent)
    quick = ("--permutations", "0", "--no-explanation", "--folds", "2", "--variant", "quick")
    out = compute(study, tmp_path / "out", "--within-participant", "--decoder", decoder, *options, *quick, *TWO)
    for desc in (f"{decoder}WithinQuick", "trialsWithinQuick"):
        found = read_group(out, desc)
        assert found["n_participants"] == 2 and found["permutation_p"] is None and found["split_by"] == ["run"]
        assert len(list(out.glob(f"models/sub-*_desc-{desc}/model.json"))) == 2


def test_networks_are_tested_across_people_only_with_one_template(small_study, tmp_path):
    people = ("--participant-label", "01", "02", "--regions", "systems")
    own = compute(small_study, tmp_path / "own", *WITHIN, *people, "--features", "networks", "--n-networks", "4")
    assert read_group(own)["tables"].keys() == {"participants", "confusion", "regionscores"}
    assert sum("of their own" in note for note in read_group(own)["notes"]) == 2
    table = write(tmp_path / "systems.tsv", "name\tsystem\n" + "".join(f"network{n}\t{n % 2}\n" for n in range(1, 5)))
    compute(small_study, own, *WITHIN, *people[:-1], table, "--features", "networks", "--n-networks", "4")
    assert read_group(own)["tables"].keys() == {"participants", "confusion", "regionscores"}
    template = next(own.glob("sub-01/func/*basis.safetensors"))
    shared = compute(small_study, tmp_path / "shared", *WITHIN, *people, "--template", template)
    assert len(read_table(shared, "regions")) == read_table(shared, "patterns").feature.nunique() == 4


@pytest.mark.parametrize("space", ["T1w", "native"])
def test_unaligned_people_have_their_own_grids_masks_and_regions(tmp_path, capsys, space):
    study = write_spot_study(tmp_path / "study", space, n_people=2, n_runs=2)
    for person in (1, 2):
        shape = (10, 8, 6 + person)
        write_image(tmp_path / f"sub-{person}_mask.nii.gz", mark(np.s_[: 4 + person], shape), AFFINE)
        write_image(tmp_path / f"sub-{person}_spot.nii.gz", mark(SPOT, shape), AFFINE)
    own = ("--mask", tmp_path / "sub-{subject}_mask.nii.gz", "--regions", tmp_path / "sub-{subject}_spot.nii.gz")
    out = compute(study, tmp_path / "out", *WITHIN, *own, "--searchlight", "4")
    for person in (1, 2):
        p = nib.load(next(out.glob(f"sub-{person}/func/*stat-pfwe_desc-searchlight_statmap.nii.gz"))).get_fdata()
        assert p.shape[:3] == (10, 8, 6 + person) and 0 < p[2, 2, 2] < 0.05
        assert (p[4 + person :] == 1).all()  # outside this person's mask
    assert read_table(out, "regions")[["region", "n_significant"]].to_numpy().tolist() == [["spot", 2]]
    assert not list(out.glob("group/*.nii.gz")) and "the group has none" in read_group(out)["notes"][0]

    assert "sub-2 alone" in dry_run(capsys, study, *WITHIN, *own)[1]
    for option in ("--mask", "--regions", "--atlas"):
        _, said = dry_run(capsys, study, *WITHIN, option, tmp_path / "sub-1_spot.nii.gz", code=64)
        assert "cannot fit everyone" in " ".join(said.split())
    (tmp_path / "sub-2_spot.nii.gz").unlink()
    assert "sub-2_spot" in dry_run(capsys, study, *WITHIN, *own, code=66)[1]


def test_each_person_can_have_an_atlas_of_their_own(study, tmp_path):
    for person in "12":
        write_image(tmp_path / f"{person}.nii.gz", mark(SPOT) + 2 * mark(FAR), AFFINE)
    out = compute(study, tmp_path / "out", *WITHIN, *TWO, "--atlas", tmp_path / "{subject}.nii.gz")
    assert read_group(out)["features"] == "atlas" and "patterns" not in read_group(out)["tables"]
