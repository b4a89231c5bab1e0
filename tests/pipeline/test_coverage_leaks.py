"""Without brain signal, coverage that follows the task or the trait must tell nothing."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from studies import MNI, compute, read_metrics, read_tsv, snapshot, write, write_image, write_tiny

from bids_decode import SequenceDecoder, load_model

SHAPE, N_FRAMES = (6, 6, 6), 40
QUICK = ("--folds", "2", "--no-explanation", "--lag", "0")
LINEAR = ("--decoder", "linear", *QUICK)
ACROSS = (*LINEAR, "--across-tasks")
STUDY = {"task-a": "a", "task-b": "b"}


def draw_run(*seed):
    """Noise that all voxels share in part, as they do in a head."""
    rng = np.random.default_rng(seed)
    return (1000 + rng.normal(0, 5, (*SHAPE, N_FRAMES)) + rng.normal(0, 5, N_FRAMES)).astype(np.float32)


def write_study(root, shown_by, *, runs=STUDY, n_people=4, n_slices=lambda person, run: 4 if run else 6):
    derived = write_tiny(root, people=())
    write(root / "participants.tsv", "participant_id\tage\n" + "".join(f"sub-{i}\t{i}\n" for i in range(n_people)))
    for person in range(n_people):
        for index, (run, state) in enumerate(runs.items()):
            name, n = f"sub-{person}/func/sub-{person}_{run}", n_slices(person, index)
            bold, mask = draw_run(person, index), np.ones(SHAPE, np.uint8)
            write(root / f"{name}_events.tsv", f"onset\tduration\ttrial_type\n0\t80\t{state}\n")
            write(root / f"{run.partition('_')[0]}_bold.json", {"RepetitionTime": 2})
            if shown_by == "mask":
                mask[..., n:] = 0
                bold[:, :, n:] = np.random.default_rng([person, 9]).normal(1000, 5, bold[:, :, n:].shape)
            elif shown_by == "view":
                bold = bold[:, :, :n]
            else:
                bold[:, :, n:] *= {"dim": 0.01, "nan": np.nan, "table": np.nan}.get(shown_by, 0)
            if shown_by == "table":
                table = pd.DataFrame(bold[0].reshape(-1, N_FRAMES).T).add_prefix("parcel")
                text = table.to_csv(sep="\t", index=False, na_rep="n/a")
                write(derived / f"{name}_{MNI}_seg-toy_stat-mean_timeseries.tsv", text)
                continue
            write_image(derived / f"{name}_{MNI}_desc-preproc_bold.nii.gz", bold)
            if shown_by in ("mask", "generous"):
                write_image(derived / f"{name}_{MNI}_desc-brain_mask.nii.gz", mask)
    return root


def list_live_features(out):
    """For each run, which of the decoder's inputs carry anything."""
    tables = [read_tsv(path).fillna(0).to_numpy() for path in sorted(out.glob("sub-*/func/*_timeseries.tsv"))]
    clips = [np.load(path).reshape(N_FRAMES, -1) for path in sorted(out.glob("work/frames/*.npy"))]
    return np.array([values.any(axis=0) for values in tables + clips])


def assert_share_read(out, share):
    live = list_live_features(out)
    assert (live == live[0]).all()
    assert live.mean() == pytest.approx(share)


@pytest.mark.parametrize("shown_by", ["mask", "zeros", "nan", "dim", "generous", "view", "table"])
def test_tasks_are_read_where_all_of_them_have_data(tmp_path, shown_by):
    features = () if shown_by == "table" else ("--features", "voxels")
    study = write_study(tmp_path / "study", shown_by, n_people=2)
    assert_share_read(compute(study, tmp_path / "out", *ACROSS, *features, "--stop-after", "signals"), 4 / 6)


def test_a_forest_cannot_tell_tasks_by_coverage_even_within_a_mask(tmp_path):
    mask = write_image(tmp_path / "mask.nii.gz", np.ones(SHAPE, np.uint8))
    options = ("--decoder", "forest", "--across-tasks", "--features", "voxels", "--mask", mask)
    out = compute(write_study(tmp_path / "study", "zeros"), tmp_path / "out", *QUICK, *options)
    assert read_metrics(out)["accuracy"] < 0.62


@pytest.mark.parametrize(
    ("runs", "options"),
    [
        ({"task-x_run-1": "a", "task-x_run-2": "b"}, ("--features", "voxels", *LINEAR)),
        (STUDY, ("--decoder", "attention4d", "--across-tasks", "--voxel-size", "3", *QUICK)),
    ],
)
def test_states_that_fill_whole_runs_and_clips_are_narrowed_too(tmp_path, runs, options):
    study = write_study(
        tmp_path / "study", "zeros", runs=runs, n_slices=lambda person, run: 4 if person + run == 1 else 6
    )
    assert_share_read(compute(study, tmp_path / "out", *options, "--stop-after", "signals"), 4 / 6)


