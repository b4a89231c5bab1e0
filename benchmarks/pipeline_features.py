"""Each feature through the command line and through Python, on a small and a whole-brain simulated study."""

import tempfile
from pathlib import Path

from benchmarks.harness import make_parser, show, time_code, time_command
from bids_decode.settings.declare import spell
from bids_decode.simulate.study import Design, simulate_study

STUDIES = {
    "small": Design(n_participants=8, n_runs=1, n_frames=160, shape=(16, 19, 17), n_networks=9, seed=21),
    "large": Design(
        n_participants=12, n_runs=1, n_frames=240, n_rest_frames=300, shape=(48, 60, 48), n_networks=40, seed=22
    ),
}
QUICK = Design(n_participants=5, n_runs=1, n_frames=100, n_rest_frames=100, shape=(10, 12, 10), n_networks=5)
# What users would otherwise write for the last row: nilearn's cleaning, and the estimator of its Decoder.
PEER = """
runs = sorted(Path({study!r}).glob("derivatives/*/sub-*/func/*task-demo*preproc_bold.nii.gz"))
events = sorted(Path({study!r}).glob("sub-*/func/*events.tsv"))
mask = str(runs[0]).replace("preproc_bold", "brain_mask")
masker = NiftiMasker(mask, standardize="zscore_sample", detrend=True).fit()
X = [masker.transform(run) for run in runs]
y = np.concatenate([read_states(own, n_frames=len(X[0]), tr={tr}) for own in events]).astype(str)
model = make_pipeline(SelectKBest(k=min(1000, X[0].shape[1])), LinearSVC())
cross_val_score(model, np.vstack(X), y, groups=np.repeat(range(len(X)), len(X[0])), cv=GroupKFold(5))
"""
PEER_IMPORTS = """
from pathlib import Path
import numpy as np
from nilearn.maskers import NiftiMasker
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from bids_decode import read_states
"""


def list_calls(root):
    """By name: the output folder and the options. Those in one folder reuse the stages before them."""
    out, model = root / "out", str(root / "out/models/task-demo_desc-lstm")
    return {
        "dry run": (out, {"dry_run": True}),
        "template": (out, {"stop_after": "template"}),
        "networks and signals": (out, {"stop_after": "signals"}),
        "LSTM, explanation and reports": (out, {}),
        "reports alone": (out, {"reports_only": True}),
        "linear": (out, {"decoder": "linear"}),
        "forest": (out, {"decoder": "forest"}),
        "causal LSTM, with its signals": (out, {"causal": True, "variant": "causal"}),
        "trait": (out, {"target": "engagement"}),
        "fine-tuning": (out, {"fine_tune": model, "variant": "tuned"}),
        "applying a model, from images": (root / "applied", {"model": model}),
        "4D decoder, from images": (root / "clips", {"decoder": "attention4d", "folds": 2}),
        "voxels and linear, from images": (root / "voxels", {"features": "voxels", "decoder": "linear"}),
    }


def as_arguments(options):
    return [word for name, value in options.items() for word in (spell(name), value) if word is not True]


def measure(root, name, design):
    study, rows = simulate_study(root / "study", design), []
    calls = zip(list_calls(root / "command").items(), list_calls(root / "python").values(), strict=True)
    for (feature, (out, options)), (python_out, python_options) in calls:
        command = time_command(study, out, "group", *as_arguments(options))
        python = time_code(
            f"import bids_decode\nbids_decode.run({str(study)!r}, {str(python_out)!r}, nprocs=1, **{python_options!r})"
        )
        rows.append(
            {"feature": feature, "command s": command.wall, "Python s": python.wall, "peak MB": round(command.peak)}
        )
    peer = time_code(PEER_IMPORTS + PEER.format(study=str(study), tr=design.tr))
    rows.append(
        {
            "feature": "nilearn and a linear SVM, scores alone",
            "command s": "",
            "Python s": peer.wall,
            "peak MB": round(peer.peak),
        }
    )
    show(
        f"{name}: {design.n_participants} people, {design.grid.n_locations:,} voxels (one core, imports counted)", rows
    )


if __name__ == "__main__":
    for name, design in ({"quick": QUICK} if make_parser(__doc__).parse_args().quick else STUDIES).items():
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(temporary), name, design)
