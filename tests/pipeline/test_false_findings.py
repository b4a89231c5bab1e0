"""Nuisances that follow the labels or the trait, in data with no signal; and timing that is off."""

import json

import numpy as np
import pandas as pd
import pytest
from report_cases import read_page
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score
from studies import MNI, compute, dry_run, read_metrics, read_predictions, write, write_image, write_tiny

from bids_decode.simulate import brain

MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
LINEAR = ("--decoder", "linear", "--no-explanation")


def write_events(path, blocks, *, shift=0):
    rows = "".join(f"{onset + shift}\t{duration}\t{'ab'[state]}\n" for onset, duration, state in blocks)
    write(path, "onset\tduration\ttrial_type\n" + rows)


def write_table(derived, name, values, **sidecar):
    table = pd.DataFrame(values.round(3)).add_prefix("p").to_csv(sep="\t", index=False, na_rep="n/a")
    write(derived / f"{name}_seg-toy_timeseries.tsv", table)
    write(derived / f"{name}_seg-toy_timeseries.json", {"RepetitionTime": 2} | sidecar)


def is_first_state(blocks, n_frames=150):
    times = 2.0 * np.arange(n_frames) - 6
    return np.any([(onset <= times) & (times < onset + n) for onset, n, state in blocks if not state], axis=0)


def write_blocks(root, *, signal=1.0, shift=0, n_people=8, **sidecar):
    derived, rng = write_tiny(root, people=()), np.random.default_rng(0)
    for person in range(n_people):
        name, blocks = f"sub-{person}/func/sub-{person}_task-x", brain.draw_blocks(2, 280, rng)
        write_events(root / f"{name}_events.tsv", blocks, shift=shift)
        response = brain.evoke(blocks, signal * np.eye(2, 6), 150, 2.0)
        write_table(derived, name, response + rng.normal(0, 0.5, (150, 6)), **sidecar)
    return root


@pytest.fixture(scope="module")
def jittering(tmp_path_factory):
    """The head jitters during `a`, and the images have an artefact that follows its speed."""
    root, rng = tmp_path_factory.mktemp("jitter"), np.random.default_rng(0)
    derived, pattern = write_tiny(root, people=()), rng.normal(size=(4, 4, 3, 1))
    for person in range(8):
        name, blocks = f"sub-{person}/func/sub-{person}_task-x", brain.draw_blocks(2, 300, rng)
        write_events(root / f"{name}_events.tsv", blocks)
        moves = is_first_state(blocks)
        position = rng.normal(0, 0.01, (150, 6)).cumsum(axis=0) + rng.normal(0, 0.06, (150, 6)) * moves[:, None]
        speed = np.abs(np.diff(position, axis=0, prepend=position[:1])).sum(axis=1)
        table = pd.DataFrame(position / np.repeat([1, 50], 3), columns=MOTION)
        write(derived / f"{name}_desc-confounds_timeseries.tsv", table.to_csv(sep="\t", index=False))
        values = 1000 + 10 * (rng.normal(size=(4, 4, 3, 150)) + 5 * pattern * speed)
        write_image(derived / f"{name}_{MNI}_desc-preproc_bold.nii.gz", values.astype(np.float32))
        write(derived / f"{name}_{MNI}_desc-preproc_bold.json", {"RepetitionTime": 2})
    return root


def test_the_default_removes_an_artefact_that_follows_speed(jittering, tmp_path):
    metrics = read_metrics(compute(jittering, tmp_path, *LINEAR, "--features", "voxels"))
    assert metrics["balanced_accuracy"] < metrics["balanced_chance"] + 0.04


def test_motion_that_does_as_well_is_said_first(jittering, tmp_path, capsys):
    metrics = read_metrics(compute(jittering, tmp_path, *LINEAR, "--features", "voxels", "--denoise", "motion"))
    assert metrics["controls"]["motion"] > metrics["accuracy"] > metrics["chance"] + 0.1
    for text, score in [(read_page(tmp_path).text, "named the right"), (capsys.readouterr().err, "held-out accuracy")]:
        assert text.index("Head motion alone gets") < text.index(score)


