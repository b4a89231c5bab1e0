import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.networks_data import Cohort, agree, make_sphere, standardise
from bids_decode.networks import solver
from bids_decode.networks.graph import normalise
from bids_decode.networks.summary import BLOCK, summarise
from bids_decode.settings.networks import NetworkOptions

COHORT = Cohort(make_sphere(600), 5, 60, noise=0.5)


def to_unit_range(run):
    return (run - run.min(axis=0)) / np.ptp(run, axis=0).astype(float)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([10, 37, BLOCK + 1]), min_size=1, max_size=3))
def test_summary_keeps_the_mean_and_the_covariance_of_any_runs(lengths):
    rng = np.random.default_rng(0)
    runs = [standardise(rng.standard_normal((n, 20), np.float32)) for n in lengths]
    scaled = [to_unit_range(run) for run in runs]
    centred = np.vstack([run - run.mean(axis=0) for run in scaled])
    summary = summarise(lambda: runs, 20, rank=20, device="cpu")
    assert summary.n_frames == sum(lengths)
    assert len(summary.components) <= 20
    np.testing.assert_allclose(summary.total / summary.counts, np.vstack(scaled).mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(summary.energy, np.sum(centred**2, axis=0), rtol=1e-4)
    np.testing.assert_allclose(summary.components.T @ summary.components, centred.T @ centred, atol=1e-3)


def test_penalties_are_pnets_at_the_papers_size():
    weights = solver.weigh_penalties(NetworkOptions(), 1200, 90, make_sphere(59_412)[1])
    assert weights == pytest.approx((2 * 1200 / 90, 30 * 1200 / (90 * 6)))


@pytest.mark.parametrize("n_others", [0, 4])
@pytest.mark.parametrize("fit_baseline", [False, True])
def test_maps_are_a_stationary_point_of_the_objective(monkeypatch, fit_baseline, n_others):
    """The slope of F, transcribed on the full data, vanishes, but for what holding the peaks at 1 adds."""
    monkeypatch.setattr(solver, "PRIOR_SD", np.inf)
    monkeypatch.setattr(solver, "EVIDENCE", 0)
    monkeypatch.setattr(solver, "MOST_SHRINKAGE", 0)
    run, options = COHORT.rest(0), NetworkOptions(fit_baseline=fit_baseline, sparsity=4)
    x = to_unit_range(run)
    x -= 0 if fit_baseline else x.mean(axis=0)
    table = sum((COHORT.plant(1 + i) ** 2 for i in range(n_others)), np.zeros((5, 600), np.float32))
    summary = summarise(lambda: [run], 600, rank=64, device="cpu")
    coupling = {"others": table if n_others else None, "n_others": n_others}
    v = solver.solve_maps(summary, COHORT.population, COHORT.adjacency, options, n_iterations=200, **coupling).T
    a_s, a_l = solver.weigh_penalties(options, 60, 5, COHORT.adjacency)
    u = np.linalg.lstsq(v.astype(float), x.T)[0].T
    p = np.sqrt(v**2 + table.T)
    l1, l2 = p.sum(axis=0), np.linalg.norm(p, axis=0)
    terms = [
        -2 * (x - u @ v.T).T @ u,
        2 * a_l * (v - normalise(COHORT.adjacency) @ v),
        a_s * (n_others + 1) * (np.divide(v, p, out=np.ones_like(v), where=p > 0) / l2 - v * l1 / l2**3),
    ]
    smallest = min(np.abs(term[v > 0.1]).mean() for term in terms)
    for slope, own in zip(sum(terms).T, v.T, strict=True):
        inside = own > 0.1
        stretch = v[inside] @ np.linalg.lstsq(v[inside], slope[inside])[0]
        assert np.abs(slope[inside] - stretch).mean() < 0.1 * smallest
        assert slope[own == 0].min(initial=0) > -smallest


def test_more_smoothness_and_more_sparsity_each_do_their_job():
    summary = summarise(COHORT.people(1)[0], 600, rank=64, device="cpu")

    def fit(**weights):
        return solver.solve_maps(summary, COHORT.population, COHORT.adjacency, NetworkOptions(**weights))

    def roughness(maps):
        return np.sum(maps * (maps - maps @ normalise(COHORT.adjacency))) / np.sum(maps**2)

    assert roughness(fit(smoothness=100)) < roughness(fit()) < roughness(fit(smoothness=0))
    assert np.count_nonzero(fit(sparsity=8)) < np.count_nonzero(fit()) < np.count_nonzero(fit(sparsity=0))


def test_data_without_networks_leave_the_maps_near_the_start():
    cohort = Cohort(make_sphere(1500), 8, 100, noise=100.0, blur=4)
    summary = summarise(cohort.people(1)[0], 1500, rank=64, device="cpu")
    maps = solver.solve_maps(summary, cohort.population, cohort.adjacency, NetworkOptions())
    assert agree(maps, cohort.population) > 0.8
