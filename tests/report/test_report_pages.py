"""Each kind of page, from the pipeline's own outputs."""

import json
import re
import subprocess
import sys
from html import escape
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from nibabel.affines import apply_affine
from report_cases import AWKWARD, Reading, amend, check_links, read_page, write_parcel_study
from studies import compute, copy, decode, read_metrics, read_tsv, write, write_meshes, write_surface_study

from bids_decode.errors import MissingInputError
from bids_decode.outputs.basis import load_basis
from bids_decode.report import drawing, inside, timeline
from bids_decode.report.drawing import FAINT, PALETTE, colour_states
from bids_decode.report.pages import render_page
from bids_decode.simulate.study import Design, simulate_study
from bids_decode.spaces.volume import VolumeSpace

LINEAR = ("--decoder", "linear", "--lag", 0, "--folds", 2)
SCORES = {"controls", "confusion", "states", "people", "errors", "calibration"}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """25 states with awkward names, decoded by the linear model and then the LSTM."""
    states = (*AWKWARD, *(f"state{number}" for number in range(24 - len(AWKWARD))))
    root = tmp_path_factory.mktemp("awkward")
    study = write_parcel_study(root / "a <study> é", states=states, n_people=3, block=2, shared_order=True)
    compute(study, root / "out é", *LINEAR, "--no-explanation")
    return compute(study, root / "out é", "--lag", 0, "--folds", 2, "--max-steps", 4, "--hidden-size", 4)


@pytest.fixture(scope="module")
def awkward_page(awkward):
    return read_page(awkward)


@pytest.fixture(scope="module")
def two_states(tmp_path_factory):
    study = write_parcel_study(tmp_path_factory.mktemp("two") / "study", states=("a",), n_people=1, n_runs=3)
    return decode(study, study.parent / "out", *LINEAR, "--figures", "svg")


@pytest.fixture(scope="module")
def volume_page(small_results):
    return read_page(small_results)


@pytest.fixture(scope="module")
def surface_results(tmp_path_factory):
    root = tmp_path_factory.mktemp("surface")
    write_surface_study(root / "study", "cifti", n_people=2, n_vertices=100, n_frames=100)
    return compute(root / "study", root / "out", "--decoder", "linear", "--mesh", *write_meshes(root, 100))


@pytest.fixture(scope="module")
def surface_page(surface_results):
    return read_page(surface_results)


def test_labels_stay_text(awkward, awkward_page):
    person = read_page(awkward, "01")
    for page in (awkward_page, person):
        assert page.tags.count("script") == 1
        assert "A <b>study</b>" in page.text
        assert [label for label in AWKWARD if label not in page.text] == []
        check_links(awkward, page)
    short = set(AWKWARD[1:-1])
    for kind in ("confusion", "states", "errors", "importance", "embedding", "cells"):
        assert short <= set(awkward_page.labels(kind)), kind
    assert {"unit", "$p^$", "_p0"} & set(awkward_page.labels("importance"))
    assert {f"P({label})" for label in short} <= set(person.labels("timeline"))


def test_a_sequence_decoder_gets_every_figure(awkward_page):
    assert awkward_page.kinds == SCORES | {"decoders", "covariates", "learning", "importance", "embedding", "cells"}
    assert "the parcels have no known centres" in awkward_page.text
    assert "cannot separate brain from schedule" in awkward_page.text
    assert {"LSTM decoder, mostly linear", "Linear model"} <= set(awkward_page.labels("decoders"))


def test_a_state_has_one_colour_everywhere(awkward, awkward_page):
    colours = colour_states(read_metrics(awkward, "*lstm")["states"])
    assert len(set(colours.values())) == 25 and colours["rest"] == FAINT
    person = read_page(awkward, "02")
    for state, colour in colours.items():
        assert all(f'{colour}"></i>{escape(state)}<' in page.html for page in (awkward_page, person))
    kinds = ("lstm_states", "embedding", "cells")
    drawn = [svg for name, svg in awkward_page.figures.items() if name.endswith(kinds)]
    of_trials = awkward_page.figures["task-x_desc-trials_confusion"]
    assert all(colour.encode() in of_trials for state, colour in colours.items() if state != "rest")
    for svg in (*drawn, *person.figures.values()):
        assert all(colour.encode() in svg for colour in colours.values())


