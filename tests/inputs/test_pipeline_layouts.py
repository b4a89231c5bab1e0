"""The folders, names and sidecars of C-PAC, HALFpipe, XCP-D and the HCP, around simulated data."""

import numpy as np
import pytest
from studies import EVENTS, dry_run, make_axis, noise, write, write_dtseries, write_image, write_tiny


def write_raw(root):
    write(root / "dataset_description.json", {"Name": "simulated"})
    write(root / "task-x_bold.json", {"RepetitionTime": 2})
    for person in "12":
        write(root / f"sub-{person}/func/sub-{person}_task-x_events.tsv", EVENTS)


def as_text(values, header=()):
    return "".join("\t".join(map(str, row)) + "\n" for row in filter(len, [header, *values]))


@pytest.mark.parametrize("session", ["", "ses-1"])
def test_cpac_gives_its_denoised_image(tmp_path, capsys, session):
    write(tmp_path / "task-x_bold.json", {"RepetitionTime": 2})
    for person in "12":
        name, space = f"sub-{person}_ses-1_task-x", "space-MNI152NLin6ASym"
        events = f"{name}_events.tsv" if session else f"sub-{person}_task-x_events.tsv"
        write(tmp_path / f"sub-{person}" / session / "func" / events, EVENTS)
        folder = tmp_path / f"derivatives/cpac/output/pipeline_default/sub-{person}/ses-1/func"
        for ending in (
            "desc-preproc",
            f"{space}_desc-head",
            f"{space}_reg-A_desc-preproc",
            f"{space}_reg-B_desc-preproc",
        ):
            write_image(folder / f"{name}_{ending}_bold.nii.gz", noise(int(person)))
            about = {"CpacConfig": {"functional_preproc": {"truncation": {"start_tr": 3}}}}
            write(folder / f"{name}_{ending}_bold.json", about)
    table, messages = dry_run(capsys, tmp_path)
    assert table["image"].str.endswith("reg-A_desc-preproc_bold.nii.gz").all() and "left out" not in messages
    assert table[["frames", "usable"]].to_numpy().tolist() == [[43, 40]] * 2
    assert dry_run(capsys, tmp_path, "--space", "MNI152NLin6ASym:reg-B")[0]["image"].str.contains("reg-B").all()


def test_halfpipe_gives_images_and_tables_without_a_header(tmp_path, capsys):
    write_raw(tmp_path)
    for person in "12":
        folder, name = tmp_path / f"derivatives/halfpipe/sub-{person}/func", f"sub-{person}_task-x"
        write_image(folder / f"{name}_setting-preproc_bold.nii.gz", noise(int(person)))
        write(folder / f"task-x/{name}_feature-c_atlas-A_timeseries.tsv", as_text(noise(int(person), (40, 3))))
        for stem in (f"{name}_setting-preproc_bold", f"task-x/{name}_feature-c_atlas-A_timeseries"):
            write(folder / f"{stem}.json", {"RepetitionTime": 2, "SamplingFrequency": 2, "DummyScans": 2})
    for options, ending in {(): "_bold.nii.gz", ("--atlas", "A"): "_timeseries.tsv"}.items():
        table, messages = dry_run(capsys, tmp_path, *options)
        assert table["image"].str.endswith(ending).all() and "MNI152NLin2009cAsym" in messages
        assert table[["tr", "frames", "usable"]].to_numpy().tolist() == [[2, 42, 40]] * 2


def test_each_of_xcpds_hashes_has_its_own_outliers(tmp_path, capsys):
    write_raw(tmp_path)
    for person in "12":
        for hash, n_censored in {"aa": 2, "bb": 5}.items():
            stem = f"derivatives/xcp_d/sub-{person}/func/sub-{person}_hash-{hash}_task-x"
            values, header = noise(int(person), (40 - n_censored, 2)), [f"{name}_hash-{hash}" for name in "pq"]
            write(tmp_path / f"{stem}_space-fsLR_seg-A_stat-mean_timeseries.tsv", as_text(values, header))
            flags = (np.arange(40)[:, None] < n_censored) * 1
            write(tmp_path / f"{stem}_outliers.tsv", as_text(flags, [f"framewise_displacement_hash-{hash}"]))
    assert dry_run(capsys, tmp_path)[0]["usable"].tolist() == [38, 38]
    assert dry_run(capsys, tmp_path, "--space", "fsLR:hash-bb")[0]["usable"].tolist() == [35, 35]


def test_people_with_events_and_no_derivatives_are_listed(tmp_path, capsys):
    write_tiny(tmp_path, runs=("task-x_run-1", "task-x_run-2"))
    for name in ("sub-01/func/sub-01_task-x", "sub-02/func/sub-02_task-x_run-3", "sub-03/func/sub-03_task-x_run-1"):
        write(tmp_path / f"{name}_events.tsv", EVENTS)
    (tmp_path / "sub-04/anat").mkdir(parents=True)
    messages = dry_run(capsys, tmp_path)[1]
    assert all(f"{name} is left out" in messages for name in ("sub-02_task-x_run-3", "sub-03_task-x_run-1", "sub-04"))
    assert messages.count("is left out") == 3


