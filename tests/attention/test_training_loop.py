import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn

from bids_decode.decoders import distributed, training
from bids_decode.decoders.attention.model import AttentionModel
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.training import Acceleration, Schedule, train
from bids_decode.errors import DataError
from bids_decode.samples import Samples
from bids_decode.settings.attention import AttentionOptions

PLAN = Plan(decoder="attention4d", n_states=2)
SCHEDULE = Schedule(n_steps=20, learning_rate=0.05, check_every=3, decay="plateau", decay_after=1)


class Killed(Exception):
    pass


class Store:
    def __init__(self, *, killed_at_save=None):
        self.saved, self.n_saves, self.killed_at_save = None, 0, killed_at_save

    def load(self):
        return self.saved and safetensors.torch.load(self.saved)

    def save(self, tensors):
        self.saved = safetensors.torch.save(tensors)
        self.n_saves += 1
        if self.n_saves == self.killed_at_save:
            raise Killed


def draw(step):
    inputs = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
    return inputs, inputs[:, :1] * inputs[:, 1:2]


def fit(*, plain=False, seed=0, store=None, schedule=SCHEDULE, **overrides):
    torch.manual_seed(seed)
    middle = [nn.Tanh()] if plain else [nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Tanh()]
    network = nn.Sequential(nn.Linear(4, 6), *middle, nn.Linear(6, 1))
    arguments = {
        "draw_batch": draw,
        "loss": nn.functional.mse_loss,
        "validate": lambda: nn.functional.mse_loss(network(draw(99)[0]), draw(99)[1]).item(),
    }
    history = train(network, schedule=schedule, plan=replace(PLAN, checkpoints=store), **arguments | overrides)
    return network.state_dict(), history


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.fixture
def saving_every_step(monkeypatch):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)


def test_the_plateau_schedule_matches_torch():
    checks = [3.0, 2.0, 2.5, 2.6, 2.7, 2.8, 1.0, 1.5, 1.5, 0.5]
    schedule = replace(SCHEDULE, n_steps=10, check_every=1, decay_after=2, decay_factor=0.2)
    ours, _ = fit(plain=True, schedule=schedule, validate=iter(checks).__next__)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.05)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.2, patience=1)
    for step, checked in enumerate(checks):
        optimizer.zero_grad()
        nn.functional.mse_loss(network(draw(step)[0]), draw(step)[1]).backward()
        optimizer.step()
        scheduler.step(checked)
    torch.testing.assert_close(ours, network.state_dict())


def test_it_stops_when_patience_ends_and_keeps_the_best_weights():
    weights, history = fit(schedule=replace(SCHEDULE, patience=2), validate=iter([2, 1, 3, 3]).__next__)
    assert [row["step"] for row in history] == [3, 6, 9, 12]
    assert_same(weights, fit(schedule=replace(SCHEDULE, n_steps=6), validate=None)[0])


def test_prefetching_changes_nothing():
    assert_same(fit(acceleration=Acceleration(n_threads=3)), fit())


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(DataError, match="not finite"):
        fit(draw_batch=lambda step: (draw(step)[0] * torch.inf, draw(step)[1]))


def test_a_short_fit_saves_nothing():
    fit(store=(store := Store()))
    assert store.n_saves == 0


@pytest.mark.parametrize("killed_at", [1, 9, 14, 20])
def test_a_resumed_fit_equals_an_uninterrupted_one(saving_every_step, killed_at):
    store = Store(killed_at_save=killed_at)
    with pytest.raises(Killed):
        fit(store=store)
    assert_same(fit(store=store), fit())
    assert store.n_saves == SCHEDULE.n_steps


def test_the_checkpoint_of_another_fit_is_ignored(saving_every_step):
    fit(store=(store := Store()), seed=1)
    assert_same(fit(store=store), fit())


def fit_decoder(store=None):
    values = torch.randn(3, 30, 4, 3, 2, generator=torch.Generator().manual_seed(0)).half().numpy()
    labels = (torch.arange(30) // 5 % 2).numpy()
    runs = [Samples(own, labels, labels >= 0, 2.0, str(unit)) for unit, own in enumerate(values)]
    plan = replace(PLAN, attention=AttentionOptions(max_epochs=1, batch_size=12), checkpoints=store)
    return AttentionModel.fit(runs, plan).tensors()


def test_the_decoder_resumes_exactly(saving_every_step):
    store = Store(killed_at_save=2)
    with pytest.raises(Killed):
        fit_decoder(store)
    assert_same(fit_decoder(store), fit_decoder())


def test_one_process_needs_no_group():
    assert distributed.join_group("cpu") == "cpu"
    assert distributed.is_leader()
    assert distributed.gather(3.0) == [3.0]


def test_two_processes_share_each_batch_and_end_with_one_model(tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    group["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    workers = [
        subprocess.Popen([sys.executable, __file__, tmp_path / rank], env=os.environ | group | {"RANK": rank})
        for rank in "01"
    ]
    try:
        assert [worker.wait(timeout=180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    leader, follower = (torch.load(tmp_path / rank, weights_only=True) for rank in "01")
    assert leader.pop("n_saves") > 0 == follower.pop("n_saves")
    assert_same(leader, follower)
    torch.testing.assert_close(leader["halves"], fit(plain=True, validate=None))


def work_in_a_group(path):
    distributed.join_group("cpu")
    training.SECONDS_BETWEEN_CHECKPOINTS = 0
    own, store = slice(distributed.own_rank(), None, 2), Store()
    halves = fit(
        plain=True,
        validate=None,
        draw_batch=lambda step: tuple(tensor[own] for tensor in draw(step)),
        acceleration=Acceleration(shared=True),
    )
    torch.save({"halves": halves, "decoder": fit_decoder(store), "n_saves": store.n_saves}, path)
    torch.distributed.barrier()


if __name__ == "__main__":
    work_in_a_group(sys.argv[1])
