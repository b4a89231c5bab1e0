"""What the group page claims, held against the metrics that it was given."""

import json

import pytest
from report_cases import GROUP, amend, read_page, write_parcel_study
from studies import compute, copy, read_metrics

from bids_decode.pipeline import console
from bids_decode.report import accuracy, parts, wording

CONTROLS = {"clock": 0.31, "linear": 0.62, "reordered": 0.79}
IDLE = {"title": "LSTM", "carried_by": "linear", "controls": CONTROLS | {"without_network": 0.799}}
SOUND = {
    "decoder": "lstm",
    "calibration_error": 0.01,
    "accuracy": 0.8,
    "accuracy_interval": [0.75, 0.85],
    "chance": 0.3,
    "controls": CONTROLS,
    "p_against_linear": 0.03,
    "clock_is_near": False,
    "orders": {"n_orders": 6, "n_runs_in_new_order": 6, "accuracy_in_new_order": 0.8},
}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    study = write_parcel_study(tmp_path_factory.mktemp("verdicts") / "study")
    return compute(study, study.parent / "out", "--decoder", "linear", "--lag", 0, "--folds", 2, "--no-explanation")


@pytest.fixture
def say(scored, tmp_path, monkeypatch):
    """The page's text for a sound result with some changes. Figures are tested elsewhere."""
    monkeypatch.setattr(parts, "FIGURES", {})
    monkeypatch.setattr(accuracy, "draw_confusion", lambda *_: None)
    out = copy(scored, tmp_path / "out")
    amend(out / GROUP, results=["group/task-x_desc-linear_metrics.json"])

    def say(*, study=None, options=None, **changes):
        amend(next(out.glob("group/*linear_metrics.json")), **SOUND | changes)
        settings = json.loads((out / GROUP).read_text())["options"] | (options or {})
        amend(out / GROUP, options=settings, **study or {})
        return read_page(out).text

    return say


