import json

import numpy as np
import pandas as pd
import pytest
from studies import EVENTS, QUICK, compute, dry_run, noise, read_tsv, write, write_image, write_tiny

from bids_decode.errors import DataError
from bids_decode.inputs.confounds import MOTION, STRATEGIES, read_confounds


def write_confounds(path, n_frames=40, **columns):
    table = pd.DataFrame(np.random.default_rng(0).normal(0, 1e-3, (n_frames, 6)), columns=MOTION).assign(**columns)
    return write(path, table.to_csv(sep="\t", index=False, na_rep="n/a"))


def test_compcor_is_chosen_by_its_mask_not_its_number(tmp_path):
    path = write_confounds(tmp_path / "c.tsv", **{f"a_comp_cor_{index:02}": float(index) for index in range(12)})
    write(tmp_path / "c.json", {f"a_comp_cor_{i:02}": {"Mask": "CSF" if i < 3 else "combined"} for i in range(12)})
    assert read_confounds(path, "acompcor", n_frames=40).regressors[0, 6:].tolist() == [3, 4, 5, 6, 7, 8]


def test_only_the_first_row_may_be_missing(tmp_path):
    assert np.isfinite(
        read_confounds(
            write_confounds(tmp_path / "c.tsv", rot_x=[np.nan, *range(39)]), "motion24", n_frames=40
        ).regressors
    ).all()
    with pytest.raises(DataError, match="line 41"):
        read_confounds(write_confounds(tmp_path / "c.tsv", rot_x=[*range(39), np.nan]), "motion", n_frames=40)
    with pytest.raises(DataError, match="no column white_matter"):
        read_confounds(write_confounds(tmp_path / "c.tsv"), "simple", n_frames=40)


def test_every_real_confounds_table(real_data):
    paths = sorted(real_data.glob("confounds/*/*.tsv"))
    assert len(paths) == 4
    for path in paths:
        table, is_old = read_tsv(path), "1.1.4" in str(path)
        found = {name: read_confounds(path, name, n_frames=len(table)) for name in STRATEGIES}
        motion = ["X", "Y", "Z", "RotX", "RotY", "RotZ"] if is_old else list(MOTION)
        if is_old:
            compcor = [f"aCompCor0{index}" for index in range(6)]
        else:
            about = json.loads(path.with_suffix(".json").read_text())
            combined = [name for name in table if about.get(name, {}).get("Mask") == "combined"]
            compcor = sorted(combined, key=lambda name: -about[name]["SingularValue"])[:6]
            expanded = [
                name + ending for ending in ("", "_derivative1", "_power2", "_derivative1_power2") for name in motion
            ]
            np.testing.assert_allclose(found["motion24"].regressors[1:], table[expanded][1:], atol=1e-9)
        np.testing.assert_allclose(
            found["acompcor"].regressors, table[motion + compcor + list(table.filter(regex="(?i)^cosine"))]
        )
        np.testing.assert_allclose(found["none"].displacement, table.filter(regex="(?i)^framewise").squeeze())
        assert found["none"].non_steady.sum() == table.filter(regex="(?i)^non_?steady").shape[1]


def test_masked_frames_keep_their_rows_and_moving_runs_are_left_out(tmp_path, capsys):
    study = tmp_path / "study"
    derived = write_tiny(study, people="123")
    for person, level in zip("123", (0.1, 0.1, 0.6), strict=True):
        fd = np.where(np.arange(40) == 7, 3, level)
        path = derived / f"sub-{person}/func/sub-{person}_task-x_desc-confounds_timeseries.tsv"
        write_confounds(path, framewise_displacement=fd, non_steady_state_outlier00=(np.arange(40) == 0) * 1)
    out = compute(study, tmp_path / "out", *QUICK, "--features", "voxels", "--max-mean-fd", "0.5")
    assert "sub-3_task-x is left out: its mean framewise displacement is 0.66" in capsys.readouterr().err
    table = read_tsv(out / "sub-1/func/sub-1_task-x_desc-linear_predictions.tsv")
    assert table["onset"].tolist() == list(range(0, 80, 2))
    assert "".join(table["state"].fillna("?").str[0]) == "?rrrraa?aaaaarrrrrbbbbbbbbrrraaaaaaaarrr"


def write_tables(root, n_rows, sidecar=None, outliers=None):
    """As XCP-D writes them."""
    derived = write_tiny(root, people=())
    for person in "12":
        stem = derived / f"sub-{person}/func/sub-{person}_task-x"
        values = pd.DataFrame(noise(int(person), (n_rows, 3))).assign(uncovered=np.nan)
        write(
            stem.with_name(f"{stem.name}_space-X_seg-Y_stat-mean_timeseries.tsv"),
            values.to_csv(sep="\t", index=False, na_rep="n/a"),
        )
        write(stem.with_name(f"{stem.name}_timeseries.json"), sidecar or {"RepetitionTime": 2})
        if outliers is not None:
            write(
                stem.with_name(f"{stem.name}_outliers.tsv"),
                "framewise_displacement\n" + "".join(f"{int(x)}\n" for x in outliers),
            )
    write(root / "task-x_events.tsv", EVENTS)
    return derived


