from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score
from studies import MNI, compute, read_metrics, read_tsv

import bids_decode
from bids_decode import AttentionDecoder, FunctionalNetworks, Scan, SequenceDecoder, load_model, read_states
from bids_decode.errors import DataError, UsageError


def bold(study, person, run="demo_run-1"):
    return study / f"derivatives/fmriprep/sub-0{person}/func/sub-0{person}_task-{run}_{MNI}_desc-preproc_bold.nii.gz"


def scan(study, person, run="demo_run-1", load=lambda path: path):
    path = bold(study, person, run)
    return Scan(load(path), path.with_name(f"sub-0{person}_task-{run}_desc-confounds_timeseries.tsv"))


def states(study, person):
    return read_states(study / f"sub-0{person}/func/sub-0{person}_task-demo_run-1_events.tsv", n_frames=120, tr=1.5)


def test_one_call_equals_the_command(small_study, small_results, tmp_path):
    with mock.patch("bids_decode.pipeline.levels.write_reports"):
        results = bids_decode.run(small_study, tmp_path, decoder="linear", folds=3, nprocs=1)
    table = results.predictions("demo").dropna(subset="state")
    assert results.metrics["demo"]["accuracy"] == read_metrics(small_results)["accuracy"]
    assert results.metrics["demo"]["accuracy"] == pytest.approx((table["state"] == table["predicted"]).mean())
    assert results.table("demo", "confusion")["n_frames"].sum() == len(table)
    with pytest.raises(UsageError, match="try --decoder"):
        bids_decode.run(small_study, tmp_path, decodr=1)


def test_results_open_from_a_string_and_name_the_choices(small_results):
    results = bids_decode.Results(str(small_results))
    with pytest.raises(UsageError, match=r"no table 'participant'; there is .*participants"):
        results.table("demo", "participant")
    with pytest.raises(UsageError, match="no task 'wm'; there is demo"):
        results.predictions("wm")


def test_estimators_take_files_images_and_arrays_and_work_with_scikit_learn(small_study, small_design):
    people, mask = range(1, 7), small_design.grid.to_image(np.ones(small_design.grid.n_locations))
    rest = [scan(small_study, person, "rest") for person in people]
    images = [scan(small_study, person, "rest", nib.load) for person in people]
    arrays = [Scan(own.data.get_fdata()[small_design.grid.mask].T, own.confounds) for own in images]
    networks = FunctionalNetworks(6, tr=1.5).fit(rest)
    for other in (clone(networks).fit(images), clone(networks).set_params(mask=mask).fit(arrays)):
        np.testing.assert_allclose(other.components_, networks.components_, atol=1e-3)
    assert networks.to_image().shape == (*small_design.shape, 6)
    signals = [networks.transform(scan(small_study, p), networks.personalise(rest[p - 1])[0])[0] for p in people]
    y = [states(small_study, person) for person in people]
    scores = cross_val_score(SequenceDecoder("linear", tr=1.5), signals, y, groups=list(people), cv=GroupKFold(3))
    assert scores.mean() > 0.65
    lstm = SequenceDecoder(tr=1.5, options={"max_steps": 40}).fit(signals[:5], y[:5])
    assert lstm.score(signals[5], y[5]) > 0.6
    with pytest.raises(DataError, match="time first"):
        clone(lstm).fit([own[:100] for own in signals], y)


def test_tables_are_matched_by_the_names_of_their_columns(small_study, small_results):
    rng, y = np.random.default_rng(0), np.tile(np.repeat(["a", "b"], 10), 5)
    X = [pd.DataFrame({"up": y == "a", "down": y == "b"}) + rng.normal(size=(100, 2)) for _ in range(4)]
    decoder = SequenceDecoder("linear", tr=2).fit([X[0], X[1][["down", "up"]], X[2]], [y] * 3)
    assert decoder.score(X[3][["down", "up"]], y) == decoder.score(X[3].to_numpy(), y) > 0.65
    with pytest.raises(DataError, match=r"do not match .*\(high, up\)"):
        decoder.predict(X[3].rename(columns={"up": "high"}))
    with pytest.raises(DataError, match="groups has 2 names"):
        decoder.fit(X, [y] * 4, groups=[1, 2])

    model, signals = load_model(small_results), read_tsv(next(small_results.glob("sub-02/func/*run-1*timeseries.tsv")))
    confounds = scan(small_study, 2).confounds
    forwards, backwards = (model.predict_proba(Scan(signals.iloc[:, ::step], confounds), tr=1.5) for step in (1, -1))
    assert forwards.equals(backwards)
    with pytest.raises(DataError, match="do not match"):
        model.predict(signals.add_prefix("other"), tr=1.5)


