"""Images are held against the mask and against one another."""

import re

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from studies import EVENTS, QUICK, compute, write, write_image, write_tiny

from bids_decode import SequenceDecoder, load_model
from bids_decode.errors import DataError

SHAPE, AFFINE = (26, 30, 24), np.diag([5.0, 5, 5, 1])
OFFSETS = np.indices(SHAPE).T - (np.array(SHAPE) - 1) / 2
BRAIN = (((OFFSETS / [9, 11, 8]) ** 2).sum(axis=-1) < 1).T
HEAD = BRAIN * (1000 + 1500 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1.3))
MISFITS = {
    "shifted by 10 mm|shift of 10 mm": lambda head: np.roll(head, 2, axis=1),
    "shift of 20 mm": lambda head: np.roll(head, 4, axis=0),
    "rotated by 1[456] degrees": lambda head: ndimage.rotate(head, 15, reshape=False, order=1),
    "mirrored": lambda head: head[::-1],
}


def draw_run(seed, head=HEAD):
    return (head[..., None] * np.random.default_rng(seed).normal(1, 0.01, (*SHAPE, 40))).astype(np.float32)


def write_study(root, second, affine=AFFINE):
    derived = write_tiny(root, people=())
    write(root / "task-x_bold.json", {"RepetitionTime": 2})
    for run, (bold, own) in enumerate([(draw_run(0), AFFINE), (second, affine)], 1):
        name = f"sub-1/func/sub-1_task-x_run-{run}"
        write_image(derived / f"{name}_space-T1w_desc-preproc_bold.nii.gz", bold, own)
        write(root / f"{name}_events.tsv", EVENTS)
    return root


def extract(study, out, code=0):
    return compute(study, out, *QUICK, "--features", "voxels", "--stop-after", "signals", code=code)


def move(affine, mm):
    return nib.affines.from_matvec(np.eye(3), [mm, 0, 0]) @ affine


@pytest.mark.parametrize("message", MISFITS)
def test_a_run_that_lies_elsewhere_is_refused(tmp_path, capsys, message):
    extract(write_study(tmp_path / "study", draw_run(1, MISFITS[message](HEAD))), tmp_path / "out", code=65)
    assert re.search(f"run-2.*({message})", " ".join(capsys.readouterr().err.split()))


SOUND = {
    "missing slices": lambda run: (run * (np.arange(24) < 13)[:, None], AFFINE),
    "a slab": lambda run: (run[:, :, 9:14], AFFINE @ nib.affines.from_matvec(np.eye(3), [0, 0, 9])),
    "zero mean": lambda run: (run - run.mean(axis=-1, keepdims=True), AFFINE),
    "flipped axis": lambda run: (run[::-1], AFFINE @ nib.affines.from_matvec(np.diag([-1, 1, 1]), [25, 0, 0])),
    "coarser grid": lambda run: (run[::2], AFFINE @ np.diag([2, 1, 1, 1])),
    "a small movement": lambda run: (run, move(AFFINE, 3)),
}


@pytest.mark.parametrize("case", SOUND)
def test_sound_runs_pass(tmp_path, case):
    out = extract(write_study(tmp_path / "study", *SOUND[case](draw_run(1))), tmp_path / "out")
    assert len(list(out.glob("work/frames/*.npy"))) == 2


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aligned")
    atlas = write_image(folder / "atlas.nii.gz", (1 + np.indices(SHAPE)[0] // 7).astype(np.uint8), AFFINE)
    out = compute(write_study(folder / "study", draw_run(1)), folder / "out", *QUICK, "--causal", "--atlas", atlas)
    return load_model(next(out.glob("models/*")))


def test_a_model_refuses_an_image_whose_header_is_off(model):
    with pytest.raises(DataError, match="shift of 40 mm"):
        model.predict(nib.Nifti1Image(draw_run(2), move(AFFINE, 40)), tr=2)


def test_the_command_refuses_to_apply_a_model_to_a_run_that_is_off(tmp_path, capsys):
    out = compute(write_study(tmp_path / "study", draw_run(1)), tmp_path / "out", *QUICK, "--features", "voxels")
    other = write_study(tmp_path / "other", draw_run(2), move(AFFINE, 40))
    compute(other, tmp_path / "applied", "--model", next(out.glob("models/*")), code=65)
    assert "shift of 40 mm" in " ".join(capsys.readouterr().err.split())


def test_a_stream_refuses_a_volume_that_is_off_and_goes_on(model):
    stream, run = model.stream(tr=2), draw_run(2)
    with pytest.raises(DataError, match="shift of 40 mm"):
        stream.step(nib.Nifti1Image(run[..., 0], move(AFFINE, 40)))
    stream.step(nib.Nifti1Image(run[..., 0], AFFINE))
    for message, misfit in MISFITS.items():
        with pytest.raises(DataError, match=message):
            stream.step(nib.Nifti1Image(misfit(run[..., 1]), AFFINE))
    assert stream.step(nib.Nifti1Image(run[..., 1], AFFINE)).sum() == pytest.approx(1)


def test_an_estimator_refuses_runs_that_are_not_aligned():
    runs = [nib.Nifti1Image(draw_run(0, head), AFFINE) for head in (HEAD, HEAD[::-1])]
    with pytest.raises(DataError, match=r"Image 2 is not aligned with Image 1.*mirrored"):
        SequenceDecoder("linear", tr=2).fit(runs, [["a", "b"] * 20] * 2)
