import subprocess
import sys
import weakref
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.networks_data import Cohort, MemoryStash, agree, make_sphere, make_volume, standardise
from bids_decode.errors import DataError
from bids_decode.networks import group, solver
from bids_decode.networks.graph import connect_voxels
from bids_decode.networks.joint import fit_jointly
from bids_decode.networks.maps import Networks
from bids_decode.networks.personal import fit_person
from bids_decode.networks.quality import assess, match
from bids_decode.networks.summary import summarise
from bids_decode.networks.template import fit_template
from bids_decode.resources import using_threads
from bids_decode.settings.networks import NetworkOptions

COHORT = Cohort(make_sphere(2000), 8, 300, seed=3)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def build(people=None, adjacency=COHORT.adjacency, *, seed=0, device="cpu", stashes=(), **options):
    people = COHORT.people(6) if people is None else people
    return fit_template(people, adjacency, NetworkOptions(**options), seed=seed, device=device, stashes=stashes)


def fit(runs, template, adjacency=COHORT.adjacency, *, device="cpu", **options):
    copies = [run.copy() for run in runs]
    return fit_person(lambda: copies, template, adjacency, NetworkOptions(**options), device=device)


@pytest.fixture(scope="module")
def template():
    return build()


def test_template_finds_the_planted_networks(template):
    assert template.weights.shape == template.coupling.shape == (8, 2000)
    assert template.weights.dtype == template.coupling.dtype == np.float32
    assert template.n_people == 6
    np.testing.assert_array_equal(template.weights.max(axis=1), 1)
    assert agree(template.weights[match(template.weights, COHORT.population)], COHORT.population) > 0.95


def test_coupling_sums_the_samples_squared_maps(template):
    bare = Networks(template.weights)
    expected = sum(fit([COHORT.rest(i)], bare)[0].weights ** 2 for i in range(6))
    np.testing.assert_allclose(template.coupling, expected, atol=0.05)


@pytest.mark.parametrize("cohort", [COHORT, Cohort(make_volume((18, 20, 16)), 8, 400, seed=3)])
def test_new_people_are_recovered_in_the_templates_order(cohort):
    template = build(cohort.people(6), cohort.adjacency)
    order = match(template.weights, cohort.population)
    for person in (20, 21):
        networks, quality = fit([cohort.rest(person)], template, cohort.adjacency)
        truth = cohort.plant(person)
        assert agree(networks.weights[order], truth) > max(0.95, agree(template.weights[order], truth) + 0.03)
        assert set(quality.flag) == {"ok"}


def test_template_is_the_same_for_any_seed_or_thread_count_and_reads_people_once(template):
    people = COHORT.people(6)
    stashes = [MemoryStash() for _ in people]
    again = build(people, seed=2**40, stashes=stashes)
    np.testing.assert_array_equal(again.weights, template.weights)
    np.testing.assert_array_equal(again.coupling, template.coupling)
    own, _ = fit_person(people[0], again, COHORT.adjacency, NetworkOptions(), device="cpu", stash=stashes[0])
    assert [person.n_calls for person in people] == [1] * 6
    with threadpool_limits(2):
        np.testing.assert_allclose(build().weights, template.weights, atol=0.051)
    np.testing.assert_array_equal(own.weights, fit(people[0](), template)[0].weights)


def test_only_one_run_is_in_memory_at_a_time():
    seen = []

    def simulate():
        assert all(run() is None for run in seen)
        run = COHORT.rest(len(seen))
        seen.append(weakref.ref(run))
        return run

    build([lambda: (simulate() for _ in range(2))] * 2)
    assert len(seen) == 8


@pytest.mark.parametrize("options", [{"n_networks": "auto"}, {"n_networks": 16, "prune": True}])
def test_auto_and_pruning_arrive_at_the_planted_networks(options):
    weights = build(replace(COHORT, variation=0.1).people(4), **options).weights
    assert len(weights) == 8
    assert agree(weights[match(weights, COHORT.population)], COHORT.population) > 0.9


