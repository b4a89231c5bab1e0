"""Pages with trial results, and the rule that telling task from rest is not telling conditions apart."""

import json

import numpy as np
import pytest
from report_cases import AWKWARD, GROUP, amend, list_ticks, read_page, write_event_study
from studies import compute, copy, read_metrics, read_predictions, read_tsv

from bids_decode.report import accuracy, drawing, parts, timeline, trials, wording

QUICK = ("--decoder", "linear", "--folds", 2, "--permutations", 200, "--no-explanation")
TRIALS, FRAMES = "Which condition was each trial?", "What is the person doing in each frame?"
TEST = {
    "p": 0.005,
    "statistic": 9,
    "null_mean": 0,
    "n_permutations": 200,
    "n_distinct": 999,
    "n_orders": 1,
    "name": "Z",
    "retrained": True,
}
APPLIED = {"training": "applied", "n_folds": 0}
NEAR = {"position": 0.99, "duration": 0.25}


def permuted(**changes):
    return {"permutation": TEST | changes, "permutation_p": (TEST | changes)["p"]}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    study = write_event_study(tmp_path_factory.mktemp("events") / "study", states=AWKWARD[:2] + AWKWARD[5:7], signal=1)
    return compute(study, study.parent / "out", *QUICK)


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(parts, "FIGURES", {})
    monkeypatch.setattr(accuracy, "draw_confusion", lambda *_: None)
    for name in ("controls", "confusion", "people"):
        monkeypatch.setattr(trials, f"_draw_{name}", lambda *_: None)


@pytest.fixture
def show(events, tmp_path, without_figures):
    """The page after changes to the metrics of the trials."""
    out = copy(events, tmp_path / "out")

    def show(**changes):
        amend(out / "group/task-x_desc-trials_metrics.json", **changes)
        return read_page(out)

    return show


def test_events_lead_with_the_trials_and_print_their_stored_scores(events):
    page, metrics = read_page(events), read_metrics(events, "*trials")
    score = f"{metrics['balanced_accuracy']:.1%}"
    assert page.text.index(TRIALS) < page.text.index("The conditions can be told apart") < page.text.index(FRAMES)
    assert f"{score} Balanced accuracy" in page.text and score in page.labels("controls")
    assert {"Above chance", "Above chance among conditions"} <= set(list_ticks(page))
    assert "Balanced accuracy on trials Balanced accuracy on frames" in page.text
    for state, recall in metrics["recall"].items():
        assert f"{state} 40 {recall:.1%}" in page.text and f"{100 * recall:.0f}" in page.labels("confusion")
        assert wording.shorten(state, accuracy.LONGEST_IN_MATRIX) in page.labels("confusion")
    assert page.tags.count("script") == 1


def test_trials_in_a_browser(events, browse, tmp_path):
    """The first screen explains its terms, people sort, and a dot leads to its person."""
    scores = read_tsv(next(events.glob("group/*linear_participants.tsv"))).set_index("participant_id")
    scores = scores["balanced_accuracy"]
    best = scores.sort_values(kind="stable").index[-1]
    browse(read_page(events, best.removeprefix("sub-")), f"{best}.html")
    tab = browse(read_page(events))
    assert tab.is_on_first_screen(".terms") and "Head motion was not checked" in tab.read(".caveat")[0]
    assert "Balanced accuracy is" in tab.read(".terms")[0] and "AUC" not in tab.read("#result")[0]
    for is_ascending in (True, False):
        tab.click("#inputs .sortable th:last-child")
        shown = scores[tab.read("#inputs .sortable td:first-child")]
        assert shown.tolist() == sorted(scores, reverse=not is_ascending)
    tab.follow("[id$=linear_people] .picture a:last-child")
    assert tab.read("h1") == [best]


@pytest.mark.parametrize("size", [{"n_people": 6}, {"n_people": 1, "n_runs": 6}])
def test_conditions_that_share_one_response_win_no_tick(tmp_path, without_figures, size):
    study = write_event_study(tmp_path / "study", is_shared=True, duration=16, spacing=30, n_trials=8, **size)
    out = compute(study, tmp_path / "out", *QUICK)
    page, metrics = read_page(out), read_metrics(out)
    assert metrics["accuracy_interval"][0] > metrics["chance"]
    assert list_ticks(page) == [] and "It only tells task from rest" in page.text
    assert page.text.index(FRAMES) < page.text.index(TRIALS)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (permuted(p=0.2), "as the test of the trials does not confirm it"),
        (permuted(p=0.04, n_distinct=20), "can be arranged in only 20 ways"),
        (permuted(p=0.1, n_permutations=9), "Raise --permutations"),
        ({"permutation": None, "permutation_p": None}, "Whether it tells the conditions apart was not tested"),
        ({"balanced_accuracy": 0.2}, "The trial decoder itself is no better than chance"),
        ({"rivals": ["position"], "controls": NEAR}, "Position in the run may explain it"),
    ],
)
def test_neither_result_gets_a_tick_unless_the_trials_hold(show, changes, said):
    page = show(**changes)
    assert said in page.text and list_ticks(page) == []


