import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import (
    EVENTS,
    MNI,
    QUICK,
    compute,
    dry_run,
    make_axis,
    noise,
    read_predictions,
    write,
    write_dtseries,
    write_image,
    write_tiny,
)

from bids_decode.inputs.datasets import Datasets
from bids_decode.inputs.pairing import Index

BOLD = f"{MNI}_desc-preproc_bold"
COUNTS = "a: 16, b: 8, rest: 16"


@pytest.fixture
def study(tmp_path):
    write_tiny(tmp_path / "my study")
    return tmp_path / "my study"


def test_either_half_finds_the_other(study, capsys):
    for start in (study, study / "derivatives", study / "derivatives/fmriprep"):
        table, _ = dry_run(capsys, start)
        assert table["frames_per_state"].to_dict() == {"sub-01_task-x": COUNTS, "sub-02_task-x": COUNTS}


@pytest.mark.parametrize("how", ["sourcedata", "link", "flag", "url"])
def test_the_raw_dataset_elsewhere(study, capsys, how):
    derived = (study / "derivatives/fmriprep").rename(study.with_name("derived"))
    raw = shutil.move(study, derived / "sourcedata/raw") if how == "sourcedata" else study
    link = {"link": f"../{study.name}", "url": "https://example.org/raw"}.get(how, "/in/a/container")
    write(derived / "dataset_description.json", {"GeneratedBy": [{"Name": "x"}], "DatasetLinks": {"raw": link}})
    _, messages = dry_run(capsys, derived, *(["--raw", raw] if how == "flag" else []), code=66 if how == "url" else 0)
    assert ("--raw" if how == "url" else f"raw dataset is {raw}") in messages


def test_two_pipelines_need_a_choice_but_our_own_outputs_do_not(study, capsys):
    compute(study, study / "derivatives/ours", *QUICK, "--features", "voxels")
    dry_run(capsys, study)
    other = shutil.copytree(study / "derivatives/fmriprep", study / "derivatives/newer/fmriprep")
    assert f"--derivatives:\n  {study}/derivatives/fmriprep\n  {other}" in dry_run(capsys, study, code=64)[1]
    assert str(other) in dry_run(capsys, study, "--derivatives", other)[1]


def test_the_nearest_events_win_and_runs_compare_as_numbers(tmp_path, capsys):
    study = tmp_path / "study"
    write_tiny(study, runs=("task-x_run-1", "task-x_run-2", "task-x_run-10"), events=None)
    for name in ("task-x", "task-x_run-02", "sub-02/func/sub-02_task-x_run-01"):
        write(study / f"{name}_events.tsv", EVENTS)
    assert dry_run(capsys, study)[0]["events"].str.removesuffix("_events.tsv").tolist() == [
        *("task-x", "task-x_run-02", "task-x"),
        *("sub-02_task-x_run-01", "task-x_run-02", "task-x"),
    ]


ENTITIES = st.fixed_dictionaries(
    {},
    optional={
        key: st.sampled_from(values)
        for key, values in {"acq": ["a", "A", "01", "1"], "dir": ["AP", "PA"], "run": ["1", "2", "10"]}.items()
    },
)


@settings(max_examples=25)
@given(st.lists(ENTITIES, min_size=1, max_size=6, unique_by=lambda e: tuple(sorted(e.items()))))
def test_files_pair_by_all_their_entities(tmp_path_factory, runs):
    root, expected = tmp_path_factory.mktemp("pairs"), {}
    for entities in runs:
        name = "_".join(["sub-1_task-x", *(f"{key}-{entities[key]}" for key in sorted(entities))])
        stem = root / "derived/sub-1/func" / name
        write(stem.with_name(f"{name}_{BOLD}.nii.gz"), "-")
        expected[name] = (
            write(stem.with_name(f"{name}_{MNI}_desc-brain_mask.nii.gz"), "-"),
            write(stem.with_name(f"{name}_desc-confounds_timeseries.tsv"), "-"),
            write(root / f"raw/sub-1/func/{name.replace('run-', 'run-0')}_events.tsv", "-"),
        )
        write(stem.with_name(f"{name}_desc-brain_mask.nii.gz"), "-")
    found = Index(Datasets(root / "derived", root / "raw")).list_runs("1")
    assert {run.name: (run.mask, run.confounds, *run.events) for run in found} == expected


