"""The paper's network on a GPU: agreement with the CPU, then clips per second against a plain float32 version."""

import math
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.attention_data import report
from benchmarks.attention_throughput import PAPER_GRID, make_examples, time_ours, time_plain
from benchmarks.harness import make_parser
from bids_decode.decoders.attention.fitting import choose_acceleration


def compare_throughput(*, quick: bool) -> None:
    examples = make_examples((32, 32, 32) if quick else PAPER_GRID, "cuda")
    how = {"device": "cuda", "batch_size": 16, "n_warm": 10, "n_timed": 5 if quick else 40}
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    plain = time_plain(examples, **how)
    report("plain network", plain)
    for name, n_values in {"ours, as in a short fit": 0, "ours, as in a long fit": math.inf}.items():
        torch.cuda.reset_peak_memory_stats()
        ours = time_ours(examples, choose_acceleration(0 if quick else n_values, "cuda"), **how)
        peak = torch.cuda.max_memory_allocated() / 1e9
        report(name, ours | {"ratio": ours["clips/s"] / plain["clips/s"], "peak GB": peak})


if __name__ == "__main__":
    quick = make_parser(__doc__).parse_args().quick
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    tests = Path(__file__).parents[1] / "tests" / "attention"
    status = pytest.main(["-q", "-m", "gpu", f"--confcutdir={tests}", str(tests)])
    compare_throughput(quick=quick)
    sys.exit(status)
