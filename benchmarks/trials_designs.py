"""Whole calls on the real schedules of OpenNeuro studies, with responses planted in real noise.

Each study gets one call with no option. A task that this leaves out is called for by name, with the option that the
message gives. Every call follows a dry run with no other option. `trials_data.plant` describes the responses, whose
shape the decoder does not assume.
"""

import contextlib
import io
import json
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import interpolate

import bids_decode
from benchmarks.harness import make_parser, timed
from benchmarks.trials_data import HCP_TR, find_data, plant, read_noise
from bids_decode.errors import UserError
from bids_decode.report.cautions import tells_apart
from bids_decode.settings.declare import spell

EFFECT = 0.5  # SDs of the noise
N_PARCELS = 25
NO_RESPONSE = ("rest", "fixation", "fixation_cross")
# What each experiment varies, by study or by task, where its events have no trial_type.
COLUMNS = {
    "ds000164": "condition",
    "ds001246": "category_index",
    "ds002843": "choseAccept",
    "ds003720": "genre",
    "ds004302": "condition",
    "ds005047": "stim_file",
    "CircCon": "condition",
    "CircRun": "sector_1",
    "ANT": "flanker_type",
    "CCTHot": "action",
    "WATT3": "condition",
    "twoByTwo": "switch_type",
}


def find_column(design, task):
    return COLUMNS.get(task, COLUMNS.get(design, "trial_type"))


def read_rows(root, run, task, column):
    """The rows that evoke a response, from the run's own events or those that it inherits."""
    own = root / f"{run}_events.tsv"
    table = pd.read_csv(own if own.exists() else root / f"task-{task}_events.tsv", sep="\t", dtype={column: str})
    table = table.dropna(subset=["onset", column])
    return table[~table[column].str.lower().isin(NO_RESPONSE)].assign(label=table[column]).fillna({"duration": 0})


def write_study(design, root):
    """The design's events as they are, and a parcel table for each run. Returns the tasks."""
    shutil.copytree(find_data() / "designs" / design, root, copy_function=shutil.copyfile)
    root.chmod(0o755)
    derived = root / "derivatives/parcels"
    derived.mkdir(parents=True)
    description = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "simulated"}]}
    (derived / "dataset_description.json").write_text(json.dumps(description))
    listed = pd.read_csv(root / "runs.tsv", sep="\t")
    tasks = listed.groupby(listed["run"].str.extract(r"task-([^_]+)")[0])
    rng, n_people = np.random.default_rng(0), len(read_noise()) // len(tasks)
    for index, (task, runs) in enumerate(tasks):
        tables = [read_rows(root, run, task, find_column(design, task)) for run in runs["run"]]
        names = pd.Index(pd.concat(tables)["label"].unique())
        schedules = [(t["onset"].to_numpy(), t["duration"].to_numpy(), names.get_indexer(t["label"])) for t in tables]
        runs_each = runs["run"].str.split("/").str[0].value_counts().max()
        people = slice(index * n_people, (index + 1) * n_people)  # tasks share no noise
        study = plant(rng, schedules, len(names), effect=EFFECT, runs_each=runs_each, people=people)
        for run, planted in zip(runs.itertuples(), study.runs, strict=True):
            write_run(derived, run, planted.values[:, :: 100 // N_PARCELS])
    return list(tasks.groups)


def write_run(derived, run, values):
    """Sample signals that have the noise's TR at the run's own times."""
    times, known = run.StartTime + run.RepetitionTime * np.arange(run.n_frames), HCP_TR * np.arange(len(values))
    sampled = interpolate.CubicSpline(known, values)(times[times <= known[-1]])
    path = derived / f"{run.run}_seg-planted_stat-mean_timeseries.tsv"
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(sampled).add_prefix("parcel").to_csv(path, sep="\t", index=False, float_format="%.4f")
    path.with_suffix(".json").write_text(json.dumps({"RepetitionTime": run.RepetitionTime, "StartTime": run.StartTime}))


def call(root, out, choices, options):
    """(the results or None, the choices with the one that a message gave, the last message)."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            bids_decode.run(root, out, dry_run=True, **choices)
        return bids_decode.run(root, out, nprocs=1, **choices, **options), choices, ""
    except UserError as error:
        if error.remedy:
            return call(root, out, choices | {"label_column": error.remedy[1]}, options)
        return None, choices, " ".join(str(error).replace(f"{root}/", "").split())


def describe(results, task):
    said, metrics = [], results.metrics[task]
    if trials := results.trials.metrics.get(task):
        said.append(
            f"{'told apart' if tells_apart(trials) else 'NOT told apart'}: {len(trials['states'])} conditions, "
            f"{trials['n_trials']} trials, {trials['balanced_accuracy']:.2f} (chance {trials['balanced_chance']:.2f}), "
            f"p {trials['permutation_p'] or np.nan:.3f}, rivals {', '.join(trials['rivals']) or 'none'}"
        )
    if metrics["sample"] == "frame":
        said.append(f"frames {metrics['accuracy']:.2f} (chance {metrics['chance']:.2f})")
    return "; ".join(said)


def try_design(design, folder, options):
    tasks = write_study(design, root := folder / design)
    whole, seconds = timed(call, root, folder / "out", {}, options)
    print(f"{design}: {seconds:.0f} CPU s", flush=True)
    for task in tasks:
        is_done = whole[0] and task in whole[0].metrics
        results, choices, message = whole if is_done else call(root, folder / task, {"task": task}, options)
        given = " ".join(f"{spell(name)} {value}" for name, value in choices.items()) or "no option"
        if choices.get("label_column", planted := find_column(design, task)) != planted:
            given += f" (planted in {planted})"
        print(f"  {task:24} {given:32} {describe(results, task) if results else f'NOT decoded: {message}'}", flush=True)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("designs", nargs="*", help="such as ds000001 (default: all)")
    parser.add_argument("--default", action="store_true", help="the frame decoder too, and 1,000 permutations")
    arguments = parser.parse_args()
    logging.getLogger("bids_decode").addHandler(logging.NullHandler())
    designs = arguments.designs or sorted(path.name for path in (find_data() / "designs").glob("ds*"))
    for design in designs[:2] if arguments.quick else designs:
        with tempfile.TemporaryDirectory() as folder:
            try_design(design, Path(folder), {} if arguments.default else {"decoder": "trials", "permutations": 200})


if __name__ == "__main__":
    main()