def test_one_space_is_chosen_and_leftovers_are_passed_over(study, capsys):
    for person in ("01", "02"):
        folder = study / f"derivatives/fmriprep/sub-{person}/func"
        for ending in (
            "desc-preproc",
            "space-T1w_desc-preproc",
            f"{MNI}_desc-smoothAROMAnonaggr",
            f"echo-1_{MNI}_desc-preproc",
            f"part-phase_{MNI}_desc-preproc",
        ):
            write_image(folder / f"sub-{person}_task-x_{ending}_bold.nii.gz", noise(0))
        for junk in (".sub-", "._sub-", "ssub-"):
            write(folder / f"{junk}{person}_task-x_run-2_{BOLD}.nii.gz", "junk")
    (folder / f"sub-02_task-x_{BOLD}.nii.gz").rename(folder / f"sub-02_task-x_{MNI}_res-02_desc-preproc_bold.nii.gz")
    write(study / "task-x_bold.json", {"RepetitionTime": 2})
    table, messages = dry_run(capsys, study)
    assert table["image"].tolist() == [
        f"sub-01_task-x_{BOLD}.nii.gz",
        f"sub-02_task-x_{MNI}_res-02_desc-preproc_bold.nii.gz",
    ]
    assert "in MNI152NLin2009cAsym" in messages
    assert "not aligned" in dry_run(capsys, study, "--space", "T1w", code=64)[1]
    assert "T1w" in dry_run(capsys, study, "--space", "fsLR", code=18)[1]


def test_filters(tmp_path, capsys):
    study = tmp_path / "study"
    write_tiny(study, runs=("task-x_dir-LR_run-1", "task-x_dir-RL_run-2", "task-x", "task-restingstate"))

    def select(bold):
        path = write(tmp_path / "filter.json", {"t1w": {"session": "1"}, "bold": bold | {"suffix": "bold"}})
        return [name[12:] for name in dry_run(capsys, study, "--bids-filter-file", path)[0].index if "-01" in name]

    assert select({"direction": "LR"}) == ["x_dir-LR_run-1", "restingstate"]
    assert select({"direction": None}) == ["x", "restingstate"]
    assert select({"run": "*"}) == select({"run": ["01", 2]}) == ["x_dir-LR_run-1", "x_dir-RL_run-2", "restingstate"]
    for wrong in ({"direction": "LR"}, {"bold": {"phase": "LR"}}):
        dry_run(capsys, study, "--bids-filter-file", write(tmp_path / "filter.json", wrong), code=64)
    for option in ("--participant-label", "--task", "--session-label"):
        assert "nobody" in dry_run(capsys, study, option, "nobody", code=18)[1]


def test_links_without_content_give_the_datalad_line(study, capsys):
    paths = [
        study / "derivatives/fmriprep/sub-01/func" / f"sub-01_task-x_{BOLD}{ending}" for ending in (".json", ".nii.gz")
    ]
    for path in paths:
        path.unlink()
        path.symlink_to("../.git/annex/objects/gone")
    assert f"datalad get '{paths[0]}' '{paths[1]}'" in dry_run(capsys, study, code=66)[1]


def test_runs_that_cannot_be_used_are_named(tmp_path, capsys):
    study = tmp_path / "study"
    derived = write_tiny(study, runs=[f"task-x_run-{run}" for run in (1, 2, 3)])
    write(study / "sub-01/func/sub-01_task-x_run-2_events.tsv", "onset\tduration\t\n")
    (study / "sub-01/func/sub-01_task-x_run-3_events.tsv").unlink()
    write_image(study / "sub-02/func/sub-02_task-x_run-04_bold.nii.gz", noise(0))
    write_image(study / "sub-03/func/sub-03_task-x_run-1_bold.nii.gz", noise(0))
    write_image(derived / f"sub-02/func/sub-02_task-x_run-3_{BOLD}.nii.gz", noise(0)[..., :9])
    write(study / "sub-02/func/sub-02_task-x_run-3_events.tsv", EVENTS[:-16])
    out = compute(study, tmp_path / "out", *QUICK, "--features", "voxels")
    left_out = json.loads((out / "group/summary.json").read_text())["left_out"]
    assert sorted(name[4:6] + name[-1] for name in left_out) == ["012", "013", "023", "024", "031"]
    log = next(out.glob("logs/*.log")).read_text()
    assert all(f"{name} is left out" in log for name in left_out)
    assert read_predictions(out).index.get_level_values(0).nunique() == 3


