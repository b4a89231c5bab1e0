"""Each kind of analysis from images to report, beside the usual recipe, on simulated event-related studies.

nilearn's searchlight would take hours here, so `where_searchlight` times it on a sample of spheres.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import pipeline_peers as peers
from benchmarks.pipeline_calls import Call, run_benchmark
from bids_decode.simulate.study import Design, simulate_study

EVENTS = Design(n_participants=10, n_runs=2, n_frames=120, n_rest_frames=120, block=2, gap=4, n_networks=20)
STUDIES = {
    "small": replace(EVENTS, shape=(16, 19, 17), seed=31),
    "large": replace(EVENTS, shape=(48, 60, 48), seed=32),
}
QUICK = replace(EVENTS, n_frames=80, n_rest_frames=80, shape=(10, 12, 10))
CUTS = {"atlas": 5, "regions": 2}  # boxes along each axis


def simulate(root, design):
    """With two atlases of boxes, a rating and a modality for each trial, and a group for each person."""
    study, grid = simulate_study(root, design), design.grid
    for name, n_cuts in CUTS.items():
        boxes = np.argwhere(grid.mask) * n_cuts // design.shape
        labels = np.unique(boxes, axis=0, return_inverse=True)[1].ravel() + 1
        grid.to_image(labels).to_filename(study / f"{name}.nii.gz")
    rng = np.random.default_rng(design.seed)
    for path in peers.list_events(study):
        events = pd.read_table(path)
        events["rating"] = (events["trial_type"] == "faces") + rng.normal(size=len(events))
        events["modality"] = rng.permutation(np.resize(["seen", "heard"], len(events)))
        events.to_csv(path, sep="\t", index=False)
    people = pd.read_table(study / "participants.tsv")
    people["group"] = np.resize(["patient", "control"], len(people))
    people.to_csv(study / "participants.tsv", sep="\t", index=False)
    return study


def list_calls(study, root):
    """Only the row that names them has permutations, as few as the peer can afford."""
    untested = {"permutations": 0}
    atlas = untested | {"atlas": str(study / "atlas.nii.gz")}
    trials = atlas | {"decoder": "trials"}
    within = untested | {"decoder": "trials", "within_participant": True}
    crossed = {"select": ["modality=seen"], "test_select": ["modality=heard"]}
    calls = {
        "trials": (trials, peers.decode_trials),
        "trials, 100 permutations": (trials | {"permutations": 100}, peers.permute_trials),
        "cross-decoding": (trials | crossed, peers.cross_decode),
        "ratings": (atlas | {"target": "rating"}, peers.predict_ratings),
        "groups": (atlas | {"target": "group", "task": ["rest"]}, peers.classify_groups),
        "within participants": (within, peers.decode_within),
        "regions": (within | {"regions": [str(study / "regions.nii.gz")]}, peers.decode_regions),
        "searchlight": (within | {"searchlight": 10}, None),
        "rest only": ({"task": ["rest"], "n_networks": EVENTS.n_networks}, peers.connect_networks),
    }
    return {name: Call(name, options, peer) for name, (options, peer) in calls.items()}


if __name__ == "__main__":
    run_benchmark(__doc__, STUDIES, QUICK, simulate, list_calls)