def write_hcp(root, homes, run, ending, evs):
    axis = make_axis(30)
    for seed, home in enumerate(homes):
        folder = root / home / "MNINonLinear/Results" / run
        write_dtseries(folder / f"{run}{ending}.dtseries.nii", noise(seed, (40, len(axis))), axis, tr=1)
        for name, rows in evs.items():
            write(folder / f"EVs/{name}.txt", rows)


@pytest.mark.parametrize("ending", ["_Atlas", "_Atlas_MSMAll_hp0_clean_rclean_tclean"])
def test_the_lifespan_studies_and_their_tasks(tmp_path, capsys, ending):
    evs = {"go": "0 10 1\n", "miss": "15 10 1\n", "Sync": "8\n"}
    write_hcp(tmp_path, ["HCD01_V1_MR", "HCD01_V2_MR", "HCD02_V1_MR"], "tfMRI_CARIT_PA", ending, evs)
    table, _ = dry_run(capsys, tmp_path)
    assert table.index.str[:16].tolist() == ["sub-HCD01_ses-V1", "sub-HCD01_ses-V2", "sub-HCD02_ses-V1"]
    assert set(table["frames_per_state"]) == {"go: 10, miss: 10, rest: 20"}


def test_hcp_folders_without_a_readable_run_say_so(tmp_path, capsys):
    write_hcp(tmp_path, ["1", "2"], "tfMRI_WM", "_Atlas", {})
    assert "tfMRI_WM_LR" in dry_run(capsys, tmp_path, code=66)[1]
    assert "above the participants' own" in dry_run(capsys, tmp_path / "1", code=66)[1]


def test_the_motor_cue_is_not_rest(tmp_path, capsys):
    evs = dict.fromkeys(["lh", "rh", "t"], "") | {"cue": "0 3 1\n15 3 1\n", "lf": "3 12 1\n", "rf": "18 12 1\n"}
    write_hcp(tmp_path, ["1", "2"], "tfMRI_MOTOR_LR", "_Atlas_MSMAll", evs)
    assert dry_run(capsys, tmp_path)[0]["frames_per_state"].str.endswith("lf: 12, rest: 10, rf: 12").all()


def test_cues_have_no_label_even_where_they_have_no_file(tmp_path):
    from bids_decode.inputs.hcp import read_events

    events = read_events([write(tmp_path / "cue.txt", "1 3 1\n"), write(tmp_path / "fear.txt", "32 18 1\n")])
    assert [(e.onset, e.duration, e.label) for e in events] == [(1, 3, None), (32, 18, "fear"), (29, 3, None)]


XCPD, HALFPIPE = "seg-A_stat-mean_timeseries.tsv", "setting-a_bold.nii.gz"
BANDS = [{"Name": "A"}, {"Name": "B_1", "Bandpass": {"bottom_frequency": 0.01, "top_frequency": 9999}}]
CPAC = {"CpacConfig": {"nuisance_corrections": {"2-nuisance_regression": {"Regressors": BANDS}}}}
BAND = {"High-pass cutoff (Hz)": 0.01, "Low-pass cutoff (Hz)": 0.08}


@pytest.mark.parametrize(
    ("ending", "sidecar", "band"),
    [
        (XCPD, {"SoftwareFilters": {"Bandpass filter": BAND}}, (0.01, 0.08)),
        (XCPD, {"SoftwareFilters": {"Low-pass filter": {"cutoff (Hz)": 0.1}}}, (None, 0.1)),
        (XCPD, {"SoftwareFilters": "n/a"}, (None, None)),
        ("seg-A_desc-denoiseSimple_timeseries.tsv", {"ConfoundRegressors": ["csf", "cosine00"]}, (1 / 128, None)),
        (HALFPIPE, {"Setting": {"BandpassFilter": {"HighPassWidth": 125.0, "LowPassWidth": None}}}, (0.008, None)),
        (HALFPIPE, {"Setting": {"BandpassFilter": {"Low": 0.01, "High": 0.1}}}, (0.01, 0.1)),
        ("reg-B1_desc-preproc_bold.nii.gz", CPAC, (0.01, None)),
        ("reg-A_desc-preproc_bold.nii.gz", CPAC, (None, None)),
    ],
)
def test_each_pipelines_filter_is_read(tmp_path, ending, sidecar, band):
    from bids_decode.inputs.datasets import Datasets
    from bids_decode.inputs.pairing import Index
    from bids_decode.inputs.timing import read_passband

    write(tmp_path / f"sub-1/func/sub-1_task-x_{ending}", "-")
    write(tmp_path / f"sub-1/func/sub-1_task-x_{ending.partition('.')[0]}.json", sidecar)
    (run,) = Index(Datasets(tmp_path, None)).list_runs("1")
    assert read_passband(run) == band