def test_every_problem_is_listed_at_once(tmp_path, capsys):
    study = tmp_path / "study"
    derived = write_tiny(study, people="12345")
    write_image(derived / f"sub-1/func/sub-1_task-x_{BOLD}.nii.gz", noise(0)[..., 0])
    write(derived / f"sub-2/func/sub-2_task-x_{BOLD}.nii.gz", b"")
    write(derived / f"sub-3/func/sub-3_task-x_{BOLD}.json", {"RepetitionTime": 2000})
    write(study / "sub-3/func/sub-3_task-x_events.tsv", EVENTS.replace("trial_type", "condition"))
    write(derived / "sub-4/func/sub-4_task-x_desc-confounds_timeseries.tsv", "a\tb\n1\t2\n")
    table, messages = dry_run(capsys, study, code=65)
    assert table.index.tolist() == ["sub-5_task-x"]
    for cause in ("5 problems", "single 3D volume", "is empty", "must be in seconds", "--label-column", "1 rows, but"):
        assert cause in messages
    assert not compute(study, tmp_path / "out", code=65).exists()


def test_the_sidecars_timing_wins_over_the_header(study, capsys):
    sidecar = study / f"derivatives/fmriprep/sub-01/func/sub-01_task-x_{BOLD}.json"
    write(sidecar, {"RepetitionTime": 2.5, "StartTime": 1.2, "SliceTimingCorrected": True})
    table, messages = dry_run(capsys, study)
    assert table[["tr", "start"]].to_numpy().tolist() == [[2.5, 1.2], [2, 0]]
    assert "differ in TR" in messages
    sidecar.unlink()
    assert "RepetitionTime" in dry_run(capsys, study, code=65)[1]


def test_fmriprep_before_version_1_2(study, capsys):
    for folder in study.glob("derivatives/fmriprep/sub-*/func"):
        name = f"{folder.parent.name}_task-x_bold"
        next(folder.glob("*.json")).unlink()
        next(folder.glob("*.nii.gz")).rename(folder / f"{name}_{MNI}_preproc.nii.gz")
        write(
            folder / f"{name}_confounds.tsv",
            "X\tY\tZ\tRotX\tRotY\tRotZ\tNonSteadyStateOutlier00\n"
            + "0\t0\t0\t0\t0\t0\t1\n"
            + "0\t0\t0\t0\t0\t0\t0\n" * 39,
        )
    write(study / "task-x_bold.json", {"RepetitionTime": 2})
    assert dry_run(capsys, study)[0][["denoising", "usable", "tr"]].to_numpy().tolist() == [["motion15", 39, 2]] * 2


def test_the_hcp_layout(tmp_path, capsys):
    axis = make_axis(30)
    for person in ("100307", "100408"):
        for run in ("tfMRI_SOCIAL_LR", "rfMRI_REST1_LR"):
            folder = tmp_path / "hcp" / person / "MNINonLinear/Results" / run
            write_image(folder / f"{run}.nii.gz", noise(int(person)))
            write_dtseries(
                folder / f"{run}_Atlas_MSMAll.dtseries.nii", noise(int(person), (40, len(axis))), axis, tr=0.72
            )
            turn = np.outer(np.arange(40) >= 20, np.eye(12)[3] * 2)  # 2 degrees are 1.75 mm
            np.savetxt(folder / "Movement_Regressors.txt", turn, "%11.6f")
            for name, rows in {"mental": "0\t7.2\t1\n", "rnd": "", "Sync": "8\n", "mental_resp": "0 20 1\n"}.items():
                write(folder / f"EVs/{name}.txt", rows)
    table, _ = dry_run(capsys, tmp_path / "hcp", "--space", "fsLR")
    assert table.loc["sub-100307_task-SOCIAL_dir-LR", ["tr", "frames_per_state"]].tolist() == [
        0.72,
        "mental: 10, rest: 29",
    ]
    assert "sub-100408_task-REST_dir-LR_run-1" in table.index
    assert dry_run(capsys, tmp_path / "hcp")[0]["image"].iloc[0] == "tfMRI_SOCIAL_LR.nii.gz"
