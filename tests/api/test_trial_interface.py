import numpy as np
import pandas as pd
import pytest
from event_studies import ANIMALS, START, TR, TRIALS, draw_blocks, locate_events, locate_signals, write_study
from sklearn.model_selection import GroupKFold, cross_val_score
from studies import MNI, compute, read_metrics, read_tsv

from bids_decode import Results, Scan, TrialDecoder, load_model, read_states
from bids_decode.errors import DataError, UsageError

RUNS = [(person, f"task-x_run-{run}") for person in range(1, 5) for run in (1, 2)]
PEOPLE = [f"sub-0{person}" for person, _ in RUNS]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("events") / "study")


@pytest.fixture(scope="module")
def out(study):
    return compute(study, study.parent / "out", *TRIALS)


@pytest.fixture(scope="module")
def X(study):
    return [read_tsv(locate_signals(study, *run)) for run in RUNS]


@pytest.fixture(scope="module")
def y(study):
    return [locate_events(study, *run) for run in RUNS]


def read_written(out, ending, person=1):
    return read_tsv(next(out.glob(f"sub-0{person}/func/*run-1_*desc-trials_{ending}.tsv")))


def test_the_estimator_gives_the_numbers_of_the_command(out, X, y):
    folds = np.array([read_written(out, "predictions", person)["fold"][0] for person, _ in RUNS])
    train, test = np.flatnonzero(folds != folds[0]), np.flatnonzero(folds == folds[0])
    decoder = TrialDecoder(tr=TR, start=START)
    decoder.fit([X[i] for i in train], [y[i] for i in train], groups=[PEOPLE[i] for i in train])
    (found,), written = decoder.predict_proba(X[0], y[0]), read_written(out, "predictions")
    np.testing.assert_allclose(found, written.filter(like="p_"), atol=2e-3)
    assert decoder.predict_proba(X[0].iloc[:, ::-1], y[0])[0].equals(found)
    assert (list(found.columns), list(found.index)) == (ANIMALS, list(written["onset"]))
    table = Results(out).trials.predictions("x").query(f"fold == {folds[0]}")
    recalls = (table["state"] == table["predicted"]).groupby(table["state"]).mean()
    assert decoder.score([X[i] for i in test], [y[i] for i in test]) == pytest.approx(recalls.mean())


def test_estimates_need_no_fit_and_equal_the_files(out, X, y):
    (found,) = TrialDecoder(tr=TR, start=START).estimate(X[0], read_tsv(y[0])[["onset", "duration"]])
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), read_written(out, "statmap"), atol=2e-3, check_dtype=False
    )


def test_cross_validation_finds_planted_conditions_and_no_others(X, y):
    tables, how = list(map(read_tsv, y)), {"groups": PEOPLE, "cv": GroupKFold(2), "error_score": "raise"}
    assert cross_val_score(TrialDecoder(tr=TR, start=START), X, tables, **how).mean() > 0.6
    assert cross_val_score(TrialDecoder(tr=TR, label_column="side"), X, tables, **how).mean() < 0.58


def test_predictions_read_times_alone_and_follow_the_onsets(X, y):
    decoder, events = TrialDecoder(tr=TR).fit(X[2:], y[2:]), read_tsv(y[0])
    (expected,) = decoder.predict_proba(X[0], events)
    for other in (events[["onset", "duration"]][::-1], events.assign(trial_type=events["side"])):
        pd.testing.assert_frame_equal(decoder.predict_proba(X[0].to_numpy(), other)[0], expected)


def test_selected_rows_train_and_other_rows_are_scored(X, y):
    def swap(events):
        swapped = events["trial_type"].map(dict(zip(ANIMALS, ANIMALS[::-1], strict=True)))
        return events.assign(trial_type=swapped.where(events["side"] == "right", events["trial_type"]))

    tables = [swap(read_tsv(path)) for path in y]
    assert TrialDecoder(tr=TR, select="side=left").fit(X[2:], tables[2:]).score(X[:2], tables[:2]) > 0.5
    assert TrialDecoder(tr=TR, test_select="side=right").fit(X[2:], tables[2:]).score(X[:2], tables[:2]) < 0.2


def test_rows_of_a_block_are_one_trial(tmp_path):
    study = write_study(tmp_path, n_people=1, draw=draw_blocks)
    X, y = [read_tsv(locate_signals(study, *run)) for run in RUNS[:2]], [locate_events(study, *run) for run in RUNS[:2]]
    (predicted,) = TrialDecoder(tr=TR).fit(X[0], y[0]).predict(X[1], y[1])
    assert predicted.to_dict() == read_tsv(y[1])[::8].set_index("onset")["trial_type"].to_dict()


def test_faults_say_what_is_wrong(X, y):
    events = read_tsv(y[0])
    with pytest.raises(DataError, match=r"8 run\(s\), and the events of 7"):
        TrialDecoder(tr=TR).fit(X, y[1:])
    with pytest.raises(DataError, match="milliseconds"):
        TrialDecoder(tr=TR).fit(X[0], events.assign(onset=1000 * events["onset"]))
    with pytest.raises(DataError, match="two conditions"):
        TrialDecoder(tr=TR, select="trial_type=cat").fit(X, y)
    with pytest.raises(DataError, match="no column 'trial_type'"):
        TrialDecoder(tr=TR).fit(X[0], events.drop(columns="trial_type"))
    with pytest.raises(UsageError, match="file or a DataFrame"):
        TrialDecoder(tr=TR).fit(X[:2], [events["trial_type"].to_numpy()] * 2)


def test_a_loaded_model_repeats_the_command(out, X, y):
    model, expected = load_model(out), read_written(out, "predictions")
    for events in (y[0], read_tsv(y[0])[["onset", "duration"]]):
        found = model.predict_proba(X[0], tr=TR, events=events, start=START)
        np.testing.assert_allclose(found, expected.filter(like="p_"), atol=2e-3)
    with pytest.raises(UsageError, match="events="):
        model.predict(X[0], tr=TR)


def test_a_loaded_model_denoises_images_as_the_command_did(small_study, small_results):
    stem = "sub-02/func/sub-02_task-demo_run-1"
    derived, events = small_study / "derivatives/fmriprep", small_study / f"{stem}_events.tsv"
    scan = Scan(derived / f"{stem}_{MNI}_desc-preproc_bold.nii.gz", derived / f"{stem}_desc-confounds_timeseries.tsv")
    model, networks = (
        load_model(small_results / "models/task-demo_desc-trials"),
        next(small_results.glob("sub-02/func/*probseg.nii.gz")),
    )
    found = model.predict_proba(scan, tr=1.5, networks=networks, events=events)
    np.testing.assert_allclose(found, read_written(small_results, "predictions", 2).filter(like="p_"), atol=2e-3)
    assert Results(small_results).trials.metrics["demo"]["auc"] == read_metrics(small_results, "*trials")["auc"]
    with pytest.raises(UsageError, match="desc-trials"):
        load_model(small_results).predict(scan, tr=1.5, events=events)


def test_states_come_from_several_columns_and_selected_rows():
    events = pd.DataFrame({"onset": [0, 4, 8], "duration": 2, "load": [0, 2, None], "kind": "face", "ok": [1, 0, 1]})
    states = read_states(events, n_frames=6, tr=2, lag=0, label_column=["load", "kind"], select="ok=1")
    assert states.tolist() == ["0+face", "rest", None, "rest", "n/a+face", "rest"]