@pytest.mark.parametrize(("n_orders", "cause"), [(1, "The runs share their order"), (4, "differ in when they come")])
def test_a_rival_comes_before_the_verdict(show, n_orders, cause):
    text = show(rivals=["position"], controls=NEAR, **permuted(n_orders=n_orders)).text
    assert text.index("alone gets 99.0%") < text.index(cause) < text.index("The conditions can be told apart")


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({"test_select": ["a=<b>"]}, f"{TRIALS} Trained on all events, tested on events with a=<b>", "Only events"),
        ({"tested_on_other_runs": True}, f"{TRIALS} Trained on one set of runs, tested on another", "events with"),
        ({"select": ["a=1", "b=x/*"]}, "Only events with a=1 and b=x/* were decoded", "Trained on"),
        (APPLIED | permuted(retrained=False), "compared with the model's unchanged answers", "trained anew"),
        (APPLIED, "trained anew", "unchanged answers"),
        (permuted(n_orders=2), "The runs have 2 orders of conditions. Runs that share", "over a million"),
    ],
)
def test_the_text_follows_the_trials(show, changes, said, unsaid):
    text = show(**changes).text
    assert said in text and unsaid not in text


def test_frames_of_events_are_judged_by_balanced_accuracy(events, tmp_path, without_figures):
    """Naming rest throughout wins on plain accuracy, and shuffling cuts through overlapping responses."""
    out = copy(events, tmp_path / "out")
    plain = {"accuracy": 0.57, "accuracy_interval": [0.55, 0.59], "chance": 0.63, "p_against_linear": 0.01}
    balanced = {"balanced_accuracy": 0.45, "balanced_accuracy_interval": [0.4, 0.5], "balanced_chance": 0.2}
    controls = {
        "controls": {"clock": 0.63, "linear": 0.64, "reordered": 0.4},
        "balanced_controls": {"clock": 0.2, "linear": 0.21, "reordered": 0.3},
    }
    amend(out / "group/task-x_desc-linear_metrics.json", decoder="lstm", **plain | balanced | controls)
    text = read_page(out).text
    for claim in (
        "balanced accuracy of 45.0%",
        "gets 20.0%",
        "40.0% to 50.0%",
        "plain accuracy of 64.0% against 57.0%",
    ):
        assert claim in text
    for claim in ("not shown to beat chance", "scores higher", "depends on the order", "than a linear model"):
        assert claim not in text


def test_an_older_result_is_judged_over_all_states(events, tmp_path, without_figures):
    out, name = copy(events, tmp_path / "out"), "group/task-x_desc-linear_metrics.json"
    new = ("sample", "design", "conditions", "select", "test_select")
    older = {key: value for key, value in read_metrics(out).items() if key not in new}
    (out / name).write_text(json.dumps(older | {"accuracy_interval": [0.98, 0.99], "n_units": 6}))
    amend(out / GROUP, results=[name])
    page = read_page(out)
    assert "Above chance" in list_ticks(page) and "mong conditions" not in page.text and FRAMES not in page.text


def test_one_run_without_permutations(tmp_path):
    study = write_event_study(tmp_path / "study", n_people=1)
    out = compute(study, tmp_path / "out", "--decoder", "trials", "--permutations", 0)
    page, person = read_page(out), read_page(out, "01")
    assert "held-out stretches of one run" in page.text and "No permutation test was run" in page.text
    assert "--permutations 0 was given" in page.text and list_ticks(page) == []
    assert "Predicted condition" in person.labels("timeline") and "no predictions" not in person.text


def test_an_applied_model_with_and_without_known_conditions(events, tmp_path):
    study, model = (
        write_event_study(tmp_path / "study", states=AWKWARD[5:7], n_people=2, spacing=6),
        "task-x_desc-trials",
    )
    page = read_page(compute(study, tmp_path / "scored", "--model", events / "models" / model))
    assert "An applied model" in page.text and "That p belongs to balanced accuracy" in page.text
    for path in study.rglob("*_events.tsv"):
        path.write_text(path.read_text().replace("007", "new").replace("NA", "other"))
    out = compute(study, tmp_path / "unscored", "--model", events / "models" / model)
    assert "there is no score" in read_page(out).text and not read_page(out).figures
    assert "Predicted condition" in read_page(out, "01").labels("timeline")


def test_a_matrix_of_many_conditions_names_only_some():
    _, (axes,) = drawing.make_grid(height=7)
    counts = np.eye(150)
    accuracy.draw_matrix(axes, counts, drawing.colour_states([f"c{index}" for index in range(150)]), 7)
    assert [label.get_text() for label in axes.get_yticklabels()] == [f"c{tick}" for tick in axes.get_yticks()]
    assert len(axes.get_yticks()) == 50 and (axes.images[0].get_array() == 100 * counts).all()


def test_the_timeline_marks_the_wrong_trials(events):
    run = json.loads((events / "sub-01/sub-01_summary.json").read_text())["runs"][0]
    table = read_predictions(events, trials=True).loc[run["trial_predictions"].rpartition("/")[2]]
    table = table.assign(predicted=table["state"].shift(fill_value="007"), state=table["state"].mask(table.index == 0))
    _, (axes,) = drawing.make_grid(height=1)
    timeline._draw_trials(axes, table, drawing.colour_states(table["predicted"].unique()), 0, (0, 250))
    marks = axes.collections[2]
    shown = [
        path.get_extents().x0 for path, fill in zip(marks.get_paths(), marks.get_facecolor(), strict=True) if fill[3]
    ]
    assert shown == table["onset"][1:][table["state"] != table["predicted"]].tolist() != []
