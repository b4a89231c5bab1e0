"""The command with --within-participant, against the usual recipe, on patterns that are each person's own.

The responses are simulated, and planted in real noise. It also times the searchlight of a real study.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.harness import isolated, make_parser, show, timed
from benchmarks.trials_data import HCP_TR, draw_schedule, find_data, plant
from benchmarks.trials_peer import score_usual
from bids_decode.cli import main as command

N_CONDITIONS, N_RUNS = 4, 4
EFFECT = 0.06  # in SDs of the noise: neither at chance nor near the ceiling
# By name: the seconds between onsets, and those that a trial lasts.
DESIGNS = {"fast events": (4, 1.0), "slow events": (10, 1.0), "blocks": (20, 12.0)}
TRIALS = ("--decoder", "trials")
WITHIN = (*TRIALS, "--within-participant")


def plant_people(seed, n_people, spacing, duration, effect):
    """Each person is a study of their own, with their own patterns, response and four runs of noise."""
    rng, people = np.random.default_rng(seed), []
    for person in range(n_people):
        jitter = 0.5 if duration < spacing / 2 else 0.1
        schedules = [draw_schedule(rng, N_CONDITIONS, spacing, (duration,), jitter=jitter) for _ in range(N_RUNS)]
        noise = slice(40 + 2 * person, 42 + 2 * person)
        people.append(plant(rng, schedules, N_CONDITIONS, effect=effect, common=0.3, runs_each=N_RUNS, people=noise))
    return people


def write_study(root, people):
    """As tables of parcels. Trials that the usual recipe cannot score have no label, so both score the same ones."""
    derived = root / "derivatives/parcels"
    derived.mkdir(parents=True)
    (root / "dataset_description.json").write_text(json.dumps({"Name": "simulated", "BIDSVersion": "1.10.0"}))
    (derived / "dataset_description.json").write_text(json.dumps({"DatasetType": "derivative"}))
    for person, study in enumerate(people, 1):
        for folder in (root, derived):
            (folder / f"sub-{person:02}/func").mkdir(parents=True)
        for number, run in enumerate(study.runs, 1):
            name = f"sub-{person:02}/func/sub-{person:02}_task-x_run-{number}"
            labels = [f"c{label}" if label >= 0 else "n/a" for label in run.labels]
            events = pd.DataFrame({"onset": run.onsets, "duration": run.durations, "trial_type": labels})
            events.to_csv(root / f"{name}_events.tsv", sep="\t", index=False)
            table = pd.DataFrame(run.values).add_prefix("parcel")
            table.to_csv(derived / f"{name}_seg-planted_timeseries.tsv", sep="\t", index=False)
            (derived / f"{name}_seg-planted_timeseries.json").write_text(json.dumps({"RepetitionTime": HCP_TR}))
    return root


def decode(study, out, *options):
    """The group's metrics. The pages have a benchmark of their own."""
    with mock.patch("bids_decode.pipeline.levels.write_reports"):
        assert command([str(study), str(out), "group", "--nprocs", "1", *options]) == 0
    name = "trialsWithin" if {"--within-participant", "--searchlight"} & set(options) else "trials"
    return json.loads(next(out.glob(f"group/*_desc-{name}_metrics.json")).read_text())


def compare(folder, people):
    """The usual recipe is given the best of its eight variants, as judged by the very scores that are compared."""
    study, out = write_study(folder / "study", people), folder / "out"
    within = decode(study, out, *WITHIN, "--permutations", "0", "--no-explanation")
    across = decode(study, out, *TRIALS, "--permutations", "0", "--no-explanation")
    ours = pd.read_table(out / within["tables"]["participants"])["balanced_accuracy"]
    usual = pd.DataFrame(map(score_usual, people))
    best = usual.mean().idxmax()
    return {
        "across people": across["balanced_accuracy"],
        "within": ours.mean(),
        "usual, best variant": usual[best].mean(),
        "variant": best,
        "lead": (ours - usual[best]).mean(),
        "its standard error": stats.sem(ours - usual[best]),
    }


def decode_null(folder, people):
    found = decode(write_study(folder / "study", people), folder / "out", *WITHIN, "--permutations", "199")
    return {
        "within": found["balanced_accuracy"],
        "group p": found["permutation_p"],
        "people at p < 0.05": f"{found['significant']['n_significant']} of {len(people)}",
        "features at corrected p < 0.05": sum(found["explanation"]["n_significant"].values()),
    }


def map_objects(out, n_permutations):
    options = (*TRIALS, "--features", "voxels", "--searchlight", "8", "--permutations", str(n_permutations))
    return timed(decode, find_data() / "decnef-objects", out, *options)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--no-searchlight", action="store_true", help="only the planted studies")
    options = parser.parse_args()
    n_people, rows = 3 if options.quick else 10, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed, (design, (spacing, duration)) in enumerate(DESIGNS.items()):
            people = plant_people(seed, n_people, spacing, duration, EFFECT)
            rows.append({"design": design} | compare(folder / design, people))
        show(f"Balanced accuracy of {n_people} people, with chance at {1 / N_CONDITIONS}", rows)
        people = plant_people(len(DESIGNS), n_people, *DESIGNS["slow events"], 0.0)
        show("Slow events with no difference between conditions", [decode_null(folder / "null", people)])
        if not options.no_searchlight:
            (_, seconds), peak = isolated(map_objects, folder / "objects", 0 if options.quick else 1000)
            show("An 8 mm searchlight of decnef-objects, as a whole call", [{"CPU s": seconds, "peak GB": peak}])


if __name__ == "__main__":
    main()
