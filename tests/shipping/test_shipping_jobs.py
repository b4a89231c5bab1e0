"""Real processes that race, die and resume must leave what one undisturbed call does."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest
from shipped import SHORT, list_differences, run, wait_for
from studies import copy, decode, snapshot


@pytest.fixture
def start(tmp_path):
    """Start the command in a process group of its own. Returns the process and the file of its messages."""
    jobs = []

    def start_job(*arguments):
        log = tmp_path / f"job-{len(jobs)}.log"
        command = [sys.executable, "-m", "bids_decode", *arguments, *SHORT]
        with log.open("w") as file:
            jobs.append(subprocess.Popen(command, stderr=file, start_new_session=True))
        return jobs[-1], log

    yield start_job
    for job in jobs:
        if list_processes(job):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
        job.wait()


def list_processes(job):
    rows = [
        line.split(maxsplit=2) for line in run("ps", "-A", "-o", "pgid=", "-o", "stat=", "-o", "args=").splitlines()
    ]
    return [row[2:] for row in rows if int(row[0]) == job.pid and not row[1].startswith("Z")]


@pytest.mark.system
def test_jobs_at_once_survive_the_death_of_the_one_that_builds_the_template(eight_people, group_alone, start):
    out = eight_people.with_name("three jobs")
    jobs = dict(start(eight_people, out, "participant", "--participant-label", f"0{n}") for n in range(1, 4))
    (builder, *_) = wait_for(
        lambda: [
            job for job, log in jobs.items() if "Building the template" in log.read_text() or job.poll() is not None
        ]
    )
    builder.kill()
    codes = sorted(job.wait(timeout=600) for job in jobs)
    assert codes == [-signal.SIGKILL] + [0] * 2, [log.read_text() for log in jobs.values()]
    assert len(list(out.glob("sub-*.html"))) == 2

    decode(eight_people, out, *SHORT)
    assert list_differences(group_alone, out) == []


@pytest.mark.system
def test_sigterm_stops_the_workers_and_the_next_call_resumes(eight_people, group_alone, start, tmp_path):
    # Neither the study's place, nor the age of its files, nor the number of CPUs may show in the results.
    study, out = copy(eight_people, tmp_path / eight_people.name), tmp_path / "stopped"
    for path in study.rglob("*"):
        os.utime(path)
    job, log = start(study, out, "group", "--nprocs", "2")
    wait_for(lambda: "model(s) to train" in log.read_text() or job.poll() is not None)
    assert len(list_processes(job)) >= 3, log.read_text()
    job.terminate()
    assert job.wait(timeout=300) == 128 + signal.SIGTERM
    wait_for(lambda: not list_processes(job), seconds=100)  # after 300, orphans would leave by themselves
    assert "Traceback" not in log.read_text()
    assert not (out / "group.html").exists()

    finished = {path: path.stat().st_mtime_ns for path in out.glob("sub-*/func/*_timeseries.tsv")}
    assert len(finished) == 16
    decode(study, out, *SHORT)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert list_differences(group_alone, out) == []


def test_no_output_holds_an_absolute_path(group_alone):
    assert [name for name, data in snapshot(group_alone).items() if bytes(group_alone.parent) in data] == []
