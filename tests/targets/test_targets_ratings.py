"""--target with a column of the events, through the command."""

import numpy as np
import pytest
from studies import compute, read_metrics, read_predictions, read_tsv
from target_studies import QUICK, TR, write_rated

from bids_decode import load_model

RATING = ("--target", "rating", *QUICK)


def score(study, out, *options):
    return read_metrics(compute(study, out, *options), "*trials")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_rated(tmp_path_factory.mktemp("rated") / "study")


@pytest.fixture(scope="module")
def results(study):
    return compute(study, study.parent / "out", *RATING)


def test_r_is_the_mean_correlation_within_people_and_conditions(results):
    metrics, table = read_metrics(results, "*trials"), read_predictions(results, trials=True)
    table = table[["observed", "predicted"]].groupby([table.index.get_level_values(0), table["state"]])
    centred = table.transform(lambda column: column - column.mean())
    by_person = [own.corr().iloc[0, 1] for _, own in centred.groupby(level=0)]
    assert metrics["r"] == pytest.approx(np.mean(by_person), abs=1e-3)
    assert metrics["r_interval"][0] > 0.5
    assert (metrics["permutation_p"], metrics["n_trials"], metrics["rivals"]) == (1 / 200, 96, [])


def test_differences_between_people_and_conditions_do_not_pass_for_prediction(tmp_path):
    metrics = score(write_rated(tmp_path / "study", effect=0), tmp_path / "out", *RATING)
    assert abs(metrics["r"]) < 0.3
    assert metrics["permutation_p"] > 0.05


def test_runs_that_differ_in_level_do_not_turn_r_negative(tmp_path):
    study = write_rated(tmp_path / "study", "12", effect=0)  # the second person's ratings are 20 higher
    for path in list(study.rglob("sub-*_task-x*")):
        name = path.name.replace("sub-2", "sub-1").replace("task-x", f"task-x_run-{path.name[4]}")
        path.rename(path.parents[2] / "sub-1/func" / name)
    metrics = score(study, tmp_path / "out", *RATING)
    assert metrics["split_by"] == "run" and abs(metrics["r"]) < 0.3


def test_a_drift_within_one_run_does_not_turn_r_negative(tmp_path):
    def edit(events):
        return events[["onset", "duration"]].assign(rating=np.arange(len(events)))

    metrics = score(write_rated(tmp_path / "study", "1", n_trials=40, edit=edit), tmp_path / "out", *RATING)
    assert metrics["r"] > -0.3


def test_one_run_without_conditions_and_with_missing_numbers(tmp_path):
    def edit(events):
        own = events["rating"] - 10 * (events["trial_type"] == "house")
        return events[["onset", "duration"]].assign(rating=own.mask(events.index % 10 == 0))

    metrics = score(write_rated(tmp_path / "study", "1", n_trials=60, edit=edit), tmp_path / "out", *RATING)
    assert (metrics["split_by"], metrics["n_trials"]) == ("time", 54)
    assert metrics["r"] > 0.5
    assert metrics["permutation_p"] < 0.05


def test_selected_rows_train_and_others_test(study, tmp_path):
    options = ("--select", "trial_type=face", "--test-select", "trial_type=house")
    metrics = score(study, tmp_path, *RATING, *options)
    assert set(read_predictions(tmp_path, trials=True)["state"]) == {"house"}
    assert metrics["n_trials"] == 48
    assert metrics["r"] > 0.5
    assert metrics["permutation_p"] < 0.05


def test_text_names_the_conditions(study, tmp_path):
    metrics = score(study, tmp_path, "--target", "liked", "--decoder", "trials", *QUICK)
    assert metrics["states"] == ["no", "yes"]
    assert metrics["balanced_accuracy"] > 0.65


def test_a_stored_model_predicts_new_people(results, tmp_path):
    new = write_rated(tmp_path / "study", "67", seed=1)
    metrics = score(new, tmp_path / "out", "--model", results, "--no-explanation")
    assert (metrics["training"], metrics["n_trials"]) == ("applied", 48)
    assert metrics["r"] > 0.5
    assert metrics["permutation_p"] < 0.01
    signals, events = (min(new.rglob(f"*_{suffix}.tsv")) for suffix in ("timeseries", "events"))
    written = read_tsv(min((tmp_path / "out").rglob("*_predictions.tsv")))["predicted"]
    np.testing.assert_allclose(load_model(results).predict(read_tsv(signals), tr=TR, events=events), written, atol=5e-3)


def test_a_stored_model_gives_its_own_people_their_held_out_predictions(study, results, tmp_path):
    compute(study, tmp_path, "--model", results, "--no-explanation")
    again, first = (read_predictions(out, trials=True)["predicted"] for out in (tmp_path, results))
    np.testing.assert_allclose(again, first, atol=1e-4)
