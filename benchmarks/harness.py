"""Arguments, measurement and tables for all benchmarks."""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from joblib import Memory

# The kernel's high-water mark starts afresh in a new program, where ru_maxrss would inherit this one's.
PROGRAM = """
import json, os, re, time
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
{setup}
before, wall, cpu = peak(), time.perf_counter(), sum(os.times()[:4])
{work}
print(json.dumps([time.perf_counter() - wall, sum(os.times()[:4]) - cpu, peak(), peak() - before]))
"""


def make_parser(description: str, *, peer: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small run that only shows that it works")
    if peer:
        parser.add_argument(
            "--cache",
            type=lambda folder: Memory(folder, verbose=0),
            default=Memory(None),
            help="folder in which to keep pNet's slow results",
        )
    return parser


def timed(function: Callable, *args, **kwargs) -> tuple:
    """(result, CPU seconds)."""
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def isolated(function: Callable, *args) -> tuple:
    """(result, peak resident GB) of a call in a fresh process, imports and data included. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()


def _with_peak(function: Callable, *args) -> tuple:
    result = function(*args)
    # getrusage would count the parent's memory too.
    kibibytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return result, int(kibibytes) * 1024 / 1e9


@dataclass(frozen=True)
class Cost:
    """Seconds, and megabytes of the main process. `added` is the peak beyond what the set-up took."""

    wall: float
    cpu: float
    peak: float
    added: float

    def row(self):
        return {"wall s": self.wall, "CPU s": self.cpu, "peak MB": round(self.peak)}


def time_code(work, setup="", *, n_threads=1):
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(n_threads))
    program = PROGRAM.format(setup=setup, work=work)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | threads)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(*json.loads(done.stdout.splitlines()[-1]))


def time_command(*arguments, nprocs=1, imported=""):
    """The command line, with its imports counted unless `imported` names them."""
    words = [*map(str, arguments), "--nprocs", str(nprocs)]
    return time_code(
        f"from bids_decode.cli import main\nassert main({words!r}) == 0", imported and f"import {imported}"
    )


def time_help():
    """With the interpreter's start."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "bids_decode", "--help"], capture_output=True, check=True)
    return time.perf_counter() - start


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence]) -> None:
    cells = [[f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    print(f"\n{title}\n")
    for line in [header, ["---"] * len(header), *cells]:
        print(f"| {' | '.join(line)} |", flush=True)


def show(title, rows):
    """`print_table` for rows that name their columns."""
    print_table(title, list(rows[0]), [list(row.values()) for row in rows])


def show_row(name, figures):
    """One line at once, for results that are long in coming."""
    print(f"{name:52}", *(f"{key} {value:.3f}" for key, value in figures.items()), sep="  ", flush=True)
