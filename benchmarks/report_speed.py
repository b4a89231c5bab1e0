"""CPU seconds and size of the first and later participant pages, and of the group page."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.harness import make_parser

N_STATES, N_PARCELS, BLOCK, GAP, TR = 8, 12, 8, 3, 2
N_PAGES = 10


def simulate(root: Path, n_people: int) -> None:
    """Parcel tables in which each state raises one parcel, more strongly in some people than in others."""
    derived, rng = root / "derivatives/parcels", np.random.default_rng(0)
    people, strengths = [f"sub-{number:04}" for number in range(n_people)], rng.uniform(1, 4, n_people)
    parcels = [f"parcel{number}" for number in range(N_PARCELS)]
    tables = {root / "participants.tsv": pd.DataFrame({"participant_id": people, "engagement": strengths})}
    centres = pd.DataFrame(rng.integers(-50, 50, (N_PARCELS, 3)), columns=list("xyz"))
    tables[derived / "seg-simulated_dseg.tsv"] = centres.assign(name=parcels)
    for person, strength in zip(people, strengths, strict=True):
        order, name = rng.permutation(N_STATES), f"{person}/func/{person}_task-simulated"
        labels = np.concatenate([[-1] * GAP + [state] * BLOCK for state in order])
        values = rng.normal(size=(len(labels), N_PARCELS)) + strength * (labels[:, None] == np.arange(N_PARCELS))
        onsets, states = TR * (GAP + (GAP + BLOCK) * np.arange(N_STATES)), [f"state{state}" for state in order]
        events = pd.DataFrame({"onset": onsets, "duration": TR * BLOCK, "trial_type": states})
        tables[root / f"{name}_events.tsv"] = events
        signals = derived / f"{name}_space-MNI152NLin6Asym_seg-simulated_timeseries.tsv"
        tables[signals] = pd.DataFrame(values.round(3), columns=parcels)
    for path, table in tables.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, sep="\t", index=False)
    descriptions = {
        root / "dataset_description.json": {"Name": "Simulated parcel tables", "BIDSVersion": "1.10.0"},
        derived / "dataset_description.json": {"DatasetType": "derivative", "GeneratedBy": [{"Name": "parcels"}]},
        root / "task-simulated_bold.json": {"RepetitionTime": TR},
    }
    for path, content in descriptions.items():
        path.write_text(json.dumps(content))


def measure(root: Path, summary: Path) -> tuple[float, float]:
    """CPU seconds and megabytes. The first page pays for the imports."""
    start = time.process_time()
    from bids_decode.report.pages import render_page

    html = render_page(root, summary.relative_to(root), figures=None).html
    return time.process_time() - start, len(html.encode()) / 1e6


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="finished outputs (default: 1,000 simulated people)")
    arguments = parser.parse_args()
    if arguments.folder:
        time_pages(arguments.folder)
        return
    with tempfile.TemporaryDirectory() as temporary:
        study, root = Path(temporary, "study"), Path(temporary, "results")
        simulate(study, 10 if arguments.quick else 1000)
        command = [sys.executable, "-m", "bids_decode", study, root, "group", "--decoder", "linear", "--lag", "0"]
        subprocess.run([*command, "--nprocs", "1"], check=True)
        time_pages(root)


def time_pages(root: Path) -> None:
    people = [measure(root, path) for path in sorted(root.glob("sub-*/*_summary.json"))[:N_PAGES]]
    print("first participant: {:.2f} CPU s, {:.2f} MB".format(*people[0]))
    if people[1:]:
        print(f"later participants: median {median(seconds for seconds, _ in people[1:]):.2f} CPU s")
    print("group: {:.1f} CPU s, {:.1f} MB".format(*measure(root, root / "group/summary.json")))


if __name__ == "__main__":
    main()