def test_files_and_images_can_be_mixed(small_study):
    runs, y = [bold(small_study, 1), nib.load(bold(small_study, 2))], [states(small_study, p) for p in (1, 2)]
    assert SequenceDecoder("linear", tr=1.5).fit(runs, y).score(runs, y) > 0.6


def test_the_attention_estimator_reads_images_and_arrays_alike(small_study):
    runs, y = [bold(small_study, person) for person in (1, 2)], [states(small_study, person) for person in (1, 2)]
    decoder = AttentionDecoder(tr=1.5, options={"max_epochs": 1}).fit(runs, y)
    (expected,) = decoder.predict_proba(runs[0])
    assert expected.shape == (120, 5)
    np.testing.assert_allclose(
        decoder.predict_proba(np.moveaxis(nib.load(runs[0]).get_fdata(), -1, 0))[0], expected, atol=1e-3
    )


def test_a_loaded_model_repeats_the_command_and_holds_its_own_people_out(small_study, small_results):
    model = load_model(small_results)
    details = {"tr": 1.5, "networks": model.fit_networks(scan(small_study, 2, "rest"), tr=1.5)}
    expected = read_tsv(next(small_results.glob("sub-02/func/*run-1_desc-l*_predictions.tsv"))).filter(like="p_")
    np.testing.assert_allclose(model.predict_proba(scan(small_study, 2), **details), expected, atol=2e-3)
    by_label = load_model(small_results, participant="sub-02")
    np.testing.assert_allclose(
        by_label.predict_proba(scan(small_study, 2, load=nib.load), **details), expected, atol=2e-3
    )
    with pytest.raises(UsageError, match="no participant '2'"):
        load_model(small_results, participant=2)
    with pytest.raises(UsageError, match="confounds"):
        model.predict(bold(small_study, 2), **details)
    with pytest.raises(UsageError, match="--causal"):
        model.stream(tr=1.5)


@pytest.mark.parametrize("denoise", ["none", "motion"])
def test_a_causal_model_streams_its_offline_predictions_and_is_timed(small_study, tmp_path, denoise):
    out = compute(
        small_study, tmp_path, "--causal", "--denoise", denoise, "--max-steps", "20", "--folds", "2", "--no-explanation"
    )
    run, model = bold(small_study, 3), load_model(out, participant="03")
    motion = read_tsv(next(run.parent.glob("*run-1_desc-confounds_timeseries.tsv"))).iloc[:, :6].to_numpy()
    usable = read_tsv(next(out.glob("sub-03/func/*run-1_frames.tsv")))["usable"] > 0
    stream = model.stream(tr=1.5, networks=next(out.glob("sub-03/func/*probseg.nii.gz")))
    streamed = [
        stream.step(volume, confounds=motion[frame] if denoise == "motion" else None, usable=usable[frame])
        for frame, volume in enumerate(nib.four_to_three(nib.load(run)))
    ]
    np.testing.assert_allclose(
        streamed, read_tsv(next(out.glob("sub-03/func/*run-1_desc-l*_predictions.tsv"))).filter(like="p_"), atol=2e-3
    )
    with pytest.raises(DataError, match="TR"):
        model.stream(tr=2)
    found = read_metrics(out)
    assert found["controls"]["linear"] + 0.05 < found["controls"]["without_network"] < found["accuracy"] + 0.03
    assert found["carried_by"] == "linear"  # the planted states differ in their means
    assert 3 <= found["latency"]["median_seconds"] <= 7.5  # about the delay of the response
    assert found["latency"]["share_recognised"] > 0.75
