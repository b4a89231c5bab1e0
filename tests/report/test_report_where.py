"""Patterns, regions and searchlights, across people and within each."""

import base64
import gzip
import json
import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from report_cases import amend, check_links, list_ticks, read_page, write_event_study
from studies import compute, copy, read_metrics, read_tsv, write

from bids_decode.outputs.basis import load_basis
from bids_decode.pipeline import console
from bids_decode.report import brains, viewer, wording
from bids_decode.report.volumes import VolumeBrain
from bids_decode.simulate.study import Design, simulate_study
from bids_decode.spaces.volume import VolumeSpace

TRIALS = ("--decoder", "trials", "--permutations", 99)
POOLED = "group/task-x_desc-trialsWithin_metrics.json"
ADVICE = "Try --within-participant"


def edit_table(path, change):
    change(read_tsv(path)).to_csv(path, sep="\t", index=False, na_rep="n/a")


def read_viewer(page):
    return json.loads(re.search(r'<script type="application/json">(.*?)</script>', page.html)[1])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = write_event_study(
        tmp_path_factory.mktemp("where") / "study", states=("007", "b"), n_people=6, n_runs=2, n_trials=16, signal=0.8
    )
    write(root.parent / "systems.tsv", "name\tsystem\n" + "".join(f"p{n}\t<{'AB'[n < 2]}>\n" for n in range(12)))
    return root


@pytest.fixture(scope="module")
def within(study):
    options = ("--decoder", "linear", "--permutations", 99, "--regions", study.parent / "systems.tsv")
    return compute(study, study.parent / "within", "--within-participant", *options)


@pytest.fixture(scope="module")
def across(study):
    return compute(study, study.parent / "across", *TRIALS, "--folds", 2)


@pytest.fixture(scope="module")
def own_brains(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    design = Design(n_participants=2, n_runs=2, n_frames=160, shape=(8, 8, 8), n_rest_frames=0, space="T1w")
    return compute(
        simulate_study(root / "study", design), root / "out", "--within-participant", "--searchlight", 25, *TRIALS
    )


def test_the_group_page_gives_each_person_and_the_test_across_them(within):
    page, metrics = read_page(within), read_metrics(within, "*trialsWithin")
    assert f"in at least some people ({wording.p_value(1 / 64)})" in page.text and "all 64 sign flips" in page.text
    assert f"{metrics['significant']['n_significant']} of 6 People with an effect" in page.text
    for row in read_tsv(within / metrics["tables"]["participants"]).itertuples():
        assert f"{row.participant_id} 2 32 {row.balanced_accuracy:.1%} 50.0% p = {row.permutation_p:.3f}" in page.text
    for row in read_tsv(within / metrics["tables"]["regions"]).itertuples():
        assert f"{row.region} 6 {row.balanced_accuracy:.1%} p = {row.p:.3f} p = {row.p_fwe:.3f}" in page.text
        assert row.region in page.labels("regions")
    assert list_ticks(page) == ["Above chance", "Above chance"] and "on trials, with rest left out" in page.text
    assert "doi:10.1002/hbm.1058" in page.text and "Kriegeskorte" not in page.text
    check_links(within, page)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"permutation_p": 0.3}, "This does not show decoding above chance (p = 0.300)"),
        ({"permutation_p": None}, "No test was run"),
        ({"permutation_p": 0.1, "n_permutations": 9}, "Raise --permutations"),
        ({"permutation_p": 0.0625, "n_participants": 4}, "needs five or more"),
        ({"rivals": ["position"]}, "also differ in when they come"),
    ],
)
def test_page_and_console_withhold_the_groups_tick(within, tmp_path, caplog, changes, said):
    out = copy(within, tmp_path / "out")
    amend(out / POOLED, **changes)
    page = read_page(out)
    console.announce_group(read_metrics(out, "*trialsWithin"))
    assert said in page.text and said in caplog.text and list_ticks(page) == []