def test_an_applied_model_has_the_motion_control_too(jittering, tmp_path):
    first = compute(jittering, tmp_path / "first", *LINEAR, "--features", "voxels", "--denoise", "motion")
    assert read_metrics(compute(jittering, tmp_path / "second", "--model", first))["motion_is_near"]


@pytest.mark.parametrize("nuisance", ["length", "censoring"])
def test_the_amount_of_data_does_not_predict_a_trait(tmp_path, nuisance):
    derived, rng = write_tiny(tmp_path / "study", people=()), np.random.default_rng(1)
    traits = rng.permutation(np.linspace(0, 1, 30))
    rows = "".join(f"sub-{person}\t{trait}\n" for person, trait in enumerate(traits))
    write(derived / "participants.tsv", "participant_id\tscore\n" + rows)
    for person, trait in enumerate(traits):
        values = lfilter([1], [1, -0.3], rng.normal(size=(207, 80)), axis=0)
        if nuisance == "length":
            values = values[: 120 + round(87 * trait)]
        else:
            values[rng.permutation(207)[: round(90 * trait)]] = np.nan
        write_table(derived, f"sub-{person}/func/sub-{person}_task-x", values)
    metrics = read_metrics(compute(tmp_path / "study", tmp_path / "out", *LINEAR, "--target", "score"))
    assert metrics["spearman_r"] < 0.3
    assert metrics["amount_r"] > 0.99


def test_censoring_that_follows_a_state_does_not_give_it_away(tmp_path):
    """In white noise the commonest state wins nearly every frame, so a leak shows in the probabilities first."""
    derived, rng = write_tiny(tmp_path / "study", people=()), np.random.default_rng(0)
    for person in range(8):
        name, blocks = f"sub-{person}/func/sub-{person}_task-x", brain.draw_blocks(2, 580, rng)
        write_events(tmp_path / f"study/{name}_events.tsv", blocks)
        values = rng.normal(size=(300, 20))
        values[is_first_state(blocks, 300) & (rng.random(300) < 0.5)] = np.nan
        write_table(derived, name, values)
    out = compute(tmp_path / "study", tmp_path / "out", "--folds", 2, "--no-explanation")
    frames, metrics = read_predictions(out).dropna(subset="state"), read_metrics(out)
    assert roc_auc_score(frames["state"] == "a", frames["p_a"]) < 0.58
    assert metrics["balanced_accuracy"] < metrics["balanced_chance"] + 0.05 < metrics["balanced_controls"]["motion"]


def test_a_result_from_other_timing_is_not_compared(tmp_path):
    study, out = write_blocks(tmp_path / "study", n_people=3), tmp_path / "out"
    compute(study, out, *LINEAR, "--variant", "early")
    compute(study, out, *LINEAR, "--variant", "again")
    assert len(json.loads((out / "group/desc-Again_summary.json").read_text())["comparable"]) == 2  # frames and trials
    for sidecar in study.rglob("*_timeseries.json"):
        write(sidecar, {"RepetitionTime": 2.1})
    compute(study, out, *LINEAR)
    assert json.loads((out / "group/summary.json").read_text())["comparable"] == []


@pytest.mark.parametrize(("signal", "shift", "expected"), [(1, 8, -2), (1, -8, 14), (1, 0, None), (0, 0, None)])
def test_a_lag_that_fits_better_is_named(tmp_path, capsys, signal, shift, expected):
    study = write_blocks(tmp_path / "study", signal=signal, shift=shift)
    out = compute(study, tmp_path / "out", *LINEAR)
    said = [text for text in (capsys.readouterr().err, read_page(out).text) if "best at a lag of" in text]
    assert len(said) == (0 if expected is None else 2)
    if expected is not None:
        before = read_metrics(out)
        assert before["better_lag"] == pytest.approx(expected, abs=2)
        after = read_metrics(compute(study, out, *LINEAR, "--lag", before["better_lag"]))
        assert after["accuracy"] > before["accuracy"] + 0.15 and after["better_lag"] is None


