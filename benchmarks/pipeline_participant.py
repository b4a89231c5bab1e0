"""One whole participant of the HCP's size, simulated: CIFTI, 1,200 rest frames, one task run, and the report."""

import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.harness import make_parser, show, time_command
from bids_decode.simulate import brain
from tests.studies import make_sphere, write, write_dtseries, write_meshes

N_VERTICES, N_CORTEX = 32492, 29706


def write_study(root, *, n_vertices, n_rest_frames):
    """Two people with 91,000 grayordinates each, in the HCP's layout."""
    kept, block = np.arange(n_vertices * N_CORTEX // N_VERTICES), np.ones((round(n_vertices ** (1 / 3)),) * 3)
    models = nib.cifti2.BrainModelAxis
    axis = models.from_surface(kept, n_vertices, "CortexLeft") + models.from_surface(kept, n_vertices, "CortexRight")
    axis += models.from_mask(block, "CerebellumLeft", np.diag([2.0, 2, 2, 1]))
    points = make_sphere(n_vertices)[0][kept]
    positions = np.vstack([points - [70, 0, 0], points, np.argwhere(block) + np.array([50, 0, 0])])
    for person in (1, 2):
        rng, maps = np.random.default_rng(person), brain.plant_maps(positions, 90, seed=3, person=person)
        for run, n_frames in {"rfMRI_REST1_LR": n_rest_frames, "tfMRI_SOCIAL_LR": 405}.items():
            folder = root / f"{person}/MNINonLinear/Results/{run}"
            values = brain.draw_spontaneous(n_frames, 90, 0.72, rng) @ maps + 10000
            values += rng.standard_normal(values.shape, np.float32)
            write_dtseries(folder / f"{run}_Atlas_MSMAll.dtseries.nii", values, axis, 0.72)
            np.savetxt(folder / "Movement_Regressors.txt", rng.normal(0, 0.02, (n_frames, 12)).cumsum(axis=0))
            write(folder / "EVs/mental.txt", "10\t23\t1\n120\t23\t1\n")
            write(folder / "EVs/rnd.txt", "60\t23\t1\n200\t23\t1\n")
    return write_meshes(root, n_vertices)


if __name__ == "__main__":
    n_vertices, n_rest_frames = (3000, 400) if make_parser(__doc__).parse_args().quick else (N_VERTICES, 1200)
    with tempfile.TemporaryDirectory() as temporary:
        study, out = Path(temporary, "hcp"), Path(temporary, "out")
        meshes = write_study(study, n_vertices=n_vertices, n_rest_frames=n_rest_frames)
        template = ("--stop-after", "template", "--n-networks", 90, "--mesh", *meshes)
        costs = {"template of two people": time_command(study, out, "group", *template)}
        shutil.rmtree(out / "work/summaries")  # as for someone outside the template's sample, whose rest is unread
        for name in ("one participant, with report", "the same call again"):
            costs[name] = time_command(study, out, "participant", "--participant-label", 1)
        show("HCP size (imports counted)", [{"call": name} | cost.row() for name, cost in costs.items()])