def test_colours_differ_without_red_or_green_cones():
    # Machado, Oliveira and Fernandes' (2009) matrices for protanopia and deuteranopia, on linear light.
    visions = [
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    ]
    light = np.array([to_rgb(colour) for colour in (FAINT, *PALETTE)]) ** 2.2
    for vision in visions:
        seen = (light @ np.transpose(vision)).clip(0, 1) ** (1 / 2.2)
        distances = np.linalg.norm(seen[:, None] - seen, axis=-1) + np.eye(len(seen))
        assert distances[:8, :8].min() > 0.15 and distances.min() > 0.06


def test_one_person_with_two_states(two_states):
    page = Reading((two_states / "group.html").read_text())
    assert page.kinds == SCORES | {"importance"}
    assert "from runs it had never seen" in page.text and "Each dot is a run" in page.text
    assert {"run-1", "run-2", "run-3"} <= set(page.labels("people"))
    saved = {path.stem: path.read_bytes() for path in two_states.glob("group/figures/*.svg")}
    assert saved == page.figures
    assert len(list(two_states.glob("sub-01/figures/*_timeline.svg"))) == 3


def test_pages_repeat_exactly_and_leave_the_session_alone(two_states, tmp_path):
    script = (
        "import sys, pathlib, matplotlib as m; m.use('pdf'); m.rc('font', size=30); before = dict(m.rcParams)\n"
        "from bids_decode.report.pages import render_page\n"
        "page = render_page(pathlib.Path(sys.argv[1]), pathlib.Path('group/summary.json'), figures=None)\n"
        "assert before == dict(m.rcParams) and not {'torch', 'nilearn', 'matplotlib.pyplot'} & set(sys.modules)\n"
        "sys.stdout.buffer.write(page.html.encode())"
    )
    elsewhere = copy(two_states, tmp_path / "moved")
    html = subprocess.run([sys.executable, "-c", script, elsewhere], check=True, stdout=subprocess.PIPE).stdout
    assert html == (two_states / "group.html").read_bytes()


def test_a_missing_table_is_named(two_states, tmp_path):
    out = copy(two_states, tmp_path / "out")
    next(out.glob("group/*linear_confusion.tsv")).unlink()
    with pytest.raises(MissingInputError, match=r"confusion.tsv is missing. Run once without --reports-only"):
        read_page(out)


def test_a_run_names_the_decoder_that_its_sidecar_names(two_states, tmp_path):
    out = copy(two_states, tmp_path / "out")
    for name in ("toy", None):
        for path in out.glob("sub-01/**/*_predictions.json"):
            amend(path, Decoder=name)
        assert read_page(out, "01").text.count(f"predicted with --decoder {name or ''}") == (3 if name else 0)


def test_figures_as_png(two_states):
    figures = render_page(two_states, Path("sub-01/sub-01_summary.json"), figures="png").figures
    assert sorted(figures) == [f"sub-01_task-x_run-{run}_timeline.png" for run in "123"]
    assert all(content.startswith(b"\x89PNG") for content in figures.values())


def test_strips_lie_where_their_frames_do():
    _, (axes,) = drawing.make_grid(height=1)
    timeline.paint_states(axes, ["a", "a", np.nan, "b"], {"a": "red", "b": "blue"}, start=1, tr=2, span=(0, 1))
    (strip,) = axes.collections
    assert [tuple(path.get_extents().intervalx) for path in strip.get_paths()] == [(1, 5), (5, 7), (7, 9)]
    assert strip.get_facecolor().tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 1]]


def test_a_model_applied_without_events(two_states, tmp_path):
    study = write_parcel_study(tmp_path / "study", states=("a",), n_people=2, block=4)
    for path in study.rglob("*_events.tsv"):
        path.unlink()
    out = compute(study, tmp_path / "out", "--model", two_states / "models/task-x_desc-linear")
    page, person = read_page(out), read_page(out, "02")
    assert "there is no score" in page.text and "%" not in page.text and not page.figures
    assert "Predicted" in person.labels("timeline") and "True state" not in person.labels("timeline")


