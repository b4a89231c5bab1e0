"""Signals of 90 maps from a simulated 2 mm run, beside inflating the file and beside nilearn."""

import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import affines

from benchmarks.harness import make_parser, show, time_code, time_command
from bids_decode.simulate import brain
from bids_decode.spaces.nifti import write_volumes
from bids_decode.spaces.volume import VolumeSpace

SHAPE, BRAIN = (97, 115, 97), (74, 92, 74)
STEM = "sub-1_task-x_space-MNI152NLin2009cAsym"
IMPORTS = "bids_decode.pipeline.levels, nilearn.signal"
N_ROUNDS = 5
RUNS = [(300, True, "float32"), (300, False, "float32"), (300, False, "int16"), (1200, True, "float32")]


def write_study(root, *, n_frames, stripped, dtype):
    """One run with 233,000 brain voxels, its events, its mask, and maps to weight it with."""
    mask = np.pad(
        brain.make_mask(BRAIN), [((n - m) // 2, n - m - (n - m) // 2) for n, m in zip(SHAPE, BRAIN, strict=True)]
    )
    space, rng = VolumeSpace(mask, affines.from_matvec(2.0 * np.eye(3), [-96, -132, -78])), np.random.default_rng(0)
    folder = root / "sub-1/func"
    folder.mkdir(parents=True)
    level, spread = np.float32(np.where(mask, 1000, 0 if stripped else 40)), np.float32(10 * (mask | (not stripped)))
    volumes = (level + spread * rng.standard_normal(SHAPE, np.float32) for _ in range(n_frames))
    bold = folder / f"{STEM}_desc-preproc_bold.nii.gz"
    with bold.open("wb") as file:
        write_volumes(file, volumes, (*SHAPE, n_frames), space.affine)
    if dtype != "float32":  # nibabel chooses a slope, as fMRIPrep has it do
        nib.Nifti1Image(nib.load(bold).get_fdata(dtype="f4"), space.affine, dtype=dtype).to_filename(bold)
    space.to_image(np.ones(space.n_locations)).to_filename(folder / f"{STEM}_desc-brain_mask.nii.gz")
    with (root / "maps.nii.gz").open("wb") as file:
        space.encode(brain.plant_maps(np.argwhere(mask), 90, seed=0), [])[0].write(file)
    (root / "task-x_bold.json").write_text('{"RepetitionTime": 1}')
    blocks = "".join(f"{onset}\t{length}\t{state}\n" for onset, length, state in brain.draw_blocks(4, n_frames, rng))
    (root / "task-x_events.tsv").write_text("onset\tduration\ttrial_type\n" + blocks)
    return bold, folder / f"{STEM}_desc-brain_mask.nii.gz"


def compare(folder, n_frames, stripped, dtype):
    study, out = folder / "study", folder / "out"
    bold, mask = map(str, write_study(study, n_frames=n_frames, stripped=stripped, dtype=dtype))
    command = (study, out, "group", "--atlas", study / "maps.nii.gz", "--stop-after")
    time_command(*command, "template")
    basis = str(next(out.glob("tpl-*/func/*.safetensors")))

    def extract(*options):
        shutil.rmtree(out / "sub-1", ignore_errors=True)
        return time_command(*command, "signals", *options, imported=IMPORTS)

    ways = {
        "inflating alone": lambda: time_code(
            f"with igzip.open({bold!r}) as f:\n    while f.read(1 << 22): pass", "from isal import igzip"
        ),
        "command line": extract,
        "command line, --no-explanation": lambda: extract("--no-explanation"),
        "Python, dense maps": lambda: time_code(
            f"read_signals({bold!r}, basis.chain('', causal=False, weights=maps), tr=1)",
            f"import {IMPORTS}, pathlib\nfrom bids_decode.api.frames import read_signals\n"
            f"from bids_decode.outputs.basis import load_basis\nbasis = load_basis(pathlib.Path({basis!r}))\n"
            "maps = basis.maps().toarray()",
        ),
    }
    # The ways take turns, so that a change in the machine's speed reaches all of them.
    rounds = [{how: measure() for how, measure in ways.items()} for _ in range(N_ROUNDS)]
    costs = {how: sorted((own[how] for own in rounds), key=lambda cost: cost.cpu)[N_ROUNDS // 2] for how in ways}
    if n_frames <= 300:
        masking = f"NiftiMasker({mask!r}, standardize=None).fit_transform({bold!r})"
        costs["nilearn NiftiMasker, once"] = time_code(masking, "from nilearn.maskers import NiftiMasker")
    floor = costs["inflating alone"].cpu
    show(
        f"{n_frames} frames of {dtype}, {'skull-stripped' if stripped else 'with a noisy background'} "
        f"(median of {N_ROUNDS}, imports not counted)",
        [
            {"how": how, "CPU s": cost.cpu, "times the floor": cost.cpu / floor, "MB beyond imports": round(cost.added)}
            for how, cost in costs.items()
        ],
    )


if __name__ == "__main__":
    for run in [(60, True, "int16")] if make_parser(__doc__).parse_args().quick else RUNS:
        with tempfile.TemporaryDirectory() as temporary:
            compare(Path(temporary), *run)