@pytest.mark.parametrize("is_cut", [True, False])
def test_frames_that_xcpd_censored_or_cut_keep_their_time(tmp_path, is_cut):
    study, outliers = tmp_path / "study", np.isin(np.arange(37), [4, 5])
    write_tables(study, 35 if is_cut else 37, outliers=outliers)
    for person in "12":
        write_image(study / f"sub-{person}/func/sub-{person}_task-x_bold.nii.gz", noise(0))
    out = compute(study, tmp_path / "out", *QUICK)
    table = read_tsv(out / "sub-1/func/sub-1_task-x_desc-linear_predictions.tsv")
    assert "".join(table["state"].fillna("?").str[0]) == "???rraa??aaaarrrrrbbbbbbbbrrraaaaaaaarrr"
    signals = read_tsv(out / "sub-1/func/sub-1_task-x_seg-Y_timeseries.tsv").dropna()
    source = noise(1, (35 if is_cut else 37, 3))[slice(None) if is_cut else ~outliers, 0]
    assert np.corrcoef(signals["0"], source)[0, 1] > 0.9
    assert not signals["uncovered"].any()


def test_frames_cut_in_an_unknown_number_are_refused(tmp_path, capsys):
    study = tmp_path / "study"
    derived = write_tables(study, 37, outliers=np.zeros(37))
    write(derived / "sub-1/log/1/xcp_d.toml", '[workflow]\ndummy_scans = "auto"\n')
    assert "--dummy-scans" in dry_run(capsys, study, code=65)[1]
    assert dry_run(capsys, study, "--dummy-scans", "3")[0][["frames", "usable"]].to_numpy().tolist() == [[40, 37]] * 2


def test_giga_connectome_tables(tmp_path, capsys):
    about = {"SamplingFrequency": 0.5, "NumberOfVolumesDiscardedByNonsteadyStatesDetector": 2}
    write_tables(tmp_path / "whole", 38, about)
    assert dry_run(capsys, tmp_path / "whole")[0][["tr", "frames", "usable"]].iloc[0].tolist() == [2, 40, 38]
    write_tables(tmp_path / "scrubbed", 30, about | {"NumberOfVolumesDiscardedByMotionScrubbing": 8})
    assert "cannot be timed" in dry_run(capsys, tmp_path / "scrubbed", code=65)[1]


def test_xcpds_cut_images_keep_their_time_and_its_tables_come_first(tmp_path, capsys):
    study, outliers = tmp_path / "study", np.isin(np.arange(40), [4, 5])
    derived = write_tables(study, 38, outliers=outliers)
    for person in "12":
        stem = derived / f"sub-{person}/func/sub-{person}_task-x_space-Z_desc-denoised_bold"
        write_image(stem.with_suffix(".nii.gz"), noise(int(person), (5, 6, 4, 38)))
        write(stem.with_suffix(".json"), {"RepetitionTime": 2})
    assert dry_run(capsys, study)[0]["image"].str.endswith(".tsv").all()
    out = compute(study, tmp_path / "out", *QUICK, "--space", "Z", "--n-networks", "2", "--network-fit", "group")
    table = read_tsv(out / "sub-1/func/sub-1_task-x_desc-linear_predictions.tsv")
    assert "".join(table["state"].fillna("?").str[0]) == "rrrr??aaaaaaarrrrrbbbbbbbbrrraaaaaaaarrr"


def test_runs_joined_end_to_end_are_left_out(tmp_path, capsys):
    derived = write_tables(tmp_path / "study", 40)
    for path in list(derived.glob("sub-*/func/*.tsv")):
        write(path.with_name(path.name.replace("task-x", "task-x_run-1")), path.read_bytes())
    table, messages = dry_run(capsys, tmp_path / "study")
    assert table.index.tolist() == ["sub-1_task-x_run-1", "sub-2_task-x_run-1"]
    assert "sub-1_task-x is left out: it is other runs joined" in messages


def test_an_empty_column_of_displacements_is_computed_from_the_motion(tmp_path):
    path = write_confounds(tmp_path / "c.tsv", framewise_displacement=np.nan, trans_x=5.0 * (np.arange(40) >= 7))
    assert np.flatnonzero(read_confounds(path, "none", n_frames=40).displacement > 1).tolist() == [7]
