from dataclasses import replace

import numpy as np
import pytest

from benchmarks.networks_data import Cohort, agree, make_sphere, standardise
from benchmarks.networks_recovery import build
from bids_decode.networks import group, solver
from bids_decode.networks.dimension import find_group_cliff
from bids_decode.networks.graph import connect_voxels
from bids_decode.networks.maps import DUPLICATE, MIN_REPEATABILITY
from bids_decode.networks.quality import match
from bids_decode.networks.start import cluster_locations
from bids_decode.networks.summary import summarise
from bids_decode.settings.networks import NetworkOptions

COHORT = Cohort(make_sphere(1500), 10, 100, seed=4)


@pytest.mark.parametrize("changes", [{}, {"blur": 2}, {"noise": 3.0}])
def test_short_runs_give_about_the_planted_number(changes):
    assert 8 <= len(build(replace(COHORT, **changes), 8, n_networks=None).weights) <= 15


def test_where_components_fade_gradually_the_number_grows_with_the_sample_up_to_the_papers():
    cohort = Cohort(make_sphere(2000), 150, 100, noise=0.3, seed=4)
    few, many = (len(build(cohort, n_people, n_networks=None).weights) for n_people in (2, 8))
    assert few < 45
    assert many == 90


def test_a_cliff_is_found_only_among_the_networks():
    fading, index = 1 / np.arange(1, 101), np.arange(100)
    assert find_group_cliff(fading, fewest=4) is None
    assert find_group_cliff(fading * np.where(index < 12, 3, 1), fewest=4) == 12
    assert find_group_cliff(fading * np.where(index < 12, 3, 1), fewest=20) is None
    assert find_group_cliff(fading * np.where(index < 80, 3, 1), fewest=4) is None


@pytest.mark.parametrize("n_people", [1, 8])
def test_right_templates_repeat_and_wrong_ones_do_not(n_people):
    def share_flagged(n_networks, **changes):
        template = build(replace(COHORT, n_frames=300, **changes), n_people, n_networks=n_networks)
        assert template.repeatability.shape == (n_networks,)
        return np.mean(template.repeatability < MIN_REPEATABILITY)

    assert share_flagged(10) <= 0.2
    assert share_flagged(40) > 1 / 3
    assert share_flagged(10, noise=1e3) == 1


def test_repeatability_is_unknown_where_a_half_is_too_small():
    assert build(replace(COHORT, n_frames=16), 1, n_networks=10).repeatability is None


def test_averaging_people_finds_wide_networks_that_differ_between_them(monkeypatch):
    cohort = Cohort(make_sphere(2000), 16, 300, width=0.7, seed=1)
    monkeypatch.setattr(group.GroupFit, "measure_repeatability", lambda *_, **__: None)

    def recover():
        weights = build(cohort, 6).weights
        return agree(weights[match(weights, cohort.population)], cohort.population)

    averaged = recover()
    monkeypatch.setattr(group, "N_AVERAGES", 0)
    assert averaged > 0.92 > recover()


def test_rough_patterns_do_not_draw_maps_together(monkeypatch):
    adjacency, rng = connect_voxels(np.ones((23, 23, 1), bool)), np.random.default_rng(0)
    smooth = standardise(rng.standard_normal((600, 529), np.float32) @ adjacency @ adjacency)
    rough = rng.standard_normal((600, 4), np.float32) @ rng.standard_normal((4, 529), np.float32)
    summary = summarise(lambda: [standardise(smooth + 0.5 * rough)], 529, rank=64, device="cpu")
    start = cluster_locations(summary.components[:26].numpy(), adjacency, seed=0)

    def find_closest():
        weights = solver.solve_maps(summary, start, adjacency, NetworkOptions(), n_iterations=64)
        return np.tril(np.corrcoef(weights), -1).max()

    kept_apart = find_closest()
    monkeypatch.setattr(solver, "MOST_SHRINKAGE", 0)
    assert kept_apart < 0.75 < DUPLICATE < find_closest()