@pytest.fixture(scope="module")
def two_tasks(tmp_path_factory):
    """A participant's page before there is a model, and then the group's."""
    root, options = tmp_path_factory.mktemp("tasks"), (*LINEAR, "--exclude", "sub-03", "sub-04_task-y")
    study = write_parcel_study(root / "study", states=("s10", "s9"), n_people=4, tasks=("x", "y"))
    before = read_page(compute(study, root / "out", *options, level="participant"), "01")
    return before, read_page(compute(study, root / "out", *options, "--no-explanation"))


def test_several_tasks_and_exclusions_in_a_browser(two_tasks, browse):
    tab = browse(two_tasks[1])
    assert tab.read("#result .task") == ["Task: x", "Task: y"] and len(tab.read(".caveat")) == 2
    assert "sub-04_task-y_run-1\t--exclude names it" in tab.read("#inputs tr")
    (methods,) = tab.read("#methods .prose")
    assert "Data from 3 participants (5 task runs" in methods and "3 runs were excluded by the investigators" in methods
    assert "No runs remained for one participant" in methods and methods.count("The decoder was a linear model") == 1


def test_several_tasks_and_a_page_before_any_model(two_tasks):
    before, page = two_tasks
    assert "no predictions yet" in before.text and {"Events", "True state"} <= set(before.labels("timeline"))
    assert {f"task-{task}_desc-linear_confusion" for task in "xy"} <= set(page.figures)
    assert "In the x task" in page.text and "In the y task" in page.text and "--no-explanation was given" in page.text
    for html in (before.html, page.html):
        assert f'{PALETTE[0]}"></i>s9' in html


def test_a_trait(tmp_path):
    study = write_parcel_study(tmp_path / "study")
    out = compute(study, tmp_path / "out", "--target", "age", "--folds", 2, "--max-steps", 2, "--hidden-size", 4)
    assert "predicts a trait" in read_page(out, "01").text
    path = next(out.glob("group/*_metrics.json"))
    amend(path, spearman_r=0.61, permutation_p=0.012, motion_r=0.7)
    page = read_page(out)
    assert "r = 0.61 (Spearman; one-sided p = 0.012" in page.text and "does not show" not in page.text
    assert "Head motion does about as well or better" in page.text
    assert {"Observed age", "Predicted age"} <= set(page.labels("traits"))
    amend(path, spearman_r=-0.8, permutation_p=0.97, motion_r=None)
    assert "This does not show that age can be predicted" in read_page(out).text


def test_parcels_with_centres_and_a_search(tmp_path):
    study = write_parcel_study(tmp_path / "study", states=("a",), n_people=2)
    centres = "index\tname\tx\ty\tz\n1\tunit\t-40\t0\t0\n2\t$p^$\t40\t0\t0\n3\t_p0\t0\t-80\t0\n"
    write(study / "derivatives/parcels/seg-toy_dseg.tsv", centres)
    out = compute(study, tmp_path / "out", *LINEAR)
    write(out / "group/search.tsv", "fold\tcandidate\tvalidation_accuracy\n1\t1 layer\t0.5\n1\t2 layers\t0.6\n")
    amend(next(out.glob("group/*_metrics.json")), tables=read_metrics(out)["tables"] | {"search": "group/search.tsv"})
    page = read_page(out)
    assert {"topcombined", "importancemap", "activation"} <= page.kinds
    assert page.labels("topcombined")[-1] == "_p0" and "2 layers" in page.labels("search")