@pytest.mark.parametrize("features", ["networks", "atlas"])
def test_a_traits_signals_owe_nothing_to_what_only_some_people_cover(tmp_path, features):
    maps = np.random.default_rng(0).random((*SHAPE, 3), np.float32) ** 4
    option = "--template" if features == "networks" else "--atlas"
    options = ("--target", "age", option, write_image(tmp_path / "maps.nii.gz", maps), "--stop-after", "signals")
    options += ("--mask", write_image(tmp_path / "mask.nii.gz", np.ones(SHAPE, np.uint8)))
    signals = []
    for name, n_slices in {"all": lambda *_: 4, "some": lambda person, run: 4 if person > 2 else 6}.items():
        runs = {"task-a": "a", "task-rest": "a"}
        study = write_study(tmp_path / name, "zeros", runs=runs, n_people=5, n_slices=n_slices)
        out = compute(study, tmp_path / f"{name}-out", *options)
        signals.append([read_tsv(path) for path in sorted(out.glob("sub-*/func/*_timeseries.tsv"))])
    np.testing.assert_allclose(*signals, atol=1e-3)


def test_jobs_in_a_used_folder_equal_group_and_a_stray_person_is_named(tmp_path, capsys):
    study = write_study(tmp_path / "study", "zeros", n_slices=lambda person, run: 2 if (person, run) == (3, 1) else 6)
    options = ("--features", "voxels", "--stop-after", "signals", "--template-size", "3")
    jobs = compute(study, tmp_path / "jobs", *LINEAR[:2], *options)
    assert list_live_features(jobs)[0].all()
    for person in range(4):
        compute(
            study, jobs, *LINEAR[:2], "--across-tasks", *options, "--participant-label", person, level="participant"
        )
    capsys.readouterr()
    group = compute(study, tmp_path / "group", *LINEAR[:2], "--across-tasks", *options)
    assert "sub-3_task-b covers the fewest" in " ".join(capsys.readouterr().err.split())
    assert_share_read(jobs, 2 / 6)
    assert all(snapshot(jobs / f"sub-{i}") == snapshot(group / f"sub-{i}") for i in range(4))


def test_a_model_keeps_its_locations_on_a_study_that_covers_more(tmp_path):
    out = compute(write_study(tmp_path / "study", "zeros"), tmp_path / "out", *ACROSS, "--features", "voxels")
    whole = write_study(tmp_path / "whole", "zeros", n_slices=lambda *_: 6)
    model = next(out.glob("models/*"))
    assert_share_read(compute(whole, tmp_path / "applied", "--model", model, "--stop-after", "signals"), 4 / 6)


def test_an_applied_model_reads_a_new_studys_tasks_where_all_have_data(tmp_path):
    whole = write_study(tmp_path / "whole", "zeros", n_slices=lambda *_: 6)
    model = next(compute(whole, tmp_path / "out", *ACROSS, "--features", "voxels").glob("models/*"))
    assert_share_read(compute(write_study(tmp_path / "study", "zeros"), tmp_path / "applied", "--model", model), 4 / 6)


def test_in_python_a_model_ignores_what_it_was_not_trained_on(tmp_path):
    atlas = write_image(tmp_path / "atlas.nii.gz", (1 + np.indices(SHAPE)[0] // 2).astype(np.uint8))
    out = compute(write_study(tmp_path / "study", "zeros"), tmp_path / "out", *ACROSS, "--causal", "--atlas", atlas)
    model, affine = load_model(next(out.glob("models/*"))), nib.load(atlas).affine
    whole = nib.Nifti1Image(draw_run(99), affine)
    expected = model.predict_proba(nib.Nifti1Image(draw_run(99) * (np.arange(6) < 4)[:, None], affine), tr=2)
    np.testing.assert_allclose(model.predict_proba(whole, tr=2), expected, atol=1e-3)
    stream = model.stream(tr=2)
    np.testing.assert_allclose([stream.step(volume) for volume in nib.four_to_three(whole)], expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Only the")
def test_an_estimator_cannot_tell_runs_by_coverage():
    runs = [nib.Nifti1Image(draw_run(i) * (np.arange(6) < 6 - 2 * (i % 2))[:, None], np.eye(4)) for i in range(10)]
    states = [["ab"[i % 2]] * N_FRAMES for i in range(10)]
    assert SequenceDecoder("forest", tr=2).fit(runs[:6], states[:6]).score(runs[6:], states[6:]) < 0.62
