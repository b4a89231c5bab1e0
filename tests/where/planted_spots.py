"""Simulated studies in which one spot tells three conditions apart, for tests of the whole command."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import stats
from studies import (
    MNI,
    make_axis,
    make_sphere,
    read_tsv,
    write,
    write_dtseries,
    write_gifti_pair,
    write_image,
    write_tiny,
)

SHAPE, AFFINE = (10, 8, 6), nib.affines.from_matvec(3 * np.eye(3), [-15, -12, -9])
SPOT, FAR = np.s_[1:4, 1:4, 1:4], np.s_[7:, 5:, :]
N_FRAMES, TR, N_VERTICES = 80, 2.0, 100
CONDITIONS = ("a", "b", "c")
SPACES = {"mni": f"_{MNI}", "T1w": "_space-T1w", "native": ""}
TRIALS = ("--decoder", "trials", "--permutations", "99")
WITHIN = (*TRIALS, "--within-participant")


def mark(where, shape=SHAPE):
    marked = np.zeros(shape, np.uint8)
    marked[where] = 1
    return marked


def mark_cap(format):
    """The top of the left sphere, in the order of the format's columns."""
    is_high = make_sphere(N_VERTICES)[0][:, 2] > 20
    if format == "gifti":
        return np.r_[is_high, np.zeros(N_VERTICES, bool)]
    return np.r_[is_high[10:], np.zeros(len(make_axis(N_VERTICES)) - N_VERTICES + 10, bool)]


def draw_events(rng):
    """Twelve blocks: each condition twice with each `cue`."""
    rows = [(condition, cue) for condition in CONDITIONS for cue in ("seen", "imagined")] * 2
    events = pd.DataFrame(rows, columns=["trial_type", "cue"]).iloc[rng.permutation(12)]
    return events.assign(onset=4 + 12 * np.arange(12), duration=8)[["onset", "duration", "trial_type", "cue"]]


def evoke(events, patterns):
    """(N_FRAMES, n_locations) from the pattern of each (condition, cue)."""
    since = TR * np.arange(N_FRAMES)[:, None] - events.onset.to_numpy()
    responses = stats.gamma.cdf(since, 6) - stats.gamma.cdf(since - 8, 6)
    return responses @ np.array([patterns[key] for key in zip(events.trial_type, events.cue, strict=True)])


def draw_patterns(rng, spot, *, own, shared, carries_over):
    """Of SD `own`, new for each person. In everyone, a raises the spot by `shared` and b lowers it."""
    patterns = {}
    for condition, sign in zip(CONDITIONS, (1, -1, 0), strict=True):
        seen = spot * (own * rng.normal(size=len(spot)) + sign * shared)
        patterns |= {(condition, "seen"): seen, (condition, "imagined"): seen * carries_over}
    return patterns


def write_spot_study(root, kind="mni", *, n_people=3, n_runs=3, own=1.5, shared=0.0, carries_over=True):
    """`kind` is a key of SPACES, cifti or gifti. Each person's mask lacks one more plane at the far end of x.

    Outside MNI, each person also has a grid of their own, which is longer in z.
    """
    derived = write_tiny(root, people=())
    write(root / "task-x_bold.json", {"RepetitionTime": TR})
    for person in range(1, n_people + 1):
        rng = np.random.default_rng(person)
        shape = SHAPE if kind == "mni" else (*SHAPE[:2], SHAPE[2] + person)
        spot = mark(SPOT, shape).ravel() if kind in SPACES else mark_cap(kind)
        patterns = draw_patterns(rng, spot, own=own, shared=shared, carries_over=carries_over)
        for run in range(1, n_runs + 1):
            name, events = f"sub-{person}/func/sub-{person}_task-x_run-{run}", draw_events(rng)
            write(root / f"{name}_events.tsv", events.to_csv(sep="\t", index=False))
            values = (100 + evoke(events, patterns) + rng.normal(size=(N_FRAMES, len(spot)))).astype(np.float32)
            if kind == "cifti":
                write_dtseries(derived / f"{name}_space-fsLR_den-91k_bold.dtseries.nii", values, make_axis(N_VERTICES))
            elif kind == "gifti":
                write_gifti_pair(derived / name, "space-fsaverage5_bold.func.gii", values)
            else:
                stem, brain = f"{derived / name}{SPACES[kind]}", mark(np.s_[: shape[0] - (person - 1) % 3], shape)
                write_image(root / f"{stem}_desc-preproc_bold.nii.gz", values.T.reshape(*shape, -1), AFFINE)
                write_image(root / f"{stem}_desc-brain_mask.nii.gz", brain, AFFINE)
    return root


def read_group(out, desc="trialsWithin"):
    (path,) = out.glob(f"group/*_desc-{desc}_metrics.json")
    return json.loads(path.read_text())


def read_table(out, name, desc="trialsWithin"):
    return read_tsv(out / read_group(out, desc)["tables"][name])
