"""Simulated, semi-simulated and real volumes, and the scores that the 4D decoder's benchmarks share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal
from scipy.spatial import KDTree, distance

from benchmarks import sequence_data
from bids_decode.decoders.attention.clips import list_blocks
from bids_decode.decoders.attention.model import AttentionModel
from bids_decode.decoders.base import Model
from bids_decode.samples import UNSCORED, Samples
from bids_decode.signals.activation import convolve_haemodynamics, sample_response
from bids_decode.simulate import brain

REST = 0
N_NETWORKS = 20
# Each task drives three networks, two of them shared with other tasks. Six networks serve no task.
SEVEN_TASKS = [(2 * task, 2 * task + 1, (2 * task + 2) % 14) for task in range(7)]
# Four new states, each made of networks that two of the seven tasks drive.
RELATED_TASKS = [(0, 1, 7), (2, 3, 9), (4, 5, 11), (6, 12, 13)]
# Chosen so that the single-frame linear model scores about 0.75, before any network was trained.
EFFECT = 2.2
# The recipe was tuned on people 0 to 23; scores come from people numbered from here on.
TEST_PEOPLE = 1000
LAG = 6.0  # seconds
WAVE_EFFECT, WAVE_SECONDS = 3.0, 14.0
WAVELENGTH, WAVE_RADIUS = 6.0, 4.5  # voxels


@dataclass(frozen=True)
class Study:
    """`planted` is (n_tasks, nx, ny, nz): the voxels that each task drives in the population."""

    runs: list[Samples]
    mask: np.ndarray
    planted: np.ndarray

    def prepared(self, recipe: str = "default") -> list[Samples]:
        """The runs as this recipe's clip cache holds them."""
        return self.runs if recipe == "paper" else standardise(self.runs, self.mask)


def simulate_training_and_test(n_people: int, *, quick: bool, **options: Any) -> tuple[Study, Study]:
    """`n_people` to train on, and ten others to test on."""
    if quick:
        options |= {"grid": (10, 12, 10), "n_runs": 1}
    n_training, n_test = (2, 1) if quick else (n_people, 10)
    return simulate(n_training, **options), simulate(n_test, first_person=TEST_PEOPLE, **options)


def simulate(
    n_people: int,
    *,
    grid: Sequence[int] = (19, 23, 19),
    tasks: Sequence[Sequence[int]] = SEVEN_TASKS,
    n_runs: int = 2,
    tr: float = 0.72,
    effect: float = EFFECT,
    first_person: int = 0,
    one_schedule: bool = False,
) -> Study:
    """Intensities near 1, with one block of each task in a run. Networks lie differently in each person.

    Every network fluctuates by itself with an SD of 1 and responds with `effect`; voxel noise has an SD of 1.
    One unit is 0.5% of the intensity.
    """
    mask = brain.make_mask(grid)
    coordinates = np.argwhere(mask)
    patterns = np.zeros((len(tasks), N_NETWORKS))
    np.put_along_axis(patterns, np.array(tasks), 1, axis=1)
    anatomy = 0.8 + 0.4 * brain.plant_maps(coordinates, 8, seed=1).max(axis=0)
    seconds = 30 * len(tasks) + 30
    n_frames, runs = round(seconds / tr), []
    for person in range(first_person, first_person + n_people):
        rng = np.random.default_rng(person)
        maps = brain.plant_maps(coordinates, N_NETWORKS, seed=0, person=person)
        own = effect * patterns * rng.uniform(0.7, 1.3, patterns.shape)
        for _ in range(n_runs):
            events = brain.draw_blocks(len(tasks), seconds, np.random.default_rng(0) if one_schedule else rng)
            activity = brain.evoke(events, own, n_frames, tr, delay=rng.uniform(-0.5, 0.5))
            activity += brain.draw_spontaneous(n_frames, N_NETWORKS, tr, rng)
            change = activity @ maps + rng.standard_normal((n_frames, len(coordinates)), np.float32)
            labels, times = np.full(n_frames, REST), (np.arange(n_frames) - round(LAG / tr)) * tr
            for onset, duration, task in events:
                labels[(onset <= times) & (times < onset + duration)] = task + 1
            values = _fill(mask, anatomy * (1 + 0.005 * change))
            runs.append(Samples(values, labels, np.ones(n_frames, bool), tr, f"{person:04}"))
    population = patterns @ brain.plant_maps(coordinates, N_NETWORKS, seed=0)
    return Study(runs, mask, _fill(mask, population) > 0.5)


