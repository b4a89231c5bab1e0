"""How the command's time and memory grow with people, frames and cores, on simulated studies."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import make_parser, show, time_code, time_command, time_help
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
    whole = {n: time_command(many, root / f"{n} cores", "group", nprocs=n).wall for n in (1, 2)}
    python = time_code(f"import bids_decode\nbids_decode.run({str(many)!r}, {str(root / 'python')!r}, nprocs=2)").wall
    calls = {"command, one core": whole[1], "command, two cores": whole[2], "bids_decode.run, two cores": python}
    show(
        f"Everything for {10 * n_few} people",
        [{"call": name, "wall s": wall, "speed-up": whole[1] / wall} for name, wall in calls.items()],
    )

    job = (few, root / f"{n_few} people out", "participant", "--participant-label", "01", "--stop-after", "signals")
    starts = {"--help": time_help(), f"start of one participant of {n_few}": time_command(*job).wall}
    add_linked_people(few, 100 * n_few - n_few)
    starts[f"start of one participant of {100 * n_few}"] = time_command(*job).wall
    show("Starting", [{"call": name, "wall s": wall} for name, wall in starts.items()])


if __name__ == "__main__":
    quick = make_parser(__doc__).parse_args().quick
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(temporary), 2 if quick else 10)
