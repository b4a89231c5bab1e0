"""The default frame decoder through the command, beside its controls, on each real study in BIDS_DECODE_DATA."""

import json
import os
import tempfile
from pathlib import Path

from benchmarks.harness import make_parser, show_row, time_command

VOXELS = ("--features", "voxels")
CALLS = [
    ("haxby", "--lag", "0", *VOXELS),
    ("haxby", "--lag", "0"),
    ("decnef-objects", *VOXELS),
    ("decnef-objects",),
    ("forrest-objects", *VOXELS),
    ("forrest-objects",),
    ("pyhrf-localizer", *VOXELS),
    ("pyhrf-localizer",),
    ("pain-heat",),
    ("qtab-movie",),
    ("giga-stopsignal",),
    ("hcp-tasks-5roi",),
    ("hcp-wm",),
]


def main():
    quick = make_parser(__doc__).parse_args().quick
    if not (data := os.environ.get("BIDS_DECODE_DATA")):
        print("BIDS_DECODE_DATA is not set, so there is nothing to measure.")
        return
    print("Real: balanced accuracy over frames")
    for study, *options in CALLS[: 1 if quick else None]:
        with tempfile.TemporaryDirectory() as output:
            time_command(Path(data) / study, output, "group", "--permutations", 0, *options)
            for path in sorted(Path(output).glob("group/*desc-lstm_metrics.json")):
                found = json.loads(path.read_text())
                controls = {name: found["balanced_controls"][name] for name in ("linear", "without_network")}
                figures = {"chance": found["balanced_chance"], **controls, "default": found["balanced_accuracy"]}
                show_row(
                    f"{study} {found['task'][:16]}, {found['features']}", figures | {"accuracy": found["accuracy"]}
                )


if __name__ == "__main__":
    main()
