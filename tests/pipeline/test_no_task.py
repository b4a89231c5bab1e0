"""What the command says of runs with no task, and its tables of dynamics and calibration."""

import json
from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from studies import compute

from bids_decode.evaluation.dynamics import tabulate_dynamics
from bids_decode.evaluation.scoring import Outcome


def read_metrics(out):
    return json.loads(next(out.glob("group/*_desc-linear_metrics.json")).read_text())


def read_table(out, name):
    return pd.read_csv(out / read_metrics(out)["tables"][name], sep="\t")


def read_sidecars(out):
    return [json.loads(path.read_text()) for path in sorted(out.glob("sub-*/func/*desc-linear_predictions.json"))]


def read_predictions(out):
    return [pd.read_csv(out / name, sep="\t") for name in read_metrics(out)["predictions"]]


def test_task_runs_are_not_listed(small_results):
    assert read_metrics(small_results)["runs_without_task"] == []
    assert 0 <= max(about["NoTaskProbability"] for about in read_sidecars(small_results)) < 0.5


def test_rest_runs_are_listed_and_called_rest_at_both_levels(small_study, small_results, tmp_path, capsys):
    options = "--model", next(small_results.glob("models/*desc-linear")), "--task", "rest"
    out = compute(small_study, tmp_path / "group", *options)
    record, dynamics = read_metrics(out), read_table(out, "dynamics").query("state == 'rest'").set_index("run")
    listed, messages = record["runs_without_task"], capsys.readouterr().err
    has_no_task = np.array([about["NoTaskProbability"] > 0.5 for about in read_sidecars(out)])
    assert listed == dynamics.index[has_no_task].tolist()
    assert (dynamics["occupancy"][listed] == 1).all()
    assert messages.count(f"{len(listed)} run(s) seem to hold none of the model's task states") == 1
    # Each fold model has learned from four runs, which are too few to find them all, and it says so.
    assert len(listed) >= 4
    assert "cannot reliably tell a run with no task" in messages
    assert "calibration" not in record["tables"]
    assert "rest run(s)" in messages and "task run" not in messages
    assert json.loads((out / "group/summary.json").read_text())["networks_from_task"] == []

    alone = compute(small_study, tmp_path / "alone", *options, "--participant-label", "01", level="participant")
    assert read_sidecars(alone)[0]["NoTaskProbability"] == pytest.approx(read_sidecars(out)[0]["NoTaskProbability"])
    assert read_sidecars(alone)[0]["NoTaskProbability"] > 0.5


def test_calibration_is_that_of_the_predictions(small_results):
    frames = pd.concat(read_predictions(small_results)).dropna(subset="state")
    stated, hits = frames.filter(regex="^p_").max(axis=1), frames["state"] == frames["predicted"]
    counts, sums, n_right = (np.histogram(stated, 10, (0, 1), weights=own)[0] for own in (None, stated, 1.0 * hits))
    table, filled = read_table(small_results, "calibration"), counts > 0
    np.testing.assert_allclose(table["lower"], np.arange(10)[filled] / 10)
    np.testing.assert_array_equal(table["n_frames"], counts[filled])
    np.testing.assert_allclose(table["observed"], n_right[filled] / counts[filled], atol=1e-5)
    error = np.abs(sums - n_right).sum() / counts.sum()
    assert read_metrics(small_results)["calibration_error"] == pytest.approx(error, abs=1e-5)


def test_dynamics_are_those_of_the_predictions(small_results):
    record, table = read_metrics(small_results), read_table(small_results, "dynamics")
    assert len(table) == record["n_runs"] * len(record["states"])
    first, predictions = table[table["run"] == table["run"][0]], read_predictions(small_results)[0]
    visits = [state for state, _ in groupby(predictions.dropna(subset="state")["predicted"])]
    assert first["n_visits"].tolist() == [visits.count(state) for state in record["states"]]


def test_a_masked_frame_ends_no_visit():
    predicted, usable = np.array([2, 0, 0, 2, 0, 1, 1, 0, 1]), np.array([0, 1, 1, 0, 1, 1, 1, 1, 1], bool)
    about = {"run": "sub-01_task-x", "participant": "01", "unit": "01", "fold": 1, "lag": 0, "displacement": None}
    outcome = Outcome(**about, tr=2.0, usable=usable, outputs=np.eye(3)[predicted], labels=predicted)
    table = tabulate_dynamics([outcome], ["a", "b", "rest"])
    np.testing.assert_allclose(table["occupancy"], [5 / 8, 3 / 8, 0])
    np.testing.assert_allclose(table["mean_dwell_seconds"], [5, 3, np.nan])
    np.testing.assert_array_equal(table["n_visits"], [2, 2, 0])
    np.testing.assert_array_equal(table[["to_a", "to_b", "to_rest"]], [[0, 2, 0], [1, 0, 0], [0, 0, 0]])
