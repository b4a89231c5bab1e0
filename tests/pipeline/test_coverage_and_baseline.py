"""Maps and masks where runs cover different parts of the brain, or leave no rest."""

import nibabel as nib
import numpy as np
import pytest
from nilearn.glm.first_level import compute_regressor
from studies import MNI, compute, noise, read_metrics, write, write_image, write_tiny

from bids_decode.outputs.basis import load_basis

VOXELS = ("--decoder", "linear", "--folds", "2", "--features", "voxels")
ONSETS = {"a": range(20, 320, 80), "b": range(60, 320, 80)}
PLANTED = np.zeros((2, 8, 8, 8), np.float32)
PLANTED[0, :2] = PLANTED[1, -2:] = 1


def write_study(root, *, baselines=("rest",) * 4, n_slices=lambda person, task: 8, tasks="x"):
    derived = write_tiny(root, people=())
    blocks = ([list(onsets), [20] * 4, [1] * 4] for onsets in ONSETS.values())
    responses = np.hstack([compute_regressor(np.array(own), "spm", np.arange(160) * 2.0)[0] for own in blocks])
    for person, baseline in enumerate(baselines):
        rows = sorted((t, state) for state, own in (ONSETS | {baseline: range(0, 320, 40)}).items() for t in own)
        for task in tasks:
            name, mask = f"sub-{person}/func/sub-{person}_task-{task}", np.zeros((8, 8, 8), np.uint8)
            mask[..., : n_slices(person, task)] = 1
            bold = noise([person, ord(task)], (8, 8, 8, 160)) + 10 * np.einsum("ts,sxyz->xyzt", responses, PLANTED)
            write_image(derived / f"{name}_{MNI}_desc-preproc_bold.nii.gz", bold * mask[..., None])
            write_image(derived / f"{name}_{MNI}_desc-brain_mask.nii.gz", mask)
            write(
                root / f"{name}_events.tsv",
                "onset\tduration\ttrial_type\n" + "".join(f"{t}\t20\t{s}\n" for t, s in rows),
            )
    write(root / "task-x_bold.json", {"RepetitionTime": 2})
    return root


def read_first_map(out):
    return nib.load(next(out.glob("group/*_activation.nii.gz"))).get_fdata()[..., 0]


@pytest.mark.parametrize("baselines", [("off",) * 4, ("off", "rest", "rest", "rest")])
def test_activation_is_found_where_the_events_leave_no_rest(tmp_path, baselines):
    out = compute(write_study(tmp_path / "study", baselines=baselines), tmp_path / "out", *VOXELS, "--dummy-scans", 3)
    assert np.corrcoef(read_first_map(out).ravel(), (PLANTED[0] - PLANTED.mean(axis=0) * 0.9).ravel())[0, 1] > 0.95
    assert read_metrics(out)["explanation"]["activation_baseline"] == "mean of the states"


def test_people_without_data_at_a_voxel_do_not_dilute_its_activation(tmp_path):
    study = write_study(tmp_path / "study", n_slices=lambda person, task: 3 if person < 2 else 8)
    out = compute(study, tmp_path / "out", *VOXELS)
    responding = read_first_map(out)[:2]
    assert responding[..., 3:].mean() == pytest.approx(responding[..., :3].mean(), rel=0.1)
    assert read_metrics(out)["explanation"]["activation_baseline"] == "rest"


def test_a_task_that_covers_a_slab_does_not_crop_the_others(tmp_path):
    study = write_study(tmp_path / "study", tasks="ax", n_slices=lambda person, task: 2 if task == "a" else 8)
    write(study / "task-a_bold.json", {"RepetitionTime": 2})
    out = compute(study, tmp_path / "out", *VOXELS, "--stop-after", "template")
    assert load_basis(next(out.rglob("*basis.safetensors"))).space.n_locations == 8**3