def test_the_verdict_says_what_a_filter_has_removed(tmp_path):
    filters = {"Bandpass filter": {"High-pass cutoff (Hz)": 0.01, "Low-pass cutoff (Hz)": 0.08}}
    study = write_blocks(tmp_path / "study", n_people=2, SoftwareFilters=filters)
    verdict = read_page(compute(study, tmp_path / "out", *LINEAR)).text.partition("Can I trust that?")[0]
    assert "slower than 100 s" in verdict and "faster than 12.5 s" in verdict


def test_runs_with_no_change_of_state_get_a_report(tmp_path):
    derived, rng = write_tiny(tmp_path / "study", people=()), np.random.default_rng(0)
    for person, state in np.ndindex(3, 2):
        name = f"sub-{person}/func/sub-{person}_task-x_run-{state + 1}"
        write_events(tmp_path / f"study/{name}_events.tsv", [(0, 80, state)])
        write_table(derived, name, rng.normal(size=(40, 4)))
    assert "errors" in read_page(compute(tmp_path / "study", tmp_path / "out", "--decoder", "linear", "--lag", 0)).kinds


@pytest.mark.parametrize(
    "events",
    [
        "onset\tduration\tkind\n4\t16\ta\n",
        "onset\tduration\ttrial_type\n" + "".join(f"{n / 40}\t0\titem{n}\n" for n in range(2400)),
        "onset\tduration\ttrial_type\n4\t16\tFace\n30\t16\tface\n",
    ],
    ids=["no column", "too many labels", "two spellings"],
)
def test_a_task_that_cannot_be_used_blocks_no_other(tmp_path, capsys, events):
    write_tiny(tmp_path, people=("1", "2", "3"), runs=("task-good", "task-bad"))
    for path in tmp_path.glob("sub-*/func/*task-bad_events.tsv"):
        write(path, events)
    runs, messages = dry_run(capsys, tmp_path)
    assert len(runs) == 3 and messages.count("task-bad is left out") == 1
    assert dry_run(capsys, tmp_path, "--task", "bad", code=65)[1].count("_events.tsv") <= 2  # not once for each run


@pytest.mark.parametrize(("between", "states"), [("fixation", {"rest"}), ("ITI", {"rest"}), ("baseline", {"baseline"})])
def test_a_named_baseline_and_leftover_rest_are_one_state(tmp_path, capsys, between, states):
    rows = "".join(
        f"{onset}\t18\t{name}\n" for onset, name in zip((0, 18, 36, 54), ["a", between, "b", between], strict=True)
    )
    write_tiny(tmp_path, events="onset\tduration\ttrial_type\n" + rows)
    runs, messages = dry_run(capsys, tmp_path)
    assert {part.partition(":")[0] for part in runs["frames_per_state"].iloc[0].split(", ")} == {"a", "b"} | states
    assert "count as rest" in messages or "events fill the run" in messages


def test_a_model_keeps_a_state_that_is_named_like_rest(tmp_path):
    write_tiny(tmp_path / "study", events="onset\tduration\ttrial_type\n4\t16\ta\n30\t16\tfixation\n")
    keep = write(tmp_path / "map.json", {"fixation": "fixation"})
    first = compute(tmp_path / "study", tmp_path / "first", *LINEAR, "--features", "voxels", "--label-map", keep)
    other = write(tmp_path / "other.json", {"cue": None})
    second = compute(tmp_path / "study", tmp_path / "second", "--model", first, "--label-map", other)
    assert read_metrics(second)["recall"] == read_metrics(first)["recall"]
    assert None not in read_metrics(second)["recall"].values()