def test_regions_in_a_browser(within, browse):
    tab = browse(read_page(within))
    regions = read_tsv(next(within.glob("group/*trialsWithin_regions.tsv")))
    ranked = regions.sort_values("balanced_accuracy", ascending=False)["region"].tolist()
    assert tab.read("#brain .sortable td:first-child") == ranked
    tab.click("#brain .sortable th:nth-child(3)")
    assert tab.read("#brain .sortable td:first-child") == ranked[::-1]
    assert len(tab.read("[id$=_regions] .picture a")) == 6 * len(regions)


def test_a_participant_has_their_own_verdict(within):
    page = read_page(within, "02")
    metrics = json.loads(next(within.glob("sub-02/func/*trialsWithin_metrics.json")).read_text())
    assert (
        f"accuracy of {metrics['balanced_accuracy']:.1%}, where guessing gets 50.0%. That is over 32 trials"
        in page.text
    )
    assert page.text.index("Patterns") < page.text.index("Regions, each") < page.text.index("What the decoder relies")
    assert {"regions", "timeline"} <= page.kinds
    check_links(within, page)


def test_numbers_within_people_have_r_in_place_of_accuracy(within, tmp_path):
    out, metrics = copy(within, tmp_path / "out"), read_metrics(within, "*trialsWithin")
    for name in ("participants", "regions", "regionscores"):
        edit_table(out / metrics["tables"][name], lambda table: table.filter(regex="^(?!balanced)").assign(r=0.25))
    edit_table(out / metrics["tables"]["peaks"], lambda table: table.assign(state="pain"))
    metrics = {key: value for key, value in metrics.items() if not key.startswith("balanced")}
    del metrics["tables"]["confusion"]
    metrics["explanation"] |= {"n_significant": {"pain": 4}, "maps": {"patternmap": {"labels": ["pain"]}}}
    write(out / POOLED, metrics | {"r": 0.31, "r_interval": [0.2, 0.4], "target": "pain", "states": ["pain"]})
    amend(out / "group/summary.json", results=[POOLED])
    page = read_page(out)
    for said in ("each trial's pain?", "a mean r of 0.31", "follows pain in 4 parcels", "highest score is 0.25"):
        assert said in page.text
    assert "alanced accuracy" not in page.text.partition("Where are the files?")[
        0
    ] and "Correlation (r)" in page.labels("regions")


def test_peaks_keep_their_signs_and_only_significant_ones_are_listed(across, tmp_path):
    out = copy(across, tmp_path / "out")
    metrics = out / "group/task-x_desc-trials_metrics.json"
    found, path = read_metrics(out, "*trials")["explanation"], next(out.glob("group/*_peaks.tsv"))
    peaks = {"feature": ["p1", "p2", "p3"], "state": "007", "t": [9, 2, -7], "p_fwe": [0.01, 0.6, 0.02]}
    edit_table(path, lambda _: pd.DataFrame(peaks | {"x": 40, "y": 2, "z": 3, "place": "insula"}))
    amend(metrics, explanation=found | {"n_significant": {"007": 2, "b": 0}})
    text = read_page(out).text
    assert "higher p1 insula 40, 2, 3 9.0 p = 0.010 lower p3 insula 40, 2, 3 \N{MINUS SIGN}7.0 p" in text
    assert "1 of 2 conditions" in text and "p2 insula" not in text and "Nothing survives" not in text
    amend(metrics, explanation=found | {"n_significant": {"007": 0, "b": 0}})
    text = read_page(out).text
    assert "Nothing survives correction" in text and "Peaks, none significant" in text and "p2 insula" in text


@pytest.mark.parametrize(("p", "n_runs", "is_advised"), [(0.4, 12, True), (0.4, 6, False), (0.01, 12, False)])
def test_a_failure_across_people_suggests_decoding_each_alone(across, tmp_path, caplog, p, n_runs, is_advised):
    out = copy(across, tmp_path / "out")
    amend(out / "group/task-x_desc-trials_metrics.json", permutation_p=p, n_runs=n_runs)
    console.announce_scores("x", read_metrics(out, "*trials"))
    assert (ADVICE in read_page(out).text) == (ADVICE in caplog.text) == is_advised