def test_one_slice_of_one_person_gets_a_number_that_it_can_carry():
    adjacency = connect_voxels(np.ones((23, 23, 1), bool))
    rng = np.random.default_rng(0)
    runs = [standardise(rng.standard_normal((121, 529), np.float32) @ adjacency) for _ in range(12)]
    assert 8 <= len(build([lambda: runs], adjacency).weights) <= 529 // 20


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([COHORT.rest(0)[:30]], {"n_networks": 40}, "--n-networks is 40"),
        ([COHORT.rest(0)[:12]], {"n_networks": "auto"}, "--n-networks auto"),
        ([COHORT.rest(0)[:5], COHORT.rest(0)[:0]], {}, "found 5"),
        ([], {}, "found 0"),
        ([np.zeros((50, 2000), np.float32)], {}, "No location varies"),
        ([np.full((50, 2000), np.nan, np.float32)], {}, "NaN"),
        ([COHORT.rest(0)[:, :9]], {}, r"\(300, 9\)"),
        ([COHORT.rest(0) * (np.arange(2000) < 5)], {}, "cannot carry two"),
        ([COHORT.rest(0)], {"n_networks": 8, "sparsity": 1e5}, "neither empty nor copies"),
    ],
)
def test_data_that_cannot_be_fitted_are_refused(runs, options, message):
    with pytest.raises(DataError, match=message):
        build([lambda: runs], **options)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    n_frames=st.integers(10, 80),
    n_covered=st.integers(1, 2000),
    mode=st.sampled_from(["personal", "group"]),
    weight=st.sampled_from([0.0, 2.0, 500.0]),
    fit_baseline=st.booleans(),
)
def test_maps_are_valid_for_any_coverage(template, n_frames, n_covered, mode, weight, fit_baseline):
    run = standardise(COHORT.rest(30)[:n_frames]) * (np.arange(2000) < n_covered)
    options = {"network_fit": mode, "sparsity": weight, "smoothness": weight, "fit_baseline": fit_baseline}
    networks, quality = fit([run], template, **options)
    peaks = networks.weights.max(axis=1)
    assert networks.weights.min() >= 0
    assert set(peaks) <= {0, 1}
    assert not networks.weights[:, n_covered:].any()
    np.testing.assert_array_equal(quality.flag == "empty", peaks == 0)
    for name, column in asdict(quality).items():
        assert name == "flag" or np.isfinite(column[quality.flag == "ok"]).all()


def test_reordering_locations_and_networks_reorders_the_maps(template):
    rng, run = np.random.default_rng(0), COHORT.rest(30)
    networks, locations = rng.permutation(8), rng.permutation(2000)
    both = np.ix_(networks, locations)
    shuffled = replace(template, weights=template.weights[both], coupling=template.coupling[both])
    found = fit([run[:, locations]], shuffled, COHORT.adjacency[locations][:, locations])[0]
    np.testing.assert_allclose(found.weights, fit([run], template)[0].weights[both], atol=2e-3)


def test_several_runs_beat_one_and_may_differ_in_coverage(template):
    runs = [standardise(part) for part in np.split(replace(COHORT, noise=2.0, n_frames=400).rest(30), 4)]
    runs[3][:, :500] = 0
    truth = COHORT.plant(30)[match(COHORT.plant(30), template.weights)]
    assert agree(fit(runs, template)[0].weights, truth) > agree(fit(runs[:1], template)[0].weights, truth)


def test_a_binary_atlas_with_an_empty_parcel_serves_as_a_template():
    labels = COHORT.population.argmax(axis=0)
    atlas = (labels == np.arange(9)[:, None]).astype(np.float32)
    networks, quality = fit([COHORT.rest(30)], Networks(atlas))
    assert list(quality.flag) == ["ok"] * 8 + ["empty"]
    assert agree(networks.weights[:8], COHORT.plant(30)) > 0.95


def test_locations_with_no_neighbours_can_be_fitted():
    weights = build(adjacency=sparse.csr_array((2000, 2000), dtype=np.float32), n_networks=8).weights
    assert agree(weights[match(weights, COHORT.population)], COHORT.population) > 0.9


def test_group_mode_returns_the_template(template):
    networks, quality = fit([COHORT.rest(30)], template, network_fit="group")
    np.testing.assert_array_equal(networks.weights, template.weights)
    np.testing.assert_array_equal(quality.homogeneity, quality.group_homogeneity)


