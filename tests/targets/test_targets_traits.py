"""--target with a column of participants.tsv, through the command. All runs are rest runs."""

import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score
from studies import compute, read_metrics, read_tsv
from target_studies import QUICK, TR, write_people

from bids_decode import load_model

LINEAR = ("--decoder", "linear", *QUICK)
IS_PATIENT = np.arange(18) % 3 == 0
THREE = np.arange(18) // 6


def write_groups(root, seed=0):
    diagnoses = np.where(IS_PATIENT, "Patient", "Typical control").tolist()
    diagnoses[3], diagnoses[4], diagnoses[6] = "patient ", "typical  control", "Patient."
    table = {"diagnosis": diagnoses, "kind": np.array(list("abc"))[THREE], "score": 50 + 10 * THREE + IS_PATIENT}
    table["family"] = np.arange(18) // 2
    return write_people(root, table, np.column_stack([IS_PATIENT, THREE - 1]), seed=seed)


def read_people(out):
    return read_tsv(next(out.glob("group/*_traits.tsv")))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_groups(tmp_path_factory.mktemp("groups") / "study")


@pytest.fixture(scope="module")
def results(study):
    return compute(study, study.parent / "out", "--target", "diagnosis", *LINEAR, "--folds", 3)


def test_two_groups_are_classified_in_stratified_folds(results):
    metrics, people = read_metrics(results), read_people(results)
    assert metrics["groups"] == ["Typical control", "Patient"]
    assert (people["observed"] == "Patient").tolist() == IS_PATIENT.tolist()
    assert people[IS_PATIENT]["fold"].value_counts().tolist() == [2, 2, 2]
    assert 0.9 < metrics["auc"] == pytest.approx(roc_auc_score(IS_PATIENT, people["score_Patient"]))
    recalls = recall_score(IS_PATIENT, people["predicted"] == "Patient", average=None)
    assert [metrics["specificity"], metrics["sensitivity"]] == pytest.approx(recalls)
    assert metrics["permutation_p"] < 0.02
    assert metrics["permutation"]["retrained"]


def test_a_stored_model_classifies_new_people(results, tmp_path):
    new = write_groups(tmp_path / "study", seed=1)
    metrics = read_metrics(compute(new, tmp_path / "out", "--model", results, "--no-explanation"))
    assert metrics["auc"] > 0.9
    assert metrics["permutation_p"] < 0.01
    assert not metrics["permutation"]["retrained"]
    scores = load_model(results).predict_proba(read_tsv(min(new.rglob("*timeseries.tsv"))), tr=TR)
    assert scores.iloc[0, -1] == pytest.approx(read_people(tmp_path / "out")["score_Patient"][0], abs=1e-4)


@pytest.mark.parametrize("known", [{}, {"diagnosis": ["PATIENT", "other"]}])
def test_a_stored_model_needs_not_all_groups_nor_their_spelling(results, tmp_path, known):
    out = compute(write_people(tmp_path / "study", known, [1.5, 0], seed=1), tmp_path / "out", "--model", results)
    metrics = read_metrics(out)
    assert read_people(out)["predicted"].tolist() == ["Patient", "Typical control"]
    assert (metrics["n_observed"], metrics["auc"], metrics["permutation_p"]) == (len(known), None, None)
    assert any("other" in note for note in metrics["notes"]) == bool(known)


def test_a_stored_model_scores_its_own_people_as_training_did(study, results, tmp_path):
    metrics = read_metrics(compute(study, tmp_path, "--model", results, "--no-explanation"))
    assert metrics["auc"] == read_metrics(results)["auc"]
    assert metrics["permutation"]["retrained"]


def test_three_groups_with_families(study, tmp_path):
    out = compute(study, tmp_path / "out", "--target", "kind", "--group-column", "family", *QUICK, "--folds", 3)
    metrics, people = read_metrics(out), read_people(out)
    assert (metrics["decoder"], metrics["groups"]) == ("linear", ["a", "b", "c"])
    assert people["fold"][::2].tolist() == people["fold"][1::2].tolist()
    assert set(people.groupby("observed")["fold"].nunique()) == {3}
    assert metrics["auc"] > 0.8
    new = write_people(tmp_path / "new", {}, [[0, -1], [0, 0], [0, 1]], seed=1)
    assert read_people(compute(new, tmp_path / "applied", "--model", out))["predicted"].tolist() == ["a", "b", "c"]
    assert set(load_model(out).predict(read_tsv(max(new.rglob("*timeseries.tsv"))), tr=TR)) == {"c"}


def test_a_stored_model_of_a_number_needs_no_truth(study, tmp_path):
    out = compute(study, tmp_path / "out", "--target", "score", *LINEAR)
    assert read_metrics(out)["spearman_r"] > 0.7
    new = write_people(tmp_path / "new", {}, [[0, -1], [0, 1]], seed=1)
    low, high = read_people(compute(new, tmp_path / "applied", "--model", out, "--no-explanation"))["predicted"]
    assert 45 < low < 55 < 65 < high < 75


def test_the_default_decoder_classifies_two_groups(study, tmp_path):
    out = compute(study, tmp_path, "--target", "diagnosis", *QUICK, "--max-steps", 2, "--hidden-size", 4)
    assert read_metrics(out)["auc"] > 0.9


def test_a_covariate_that_alone_carries_a_trait_is_removed(tmp_path):
    rng, site = np.random.default_rng(0), np.arange(20) % 2
    table = {"score": 4 * site + rng.normal(size=20), "site": np.array(["north", "south"])[site]}
    table["age"] = np.r_[np.nan, rng.uniform(20, 40, 19).round()]
    study = write_people(tmp_path / "study", table, site)
    assert read_metrics(compute(study, tmp_path / "out", "--target", "score", *LINEAR))["permutation_p"] < 0.02
    out = compute(study, tmp_path / "out", "--target", "score", "--covariates", "site", "age", *LINEAR)
    metrics = read_metrics(out)
    assert metrics["n_observed"] == 19
    assert "sub-000 is left out: their age is n/a." in metrics["notes"]
    assert metrics["covariates_r"] > 0.6 > 0.4 > metrics["spearman_r"]
    assert metrics["permutation_p"] > 0.05


def test_the_scores_of_groups_owe_nothing_to_a_covariate(tmp_path):
    age = np.linspace(0, 2, 18)
    table = {"kind": np.where(age > 1, "old", "young"), "age": age}
    study = write_people(tmp_path / "study", table, age)
    out = compute(study, tmp_path / "out", "--target", "kind", "--covariates", "age", *LINEAR)
    metrics = read_metrics(out)
    assert abs(np.corrcoef(read_people(out)["score_young"], age)[0, 1]) < 1e-3
    assert metrics["trait_controls"]["covariates"] > 0.95 > 0.7 > metrics["auc"]
