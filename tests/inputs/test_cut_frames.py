"""Files that hold fewer frames than were acquired, or whose clock is given elsewhere. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from studies import EVENTS, MNI, dry_run, noise, write, write_image, write_tiny

BOLD = f"{MNI}_desc-preproc_bold"


def write_tables(root, pipeline, ending, n_rows, sidecar):
    derived = root / "derivatives" / pipeline
    write(root / "dataset_description.json", {"Name": "simulated"})
    write(root / "task-x_events.tsv", EVENTS)
    write(derived / "dataset_description.json", {"GeneratedBy": [{"Name": pipeline}]})
    for person, n in enumerate(n_rows, start=1):
        stem = f"sub-{person}/func/sub-{person}_task-x_{ending}_timeseries"
        write(derived / f"{stem}.tsv", pd.DataFrame(noise(person, (n, 3)), columns=list("abc")).to_csv(index=False))
        write(derived / f"{stem}.json", sidecar)
    return derived


def write_xcpd(root, n_rows, *, name="XCP-D", log=None):
    derived = write_tables(root, name, "seg-A_stat-mean", n_rows, {"RepetitionTime": 2})
    for home in derived.glob("sub-*") if log else ():
        write(home / "log/20240101/xcp_d.toml", f"[workflow]\n{log}\n")
    return derived


def write_raw(root, people, n_frames):
    for person in people:
        write_image(root / f"sub-{person}/func/sub-{person}_task-x_bold.nii.gz", noise(0, (2, 2, 2, n_frames)))


def count(capsys, study, *options):
    return dry_run(capsys, study, *options)[0][["start", "frames", "usable"]].to_numpy().tolist()


@pytest.mark.parametrize("name", ["XCP-D", "copied"])
def test_xcpds_log_counts_without_a_list_of_outliers(tmp_path, capsys, name):
    write_xcpd(tmp_path, [36, 36], name=name, log="dummy_scans = 4\nfd_thresh = 0.0")
    assert count(capsys, tmp_path) == [[0, 40, 36]] * 2


@pytest.mark.parametrize("log", [None, 'dummy_scans = "auto"'])
def test_xcpds_cuts_that_differ_by_run_are_read_from_the_raw_images(tmp_path, capsys, log):
    write_xcpd(tmp_path, [36, 38], log=log)
    write_raw(tmp_path, "12", 40)
    assert count(capsys, tmp_path) == [[0, 40, 36], [0, 40, 38]]


def test_censored_frames_are_not_taken_for_first_frames(tmp_path, capsys):
    write_xcpd(tmp_path / "a", [36, 36], log="dummy_scans = 0\nfd_thresh = 0.3")
    assert "_outliers.tsv" in dry_run(capsys, tmp_path / "a", code=65)[1]
    write_xcpd(tmp_path / "b", [40, 40])
    write_raw(tmp_path / "b", "12", 70)
    assert "nothing says which" in dry_run(capsys, tmp_path / "b", code=65)[1]


def test_an_image_shorter_than_its_raw_image_is_retimed_or_refused(tmp_path, capsys):
    derived = write_tiny(tmp_path)
    write_raw(tmp_path, ["01", "02"], 45)
    assert "--dummy-scans 5" in dry_run(capsys, tmp_path, code=65)[1]
    dry_run(capsys, tmp_path, "--dummy-scans", "3", code=65)
    assert count(capsys, tmp_path, "--dummy-scans", "5") == [[0, 45, 40]] * 2
    assert count(capsys, tmp_path, "--dummy-scans", "0") == [[0, 40, 40]] * 2
    for sidecar in derived.rglob("*_bold.json"):
        write(sidecar, {"RepetitionTime": 2, "StartTime": 11})
    assert count(capsys, tmp_path) == [[11, 40, 40]] * 2


def test_an_image_longer_than_its_raw_image_is_refused_but_a_placeholder_is_no_fault(tmp_path, capsys):
    write_tiny(tmp_path)
    write_raw(tmp_path, ["01"], 20)
    assert "has only 20" in dry_run(capsys, tmp_path, code=65)[1]
    write(tmp_path / "sub-01/func/sub-01_task-x_bold.nii.gz", b"")
    assert count(capsys, tmp_path) == [[0, 40, 40]] * 2


def test_confounds_may_be_cut_like_their_image(tmp_path):
    from bids_decode.inputs.confounds import read_confounds

    path = write(tmp_path / "c.tsv", "framewise_displacement\tcsf\n" + "".join(f"{i}\t0\n" for i in (1, 2, 3)))
    found = read_confounds(path, "none", n_frames=5, stored=np.arange(5) >= 2)
    assert found.displacement[2:].tolist() == [1, 2, 3] and len(found.regressors) == 5


@pytest.mark.parametrize("source", ["giga_connectome", "fmriprep"])
def test_tables_start_when_their_source_does(tmp_path, capsys, source):
    about = {"SamplingFrequency": 0.5, "NumberOfVolumesDiscardedByNonsteadyStatesDetector": 2}
    derived = write_tables(tmp_path, "giga_connectome", "seg-A_desc-denoiseSimple", [38, 38], about)
    write(tmp_path / "derivatives/fmriprep/dataset_description.json", {"GeneratedBy": [{"Name": "fMRIPrep"}]})
    for person in "12":
        name = f"sub-{person}/func/sub-{person}_task-x_acq-seq_{BOLD}.json"
        write(tmp_path / "derivatives" / source / name, {"RepetitionTime": 2, "StartTime": 0.97})
    assert count(capsys, derived) == [[0.97, 40, 38]] * 2
    write(tmp_path / "derivatives/other/dataset_description.json", {"GeneratedBy": [{"Name": "fMRIPrep"}]})
    write(tmp_path / "derivatives/other" / name, {"RepetitionTime": 2})
    assert "possible sources differ" in dry_run(capsys, derived, code=65)[1]


def test_volume_timing_is_used_if_it_is_even_and_refused_for_what_it_is_if_not(tmp_path, capsys):
    derived = write_tiny(tmp_path)
    for sidecar in derived.rglob("*_bold.json"):
        write(sidecar, {"VolumeTiming": (3 + 2.5 * np.arange(40)).tolist()})
    assert dry_run(capsys, tmp_path)[0][["tr", "start"]].to_numpy().tolist() == [[2.5, 3]] * 2
    # A TR that was added by hand does not make clustered volumes even.
    write(sidecar, {"RepetitionTime": 2})
    write(tmp_path / "task-x_bold.json", {"VolumeTiming": np.cumsum([1.5, 1.5, 1.5, 7] * 10).tolist()})
    messages = dry_run(capsys, tmp_path, code=65)[1]
    assert "from 1.5 to 7 s apart" in messages and "Add it" not in messages