def test_a_sound_result_is_stated_without_warnings(say):
    text = say()
    for claim in ("in 80.0% of frames from people it had never seen", "commonest state gets 30.0%", "75.0% to 85.0%"):
        assert claim in text
    assert "from 80.0% to 79.0%" in text and "gets 62.0% against" in text and "runs gives 31.0%" in text
    assert "Better than a linear model" in text and "p = 0.030" in text
    assert "could still use slow changes" in text
    for warning in ("cannot separate", "does not show", "--test-filter-file", "Simulated", "Connectome"):
        assert warning not in text
    questions = ["What was found?", "How well does it decode?", "Can I trust that?", "What in the brain carries it?"]
    assert sorted(questions, key=text.index) == questions


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({"clock_is_near": True}, "This design cannot separate brain from schedule", "does not explain it"),
        ({"accuracy_interval": [0.29, 0.9]}, "Over all frames, it is not shown to beat chance", "does not explain it"),
        ({"states": ["a", "b", "rest"], "conditions": None}, "Fewer than two conditions", "Above chance"),
        ({"accuracy_interval": None, "p_against_linear": None}, "gives no interval", "The 95% interval over"),
        (
            {"controls": CONTROLS | {"reordered": 0.6}},
            "Main caveat. The frame decoder depends on the order",
            "costs little",
        ),
        ({"controls": CONTROLS | {"linear": 0.9}}, "Worse than a linear model", "Better than"),
        ({"p_against_linear": 0.2}, "Not shown to differ from a linear model", "Better than"),
        (
            {"clock_is_near": True, "orders": {"n_orders": 2, "n_runs_in_new_order": 0, "clock_by_order": 0.99}},
            "the time in the run alone gets 99.0%",
            "alone gets 31.0%",
        ),
        ({"n_units": 3}, "With only 3 participants, it is a rough estimate", "Above chance."),
        ({"decoder": "linear"}, "This decoder is the linear baseline", "Wilcoxon"),
        (
            {"orders": {"n_orders": 1, "n_runs_in_new_order": 0, "accuracy_in_new_order": None}},
            "score on the other with --test-filter-file",
            "never trained on",
        ),
        ({"tested_on_other_runs": True, "accuracy_on_other_runs": 0.91}, "training kind, accuracy is 91.0%", "n/a"),
        ({"training": "applied", "n_folds": 0}, "The stored final model made every prediction", "cross-validation"),
        ({"training": "applied", "n_folds": 2}, "by the fold model that left them out", "cross-validation"),
        ({"training": "fine-tuned"}, "fine-tuned from a stored model and tested in 2-fold", "Nothing was trained"),
        ({"split_by": "family"}, "cross-validation over family groups", "over participants"),
        ({"split_by": "run"}, "says nothing of other people", "people it had never seen"),
        ({"notes": ["Task is <confounded> with TR."]}, "Task is <confounded> with TR.", "&lt;"),
        ({"lags": [4.0, 6.0], "lag_is_chosen": True}, "shifted by 4 s or 6 s", "not shifted"),
        (IDLE, "The linear sequence model named", "The LSTM named"),
        (IDLE | {"accuracy_interval": [0.2, 0.9]}, "Without its neural network", "carries th"),
        (IDLE | {"carried_by": "network"}, "without its neural network gets 79.9%", "linear sequence model"),
        ({"decoder": "linear", "title": None, "carried_by": "linear"}, "The linear model named", "neural network"),
        ({"latency": {"median_seconds": 4.5, "share_recognised": 0.9}}, "90.0% of the changes of state", "no change"),
        ({"controls": CONTROLS | {"motion": 0.3}}, "Main caveat. No check raised a warning", "was not checked"),
        ({"controls": CONTROLS | {"motion": 0.3}, "better_lag": 12}, "best at a lag of 12 s", "No check raised"),
        ({"title": "GRU"}, "The GRU named", "Hochreiter"),
        ({"title": None, "model_summary": "Unlike a GRU."}, "The LSTM named", "The GRU named"),
        ({"title": "toy rule", "decoder": "toy"}, "The decoder was a toy rule.", "LSTM"),
        ({"options": {"causal": True}, "causal": True}, "from past frames only", "z-scored"),
        ({"study": {"simulated": True}}, "No real person was scanned", "Connectome"),
        ({"study": {"license": "WU-Minn HCP Open Access Data Use Terms"}}, "1U54MH091657", "Glasser"),
        ({"study": {"preprocessed_by": "HCP pipelines"}}, "1U54MH091657", "fMRIPrep"),
        ({"study": {"preprocessed_by": "fMRIPrep"}}, "doi:10.1038/s41592-018-0235-4", "Jiang"),
        ({"study": {"left_out": {"sub-09_task-x": "it has no events"}}}, "sub-09_task-x it has no events", "Nothing"),
    ],
)
def test_the_text_follows_the_result(say, changes, said, unsaid):
    text = say(**changes)
    assert said in text
    assert unsaid not in text


def test_the_score_across_orders_comes_first(say):
    text = say(orders={"n_orders": 3, "n_runs_in_new_order": 2, "accuracy_in_new_order": 0.456})
    assert text.index("45.6%") < text.index("80.0%")
    assert "2 of 6 scored runs" in text


def test_figures_print_the_stored_scores(scored):
    page, metrics = read_page(scored), read_metrics(scored)
    wanted = [
        metrics["accuracy"],
        metrics["controls"]["clock"],
        metrics["orders"]["clock_by_order"],
    ]  # and no row twice
    assert [label for label in page.labels("controls") if label[-3:-2] == "." and label[0].isdigit()] == [
        f"{100 * value:.1f}%" for value in wanted
    ]
    for recall in metrics["recall"].values():
        assert f"{100 * recall:.1f}%" in page.labels("states")
        assert f"{100 * recall:.0f}" in page.labels("confusion")


def test_the_console_says_what_carried_the_result(scored, caplog):
    latency = {"median_seconds": 4.5, "share_recognised": 0.9}
    console.announce_scores("x", read_metrics(scored) | IDLE | {"latency": latency})
    assert "without its LSTM, accuracy is 79.9%" in caplog.text and "after a median of 4.5 s" in caplog.text


def test_rounding_misleads_nobody():
    assert [wording.percent(share) for share in (0.9999, 1, None, float("nan"))] == [">99.9%", "100.0%", "n/a", "n/a"]
    assert [wording.p_value(p) for p in (0.0001, 0.0496, 0.3)] == ["p < 0.001", "p = 0.0496", "p = 0.300"]
    assert wording.p_value(50 / 1001) == "p = 0.04995"
    assert wording.number(-0.001) == "0.00"
    assert len(set(wording.shorten_all(["x" * 40 + middle + "x" * 40 for middle in "ab"]))) == 2
