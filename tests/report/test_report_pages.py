"""Each kind of page, from the pipeline's own outputs."""

import subprocess
import sys
from html import escape
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from report_browser import CHROMIUM, open_tab
from report_cases import AWKWARD, Reading, amend, check_links, read_page, write_parcel_study
from studies import compute, copy, decode, read_metrics, read_tsv, write, write_meshes, write_surface_study

from bids_decode.errors import MissingInputError
from bids_decode.report import drawing, timeline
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
    assert {"LSTM", "Linear model"} <= set(awkward_page.labels("decoders"))


def test_a_state_has_one_colour_everywhere(awkward, awkward_page):
    colours = colour_states(read_metrics(awkward, "*lstm")["states"])
    assert len(set(colours.values())) == 25 and colours["rest"] == FAINT
    person = read_page(awkward, "02")
    for state, colour in colours.items():
        assert all(f'{colour}"></i>{escape(state)}<' in page.html for page in (awkward_page, person))
    kinds = ("lstm_states", "embedding", "cells")
    drawn = [svg for name, svg in awkward_page.figures.items() if name.endswith(kinds)]
    of_trials = awkward_page.figures["task-x_desc-trials_states"]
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
        assert read_page(out, "01").text.count(f"Predicted by the {name or ''}") == (3 if name else 0)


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


def test_several_tasks_and_a_page_before_any_model(tmp_path):
    study = write_parcel_study(tmp_path / "study", states=("s10", "s9"), n_people=2, tasks=("x", "y"))
    out = compute(study, tmp_path / "out", *LINEAR, level="participant")
    before = read_page(out, "01")
    assert "no predictions yet" in before.text and {"Events", "True state"} <= set(before.labels("timeline"))
    page = read_page(compute(study, out, *LINEAR, "--no-explanation"))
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
    assert {"a", "rest"} <= set(page.labels("attention1")) and "One vote for each block" in page.labels("confusion")
    study = simulate_study(tmp_path / "t1w", Design(**small, space="T1w", seed=1))
    own = compute(study, tmp_path / "b", "--fine-tune", out / "models/task-x_desc-attention4d", "--max-epochs", 1)
    page = read_page(own)
    assert {f"sub-0{n}_task-x_desc-attention4d_attribution" for n in "12"} <= set(page.figures)
    r = read_tsv(next(own.glob("group/*_transfer.tsv")))["r"][0]
    assert f"{r:.2f}".replace("-", "\N{MINUS SIGN}") in page.labels("transfer")
    check_links(own, page)


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_pages_work_in_a_browser(small_results, volume_page, surface_page, awkward_page, tmp_path):
    with open_tab() as tab:
        for name, page in {"awkward": awkward_page, "surface": surface_page, "volume": volume_page}.items():
            tab.open(path := write(tmp_path / f"{name}.html", page.html))
            assert tab.complaints == [] and tab.requests == [path.as_uri()]
            assert tab.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
            assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        # The viewer starts at the peak of its first map, which the file must confirm.
        value, _, place = tab.evaluate("document.querySelector('output').value").removesuffix(") mm").partition(" at (")
        file = small_results / read_metrics(small_results, "*trials")["explanation"]["maps"]["patternmap"]["files"][0]
        space = VolumeSpace.of_file([file])
        points = space.unmask(space.read([file])[0])
        voxel = np.linalg.solve(space.affine, [*map(float, place.split(",")), 1])[:3]
        assert float(value) == pytest.approx(points.max(), rel=0.05)
        assert np.abs(np.unravel_index(points.argmax(), points.shape) - voxel).max() < 1.6
        tab.evaluate(
            "URL.createObjectURL = (blob) => (window.saved = blob, '#'); HTMLElement.prototype.click = () => 0"
        )
        for format, kind in {"svg": "image/svg+xml", "png": "image/png"}.items():
            tab.evaluate(f"document.querySelector('[data-save={format}]').onclick()")
            assert tab.evaluate("saved.size > 5000 && saved.type") == kind
