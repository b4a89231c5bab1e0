import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import nibabel as nib
import pytest
from studies import MNI, QUICK, compute, copy, read_metrics, snapshot, write, write_tiny

from bids_decode.spaces import nifti

LINEAR = ("--decoder", "linear", "--folds", "3")


@pytest.fixture
def both(small_study, small_results, tmp_path):
    """A study and its finished results, free to change."""
    return copy(small_study, tmp_path / "study"), copy(small_results, tmp_path / "out")


def stamps(out):
    return snapshot(out, lambda path: path.stat().st_mtime_ns)


def test_a_second_call_rewrites_nothing_even_after_a_move(both):
    study, out = both
    before, inputs = stamps(out), stamps(study)
    compute(study, out, *LINEAR)
    assert (stamps(out), stamps(study)) == (before, inputs)


def test_a_cluster_chain_gives_the_bytes_of_group_alone(small_study, small_results, tmp_path):
    study, out = copy(small_study, tmp_path / "study"), tmp_path / "out"
    for label in ("05", "sub-02"):
        compute(study, out, *LINEAR, "--participant-label", label, level="participant")
    assert {path.name for path in out.glob("sub-*/")} == {"sub-02", "sub-05"}
    for fold in "20":
        compute(study, out, *LINEAR, "--fold", fold)
    assert snapshot(compute(study, out, *LINEAR)) == snapshot(small_results)


@pytest.mark.parametrize("fit", ["personal", "joint"])
def test_each_image_is_read_once_and_no_summary_is_left(small_study, tmp_path, fit):
    with mock.patch.object(nifti, "stream_volumes", wraps=nifti.stream_volumes) as stream:
        out = compute(small_study, tmp_path, "--stop-after", "signals", "--network-fit", fit)
    read = [call.args[0] for call in stream.call_args_list if "_bold" in call.args[0].name]
    assert sorted(read) == sorted(small_study.rglob("*preproc_bold.nii.gz"))
    assert not list(out.glob("work/summaries/*"))


def test_a_lost_or_damaged_summary_changes_nothing(small_study, small_results, tmp_path):
    study = copy(small_study, tmp_path / "study")
    lost, damaged, *_ = compute(study, tmp_path / "out", "--stop-after", "template").glob("work/summaries/*tensors")
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-999] + bytes(999))
    assert snapshot(compute(study, tmp_path / "out", *LINEAR)).items() >= snapshot(small_results).items()


@pytest.mark.parametrize("damage", ["cut", "flip", "remove"])
def test_damaged_results_are_made_again(both, small_results, damage):
    study, out = both
    for path in [
        *out.glob("sub-01/**/*.*"),
        *out.glob("tpl-*/func/*"),
        *out.glob("models/*/fold-1/*"),
        *out.glob("group/*_metrics.json"),
        out / "dataset_description.json",
    ][::2]:
        content = path.read_bytes()
        if damage == "remove":
            path.unlink()
        else:
            path.write_bytes(content[:20] if damage == "cut" else content.replace(b"1", b"2", 1))
    assert snapshot(compute(study, out, *LINEAR)) == snapshot(small_results)


@pytest.mark.parametrize("change", ["events", "task image", "rest image", "options", "fewer people"])
def test_a_changed_study_gives_the_results_of_a_clean_call(both, tmp_path, change):
    (study, out), options = both, list(LINEAR)
    if change == "events":
        path = study / "sub-03/func/sub-03_task-demo_run-1_events.tsv"
        path.write_text(path.read_text().replace("faces", "words"))
    elif change.endswith("image"):
        name = "demo_run-1" if change == "task image" else "rest"
        path = study / f"derivatives/fmriprep/sub-03/func/sub-03_task-{name}_{MNI}_desc-preproc_bold.nii.gz"
        image = nib.load(path)
        nib.save(nib.Nifti1Image(image.get_fdata(dtype="f4")[..., ::-1], image.affine), path)
    elif change == "options":
        options += ["--folds", "2", "--lag", "4.5"]
    else:
        options += ["--participant-label", "01", "02", "--features", "voxels"]
    mine = write(out / "sub-06/func/my notes.txt", "keep me")
    rerun, clean = snapshot(compute(study, out, *options)), snapshot(compute(study, tmp_path / "clean", *options))
    assert {name: rerun.get(name) for name in clean} == clean
    assert not [
        name for name in rerun.keys() - clean.keys() if "predictions" in name or name.startswith(("group", "models"))
    ]
    assert mine.read_text() == "keep me"


def test_the_template_is_frozen(both, capsys):
    study, out = both
    before = stamps(out)
    for option in (("--n-networks", "3"), ("--denoise", "none"), ("--random-seed", "1")):
        compute(study, out, *LINEAR, *option, code=64)
        assert f"{option[0]} is {option[1]}" in capsys.readouterr().err
    compute(study, out, "--participant-label", "01", "02", "--n-networks", "6", "--stop-after", "template")
    assert stamps(out) == before


