"""The collaborative model over a whole cohort, with one person in memory at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from scipy import sparse
from tqdm import tqdm

from bids_decode.networks.maps import Networks, Person
from bids_decode.networks.personal import summarise_for
from bids_decode.networks.quality import Quality, assess
from bids_decode.networks.solver import solve_maps
from bids_decode.networks.summary import Summary, pack, unpack
from bids_decode.settings.networks import NetworkOptions
from bids_decode.stash import Stash

N_SWEEPS = 2


def fit_jointly(
    people: Sequence[Person],
    template: Networks,
    adjacency: sparse.csr_array,
    options: NetworkOptions,
    *,
    stashes: Sequence[Stash],
    summaries: Sequence[Stash] = (),
    device: str,
    n_threads: int = 1,
) -> Iterator[tuple[Networks, Quality]]:
    """Each person's maps and quality, in order, with everyone coupled to everyone else in the cohort.

    Everyone is read once and fitted against the template. Each sweep then refits one person after another
    against the others' latest maps. Between turns a person waits in one of `stashes`. `summaries` are the
    stashes that `fit_template` may have filled.
    """
    coupling = np.zeros(template.weights.shape)  # everyone's squared maps; float64, as terms are also taken out
    solve = partial(solve_maps, keeps_apart=template.keeps_apart, device=device, n_threads=n_threads)

    def refit(stash: Stash, summary: Summary, others: np.ndarray | None, n_others: int) -> np.ndarray:
        weights = solve(summary, template.weights, adjacency, options, others=others, n_others=n_others)
        stash.save(pack(summary) | {"weights": torch.from_numpy(weights)})
        coupling[:] += weights**2
        return weights

    for index, person in enumerate(tqdm(people, "Joint networks: reading", disable=None, leave=False)):
        summary = summarise_for(template, person, summaries[index] if summaries else None, device=device)
        refit(stashes[index], summary, template.coupling, template.n_people)
    for sweep in range(1, N_SWEEPS + 1):
        for stash in tqdm(stashes, f"Joint networks: sweep {sweep}", disable=None, leave=False):
            kept = stash.load()
            assert kept is not None
            coupling -= kept["weights"].numpy() ** 2
            summary = unpack(kept)
            weights = refit(stash, summary, coupling.clip(0).astype(np.float32), len(people) - 1)
            if sweep == N_SWEEPS:
                yield Networks(weights), assess(weights, template.weights, summary)
