"""Small studies for the tests, written with nibabel and plain text so that they owe nothing to the code."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull

from bids_decode.cli import main
from bids_decode.simulate import brain

MNI = "space-MNI152NLin2009cAsym"
EVENTS = "onset\tduration\ttrial_type\n4\t16\ta\n30\t16\tb\n52\t16\ta\n"
QUICK = ("--decoder", "linear", "--folds", "2", "--no-explanation")


def decode(study, out, *options, level="group", code=0):
    """Run the command in this process, on one CPU, and check its exit code."""
    assert main([str(study), str(out), level, "--nprocs", "1", *map(str, options)]) == code
    return Path(out)


def compute(study, out, *options, level="group", code=0):
    """As `decode`, without drawing the pages, which have tests of their own."""
    with mock.patch("bids_decode.pipeline.levels.write_reports"):
        return decode(study, out, *options, level=level, code=code)


def dry_run(capsys, study, *options, code=0):
    """The table of runs by name, and the messages."""
    capsys.readouterr()
    with tempfile.TemporaryDirectory() as folder:
        assert not decode(study, Path(folder) / "out", "--dry-run", *options, code=code).exists()
    printed = capsys.readouterr()
    return read_tsv(io.StringIO(printed.out)).set_index("run") if printed.out else None, printed.err


def validate(out):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    done = subprocess.run(
        [validator, out, "--ignoreWarnings"],
        capture_output=True,
        text=True,
        env=os.environ | {"DENO_NO_UPDATE_CHECK": "1"},
    )
    assert done.returncode == 0, done.stdout + done.stderr


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, data, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(data, np.diag([3.0, 3, 3, 1]) if affine is None else affine), path)
    return path


def noise(seed, shape=(5, 6, 4, 40)):
    return np.random.default_rng(seed).normal(1000, 10, shape).astype(np.float32)


def write_tiny(root, people=("01", "02"), runs=("task-x",), events=EVENTS):
    """Noise at TR 2 s, with events. Returns the preprocessed folder."""
    derived = root / "derivatives/fmriprep"
    write(root / "dataset_description.json", {"Name": "simulated", "BIDSVersion": "1.10.0"})
    write(derived / "dataset_description.json", {"DatasetType": "derivative", "GeneratedBy": [{"Name": "fMRIPrep"}]})
    for i, person in enumerate(people):
        for j, run in enumerate(runs):
            name = f"sub-{person}/func/sub-{person}_{run}"
            write_image(derived / f"{name}_{MNI}_desc-preproc_bold.nii.gz", noise([i, j]))
            write(derived / f"{name}_{MNI}_desc-preproc_bold.json", {"RepetitionTime": 2})
            if events:
                write(root / f"{name}_events.tsv", events)
    return derived


def make_sphere(n_vertices):
    """Evenly spread points and their triangles."""
    height, angle = np.linspace(-1, 1, n_vertices + 2)[1:-1], np.arange(n_vertices) * np.pi * (3 - 5**0.5)
    points = np.column_stack([np.cos(angle) * np.sqrt(1 - height**2), np.sin(angle) * np.sqrt(1 - height**2), height])
    return (30 * points).astype(np.float32), ConvexHull(points).simplices.astype(np.int32)


def write_meshes(folder, n_vertices):
    points, faces = make_sphere(n_vertices)
    for hemi, shift in {"L": -35, "R": 35}.items():
        arrays = [nib.gifti.GiftiDataArray(points + np.float32([shift, 0, 0]), "pointset")]
        write(
            folder / f"{hemi}.surf.gii",
            nib.GiftiImage(darrays=[*arrays, nib.gifti.GiftiDataArray(faces, "triangle")]).to_bytes(),
        )
    return folder / "L.surf.gii", folder / "R.surf.gii"


def make_axis(n_vertices, *, subcortex=True):
    """Two cortices without their first ten vertices, as if a medial wall, and a block of voxels."""
    axis = nib.cifti2.BrainModelAxis
    left, right = (
        axis.from_surface(np.arange(10, n_vertices), n_vertices, name) for name in ("CortexLeft", "CortexRight")
    )
    block = axis.from_mask(np.ones((3, 3, 3)), "ThalamusLeft", np.diag([2.0, 2, 2, 1]))
    return left + right + block if subcortex else left + right


def write_dtseries(path, values, axis, tr=2.0):
    image = nib.Cifti2Image(values, (nib.cifti2.SeriesAxis(0, tr, len(values)), axis))
    return write(path, image.to_bytes())


def write_gifti_pair(stem, ending, values):
    halves = dict(zip("LR", np.split(values, 2, axis=1), strict=True))
    images = {h: nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row) for row in own]) for h, own in halves.items()}
    return [write(Path(f"{stem}_hemi-{hemi}_{ending}"), image.to_bytes()) for hemi, image in images.items()]


def write_surface_study(root, format, *, n_vertices=200, n_people=3, n_frames=150):
    """Four planted networks on two spheres; the states a and b drive the first two. Returns the true maps."""
    points = make_sphere(n_vertices)[0]
    axis = make_axis(n_vertices)
    kept = points[10:] if format == "cifti" else points
    positions = np.vstack([kept - [35, 0, 0], kept + np.array([35, 0, 0])])
    derived = write_tiny(root, people=())
    truth = {}
    for person in range(1, n_people + 1):
        rng, maps = np.random.default_rng(person), brain.plant_maps(positions, 4, seed=0, person=person, variation=0.2)
        truth[person] = maps = np.pad(maps, ((0, 0), (0, 27 * (format == "cifti"))))
        for task in ("rest", "x"):
            name = f"sub-{person}/func/sub-{person}_task-{task}"
            activity = brain.draw_spontaneous(n_frames, 4, 2.0, rng)
            if task == "x":
                blocks = brain.draw_blocks(2, 2.0 * n_frames, rng)
                activity += brain.evoke(blocks, 4 * np.eye(2, 4), n_frames, 2.0)
                rows = "".join(f"{onset}\t{duration}\t{'ab'[state]}\n" for onset, duration, state in blocks)
                write(root / f"{name}_events.tsv", "onset\tduration\ttrial_type\n" + rows)
            values = (100 + activity @ maps + rng.normal(0, 0.5, (n_frames, maps.shape[1]))).astype(np.float32)
            if format == "cifti":
                write_dtseries(derived / f"{name}_space-fsLR_den-91k_bold.dtseries.nii", values, axis)
            else:
                write_gifti_pair(derived / name, "space-fsaverage5_bold.func.gii", values)
            write(root / f"task-{task}_bold.json", {"RepetitionTime": 2})
    return truth


def copy(folder, to):
    return Path(shutil.copytree(folder, to, symlinks=True))


def read_tsv(path):
    return pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["n/a"])


def read_metrics(out, pattern="*"):
    """Of the frame decoder, unless the pattern names the trials."""
    (path,) = (p for p in out.glob(f"group/{pattern}_metrics.json") if "trials" in pattern or "-trials" not in p.name)
    return json.loads(path.read_text())


def read_predictions(out, *, trials=False):
    paths = [path for path in sorted(out.rglob("*_predictions.tsv")) if ("desc-trials" in path.name) == trials]
    return pd.concat({path.name: read_tsv(path) for path in paths})


def snapshot(out, read=Path.read_bytes):
    """Every file but the logs."""
    files = (path for path in sorted(out.rglob("*")) if path.is_file())
    return {str(path.relative_to(out)): read(path) for path in files if path.relative_to(out).parts[0] != "logs"}
