import numpy as np
import pytest
import torch

from bids_decode.samples import Samples


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def plant_volumes():
    """Runs of noise in which state 1 lights one corner of the grid and state 2 the opposite one."""

    def plant(n_runs, *, grid=(8, 6, 1), tr=2.0, effect=1.0, offset=0.0, order=None, seed=0):
        rng = np.random.default_rng(seed)
        runs = []
        for run in range(n_runs):
            states = rng.permutation([0, 0, 1, 1, 2, 2]) if order is None else order
            labels = np.repeat(states, round(20 / tr))
            values = rng.normal(size=(len(labels), *grid))
            values[labels == 1, :2, :2] += effect
            values[labels == 2, -2:, -2:] += effect
            usable = np.ones(len(labels), bool)
            runs.append(Samples((offset + values).astype(np.float16), labels, usable, tr, f"{run:02}"))
        return runs

    return plant