def simulate_waves(n_people: int, *, grid: Sequence[int] = (16, 19, 16), first_person: int = 0) -> Study:
    """Four states: rings of activity spread from, or close in on, one of two places. Units are as in `simulate`.

    Each block starts at a random phase, so no mean and no single volume tells the two directions apart.
    """
    mask, tr, n_frames, runs = brain.make_mask(grid), 2.0, 200, []
    coordinates, times, response = np.argwhere(mask), np.arange(n_frames) * tr, sample_response(tr)
    centres = np.array(grid) * [[0.5, 0.28, 0.5], [0.5, 0.72, 0.5]]
    for person in range(first_person, first_person + n_people):
        rng = np.random.default_rng(person)
        maps = brain.plant_maps(coordinates, N_NETWORKS, seed=0, person=person)
        radii = distance.cdist(centres + rng.normal(0, 0.5, centres.shape), coordinates)
        for _ in range(2):
            neural, labels = np.zeros((n_frames, len(coordinates))), np.full(n_frames, REST)
            for onset, duration, state in brain.draw_blocks(4, n_frames * tr, rng, block=30):
                during, radius = (onset <= times) & (times < onset + duration), radii[state // 2]
                cycles = times[during, None] / WAVE_SECONDS - (-1) ** state * radius / WAVELENGTH + rng.random()
                neural[during] = (radius < WAVE_RADIUS) * np.cos(np.pi * cycles) ** 2
                labels[(onset <= times - LAG) & (times - LAG < onset + duration)] = state + 1
            change = WAVE_EFFECT * convolve_haemodynamics(neural, response / response.sum())
            change += brain.draw_spontaneous(n_frames, N_NETWORKS, tr, rng) @ maps + rng.normal(size=neural.shape)
            runs.append(Samples(_fill(mask, 1 + 0.005 * change), labels, np.ones(n_frames, bool), tr, f"{person:04}"))
    return Study(runs, mask, _fill(mask, distance.cdist(centres, coordinates).repeat(2, axis=0) < WAVE_RADIUS) > 0)


def write_study(study: Study, root: Path) -> Path:
    """As a BIDS dataset of 8 mm voxels with a derivative, for the command."""
    import nibabel

    derivative, affine = root / "derivatives/simulated", np.diag([8.0, 8, 8, 1])
    for index, run in enumerate(study.runs):
        stem = Path(f"sub-{run.unit}/func/sub-{run.unit}_task-sim_run-{index + 1}")
        for folder in (root, derivative):
            (folder / stem.parent).mkdir(parents=True, exist_ok=True)
        shift = round(LAG / run.tr)
        rows = [
            f"{(block.start - shift) * run.tr:.2f}\t{(block.stop - block.start) * run.tr:.2f}\tstate{state}\n"
            for block, state in list_blocks(run)
            if state != REST
        ]
        (root / f"{stem}_events.tsv").write_text("onset\tduration\ttrial_type\n" + "".join(rows))
        stem = derivative / f"{stem}_space-MNI152NLin2009cAsym"
        image = nibabel.Nifti1Image(1000 * np.moveaxis(run.values[:], 0, -1).astype(np.float32), affine)
        image.header["pixdim"][4] = run.tr
        image.to_filename(f"{stem}_desc-preproc_bold.nii")
        nibabel.Nifti1Image(study.mask.astype(np.uint8), affine).to_filename(f"{stem}_desc-brain_mask.nii")
        Path(f"{stem}_desc-preproc_bold.json").write_text(json.dumps({"RepetitionTime": run.tr}))
    for folder, kind in ((root, "raw"), (derivative, "derivative")):
        about = {"Name": "Simulated", "BIDSVersion": "1.10.0", "DatasetType": kind}
        (folder / "dataset_description.json").write_text(json.dumps(about))
    return root


def standardise(runs: Sequence[Samples], mask: np.ndarray) -> list[Samples]:
    """Each voxel detrended and z-scored, as the default recipe's clip cache holds it."""
    cleaned = []
    for run in runs:
        values = signal.detrend(run.values[:][:, mask].astype(np.float32), axis=0)
        cleaned.append(replace(run, values=_fill(mask, values / values.std(axis=0))))
    return cleaned


def as_signals(runs: Sequence[Samples], mask: np.ndarray) -> list[Samples]:
    return [replace(run, values=run.values[:][:, mask].astype(np.float32)) for run in runs]


def as_volumes(runs: Sequence[Samples], mask: np.ndarray) -> list[Samples]:
    return [replace(run, values=_fill(mask, run.values[:])) for run in runs]


def _fill(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    volumes = np.zeros((len(values), *mask.shape), np.float16)
    volumes[:, mask] = values
    return volumes


def read_haxby(folder: Path) -> tuple[list[Samples], np.ndarray]:
    """Cleaned voxel signals of the twelve runs, and the cropped mask that they fill."""
    import nibabel  # the simulated studies need no imaging library

    mask = nibabel.load(next(folder.glob("derivatives/*/sub-1/func/*bold.nii.gz"))).get_fdata().std(-1) > 0
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(mask))
    return sequence_data.clean(sequence_data.read_haxby(folder)), mask[box]


def read_hcp(folder: Path) -> tuple[list[Samples], list[Samples], np.ndarray, dict[str, np.ndarray]]:
    """Cleaned parcel signals of the LR and RL runs, parcel centres in mm, and the scores of each person."""
    centres = np.loadtxt(next(folder.glob("derivatives/*/*_dseg.tsv")), skiprows=1, usecols=(2, 3, 4))
    table = np.genfromtxt(folder / "participants.tsv", delimiter="\t", names=True)
    left, right = (sequence_data.clean(sequence_data.read_hcp(folder, way)) for way in ("LR", "RL"))
    return left, right, centres, {name: table[name] for name in table.dtype.names[1:]}


def paint(runs: Sequence[Samples], centres: np.ndarray, *, voxel_size: float = 10.0) -> list[Samples]:
    """Volumes in which each voxel within 15 mm of a parcel's centre holds the nearest parcel's signal."""
    axes = [np.arange(low - 5, high + 10, voxel_size) for low, high in zip(centres.min(0), centres.max(0), strict=True)]
    distances, nearest = KDTree(centres).query(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))
    mask = distances <= 15
    return [replace(run, values=_fill(mask, run.values[:][:, nearest[mask]])) for run in runs]


def score_frames(model: Model, runs: Sequence[Samples]) -> dict[str, float]:
    truth = np.concatenate([run.labels for run in runs])
    right = np.concatenate(model.predict(runs)).argmax(axis=1) == truth
    recalls = [right[truth == state].mean() for state in np.unique(truth[truth != UNSCORED])]
    return {"per frame": right[truth != UNSCORED].mean(), "balanced": np.mean(recalls)}


def score_parts(model: Model, runs: Sequence[Samples]) -> dict[str, float]:
    """`score_frames`, and for a model that can do without its network, the balanced accuracy then."""
    plain = model.without_network()
    return score_frames(model, runs) | ({"without network": score_frames(plain, runs)["balanced"]} if plain else {})


def score_blocks(model: AttentionModel, runs: Sequence[Samples]) -> dict[str, float]:
    right = [scores.argmax() == run.labels[block.start] for run in runs for block, scores in model.vote(run)]
    return {"per block": np.mean(right)}
