"""Each stage and frame decoder as a whole call, on a small and a whole-brain simulated study of blocks."""

from benchmarks import pipeline_peers as peers
from benchmarks.pipeline_calls import Call, run_benchmark
from bids_decode.simulate.study import Design, simulate_study

STUDIES = {
    "small": Design(n_participants=8, n_runs=1, n_frames=160, shape=(16, 19, 17), n_networks=9, seed=21),
    "large": Design(
        n_participants=12, n_runs=1, n_frames=240, n_rest_frames=300, shape=(48, 60, 48), n_networks=40, seed=22
    ),
}
QUICK = Design(n_participants=5, n_runs=1, n_frames=100, n_rest_frames=100, shape=(10, 12, 10), n_networks=5)


def list_calls(study, root):
    model = str(root / "out/models/task-demo_desc-lstm")
    return {
        "dry run": Call("out", {"dry_run": True}),
        "template": Call("out", {"stop_after": "template"}),
        "networks and signals": Call("out", {"stop_after": "signals"}),
        "default decoders, explanation and reports": Call("out"),
        "reports alone": Call("out", {"reports_only": True}),
        "linear": Call("out", {"decoder": "linear"}),
        "forest": Call("out", {"decoder": "forest"}),
        "causal decoder, with its signals": Call("out", {"causal": True, "variant": "causal"}),
        "trait": Call("out", {"target": "engagement"}),
        "fine-tuning": Call("out", {"fine_tune": model, "variant": "tuned"}),
        "applying a model, from images": Call("applied", {"model": model}),
        "4D decoder, from images": Call("clips", {"decoder": "attention4d", "folds": 2}),
        "voxels and linear, from images": Call(
            "voxels", {"features": "voxels", "decoder": "linear"}, peers.decode_frames
        ),
    }


if __name__ == "__main__":
    run_benchmark(__doc__, STUDIES, QUICK, simulate_study, list_calls)
