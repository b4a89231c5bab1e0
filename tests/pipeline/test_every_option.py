"""Every option changes the result or is refused. The decoders' own are followed further in test_decoder_registry.py."""

import json
import tempfile
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from studies import MNI, compute, copy, write, write_image, write_meshes, write_surface_study, write_tiny

from bids_decode.settings import list_options
from bids_decode.settings.declare import spell

SHAPE, N_FRAMES = (5, 6, 4), 40
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
EVENTS = "onset\tduration\ttrial_type\tside\n4\t8\ta\tleft\n16\t8\ta\tright\n34\t16\tb\tleft\n56\t12\ta\tright\n"

LINEAR = {"decoder": "linear", "folds": 2, "no_explanation": True}
FEW = LINEAR | {"task": "x", "session_label": "1", "participant_label": ["1", "2", "3"]}
BASES = {
    "voxels": FEW | {"features": "voxels"},
    "everyone": FEW | {"features": "voxels", "participant_label": None},
    "sessions": FEW | {"features": "voxels", "session_label": None},
    "tasks": FEW | {"features": "voxels", "task": None},
    "networks": FEW | {"participant_label": ["1", "2"], "n_networks": 3, "smoothness": 1},
    "surface": LINEAR | {"n_networks": 2, "mesh": ["L.surf.gii", "R.surf.gii"]},
}
# The call that an option is added to, and the value that it gets there.
CHANGES = {
    "participant_label": ("voxels", ["1", "2", "4"]),
    "session_label": ("voxels", "2"),
    "task": ("voxels", "y"),
    "space": ("voxels", "MNI152NLin6Asym"),
    "bids_filter_file": ("sessions", "first.json"),
    "test_filter_file": ("sessions", "first.json"),
    "derivatives": ("voxels", "other/derivatives/fmriprep"),
    "raw": ("voxels", "other"),
    "features": ("voxels", "networks"),
    "atlas": ("networks", "labels.nii.gz", {"n_networks": None, "smoothness": None}),
    "mask": ("voxels", "mask.nii.gz"),
    "template": ("networks", "maps.nii.gz", {"n_networks": None}),
    "mesh": ("surface", ["other/L.surf.gii", "other/R.surf.gii"]),
    "n_networks": ("networks", 2),
    "network_fit": ("networks", "group"),
    "sparsity": ("networks", 1),
    "smoothness": ("networks", 3, {"n_networks": 2}),
    "fit_baseline": ("networks", True, {"n_networks": 2}),
    "prune": ("networks", True),
    "template_size": ("networks", 1),
    "denoise": ("voxels", "none"),
    "dummy_scans": ("voxels", 3),
    "fd_threshold": ("voxels", 0.3),
    "max_mean_fd": ("voxels", 0.15),
    "label_column": ("voxels", "side"),
    "label_map": ("voxels", "map.json"),
    "lag": ("voxels", 2),
    "join_gap": ("voxels", 5),
    "decoder": ("voxels", "forest"),
    "variant": ("voxels", "other"),
    "causal": ("voxels", True),
    "across_tasks": ("tasks", True),
    "folds": ("voxels", 3),
    "fold": ("voxels", 1),
    "group_column": ("everyone", "family"),
    "model": ("voxels", "trained", {"folds": None}),
    "target": ("everyone", "age"),
    "no_explanation": ("voxels", None),
    "random_seed": ("everyone", 2),
    "exclude": ("everyone", "sub-5"),
    "confound_columns": ("voxels", "framewise_displacement", {"denoise": "none"}),
    "select": ("voxels", "side=left"),
    "test_select": ("voxels", "side=left"),
    "within_participant": ("sessions", True),
    "regions": ("voxels", "labels.nii.gz"),
    "searchlight": ("sessions", 4),
    "permutations": ("voxels", 0),
    "covariates": ("everyone", "weight", {"target": "age"}),
}
# Values that the linear decoder on voxels has no use for.
REFUSED = {
    "atlas": "labels.nii.gz",
    "template": "maps.nii.gz",
    "mesh": ["L.surf.gii", "R.surf.gii"],
    "n_networks": 3,
    "network_fit": "group",
    "sparsity": 1,
    "smoothness": 3,
    "fit_baseline": True,
    "prune": True,
    "recipe": "paper",
    "fine_tune": "trained",
    "cell": "gru",
    "n_layers": 2,
    "hidden_size": 7,
    "max_steps": 5,
    "search": True,
    "shuffle_time": True,
    "forest_window": 2,
    "no_attention": True,
    "stem": "3d",
    "temporal_kernel": 5,
    "clip_frames": 5,
    "trial_margin": 1,
    "voxel_size": 4,
    "max_epochs": 2,
    "batch_size": 8,
}
EXEMPT = {"skip_bids_validator", "stop_after", "dry_run", "reports_only", "figures", "nprocs", "device", "work_dir"}


