"""The dry run refuses what the call would, with the same exit code and message."""

import numpy as np
import pytest
from studies import compute, dry_run, snapshot, write, write_image, write_meshes, write_surface_study, write_tiny

LINEAR = ("--decoder", "linear")
CASES = {
    "a causal trait": ("study", ("--target", "age", "--causal"), 64, "cannot be causal"),
    "the causal paper": ("study", ("--decoder", "attention4d", "--recipe", "paper", "--causal"), 64, "be --causal"),
    "untrained states": ("study", (*LINEAR, "--test-filter-file", "second.json"), 65, "no training event has"),
    "search on one person": (
        "study",
        ("--features", "voxels", "--search", "--folds", 2, "--participant-label", 1, 2),
        64,
        "--search needs two",
    ),
    "unknown atlas": ("study", ("--atlas", "Shaefer100"), 66, "no image file"),
    "atlas of fractions": ("study", ("--atlas", "fractions.nii.gz"), 65, "not whole numbers"),
    "atlas of one region": ("study", ("--atlas", "ones.nii.gz"), 65, "1 region(s)"),
    "unknown mask": ("study", ("--mask", "brain"), 65, "brain is not named as"),
    "empty mask": ("study", ("--mask", "zeros.nii.gz"), 65, "holds no location"),
    "empty mask of clips": ("study", ("--decoder", "attention4d", "--mask", "zeros.nii.gz"), 65, "holds no location"),
    "cortex of volumes": ("study", ("--mask", "cortex"), 64, "does not suit"),
    "grey matter of surfaces": ("surface", ("--mask", "gm"), 64, "does not suit"),
    "grey matter elsewhere": ("other", ("--mask", "gm"), 64, "no grey-matter map"),
    "template of one map": ("study", ("--template", "ones.nii.gz"), 65, "two maps or more"),
    "too many networks": ("study", ("--n-networks", 100), 65, "--n-networks is 100"),
    "another mesh": ("surface", ("--mesh", "L.surf.gii", "R.surf.gii"), 65, "mesh of 50 vertices"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dry")
    write_tiny(folder / "study", people="12345", runs=("task-x_run-1", "task-x_run-2"))
    write(folder / "study/participants.tsv", "participant_id\tage\n" + "".join(f"sub-{n}\t2{n}\n" for n in "12345"))
    for path in folder.glob("study/sub-*/func/*run-2_events.tsv"):
        write(path, "onset\tduration\ttrial_type\n4\t16\tc\n30\t16\td\n")
    for path in list(write_tiny(folder / "other").rglob("*_bold.*")):
        path.rename(path.with_name(path.name.replace("2009cAsym", "6Asym")))
    write(folder / "second.json", {"bold": {"run": 2}})
    for name, value in {"zeros": 0, "ones": 1, "fractions": 0.5}.items():
        write_image(folder / f"{name}.nii.gz", np.full((5, 6, 4), value, np.float32))
    write_surface_study(folder / "surface", "gifti", n_vertices=60, n_people=2, n_frames=60)
    write_meshes(folder, 50)
    return folder


@pytest.mark.parametrize(("study", "options", "code", "message"), CASES.values(), ids=CASES)
def test_the_dry_run_refuses_what_the_call_would(folder, tmp_path, monkeypatch, capsys, study, options, code, message):
    monkeypatch.chdir(folder)
    assert message in dry_run(capsys, study, *options, code=code)[1]
    compute(study, tmp_path, *options, code=code)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("options", [("--atlas", "Schaefer100"), ("--mask", "gm")])
def test_the_dry_run_downloads_nothing(folder, monkeypatch, capsys, options):
    monkeypatch.setattr("bids_decode.spaces.library.fetch", lambda *_, **__: pytest.fail("a download"))
    assert "No problem found" in dry_run(capsys, folder / "study", *options)[1]


def test_the_dry_run_reads_a_new_mask_beside_a_stored_one(folder, tmp_path):
    call = (folder / "other", tmp_path, "--features", "voxels", "--stop-after", "template")
    compute(*call)
    compute(*call, "--mask", folder / "zeros.nii.gz", "--dry-run", code=65)


def test_a_dry_run_rebuilds_no_report(folder, tmp_path):
    before = snapshot(compute(folder / "other", tmp_path, *LINEAR, "--features", "voxels", "--no-explanation"))
    assert snapshot(compute(folder / "other", tmp_path, "--reports-only", "--dry-run", code=64)) == before
