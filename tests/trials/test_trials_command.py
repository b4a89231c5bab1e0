"""What the command finds in event-related studies, and how it applies a trial decoder."""

import numpy as np
import pandas as pd
import pytest
from event_studies import (
    ANIMALS,
    TRIALS,
    draw_blocks,
    draw_events,
    locate_events,
    write_study,
    write_table,
)
from studies import QUICK, compute, copy, read_metrics, read_predictions, read_tsv, write, write_surface_study

LINEAR = (*QUICK, "--permutations", "99")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("events") / "study")


@pytest.fixture(scope="module")
def out(study):
    return compute(study, study.parent / "out", *LINEAR)


@pytest.fixture(scope="module")
def model(out):
    return out / "models/task-x_desc-trials"


def read_trials(out):
    return read_metrics(out, "*desc-trials*")


def test_planted_conditions_are_told_apart_and_said_first(study, out, capsys):
    compute(study, out, *LINEAR)
    said, metrics = capsys.readouterr().err, read_trials(out)
    assert said.index("The conditions can be told apart") < said.index("held-out balanced accuracy")
    assert (metrics["states"], metrics["permutation_p"], metrics["rivals"]) == (ANIMALS, 0.01, [])
    table = read_predictions(out, trials=True)
    recalls = (table["state"] == table["predicted"]).groupby(table["state"]).mean()
    assert 0.6 < metrics["balanced_accuracy"] == pytest.approx(recalls.mean())
    assert metrics["n_trials"] == len(table) == 8 * 48
    assert metrics["balanced_accuracy"] > read_metrics(out)["conditions"]["balanced_accuracy"]


def test_conditions_with_one_response_are_not_told_apart(tmp_path, capsys):
    study = write_study(tmp_path / "study", draw=draw_blocks, plant=lambda events: [None] * len(events))
    out = compute(study, tmp_path / "out", *LINEAR)
    assert "This does not show that the conditions can be told apart" in capsys.readouterr().err
    assert read_metrics(out)["accuracy"] > read_metrics(out)["chance"]
    assert read_trials(out)["balanced_accuracy_interval"][0] < 0.25


def test_a_shared_order_makes_position_a_rival(tmp_path, capsys):
    study = write_study(tmp_path / "study", draw=lambda _: draw_events(np.random.default_rng(0)))
    assert "position" in read_trials(compute(study, tmp_path / "out", *TRIALS))["rivals"]
    assert "--test-filter-file" in capsys.readouterr().err


def test_one_run_is_split_in_time(tmp_path):
    study = write_study(tmp_path / "study", n_people=1, runs=["task-x"])
    out = compute(study, tmp_path / "out", "--decoder", "linear")
    metrics, table = read_trials(out), read_predictions(out, trials=True)
    assert (metrics["split_by"], metrics["n_folds"]) == ("time", table["fold"].nunique())
    assert metrics["permutation_p"] < 0.05
    assert table["fold"].is_monotonic_increasing
    assert read_metrics(out)["split_by"] == "time" and set(read_predictions(out)["fold"]) == {1, 2, 3, 4, 5}
    (model,) = out.glob("models/*trials")
    assert read_trials(compute(study, tmp_path / "again", "--model", model))["balanced_accuracy"] is None


def test_no_permutations_give_no_verdict(study, tmp_path, capsys):
    assert read_trials(compute(study, tmp_path, *TRIALS, "--permutations", "0"))["permutation_p"] is None
    assert "No test was run" in capsys.readouterr().err


def test_rare_and_unequal_conditions_are_decoded_and_said(tmp_path, capsys):
    labels = ["ant"] * 36 + ["bee"] * 8 + ["cat"]
    study = write_study(tmp_path / "study", draw=lambda rng: draw_events(rng, labels))
    events = read_tsv(path := locate_events(study, 1))
    write_table(path, events.assign(trial_type=["eel", *events["trial_type"][1:]]))
    metrics, said = read_trials(compute(study, tmp_path / "out", *TRIALS)), capsys.readouterr().err
    assert metrics["states"] == ["ant", "bee", "cat"]
    assert metrics["recall"]["bee"] > 0.6
    assert all(note in said for note in ("fewer than 10 trials of cat", "weighs them alike", "both have eel"))


def test_a_repeated_label_stays_two_trials_unless_the_task_is_built_of_blocks(out, tmp_path):
    table = read_predictions(out, trials=True)
    assert ((table["state"] == table["state"].shift()) & table["onset"].diff().between(0, 3)).any()
    assert set(table["duration"]) == {1}
    study = write_study(tmp_path / "study", draw=draw_blocks)
    assert read_predictions(compute(study, tmp_path / "out", *TRIALS), trials=True)["duration"].tolist() == [11] * 64


def test_blocks_stay_blocks_when_some_of_their_rows_are_not_selected(tmp_path):
    study = write_study(tmp_path / "study", draw=draw_blocks)
    assert read_trials(compute(study, tmp_path / "out", *TRIALS, "--select", "correct=1"))["n_trials"] == 64


def test_a_model_is_applied_to_a_new_study_at_either_level(model, tmp_path):
    study = write_study(tmp_path / "study", n_people=2, seed=1)
    group = compute(study, tmp_path / "group", "--model", model, "--permutations", "99")
    assert (read_trials(group)["training"], read_trials(group)["permutation_p"]) == ("applied", 0.01)
    assert not read_trials(group)["permutation"]["retrained"]
    alone = compute(study, tmp_path / "alone", "--model", model, "--participant-label", "02", level="participant")
    own = read_predictions(alone, trials=True)
    pd.testing.assert_frame_equal(own, read_predictions(group, trials=True).loc[own.index])