def test_features_are_listed_by_their_loss_and_each_states_best_is_among_them(two_states, tmp_path, monkeypatch):
    out = copy(two_states, tmp_path / "out")
    path = next(out.glob("group/*_importance.tsv"))
    table, metrics = read_tsv(path), read_metrics(out)
    helpful = table.query("drop > 0").sort_values("drop", ascending=False)["feature"].tolist()
    assert metrics["explanation"]["top_features"] == helpful[:1] == table.query("rank == 1")["feature"].tolist()
    losses = {"drop": [0.01, 0.2, -0.1], "drop_a": [0.3, 0.1, 0], "drop_rest": [-0.2, 0.3, 0], "rank": [2, 3, 1]}
    table.assign(**losses).to_csv(path, sep="\t", index=False)
    monkeypatch.setattr(inside, "MOST_RANKED", 1)
    page = read_page(out)
    assert [label for label in page.labels("importance") if label in set(table["feature"])] == ["$p^$", "unit"]
    assert "fell most without $p^$, then unit." in page.text and "a unit 30.0" in page.text


def test_tables_name_their_rows_and_every_file_is_described_and_linked(awkward, awkward_page):
    states = read_metrics(awkward, "*lstm")["states"]
    assert read_tsv(next(awkward.glob("group/*lstm_importancemap.tsv")))["map_name"].tolist() == ["all states", *states]
    for path in awkward.glob("group/task-*.tsv"):  # those of the earlier call too
        assert f"group/{path.name}" in awkward_page.links
        assert json.loads(path.with_suffix(".json").read_text())["Description"] in awkward_page.text


def test_a_dots_link_lies_on_the_dot():
    figure, axes = drawing.make_rows(["row"], 1, top=0, bottom=1, right=0)
    drawing.scatter_row(axes, 0, np.array([1, np.nan]), "red", ["first", "unscored"])
    axes.set_xlim(0, 1)
    assert drawing.take_links(figure) == [("first", pytest.approx(1), pytest.approx(0.25))]
    assert b"first" not in drawing.encode(figure, "svg")


def test_a_network_has_one_colour_everywhere(small_results, volume_page):
    names, person = volume_page.labels("networks")[-6:], read_page(small_results, "01")
    colours = drawing.colour_networks(sorted(names))
    for name, colour in colours.items():
        assert all(f'{colour}"></i>{name}<' in page.html for page in (volume_page, person))
    top = read_metrics(small_results)["explanation"]["top_features"]
    key = re.findall(r"fill: (#\w+); stroke: \1", volume_page.figures["task-demo_desc-linear_topcombined"].decode())
    assert [colour for colour in key if colour != "#ffffff"] == [colours[name] for name in top]


def test_networks_in_volumes(small_results, volume_page):
    maps = {"patterns", "topcombined", "topfeatures", "importancemap", "activation", "networks", "examples", "quality"}
    assert volume_page.kinds == SCORES | maps | {"covariates", "importance"}
    top = read_metrics(small_results)["explanation"]["top_features"]
    assert [label for label in volume_page.labels("topfeatures") if label.startswith("network")] == top
    assert "The template may include test people" in volume_page.text and "Simulated data" in volume_page.text
    assert "came from task runs" not in volume_page.text and "10.1016/j.neuroimage.2017.05.004" in volume_page.text
    person = read_page(small_results, "01")
    assert person.kinds == {"timeline", "networks"} and "This participant" in person.labels("networks")
    assert person.html == read_page(small_results, "01").html
    for page in (volume_page, person):
        check_links(small_results, page)
    assert matplotlib.rcParams["text.parse_math"]


def test_networks_on_surfaces(surface_results, surface_page):
    assert {"topcombined", "importancemap", "networks"} <= surface_page.kinds
    assert "The inflated cortex" in surface_page.text
    assert "networks" in read_page(surface_results, "1").kinds
    check_links(surface_results, surface_page)


