"""Whole calls with and without the GPU, on all CPUs: wall seconds and scores on a simulated whole-brain study."""

import json
import os
import tempfile
from pathlib import Path

from benchmarks.harness import make_parser, show_row, time_command
from benchmarks.pipeline_features import QUICK, STUDIES
from bids_decode.simulate.study import simulate_study

# Each call reuses the stages of those before it.
CALLS = {
    "networks and signals": ("--stop-after", "signals"),
    "lstm": ("--decoder", "lstm"),
    "attention4d": ("--decoder", "attention4d", "--folds", 2),
}


def main():
    quick = make_parser(__doc__).parse_args().quick
    with tempfile.TemporaryDirectory() as temporary:
        study = simulate_study(Path(temporary, "study"), QUICK if quick else STUDIES["large"])
        for name, options in CALLS.items():
            for device in ("cpu", "cuda"):
                out = Path(temporary, device)
                cost = time_command(study, out, "group", *options, "--device", device, nprocs=os.cpu_count())
                figures = {"wall s": cost.wall}
                for path in out.glob(f"group/*desc-{name}_metrics.json"):
                    figures["balanced accuracy"] = json.loads(path.read_text())["balanced_accuracy"]
                show_row(f"{name}, {device}", figures)


if __name__ == "__main__":
    main()
