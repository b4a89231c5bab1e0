"""What happens around a GPU, with stand-ins for one."""

import sys
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from studies import compute, snapshot, write_tiny
from torch import nn

from bids_decode import resources
from bids_decode.decoders.devices import stream_batches
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.training import Acceleration, Schedule, train
from bids_decode.errors import UsageError
from bids_decode.networks import personal
from bids_decode.networks.solver import Patch
from bids_decode.settings.run import Execution

STAND_IN = "cpu:0"  # torch computes there, and the pipeline takes any device but "cpu" for a GPU


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs. `tried` lists where an operation ran, and each one raises `error` if that is set."""
    gpus, ones = SimpleNamespace(tried=[], error=None), torch.ones

    def compute_on(*shape, device):
        gpus.tried.append(device)
        if gpus.error:
            raise gpus.error
        return ones(*shape)

    def forget():
        for function in vars(resources).values():
            getattr(function, "cache_clear", list)()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", compute_on)
    forget()
    yield gpus
    forget()


@pytest.mark.parametrize("cause", ["no kernel image is available", "The NVIDIA driver on your system is too old"])
def test_a_gpu_that_cannot_compute_is_not_used(gpus, caplog, cause):
    gpus.error = RuntimeError(f"{cause}\nCUDA kernel errors might be asynchronously reported")
    assert resources.choose_device(Execution()) == resources.choose_device(Execution()) == "cpu"
    assert caplog.text.count(cause) == 1
    with pytest.raises(UsageError, match=f"{cause}.*CUDA 12.6"):
        resources.choose_device(Execution(device="cuda:1"))


def test_each_process_tries_only_its_own_gpu(gpus, monkeypatch):
    assert resources.choose_device(Execution(device="cpu")) == "cpu"
    assert resources.choose_device(Execution(device="cuda:0")) == "cuda:0"
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert resources.choose_device(Execution()) == "cuda"
    assert gpus.tried == ["cuda:0", "cuda:1"]


@pytest.fixture
def stand_in(monkeypatch):
    real = resources.choose_device
    for name, module in list(sys.modules.items()):
        if name.startswith("bids_decode") and vars(module).get("choose_device") is real:
            monkeypatch.setattr(module, "choose_device", lambda options: options.device or STAND_IN)


def test_one_process_fits_networks_and_one_person_at_a_time_is_on_the_gpu(small_study, tmp_path, stand_in, monkeypatch):
    inside, crowds, advance = [], [], Patch.advance

    def advance_slowly(*arguments):
        inside.append(threading.get_ident())
        time.sleep(0.001)
        crowds.append(len(inside))
        inside.pop()
        return advance(*arguments)

    options = ("--participant-label", "01", "02", "03", "--template-size", "2", "--n-networks", "4")
    on_cpu = compute(small_study, tmp_path / "cpu", *options, "--device", "cpu", level="participant")
    monkeypatch.setattr(Patch, "advance", advance_slowly)
    with mock.patch.object(personal, "fit_person", wraps=personal.fit_person) as fit_person:
        on_gpu = compute(small_study, tmp_path / "gpu", *options, "--nprocs", "2", level="participant")
    assert [call.kwargs["device"] for call in fit_person.call_args_list] == [STAND_IN] * 3
    assert max(crowds) == 1
    assert snapshot(on_gpu) == snapshot(on_cpu)


@pytest.mark.parametrize(("options", "expected"), [(("--max-steps", "2"), 1), (("--decoder", "linear"), 2)])
def test_only_folds_on_a_gpu_keep_to_one_process(tmp_path, stand_in, monkeypatch, options, expected):
    write_tiny(tmp_path / "study")
    asked, count_workers = [], resources.count_workers
    monkeypatch.setattr(resources, "count_workers", lambda *arguments: asked.append(count_workers(*arguments)) or 1)
    compute(tmp_path / "study", tmp_path / "out", "--features", "voxels", "--no-explanation", "--nprocs", "2", *options)
    assert asked[-3:] == [2, expected, 1]  # participants, the frames' folds, and those of the trials


def test_training_goes_on_where_compiling_fails(monkeypatch, caplog):
    def fit(*, compiled):
        torch.manual_seed(0)
        return train(
            nn.Sequential(nn.Linear(2, 4), nn.Dropout(), nn.Linear(4, 2)),
            draw_batch=lambda step: (torch.eye(2), torch.eye(2)),
            loss=nn.functional.mse_loss,
            validate=None,
            schedule=Schedule(n_steps=4, learning_rate=0.1, check_every=1),
            plan=Plan(decoder="attention4d", n_states=2),
            acceleration=Acceleration(compiled=compiled),
        )

    def lack_header(graph, inputs):
        raise OSError("Python.h: No such file or directory")

    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda network, **options: compile(network, backend=lack_header, **options))
    assert fit(compiled=True) == fit(compiled=False)
    assert caplog.text.count("uncompiled") == 1


def test_reader_threads_work_on_the_chosen_gpu(monkeypatch):
    thread, drawn_on = threading.local(), []

    def draw(step):
        drawn_on.append(getattr(thread, "device", "cuda:0"))
        return mock.Mock(), mock.Mock()

    monkeypatch.setattr(torch.cuda, "Stream", lambda device: SimpleNamespace(device=device))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(device=device))
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: setattr(thread, "device", device))
    list(stream_batches(draw, range(6), device="cuda:1", n_threads=3))
    assert drawn_on == ["cuda:1"] * 6