def test_attention_maps_of_the_group_and_of_unaligned_brains(tmp_path):
    small = {"n_participants": 2, "n_runs": 1, "n_frames": 50, "shape": (8, 8, 8), "n_networks": 3}
    small |= {"tasks": {"x": ("a",)}, "n_rest_frames": 0}
    out = compute(
        simulate_study(tmp_path / "mni", Design(**small)), tmp_path / "a", "--decoder", "attention4d", "--max-epochs", 1
    )
    page = read_page(out)
    assert {"attention1", "attribution", "agreement"} <= page.kinds and "10.1002/hbm.25813" in page.text
    assert page.html.index('_attribution"') < page.html.index('_attention1"')
    assert {"a", "rest"} <= set(page.labels("attention1")) and "One vote for each block" in page.labels("confusion")
    study = simulate_study(tmp_path / "t1w", Design(**small, space="T1w", seed=1))
    own = compute(study, tmp_path / "b", "--fine-tune", out / "models/task-x_desc-attention4d", "--max-epochs", 1)
    page = read_page(own)
    assert {f"sub-0{n}_task-x_desc-attention4d_attribution" for n in "12"} <= set(page.figures)
    r = read_tsv(next(own.glob("group/*_transfer.tsv")))["r"][0]
    assert f"{r:.2f}".replace("-", "\N{MINUS SIGN}") in page.labels("transfer")
    check_links(own, page)


def test_figures_save_in_a_browser(awkward_page, browse):
    tab = browse(awkward_page)
    tab.evaluate("URL.createObjectURL = (blob) => (window.saved = blob, '#'); HTMLElement.prototype.click = () => 0")
    for format, kind in {"svg": "image/svg+xml", "png": "image/png"}.items():
        tab.evaluate(f"document.querySelector('[data-save={format}]').onclick()")
        assert tab.evaluate("saved.size > 5000 && saved.type") == kind


def read_cursor(tab):
    value, _, place = tab.read("output")[0].partition(" at ")
    return float(value), np.array(re.findall(r"-?\d+", place), float)


def test_the_viewer_opens_at_each_peak_and_takes_coordinates_and_keys(small_results, volume_page, browse):
    tab, maps = browse(volume_page), read_metrics(small_results, "*trials")["explanation"]["maps"]["patternmap"]
    space = VolumeSpace.of_file(files := [small_results / maps["files"][0]])
    points, options = apply_affine(space.affine, np.argwhere(space.mask)), tab.read("option")
    for label, values in zip(maps["labels"], space.read(files), strict=True):
        tab.enter("select", options.index(f"Pattern, not thresholded: {label}"))
        (value, place), peak = read_cursor(tab), np.abs(values).argmax()
        assert value == pytest.approx(values[peak], rel=0.05)
        assert values[np.linalg.norm(points - place, axis=1).argmin()] == values[peak]
    tab.enter("[name=place]", "({:.0f}, {:.0f}, {:.0f})".format(*points[values.argmin()]))
    value, place = read_cursor(tab)
    assert value == pytest.approx(values.min(), rel=0.05) and np.abs(place - points[values.argmin()]).max() <= 2
    tab.enter("[name=place]", "0, 0, 900")
    assert (read_cursor(tab)[1] == place).all() and tab.read("#viewer :invalid")
    tab.click(".views canvas")
    place = read_cursor(tab)[1]
    for key in ("ArrowRight", "ArrowDown", "PageUp"):
        tab.press(key)
    assert (read_cursor(tab)[1] - place).tolist() == [3, -3, 3] and tab.complaints == []


def test_surfaces_in_a_browser(surface_results, surface_page, browse):
    tab, picture = browse(surface_page), "document.querySelector('.views canvas').toDataURL()"
    metrics = read_metrics(surface_results)
    space, maps = load_basis(surface_results / metrics["basis"]).space, metrics["explanation"]["maps"]["activation"]
    values = space.read([surface_results / file for file in maps["files"]])[0]
    tab.enter("select", tab.read("option").index(f"Activation: {maps['labels'][0]}"))
    value, vertex, hemi = re.fullmatch(r"(.*) at vertex (\d+) \((.)\)", tab.read("output")[0]).groups()
    peak = values[np.abs(values).argmax()]
    assert space.on_hemisphere(values, hemi)[int(vertex)] == peak == pytest.approx(float(value), rel=0.05)
    tab.click(".views canvas")
    before = tab.evaluate(picture)
    tab.press("ArrowLeft")
    assert tab.evaluate(picture) != before and tab.complaints == []