def test_quality_matches_its_definitions(template):
    run = COHORT.rest(30)
    networks, quality = fit([run], template)
    matches = np.corrcoef(networks.weights, template.weights)[:8, 8:]
    np.testing.assert_allclose(quality.correspondence, matches.diagonal(), atol=1e-5)
    margins = [row[k] - np.delete(row, k).max() for k, row in enumerate(matches)]
    np.testing.assert_allclose(quality.margin, margins, atol=1e-5)
    for maps, found in [(networks, quality.homogeneity), (template, quality.group_homogeneity)]:
        expected = [np.average(standardise(run @ v[:, None])[:, 0] @ run / 300, weights=v) for v in maps.weights]
        np.testing.assert_allclose(found, expected, atol=0.005)


def test_each_fault_is_flagged():
    group = COHORT.population
    run = COHORT.rest(0) * (group[7] < 0.4)
    weights = group[[0, 2, 1, 3, 3, 5, 6, 7]]
    weights[5] = 0
    weights[6] = np.arange(2000) == group[6].argmax()
    flags = assess(weights, group, summarise(lambda: [run], 2000, rank=64, device="cpu")).flag
    assert list(flags) == ["ok", "swapped", "swapped", "duplicate", "duplicate", "empty", "weak", "uncovered"]


def test_joint_fit_is_a_fixed_point_of_the_collaborative_model(template):
    people, options = COHORT.people(4, first=30), NetworkOptions()
    fits = list(
        fit_jointly(people, template, COHORT.adjacency, options, stashes=[MemoryStash() for _ in people], device="cpu")
    )
    assert [person.n_calls for person in people] == [1] * 4
    maps = np.array([networks.weights for networks, _ in fits])
    for index, person in enumerate(people):
        others = replace(template, coupling=np.sum(np.delete(maps, index, axis=0) ** 2, axis=0), n_people=3)
        np.testing.assert_allclose(fit(person(), others)[0].weights, maps[index], atol=0.02)


def test_types_and_graphs_load_without_torch():
    code = "import sys, bids_decode.networks.graph, bids_decode.networks.maps; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.gpu
@needs_cuda
def test_gpu_template_matches_the_cpus(template):
    found = build(device="cuda")
    assert agree(found.weights, template.weights) > 0.999
    assert agree(found.coupling, template.coupling) > 0.999
    assert len(build(device="cuda", n_networks=16, prune=True).weights) < 16


@pytest.mark.gpu
@needs_cuda
def test_gpu_personal_and_joint_fits_match_the_cpus(template):
    results = []
    for device in ("cpu", "cuda"):
        joint = fit_jointly(
            COHORT.people(2),
            template,
            COHORT.adjacency,
            NetworkOptions(),
            stashes=[MemoryStash(), MemoryStash()],
            device=device,
        )
        results.append([fit([COHORT.rest(30) * (np.arange(2000) > 99)], template, device=device), *joint])
    for (expected, expected_quality), (found, quality) in zip(*results, strict=True):
        np.testing.assert_allclose(found.weights, expected.weights, atol=5e-3)
        np.testing.assert_allclose(quality.homogeneity, expected_quality.homogeneity, atol=1e-3)


def test_unmixing_finds_wide_networks_that_clusters_mix(monkeypatch):
    cohort = Cohort(make_sphere(3000), 16, 300, width=0.7, variation=0.2, seed=5)

    def recover():
        weights = build(cohort.people(4), cohort.adjacency, n_networks=16).weights
        return agree(weights[match(weights, cohort.population)], cohort.population)

    unmixed = recover()
    monkeypatch.setattr(group, "unmix", lambda *_: None)
    assert unmixed > 0.95 > recover()


def test_the_template_is_the_same_however_the_work_is_spread(template, monkeypatch):
    monkeypatch.setattr(solver, "PATCH", 300)
    options = {"adjacency": COHORT.adjacency, "options": NetworkOptions(), "seed": 0, "device": "cpu"}
    with using_threads(1):
        alone, together = (fit_template(COHORT.people(6), n_jobs=n, n_threads=n * n, **options) for n in (1, 2))
    np.testing.assert_array_equal(alone.weights, together.weights)
    assert agree(alone.weights, template.weights) > 0.9999
    np.testing.assert_array_equal(alone.coupling, together.coupling)
