"""A study shaped like fMRIPrep's output, with planted networks and states."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import affines
from tqdm import tqdm

from bids_decode.errors import OutputError
from bids_decode.inputs.confounds import HEAD_RADIUS, MOTION
from bids_decode.simulate import brain
from bids_decode.spaces.volume import VolumeSpace

PIPELINE = "bids_decode simulator"
BASELINE = 1000.0
LONGEST_DELAY = 0.5  # seconds by which a person's blood response may be early or late
# The box around the MNI brain, in mm.
EXTENT, CENTRE = np.array([144, 180, 144]), np.array([0, -18, 10])


@dataclass(frozen=True, kw_only=True)
class Design:
    """Amplitudes are in SDs of a network's spontaneous activity.

    tasks : each task's states; the n-th state overall drives the n-th network and, less, the next one
    variation : how far each person's networks lie from the population's, in SDs of a blob
    shared_order : everyone gets the same schedule, as in many real studies
    """

    n_participants: int = 10
    n_runs: int = 2
    n_frames: int = 200
    n_rest_frames: int = 200
    tr: float = 1.5
    shape: tuple[int, int, int] = (18, 22, 18)
    n_networks: int = 10
    tasks: dict[str, tuple[str, ...]] = field(default_factory=lambda: {"demo": ("faces", "hands", "places", "words")})
    block: float = 21.0
    gap: float = 10.0
    signal: float = 4.0
    noise: float = 1.0
    variation: float = 0.5
    shared_order: bool = False
    space: str = "MNI152NLin2009cAsym"
    seed: int = 0

    @property
    def grid(self) -> VolumeSpace:
        sizes = EXTENT / self.shape
        affine = affines.from_matvec(np.diag(sizes), CENTRE - sizes * (np.array(self.shape) - 1) / 2)
        return VolumeSpace(brain.make_mask(self.shape), affine)

    @property
    def patterns(self) -> np.ndarray:
        """(n_states, n_networks) activation, for the states of all tasks in order."""
        own = np.eye(self.n_networks)[np.arange(sum(map(len, self.tasks.values()))) % self.n_networks]
        return self.signal * (own + 0.4 * np.roll(own, 1, axis=1))

    def plant(self, participant: int | None = None) -> np.ndarray:
        """(n_networks, n_locations) true maps on `grid`, of a participant (from 1) or of the population."""
        points = affines.apply_affine(self.grid.affine, np.argwhere(self.grid.mask))
        return brain.plant_maps(points, self.n_networks, seed=self.seed, person=participant, variation=self.variation)


def simulate_study(root: Path, design: Design | None = None) -> Path:
    """Write a raw dataset with events at `root`, and its images under derivatives/fmriprep."""
    design = design or Design()
    if root.exists() and any(root.iterdir()):
        raise OutputError(f"{root} is not empty. Simulate into a new folder.")
    common = {"BIDSVersion": "1.10.0", "License": "CC0"}
    _write_json(root / "dataset_description.json", {"Name": "Simulated study: no real people"} | common)
    about = {"Name": "Simulated preprocessed data", "DatasetType": "derivative", "GeneratedBy": [{"Name": PIPELINE}]}
    _write_json(root / "derivatives/fmriprep/dataset_description.json", about | common)
    rows = []
    for participant in tqdm(range(1, design.n_participants + 1), desc="Simulating", delay=1, leave=False, disable=None):
        # Engagement scales the response to the task, so it is a trait that the images really carry.
        engagement = np.random.default_rng([design.seed, participant]).uniform(0.75, 1.25)
        label = f"sub-{participant:0{max(2, len(str(design.n_participants)))}}"
        _simulate_participant(root, design, participant, label, engagement)
        rows.append({"participant_id": label, "engagement": round(engagement, 3)})
    _write_table(root / "participants.tsv", pd.DataFrame(rows))
    return root


def _simulate_participant(root: Path, design: Design, participant: int, label: str, engagement: float) -> None:
    rng, maps = np.random.default_rng([design.seed, participant, 2]), design.plant(participant)
    delay, first_state = rng.uniform(-LONGEST_DELAY, LONGEST_DELAY), 0
    if design.n_rest_frames:
        activity = brain.draw_spontaneous(design.n_rest_frames, design.n_networks, design.tr, rng)
        _write_run(root, design, f"{label}_task-rest", activity, maps, rng)
    n_frames, tr = design.n_frames, design.tr
    for task, states in design.tasks.items():
        for run in range(1, design.n_runs + 1):
            name = f"{label}_task-{task}_run-{run}"
            schedule = np.random.default_rng([design.seed, first_state]) if design.shared_order else rng
            blocks = brain.draw_blocks(len(states), n_frames * tr, schedule, block=design.block, gap=design.gap)
            events = pd.DataFrame(blocks, columns=["onset", "duration", "trial_type"])
            events["trial_type"] = [states[index] for index in events["trial_type"]]
            _write_table(root / label / "func" / f"{name}_events.tsv", events)
            activity = brain.draw_spontaneous(n_frames, design.n_networks, tr, rng)
            activity += engagement * brain.evoke(blocks, design.patterns[first_state:], n_frames, tr, delay=delay)
            _write_run(root, design, name, activity, maps, rng)
        first_state += len(states)


def _write_run(
    root: Path, design: Design, name: str, activity: np.ndarray, maps: np.ndarray, rng: np.random.Generator
) -> None:
    n_frames, n_locations = len(activity), maps.shape[1]
    confounds = _draw_confounds(n_frames, rng)
    motion = confounds[list(MOTION)].to_numpy() * np.repeat([1, HEAD_RADIUS], 3)
    nuisance = np.column_stack([motion, np.linspace(-1, 1, n_frames)]).astype(np.float32)
    change = activity @ maps + nuisance @ rng.standard_normal((nuisance.shape[1], n_locations), np.float32)
    change += design.noise * rng.standard_normal(change.shape, np.float32)
    change[0] += 20  # the first frame has not reached steady state
    stem = root / "derivatives/fmriprep" / name.partition("_")[0] / "func" / name
    grid, space = design.grid, "" if design.space == "native" else f"_space-{design.space}"
    _write_table(Path(f"{stem}_desc-confounds_timeseries.tsv"), confounds)
    _write_json(Path(f"{stem}{space}_desc-preproc_bold.json"), {"RepetitionTime": design.tr, "SkullStripped": True})
    with Path(f"{stem}{space}_desc-preproc_bold.nii.gz").open("wb") as file:
        grid.encode(BASELINE * (1 + change / 200), [])[0].write(file)
    nib.save(nib.Nifti1Image(grid.mask.astype(np.uint8), grid.affine), f"{stem}{space}_desc-brain_mask.nii.gz")


def _draw_confounds(n_frames: int, rng: np.random.Generator) -> pd.DataFrame:
    """A head that wanders, with a jerk now and then."""
    steps = rng.normal(0, 0.02 * rng.uniform(0.5, 1.5), (n_frames, 6))
    steps[rng.random(n_frames) < 0.005] *= 12
    table = pd.DataFrame(steps.cumsum(axis=0) / np.repeat([1, HEAD_RADIUS], 3), columns=MOTION)
    table["framewise_displacement"] = [np.nan, *np.abs(steps[1:]).sum(axis=1)]
    for name in ("global_signal", "white_matter", "csf"):
        table[name] = BASELINE + rng.normal(size=n_frames)
    return table.assign(non_steady_state_outlier00=(np.arange(n_frames) == 0).astype(int))


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")


def _write_table(path: Path, table: pd.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, sep="\t", index=False, na_rep="n/a", float_format="%.8g")
