"""Names and sidecars as XCP-D, giga_connectome, heudiconv and newer fMRIPrep write them, around simulated data."""

import pandas as pd
import pytest
from studies import EVENTS, MNI, dry_run, noise, write, write_image, write_tiny

HOMES = [f"sub-{label}/func/sub-{label}_task-x" for label in ("01", "02")]


def write_table(path, n_rows, seed):
    write(path, pd.DataFrame(noise([n_rows, seed], (n_rows, 3)), columns=list("abc")).to_csv(sep="\t", index=False))


def rename_space(derived, space):
    for path in list(derived.rglob(f"*{MNI}*")):
        path.rename(str(path).replace(MNI, f"space-{space}"))


def test_xcpd_timing_comes_from_the_denoised_image_and_every_censored_frame_counts(tmp_path, capsys):
    derived = write_tiny(tmp_path, people=())
    for seed, home in enumerate(HOMES):
        write(tmp_path / f"{home}_events.tsv", EVENTS)
        write_table(derived / f"{home}_space-fsLR_atlas-A_stat-mean_timeseries.tsv", 36, seed)
        write(derived / f"{home}_space-fsLR_den-91k_desc-denoised_bold.json", {"RepetitionTime": 2, "StartTime": 0.97})
        for ending in ("atlas-A_stat-alff_bold", "den-91k_desc-denoisedSmoothed_bold"):
            write(derived / f"{home}_space-fsLR_{ending}.json", {"Sources": []})
        rows = "".join(f"{int(frame in (10, 13))}\t{int(10 <= frame <= 13)}\n" for frame in range(40))
        write(derived / f"{home}_outliers.tsv", "framewise_displacement\tdenoising\n" + rows)
    assert dry_run(capsys, tmp_path)[0][["start", "frames", "usable"]].to_numpy().tolist() == [[0.97, 40, 36]] * 2


@pytest.mark.parametrize("desc", ["denoiseSimple", "denoiseScrubbing.5"])
def test_giga_connectome_finds_events_under_entities_that_it_drops(tmp_path, capsys, desc):
    derived = write_tiny(tmp_path, people=())
    for seed, home in enumerate(HOMES):
        write(tmp_path / f"{home}_acq-seq_events.tsv", EVENTS)
        write_table(derived / f"{home}_seg-A_desc-{desc}_timeseries.tsv", 40, seed)
        write(derived / f"{home}_desc-{desc}_timeseries.json", {"SamplingFrequency": 0.5})
    table, messages = dry_run(capsys, tmp_path)
    assert table["events"].str.endswith("_acq-seq_events.tsv").all()
    assert "whether first frames were cut" in messages
    write(tmp_path / f"{HOMES[0]}_acq-mb_events.tsv", EVENTS)
    assert "sub-01_task-x is left out" in dry_run(capsys, tmp_path, "--stop-after", "signals")[1]


def test_rest_with_an_events_table_of_only_a_header_is_rest(tmp_path, capsys):
    write_tiny(tmp_path, runs=("task-x", "task-restEO"))
    for path in tmp_path.glob("sub-*/func/*restEO*"):
        write(path, "onset\tduration\ttrial_type\n")
    table, messages = dry_run(capsys, tmp_path)
    assert "sub-01_task-restEO" in table.index and "no separate rest run" not in messages


@pytest.mark.parametrize("space", ["scanner", "session"])
def test_personal_spaces_are_not_pooled(tmp_path, capsys, space):
    rename_space(write_tiny(tmp_path), space)
    assert "not aligned" in dry_run(capsys, tmp_path, code=64)[1]


def test_sessions_with_a_t1w_space_each_are_not_pooled(tmp_path, capsys):
    derived = write_tiny(tmp_path, people=())
    write(tmp_path / "task-x_bold.json", {"RepetitionTime": 2})
    write(tmp_path / "task-x_events.tsv", EVENTS)
    for session in (1, 2):
        name = f"sub-1/ses-{session}/func/sub-1_ses-{session}_task-x_space-T1w_desc-preproc_bold.nii.gz"
        write_image(derived / name, noise(session))
    write(derived / "sub-1/ses-1/anat/sub-1_ses-1_desc-preproc_T1w.nii.gz", "-")
    dry_run(capsys, tmp_path)
    write(derived / "sub-1/ses-2/anat/sub-1_ses-2_desc-preproc_T1w.nii.gz", "-")
    assert "a T1w space of their own" in dry_run(capsys, tmp_path, code=64)[1]


def test_one_millimetre_is_the_last_resolution_chosen(tmp_path, capsys):
    derived = write_tiny(tmp_path)
    write(tmp_path / "task-x_bold.json", {"RepetitionTime": 2})
    for seed, home in enumerate(HOMES):
        write_image(derived / f"{home}_{MNI}_res-1_desc-preproc_bold.nii.gz", noise(seed))
    assert not dry_run(capsys, tmp_path)[0]["image"].str.contains("res-1").any()