def test_cross_decoding_names_its_tasks(across, tmp_path, caplog):
    out = copy(across, tmp_path / "out")
    tasks = {"trained_tasks": ["see"], "tested_tasks": ["imagine"], "tested_on_other_runs": True}
    amend(out / "group/task-x_desc-trials_metrics.json", **tasks)
    text = read_page(out).text
    console.announce_scores("x", read_metrics(out, "*trials"))
    assert "each trial? Trained on the see task, tested on the imagine task" in text
    assert "decoders were trained on the see task and tested on the imagine task" in text
    assert "trained on the see task, tested on the imagine task" in caplog.text


def test_unaligned_people_have_maps_on_their_own_pages(own_brains):
    group, page = read_page(own_brains), read_page(own_brains, "02")
    assert "The group has no maps" in group.text and not {"patterns", "searchlight"} & group.kinds
    assert "radius of 25 mm" in group.text and "with 99 permutations" in group.text
    assert {"patterns", "searchlight"} <= page.kinds
    metrics = json.loads(next(own_brains.glob("sub-02/func/*Within_metrics.json")).read_text())
    light, shown = metrics["searchlight"], read_viewer(page)
    assert f"{light['n_significant']} of {light['n_spheres']} searchlights are above chance" in page.text
    assert shown["maps"][0]["heading"] == "Pattern, corrected p < 0.05" and shown["maps"][0]["signed"]
    packed = next(own["values"] for own in shown["maps"] if own["heading"].startswith("Searchlight, corrected"))
    levels = np.frombuffer(gzip.decompress(base64.b64decode(packed)), "i1")
    assert 0 < np.count_nonzero(levels) == light["n_significant"] < light["n_spheres"]
    check_links(own_brains, page)


def test_maps_outside_mni_space_lie_on_the_persons_mean_image(own_brains):
    (path,) = own_brains.glob("sub-02/func/*_desc-mean_boldref.nii.gz")
    run = nib.load(next(own_brains.parent.glob("study/derivatives/*/sub-02/func/*run-1*_bold.nii.gz")))
    mean = nib.load(path)
    assert np.allclose(mean.affine, run.affine) and np.allclose(mean.get_fdata(), run.get_fdata().mean(-1), atol=30)
    page = read_page(own_brains, "02")
    greys = np.frombuffer(gzip.decompress(base64.b64decode(read_viewer(page)["background"])), "u1")
    assert len(set(greys)) > 5 and "mean functional image of sub-02" in page.text


def test_where_nothing_survives_the_whole_maps_are_shown_as_such(own_brains, tmp_path):
    out = copy(own_brains, tmp_path / "out")
    path = next(out.glob("sub-01/func/*Within_metrics.json"))
    metrics = json.loads(path.read_text())
    found = metrics["explanation"] | {"n_significant": dict.fromkeys(metrics["states"], 0)}
    amend(path, explanation=found, searchlight=metrics["searchlight"] | {"n_significant": 0})
    page = read_page(out, "01")
    assert "Patterns, not thresholded" in page.text and "No searchlight survives correction" in page.text
    assert all(own["heading"].endswith("not thresholded") for own in read_viewer(page)["maps"])


def test_the_viewer_moves_a_map_onto_the_largest_brain(own_brains):
    space = load_basis(next(own_brains.glob("sub-01/func/*_basis.safetensors"))).space
    values = np.arange(space.n_locations) % 3.0
    part = VolumeSpace(space.unmask(values) > 0, space.affine)
    layers = [
        viewer.Layer("", brains.Maps("", "", ["map"], own[None], []), VolumeBrain(where, is_mni=False))
        for where, own in [(part, values[values > 0]), (space, values)]
    ]
    moved, whole = viewer.describe_viewer(layers)["maps"]
    assert moved == whole
