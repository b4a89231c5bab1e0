"""How the command's time and memory grow with people, frames and cores, on simulated studies."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import make_parser, show, time_command, time_help
from benchmarks.pipeline_features import QUICK, STUDIES
from bids_decode.simulate.study import Design, simulate_study

DESIGN = Design(n_runs=1, n_frames=150, n_rest_frames=150, shape=(20, 24, 20), n_networks=12, seed=7)


def add_linked_people(study, n_people):
    """Links to the first person's files, which cost as much to find as real ones."""
    for home in (study, study / "derivatives/fmriprep"):
        for number in range(n_people):
            folder = home / f"sub-x{number}/func"
            folder.mkdir(parents=True)
            for path in home.glob("sub-01/func/*"):
                (folder / path.name.replace("sub-01", f"sub-x{number}")).symlink_to(path)


def compare_cores(study, *options):
    with tempfile.TemporaryDirectory() as out:
        one, two = (time_command(study, Path(out, str(n)), "group", *options, nprocs=n).wall for n in (1, 2))
    return {"study": study.name, "one core": one, "two cores": two, "gain": one / two}


def measure(root, n_few):
    designs = {
        f"{n_few} people": replace(DESIGN, n_participants=n_few),
        f"{10 * n_few} people": replace(DESIGN, n_participants=10 * n_few),
        f"{n_few} people, ten times the frames": replace(
            DESIGN, n_participants=n_few, n_frames=1500, n_rest_frames=1500
        ),
    }
    studies, rows = {name: simulate_study(root / name, design) for name, design in designs.items()}, []
    for name, study in studies.items():
        call = (study, root / f"{name} out", "group")
        for stage, options in {
            "images to signals": ("--stop-after", "signals"),
            "decoder and reports": (),
            "up to date": (),
        }.items():
            rows.append({"study": name, "stage": stage} | time_command(*call, *options).row())
    show("One core", rows)

    few, many, _ = studies.values()
    whole_brain = simulate_study(root / "whole brain", STUDIES["large"] if n_few >= 10 else QUICK)
    rows = [compare_cores(study) for study in (many, whole_brain)]
    if data := os.environ.get("BIDS_DECODE_DATA"):
        (root / "lr.json").write_text('{"bold": {"direction": "LR"}}')
        rows.append(compare_cores(Path(data, "hcp-wm"), "--bids-filter-file", root / "lr.json"))
    show("Everything, in wall seconds", rows)

    job = (few, root / f"{n_few} people out", "participant", "--participant-label", "01", "--stop-after", "signals")
    starts = {"--help": time_help(), f"start of one participant of {n_few}": time_command(*job).wall}
    add_linked_people(few, 100 * n_few - n_few)
    starts[f"start of one participant of {100 * n_few}"] = time_command(*job).wall
    show("Starting", [{"call": name, "wall s": wall} for name, wall in starts.items()])


if __name__ == "__main__":
    quick = make_parser(__doc__).parse_args().quick
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(temporary), 2 if quick else 10)