def write_run(root, name, rng, *, motion):
    """Two halves of the brain with a signal each, in two spaces."""
    derived, halves = root / "derivatives/fmriprep", (np.arange(SHAPE[0]) < 2).astype(int)
    write(root / f"{name}_events.tsv", EVENTS)
    confounds = pd.DataFrame(rng.normal(0, 0.01, (N_FRAMES, 6)), columns=MOTION)
    confounds["framewise_displacement"] = np.where(np.arange(N_FRAMES) == 20, 0.5, motion)
    write(derived / f"{name}_desc-confounds_timeseries.tsv", confounds.to_csv(sep="\t", index=False))
    for space in (MNI, "space-MNI152NLin6Asym"):
        values = rng.normal(1000, 3, (*SHAPE, N_FRAMES)) + rng.normal(0, 10, (2, 1, 1, N_FRAMES))[halves]
        write_image(derived / f"{name}_{space}_desc-preproc_bold.nii.gz", values.astype(np.float32))
        write(derived / f"{name}_{space}_desc-preproc_bold.json", {"RepetitionTime": 2})


def write_inputs(folder):
    study, rng = folder / "study", np.random.default_rng(0)
    write_tiny(study, people=())
    for person in range(1, 8):
        for session, task in [(1, "x"), (2, "x"), (1, "y")][: 3 if person <= 3 else 1]:
            name = f"sub-{person}/ses-{session}/func/sub-{person}_ses-{session}_task-{task}"
            write_run(study, name, rng, motion=0.2 if person == 3 else 0.1)
    rows = "".join(f"sub-{person}\t{20 + person}\t{person <= 1}\t{person % 3}\n" for person in range(1, 8))
    write(study / "participants.tsv", "participant_id\tage\tfamily\tweight\n" + rows)

    other = copy(study, folder / "other")
    for person in range(1, 4):
        name = f"sub-{person}/ses-1/func/sub-{person}_ses-1_task-x"
        write_run(other, name, rng, motion=0.1)
        write(other / f"{name}_events.tsv", EVENTS.replace("\tb\t", "\tc\t"))

    labels = np.indices(SHAPE, np.int16)[0] + 1
    write_image(folder / "labels.nii.gz", labels)
    write_image(folder / "mask.nii.gz", (labels < 4).astype(np.int16))
    write_image(folder / "maps.nii.gz", np.stack([labels < 3, labels >= 3], axis=-1).astype(np.float32))
    write(folder / "first.json", {"bold": {"session": "1"}})
    write(folder / "map.json", {"b": "c"})
    write_surface_study(folder / "surface", "gifti", n_vertices=60, n_people=2, n_frames=60)
    write_meshes(folder, 60)
    for mesh in write_meshes(other, 60):  # with other neighbours
        image = nib.load(mesh)
        image.darrays[1].data = rng.permutation(60).astype(np.int32)[image.darrays[1].data]
        write(mesh, image.to_bytes())


def spell_out(options):
    given = {name: value for name, value in options.items() if value is not None}
    values = {name: [] if value is True else np.atleast_1d(value) for name, value in given.items()}
    return [word for name, own in values.items() for word in (spell(name), *own)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    write_inputs(folder)
    compute(folder / "study", folder / "trained", *spell_out(BASES["voxels"] | {"task": "y"}))
    return folder


@cache
def find_result(study, *options):
    """The predictions, the names of the group's files, and its permutation tests."""
    out = compute(study, Path(tempfile.mkdtemp(dir=study.parent)), *options)
    predictions = {path.name: path.read_bytes() for path in out.rglob("*_predictions.tsv")}
    tests = [json.loads(path.read_text()).get("permutation_p") for path in sorted(out.glob("group/*_metrics.json"))]
    return predictions, {path.name for path in out.glob("group/*")}, tests


@pytest.mark.parametrize("name", [option.name for option in list_options() if option.name not in EXEMPT])
def test_an_option_changes_the_result_or_is_refused(folder, name, monkeypatch, capsys):
    assert name in CHANGES or name in REFUSED, f"Add {name} to CHANGES or REFUSED."
    monkeypatch.chdir(folder)
    if name in REFUSED:
        compute("study", "refused", *spell_out(BASES["voxels"] | {name: REFUSED[name]}), code=64)
        assert name.replace("_", "-") in capsys.readouterr().err
    if name in CHANGES:
        base, value, *more = CHANGES[name]
        study, options = folder / ("surface" if base == "surface" else "study"), BASES[base] | dict(*more)
        before = find_result(study, *spell_out(options))
        assert before[0] and find_result(study, *spell_out(options | {name: value})) != before


@pytest.mark.parametrize("base", ["voxels", "networks"])
def test_the_same_options_give_the_same_result(folder, base):
    call = (folder / "study", *spell_out(BASES[base]))
    assert find_result.__wrapped__(*call) == find_result(*call)


def test_the_tables_name_no_option_that_is_gone():
    assert {*CHANGES, *REFUSED, *EXEMPT} <= {option.name for option in list_options()}