def test_a_model_repeats_the_held_out_predictions_of_its_own_study(study, out, model, tmp_path):
    again = compute(study, tmp_path, "--model", model, "--permutations", "9")
    assert read_trials(again)["permutation"]["retrained"]  # these people trained one another's models
    pd.testing.assert_frame_equal(read_predictions(again, trials=True), read_predictions(out, trials=True))


def test_a_model_needs_times_but_no_conditions(model, tmp_path, capsys):
    study = write_study(tmp_path / "study", n_people=1, runs=["task-x"], seed=1)
    events = read_tsv(path := locate_events(study, 1, "task-x"))
    write_table(path, events.assign(trial_type="unknown", duration=3))
    table = read_predictions(compute(study, tmp_path / "out", "--model", model), trials=True)
    assert table["state"].isna().all()
    assert (table["predicted"].to_numpy() == events["trial_type"]).mean() > 0.5
    path.unlink()
    compute(study, tmp_path / "none", "--model", model, code=66)
    assert "No events" in capsys.readouterr().err


def test_an_output_folder_names_its_frame_model(study, out, tmp_path):
    assert [path.name for path in compute(study, tmp_path, "--model", out).glob("group/*_metrics.json")] == [
        "task-x_desc-linear_metrics.json"
    ]


def test_estimates_are_the_same_at_both_levels(study, out, tmp_path):
    compute(study, tmp_path, "--participant-label", "03", level="participant")
    paths = sorted(tmp_path.glob("sub-*/func/*desc-trials_statmap.tsv"))
    assert [read_tsv(path).shape for path in paths] == [(48, 12)] * 2
    assert all(path.read_bytes() == (out / path.relative_to(tmp_path)).read_bytes() for path in paths)


def test_trials_run_beside_a_causal_decoder(study, out, tmp_path):
    causal = read_trials(compute(study, tmp_path, *LINEAR, "--causal"))
    assert causal["balanced_accuracy"] == pytest.approx(read_trials(out)["balanced_accuracy"], abs=0.05)


def test_trials_start_afresh_beside_a_fine_tuned_decoder(study, out, tmp_path):
    brief = ("--max-steps", "2", "--folds", "2", "--no-explanation", "--permutations", "0")
    source = compute(write_study(tmp_path / "other", n_people=2, seed=1), tmp_path / "source", *brief)
    tuned = compute(study, tmp_path / "out", "--fine-tune", source, *brief)
    assert (read_metrics(tuned)["training"], read_trials(tuned)["training"]) == ("fine-tuned", "cross-validated")
    assert read_trials(tuned)["balanced_accuracy"] == read_trials(out)["balanced_accuracy"]


def test_trials_run_beside_the_attention_decoder(small_study, tmp_path):
    brief = ("--max-epochs", "1", "--folds", "2", "--participant-label", "01", "02", "--no-explanation")
    out = compute(small_study, tmp_path / "out", "--decoder", "attention4d", *brief, "--permutations", "99")
    assert read_trials(out)["auc"] > 0.6
    again = compute(small_study, tmp_path / "again", "--model", out / "models/task-demo_desc-trials", *brief[4:])
    pd.testing.assert_frame_equal(read_predictions(again, trials=True), read_predictions(out, trials=True))


def test_trials_of_several_tasks_are_decoded_together(tmp_path):
    study = write_study(tmp_path / "study", runs=["task-x", "task-y"])
    merged = write(tmp_path / "map.json", {name: name for name in ANIMALS})
    metrics = read_trials(compute(study, tmp_path / "out", *LINEAR, "--across-tasks", "--label-map", merged))
    assert (metrics["states"], metrics["n_trials"], metrics["permutation_p"]) == (ANIMALS, 8 * 48, 0.01)


def test_runs_that_are_tested_never_train(study, tmp_path):
    swapped = copy(study, tmp_path / "study")
    for path in swapped.rglob("*run-2_events.tsv"):
        write_table(path, read_tsv(path).replace(dict(zip(ANIMALS, ANIMALS[::-1], strict=True))))
    options = (*LINEAR, "--test-filter-file", write(tmp_path / "filter.json", {"bold": {"run": 2}}))
    first, second = (compute(own, tmp_path / name, *options) for name, own in {"a": study, "b": swapped}.items())
    assert (read_trials(first)["n_trials"], read_trials(first)["permutation_p"]) == (4 * 48, 0.01)
    assert read_trials(second)["permutation_p"] > 0.5
    pd.testing.assert_frame_equal(*(read_predictions(own, trials=True).filter(like="p_") for own in (first, second)))


def test_a_variant_keeps_the_first_results(study, out, tmp_path):
    both = compute(study, copy(out, tmp_path / "out"), *LINEAR, "--variant", "side", "--label-column", "side")
    assert read_metrics(both, "*desc-trials") == read_trials(out)
    assert read_metrics(both, "*trialsSide")["states"] == ["left", "right"]
    assert all((both / path.relative_to(out)).read_bytes() == path.read_bytes() for path in out.rglob("*statmap*"))


@pytest.mark.parametrize("format", ["cifti", "gifti"])
def test_trials_are_decoded_and_estimated_on_surfaces(tmp_path, format):
    write_surface_study(tmp_path / "study", format, n_vertices=60)
    out = compute(tmp_path / "study", tmp_path / "out", *TRIALS, "--features", "voxels")
    assert read_trials(out)["balanced_accuracy"] > 0.8
    assert list(out.glob(f"sub-1/func/*desc-trials_statmap.*{'nii' if format == 'cifti' else 'gii'}"))
