"""What each choice of motion regressors costs on real signals, and what it leaves of a simulated artefact.

The studies come with no motion estimates, so each run is given a stretch of a real fMRIPrep table of another person.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import sequence_data
from benchmarks.harness import make_parser, show_row
from bids_decode.decoders.base import model_class
from bids_decode.decoders.plan import Plan
from bids_decode.inputs.confounds import HEAD_RADIUS, MOTION, read_confounds
from bids_decode.signals.cleaning import clean

STRATEGIES = ("none", "motion", "motion15", "motion24")
JITTER = 0.06  # mm


def denoise(run, position, strategy):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "confounds.tsv")
        pd.DataFrame(position, columns=MOTION).to_csv(path, sep="\t", index=False)
        regressors = read_confounds(path, strategy, n_frames=len(position)).regressors
    return replace(run, values=clean(run.values.astype("f4"), tr=run.tr, usable=run.usable, regressors=regressors))


def cross_validate(runs, positions, strategy, decoder):
    runs = [denoise(run, position, strategy) for run, position in zip(runs, positions, strict=True)]
    plan = Plan(decoder=decoder, n_states=int(max(run.labels.max() for run in runs)) + 1, rest=sequence_data.REST)
    models = (model_class(decoder).fit([r for i, r in enumerate(runs) if i % 3 != fold], plan) for fold in range(3))
    return np.mean([sequence_data.score(model, runs[fold::3], balanced=True) for fold, model in enumerate(models)])


def add_artefact(runs, positions, rng):
    """No task signal; the head jitters in one state, and the signals follow its speed."""
    pattern, scale = rng.normal(size=runs[0].values.shape[1]), np.repeat([1, HEAD_RADIUS], 3)
    for run, position in zip(runs, positions, strict=True):
        position += rng.normal(0, JITTER, position.shape) * (run.labels == 1)[:, None] / scale
        speed = np.abs(np.diff(position * scale, axis=0, prepend=position[:1] * scale)).sum(axis=1)
        yield replace(run, values=run.values + 2 * np.outer(speed / speed.std(), pattern))


def main():
    options, rng = make_parser(__doc__).parse_args(), np.random.default_rng(0)
    data = Path(os.environ["BIDS_DECODE_DATA"])
    real = read_confounds(next(data.glob("confounds/fmriprep-1.1.4/*.tsv")), "none", n_frames=453).motion
    studies = {
        "HCP working memory (real)": sequence_data.read_hcp(data / "hcp-wm", "LR")[: 6 if options.quick else 30],
        "Haxby (real)": sequence_data.read_haxby(data / "haxby"),
        "Artefact alone (simulated; chance 0.333)": sequence_data.simulate(12, n_tasks=2, effect=0),
    }
    for name, runs in studies.items():
        starts = rng.integers(len(real) - len(runs[0].usable), size=len(runs))
        positions = [real[start : start + len(run.usable)].copy() for start, run in zip(starts, runs, strict=True)]
        if "Artefact" in name:
            runs = list(add_artefact(runs, positions, rng))
        decoder = "linear" if options.quick else "lstm"
        show_row(name, {strategy: cross_validate(runs, positions, strategy, decoder) for strategy in STRATEGIES})


if __name__ == "__main__":
    main()
