"""Pages of groups, covariates, numbers for each trial and rest alone, and what only some results hold."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from report_cases import amend, check_links, list_ticks, read_page, write_event_study, write_parcel_study
from studies import compute, copy, read_metrics, read_tsv, write

from bids_decode.outputs.basis import load_basis
from bids_decode.pipeline import console
from bids_decode.report import pages, traits, wording
from bids_decode.simulate.study import Design, simulate_study

LINEAR = ("--decoder", "linear", "--folds", 2, "--permutations", 99)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    study = write_parcel_study(tmp_path_factory.mktemp("people") / "study", n_people=12)
    table = read_tsv(study / "participants.tsv").assign(illness=["control", "<ill>"] * 6, site=[*"ABC"] * 4)
    table["iq"] = table["age"] + np.random.default_rng(0).normal(size=12)
    table.to_csv(study / "participants.tsv", sep="\t", index=False)
    return study


@pytest.fixture(scope="module")
def groups(people):
    return compute(people, people.parent / "groups", "--target", "illness", "--covariates", "age", *LINEAR)


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    study, rng = write_event_study(tmp_path_factory.mktemp("rated") / "study", n_trials=24), np.random.default_rng(0)
    for path in study.rglob("*_events.tsv"):
        table = read_tsv(path)
        table.assign(pain=rng.normal(size=24), kind=table["trial_type"] + "!").to_csv(path, sep="\t", index=False)
    return study


@pytest.fixture(scope="module")
def rest(tmp_path_factory):
    root = tmp_path_factory.mktemp("rest")
    design = Design(n_participants=2, n_runs=1, shape=(8, 8, 8), n_networks=3, n_rest_frames=60)
    study = simulate_study(root / "study", design)
    return compute(study, root / "out", "--task", "rest", "--n-networks", 3)


def test_groups_print_their_stored_scores(groups):
    page, metrics = read_page(groups), read_metrics(groups)
    assert f"{metrics['auc']:.2f} AUC" in page.text and f"{metrics['sensitivity']:.1%} Sensitivity" in page.text
    assert {"control", "<ill>"} <= set(page.labels("traits"))
    assert "trained anew" in page.text and "Freedman D" in page.text and "Spearman" not in page.text
    check_links(groups, page)


def test_a_trait_in_a_browser(groups, browse):
    tab = browse(read_page(groups))
    assert tab.is_on_first_screen(".terms") and "The AUC says" in tab.read(".terms")[0]
    assert "Head motion was not checked" in tab.read(".caveat")[0] and len(tab.read(".picture a")) == 12
    tab.click("#inputs details:last-of-type summary")
    assert {"--target", "--covariates"} <= (options := set(tab.read("dt")))
    assert not options & {"--join-gap", "--cell", "--stem", "--sparsity", "--fd-threshold"}


@pytest.mark.parametrize(
    ("controls", "said"),
    [
        ({"covariates": 0.85}, "The covariates alone (age) predict illness at an AUC of 0.85"),
        ({"motion": 0.85}, "Head motion alone follows illness at an AUC of 0.85"),
        ({"amount": 0.95}, "The amount of usable data alone follows illness at an AUC of 0.95"),
        ({"motion": 0.6, "amount": None, "covariates": 0.6}, None),
    ],
)
def test_a_control_that_does_about_as_well_is_said_first(groups, tmp_path, caplog, controls, said):
    out = copy(groups, tmp_path / "out")
    amend(next(out.glob("group/*_metrics.json")), auc=0.9, permutation_p=0.01, trait_controls=controls)
    page = read_page(out)
    console.announce_scores("x", read_metrics(out))
    assert list_ticks(page) == ([] if said else ["Above chance"])
    for text in (page.text, caplog.text) if said else ():
        assert text.index(said) < text.index("This shows that illness can be predicted")


def test_three_groups_and_an_untested_trait_with_covariates(people, tmp_path):
    page = read_page(compute(people, tmp_path / "site", "--target", "site", *LINEAR))
    assert "True group" in page.labels("traits") and "Sensitivity" not in page.text
    page = read_page(compute(people, tmp_path / "iq", "--target", "iq", "--covariates", "age", *LINEAR[:-1], 0))
    assert page.text.index("The covariates alone (age) predict iq") < page.text.index("No test was run")
    assert "Observed iq, with the covariates removed" in page.labels("traits") and "p undefined" not in page.text


def test_a_number_for_each_trial(rated, tmp_path):
    out = compute(rated, tmp_path / "out", "--target", "pain", "--folds", 2, "--permutations", 99)
    page, metrics = read_page(out), read_metrics(out, "*trials")
    assert "What was each trial's pain?" in page.text and f"{wording.number(metrics['r'])} Correlation" in page.text
    assert "does not show that pain can be predicted" in page.text and "alanced accuracy" not in page.text
    assert {"ratings", "people"} <= page.kinds and list_ticks(page) == []
    rows = read_page(out, "01").labels("timeline")
    assert "Observed" in rows and "Wrong trials" not in rows
    check_links(out, page)
    amend(next(out.glob("group/*_metrics.json")), r=0.4, rivals=["position"], controls={"position": 0.4})
    assert "place in the run alone follows pain at r = 0.40" in read_page(out).text


def test_text_of_the_events_is_a_result_of_conditions(rated, tmp_path):
    text = read_page(compute(rated, tmp_path / "out", "--target", "kind", *LINEAR, "--no-explanation")).text
    assert "Which condition was each trial?" in text and "What is the person doing in each frame?" in text
    assert text.count("defined by the events' column kind") == 1 and "trait" not in text


def test_rest_alone_has_no_decoding_sections(rest):
    page, person = read_page(rest), read_page(rest, "01")
    assert page.kinds == {"networks", "examples", "sizes", "quality", "connectivity"}
    assert "2 rest runs" in page.text and "Fisher's z" in page.text
    assert "connectivity" in person.kinds
    for own in (page, person):
        assert [word for word in ("Decoder", "Can I trust", "predictions", "later tested") if word in own.text] == []
        check_links(rest, own)


def test_networks_are_named_and_those_that_do_not_repeat_are_flagged(rest, monkeypatch):
    def load_named(path):
        basis = load_basis(path)
        found = {"places": ["occipital", "insula", "thalamus"], "repeatability": [0.9, 0.3, 0.7]}
        return replace(basis, about=basis.about | found)

    monkeypatch.setattr(pages, "load_basis", load_named)
    text = read_page(rest).text
    assert "1 of 3 networks does not repeat" in text and re.search(r"under 0.6 for network0?2\.", text)
    assert "insula 0.30" in text and "The repeatability of each network" in text


def test_flagged_networks_are_a_caution(rest, tmp_path):
    out = copy(rest, tmp_path / "out")
    table = read_tsv(out / "group/quality.tsv").assign(flag=["ok"] * 5 + ["weak"])
    table.to_csv(out / "group/quality.tsv", sep="\t", index=False)
    text = read_page(out).text
    assert "1 participant has flagged networks" in text and "sub-02 (network3 is weak)" in text
    assert "1 of the 6 failed a check" in text


def test_dynamics_calibration_and_runs_without_a_task(people, tmp_path, caplog):
    out = compute(people, tmp_path / "out", *LINEAR, "--lag", 0, "--no-explanation")
    write(out / "group/calibration.tsv", "stated\tobserved\tn_frames\n0.8\t0.6\t40\n")
    columns = "state\toccupancy\tmean_dwell_seconds\tn_visits\tto_a\tto_b\tto_rest\n"
    write(out / "group/dynamics.tsv", columns + "a\t0.2\t10\t2\t0\t2\t0\na\t0.4\t20\t1\t0\t0\t1\n")
    tables = read_metrics(out)["tables"] | {name: f"group/{name}.tsv" for name in ("calibration", "dynamics")}
    found = {"tables": tables, "calibration_error": 0.2, "runs_without_task": ["sub-01_task-x_run-1"]}
    amend(out / "group/task-x_desc-linear_metrics.json", **found)
    amend(next(out.glob("sub-01/func/*linear_predictions.json")), NoTaskProbability=0.93)
    page = read_page(out)
    assert "a 0.30 15.0 1.5 b" in page.text and "20.0 percentage" in page.text and "calibration" in page.kinds
    assert "1 run may hold no task" in page.text
    assert "none of the model's task states is 0.93" in read_page(out, "01").text

    metrics = read_metrics(out)
    assert "only tells task from rest" not in caplog.text
    metrics["conditions"]["balanced_accuracy_interval"] = [0.4, 0.7]
    console.announce_scores("x", metrics)
    assert "only tells task from rest" in caplog.text


def test_groups_that_look_like_truth_values_are_drawn(people, tmp_path):
    study = copy(people, tmp_path / "study")
    table = read_tsv(study / "participants.tsv").assign(illness=["false", "true"] * 6)
    table.to_csv(study / "participants.tsv", sep="\t", index=False)
    out = compute(study, tmp_path / "out", "--target", "illness", *LINEAR)
    with mock.patch.object(traits.drawing, "scatter_row", wraps=traits.drawing.scatter_row) as scatter:
        read_page(out)
    assert [len(call.args[2]) for call in scatter.call_args_list][-2:] == [6, 6]
