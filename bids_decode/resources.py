"""The CPUs, memory and GPU that were granted, and work spread over them."""

import contextlib
import functools
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bids_decode.errors import OutputError, UsageError
from bids_decode.scratch import setting_variables
from bids_decode.settings.run import Execution

logger = logging.getLogger(__name__)
WORKER_BYTES = 700_000_000  # the libraries that a worker imports
MEMORY_SHARE = 0.8  # of what is granted, which the workers may fill
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
CGROUPS = Path("/sys/fs/cgroup")


def count_cpus(options: Execution) -> int:
    """joblib knows affinity and cgroup quotas; Slurm may grant fewer CPUs without enforcing it."""
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    return options.nprocs or min(joblib.cpu_count(), int(granted) if granted.isdecimal() else sys.maxsize)


def count_memory(options: Execution) -> int:
    """Bytes: the least of the machine's, the cgroups' and Slurm's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")] if hasattr(os, "sysconf") else [sys.maxsize]
    for name, n_times in {"SLURM_MEM_PER_NODE": 1, "SLURM_MEM_PER_CPU": count_cpus(options)}.items():
        if (megabytes := os.environ.get(name, "")).isdecimal() and int(megabytes):
            limits.append(int(megabytes) * n_times << 20)
    files = [CGROUPS / "memory/memory.limit_in_bytes"]
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().strip().rpartition(":/")[2])
        files += [CGROUPS / group / "memory.max" for group in (own, *own.parents)]
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return min(limits)


def count_workers(options: Execution, n_jobs: int, n_bytes: float) -> int:
    """As many as the CPUs allow, and as fit in memory with `n_bytes` each."""
    n_fitting = int(MEMORY_SHARE * count_memory(options) / (n_bytes + WORKER_BYTES))
    return max(1, min(count_cpus(options), n_jobs, n_fitting))


def count_network_bytes(n_locations: int, n_frames: int, n_networks: int) -> float:
    """Roughly the memory of fitting one person: 1.5 copies of a run and 15 of the maps, in float32."""
    return 4.0 * n_locations * (1.5 * n_frames + 15 * n_networks)


def choose_device(options: Execution) -> str:
    """The device that was asked for; by default a GPU if one works, and otherwise the CPU."""
    return "cpu" if options.device == "cpu" else _try_gpu(options.device)


@functools.cache
def _try_gpu(asked: str | None) -> str:
    """torch also counts GPUs that it has no kernels or no driver for, so one small operation decides."""
    import torch

    n_gpus, device = torch.cuda.device_count(), asked or "cuda"
    if not asked and not n_gpus:
        return "cpu"
    if (torch.device(device).index or 0) >= n_gpus:
        raise UsageError(
            f"--device {device}: torch {torch.__version__} sees {n_gpus} GPUs. "
            "Containers need --gpus all (Docker) or --nv (Apptainer)."
        )
    # Under torchrun, each process has a GPU of its own and must leave the others alone.
    own = f"cuda:{int(os.environ['LOCAL_RANK']) % n_gpus}" if "LOCAL_RANK" in os.environ else device
    try:
        torch.ones(1, device=own).add(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0]
        fault = (
            f"torch {torch.__version__} cannot compute on the GPU ({cause}). "
            "A V100 or older card, or a driver older than 580, needs torch's build for CUDA 12.6."
        )
        if asked:
            raise UsageError(f"--device {device}: {fault}") from error
        logger.warning("Using the CPU, because %s", fault)
        return "cpu"
    return device


@contextlib.contextmanager
def using_threads(n_threads: int) -> Iterator[None]:
    """Limit the libraries that are loaded and, through the environment, those loaded meanwhile."""
    with setting_variables(dict.fromkeys(THREAD_VARIABLES, str(n_threads))), contextlib.ExitStack() as limits:
        if torch := sys.modules.get("torch"):
            limits.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(n_threads)
        limits.enter_context(threadpool_limits(n_threads))
        yield


def run_jobs(
    job: Callable[..., object],
    arguments: Sequence[tuple[Any, ...]],
    options: Execution,
    *,
    title: str,
    n_bytes: float = 0,
    device: str = "cpu",
) -> None:
    """Call `job` on each tuple, in as many processes as there is room for.

    Each job has one thread, because sums would otherwise round differently with the number of CPUs. Jobs for a
    GPU run in threads of this process instead, as every process that touches a GPU takes some of its memory for good.
    """
    n_workers = count_workers(options, len(arguments), n_bytes)
    backend = {"backend": "loky", "inner_max_num_threads": 1} if device == "cpu" else {"backend": "threading"}
    with using_threads(1), joblib.parallel_config(**backend):
        parallel = joblib.Parallel(
            n_workers, return_as="generator_unordered", max_nbytes=None, pre_dispatch="n_jobs+1", batch_size=1
        )
        finished = parallel(joblib.delayed(job)(*own) for own in arguments)
        for _ in tqdm(finished, desc=title, total=len(arguments), delay=1, disable=None):
            pass


def check_room(work: Path, needed: int, *, what: str, advice: str = "Name a larger disk with --work-dir.") -> None:
    folder = next(folder for folder in (work, *work.parents) if folder.exists())
    if needed > (free := shutil.disk_usage(folder).free):
        raise OutputError(f"{what} needs {needed / 1e9:.3g} GB, and {folder} has {free / 1e9:.3g} GB free. {advice}")