def test_results_on_other_frames_are_not_compared(both):
    study, out = both
    compute(study, out, "--decoder", "forest", "--folds", "2", "--no-explanation")
    compute(
        study,
        out,
        "--decoder",
        "forest",
        "--folds",
        "2",
        "--no-explanation",
        "--variant",
        "wide",
        "--forest-window",
        "3",
    )
    summary = json.loads((out / "group/desc-Wide_summary.json").read_text())
    assert [name[21:-13] for name in summary["results"]] == ["forestWide", "trialsWide"]
    assert [name[21:-13] for name in summary["comparable"]] == ["forest", "linear", "trials"]
    compute(study, out, "--decoder", "forest", "--folds", "2", "--no-explanation", "--lag", "0")
    assert "linear_metrics" not in (out / "group/summary.json").read_text()


def test_a_full_disk_loses_nothing(both, small_results, monkeypatch, capsys):
    study, out = both
    real_open = Path.open

    def open_or_fail(path, mode="r", *arguments, **options):
        if "w" in mode and path.parent.name == "fold-2":
            real_open(path, mode).close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "open", open_or_fail)
        compute(study, out, *LINEAR, "--lag", "3", code=74)
    assert "No space left" in capsys.readouterr().err
    assert snapshot(out).keys() == snapshot(small_results).keys()
    assert read_metrics(out) == read_metrics(small_results)
    again, expected = snapshot(compute(study, out, *LINEAR)), snapshot(small_results)
    assert [name for name in expected if again[name] != expected[name] and not name.startswith("work/")] == []


def test_real_processes_killed_at_each_stage_resume_to_the_same_bytes(small_study, small_results, tmp_path):
    study, out = copy(small_study, tmp_path / "study"), tmp_path / "out"
    command = [sys.executable, "-m", "bids_decode", study, out, "group", "--nprocs", "1", *LINEAR]
    for sign in ("sub-02/func/*", "models/*/fold-1/*", "sub-03/func/*predictions*"):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(out.glob(sign)):
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    finished = snapshot(compute(study, out, *LINEAR))
    assert finished == snapshot(small_results)


@pytest.mark.parametrize(
    "damage", [lambda content: content[: len(content) // 2], lambda c: c[:9000] + bytes(9) + c[9009:]]
)
def test_a_damaged_image_gives_one_message_and_no_half_result(tmp_path, capsys, damage):
    path = next(write_tiny(tmp_path / "study").glob("sub-02/func/*.nii.gz"))
    path.write_bytes(damage(path.read_bytes()))
    out = compute(tmp_path / "study", tmp_path / "out", *QUICK, "--features", "voxels", code=65)
    (error,) = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
    assert f"{path} is damaged" in error
    assert not list(out.rglob("sub-02*")) + list(out.rglob("*tmp*"))


def test_studies_that_cannot_be_decoded(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "no bold/dataset_description.json", {"Name": "x"})
    write_tiny(tmp_path / "no events", events=None)
    write_tiny(tmp_path / "one state", events="onset\tduration\ttrial_type\n-10\t100\ta\n")
    write_tiny(tmp_path / "one run", people="1")
    write_tiny(
        tmp_path / "many states",
        events="onset\tduration\ttrial_type\n" + "".join(f"{i / 30}\t0\ts{i}\n" for i in range(2100)),
    )
    expected = {"empty": (16, "not a BIDS"), "no bold": (66, "No preprocessed BOLD"), "no events": (66, "No events")}
    expected |= {
        "one state": (65, "only the state a"),
        "one run": (65, "one run to train"),
        "many states": (65, "limit is 2000"),
    }
    for name, (code, message) in expected.items():
        assert not compute(tmp_path / name, tmp_path / "out", code=code).exists()
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line


def test_a_state_missing_from_a_fold_and_too_few_people_are_reported(tmp_path):
    write_tiny(tmp_path / "study", people="123")
    path = tmp_path / "study/sub-1/func/sub-1_task-x_events.tsv"
    path.write_text(path.read_text().replace("\tb", "\trare"))
    metrics = read_metrics(
        compute(tmp_path / "study", tmp_path / "out", *QUICK, "--folds", "5", "--features", "voxels")
    )
    assert (metrics["n_folds"], metrics["recall"]["rare"]) == (3, 0)
    assert "3 folds are used" in metrics["notes"][0] and "rare is missing" in metrics["notes"][1]


def test_other_folders_are_never_written_to(tmp_path):
    study = tmp_path / "study"
    derived = write_tiny(study)
    write(tmp_path / "theirs/dataset_description.json", {"GeneratedBy": [{"Name": "MRIQC"}]})
    write(tmp_path / "undescribed/sub-01/x.txt", "x")
    (tmp_path / "link").symlink_to(study)
    before = snapshot(tmp_path)
    for out in (
        study,
        derived,
        derived / "ours",
        study / "sub-01",
        tmp_path / "link",
        tmp_path / "theirs",
        tmp_path / "undescribed",
        study / "dataset_description.json/x",
    ):
        compute(study, out, code=73)
    compute(study, tmp_path / "out", "--work-dir", derived / "work", code=73)
    assert snapshot(tmp_path) == before


def test_replacing_a_result_and_mistyping_an_option_are_explained(both, capsys):
    compute(*both, *LINEAR)
    assert "--variant" not in capsys.readouterr().err
    compute(*both, *LINEAR, "--lag", "3", "--no-explanation")
    assert "will be replaced" in capsys.readouterr().err
    compute(*both, "--decodr", "linear", code=64)
    assert "try --decoder" in capsys.readouterr().err
