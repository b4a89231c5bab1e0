import os
import sys

import joblib
import pytest

from bids_decode import resources
from bids_decode.settings.run import Execution

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def large_node(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)


@pytest.fixture
def grant(monkeypatch):
    def set_variables(**granted):
        for name, value in granted.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return set_variables


@pytest.mark.parametrize(
    ("granted", "expected"),
    [
        ({}, 64),
        ({"CPUS_ON_NODE": 8}, 8),
        ({"CPUS_ON_NODE": 8, "CPUS_PER_TASK": 3}, 3),
        ({"CPUS_PER_TASK": 128}, 64),
        ({"CPUS_PER_TASK": "4(x2)"}, 64),
    ],
)
def test_cpus_follow_slurm(grant, granted, expected):
    grant(**granted)
    assert resources.count_cpus(Execution()) == expected
    assert resources.count_cpus(Execution(nprocs=5)) == 5


@pytest.mark.parametrize("granted", [{"MEM_PER_NODE": 300}, {"MEM_PER_CPU": 100, "CPUS_PER_TASK": 3}])
def test_memory_follows_slurm(grant, granted):
    grant(**granted)
    assert resources.count_memory(Execution()) == 300 * MEGABYTE


def test_slurms_zero_means_all_the_memory(grant):
    everything = resources.count_memory(Execution())
    grant(MEM_PER_NODE=0)
    assert resources.count_memory(Execution()) == everything > 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_memory_follows_the_cgroup(grant, tmp_path, name):
    grant(MEM_PER_NODE=300)
    (tmp_path / "memory").mkdir()
    for limit, expected in {"max": 300, 400 * MEGABYTE: 300, 200 * MEGABYTE: 200}.items():
        (tmp_path / name).write_text(f"{limit}\n")
        assert resources.count_memory(Execution()) == expected * MEGABYTE


@pytest.mark.parametrize(
    ("n_cpus", "megabytes", "n_jobs", "expected"),
    [(2, 4000, 9, 2), (8, 4000, 9, 3), (8, 4000, 2, 2), (8, 100, 9, 1)],
)
def test_workers_fit_the_cpus_the_memory_and_the_work(grant, monkeypatch, n_cpus, megabytes, n_jobs, expected):
    grant(CPUS_PER_TASK=n_cpus, MEM_PER_NODE=megabytes)
    asked, threads, parallel = [], [], joblib.Parallel
    monkeypatch.setattr(joblib, "Parallel", lambda n, **options: asked.append(n) or parallel(1, **options))
    resources.run_jobs(
        lambda: threads.append(os.environ["OMP_NUM_THREADS"]), [()] * n_jobs, Execution(), title="", n_bytes=3e8
    )
    assert asked == [expected]
    assert threads == ["1"] * n_jobs
