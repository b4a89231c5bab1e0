"""Studies that have only rest, and --task rest."""

import numpy as np
import pytest
from studies import (
    EVENTS,
    QUICK,
    compute,
    read_metrics,
    read_predictions,
    read_tsv,
    snapshot,
    validate,
    write,
    write_meshes,
    write_surface_study,
    write_tiny,
)

VOXELS = (*QUICK, "--features", "voxels", "--permutations", 0)


def read_tables(out):
    return {name: content for name, content in snapshot(out).items() if name.endswith(".tsv")}


@pytest.mark.parametrize("format", ["volume", "cifti", "gifti"])
def test_an_array_of_jobs_gives_what_the_group_level_does(tmp_path, format):
    study, options = tmp_path / "study", ["--n-networks", 4]
    if format == "volume":
        write_tiny(study, people="12", runs=["task-rest"], events=None)
    else:
        write_surface_study(study, format, n_vertices=60, n_people=2, n_frames=60)
        options += ["--task", "rest", "--mesh", *write_meshes(tmp_path, 60)]
    out, jobs = compute(study, tmp_path / "out", *options), tmp_path / "jobs"
    compute(study, jobs, *options, "--stop-after", "template")
    for label in "12":
        compute(study, jobs, *options, "--participant-label", label, level="participant")
    assert len(list(jobs.glob("sub-*/func/*_relmat.tsv"))) == 2
    assert read_tables(compute(study, jobs, *options)) == read_tables(out)

    assert not list(out.rglob("*task-x*")) + list(out.rglob("*predictions*"))
    signals = [read_tsv(path) for path in sorted(out.glob("sub-*/func/*_timeseries.tsv"))]
    matrices = [read_tsv(path).set_index("feature") for path in sorted(out.glob("sub-*/func/*_relmat.tsv"))]
    np.testing.assert_allclose(matrices, [own.corr() for own in signals], atol=1e-4)
    group, pairs = read_tsv(next(out.glob("group/*relmat.tsv"))).set_index("feature"), np.triu_indices(4, 1)
    expected = np.tanh(np.mean([np.arctanh(own.to_numpy()[pairs]) for own in matrices], axis=0))
    np.testing.assert_allclose(group.to_numpy()[pairs], expected, atol=1e-4)
    validate(out)


def test_a_model_of_a_task_is_applied_to_rest(tmp_path):
    write_tiny(study := tmp_path / "study", runs=("task-x", "task-rest"))
    for path in study.glob("sub-*/func/*task-rest_events.tsv"):
        path.unlink()
    model = compute(study, tmp_path / "model", *VOXELS)
    table = read_predictions(compute(study, tmp_path / "out", "--task", "rest", "--model", model))
    assert ["task-rest" in name for name in table.index.levels[0]] == [True, True]
    np.testing.assert_allclose(table.filter(like="p_").sum(axis=1), 1, atol=1e-3)


def test_rest_runs_with_events_are_decoded_when_named(tmp_path):
    write_tiny(study := tmp_path / "study", runs=["task-rest"], events=None)
    write(study / "task-rest_events.tsv", EVENTS)
    assert read_metrics(compute(study, tmp_path / "out", *VOXELS, "--task", "rest"))["states"] == ["a", "b", "rest"]
