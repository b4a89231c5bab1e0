"""A scikit-learn estimator of functional networks."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bids_decode.api.frames import Run, as_list, as_scan, check_aligned, find_space, is_file, open_run, read_signals
from bids_decode.errors import UsageError
from bids_decode.networks.personal import fit_person
from bids_decode.networks.template import choose_template_rank, fit_template
from bids_decode.outputs.stash import FileStash
from bids_decode.outputs.store import Store
from bids_decode.resources import check_room, choose_device
from bids_decode.settings import Settings
from bids_decode.settings.networks import NetworkOptions
from bids_decode.settings.study import Cleaning
from bids_decode.signals.chain import Chain
from bids_decode.spaces.base import Space
from bids_decode.spaces.library import load_meshes
from bids_decode.spaces.volume import VolumeSpace


def clean_runs(
    person: Any, space: Space | None, tr: float, cleaning: Cleaning | None = None, covered: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    check_aligned(as_list(person))
    chain = Chain(space=space, covered=covered)
    runs = (read_signals(run, chain, tr=tr, cleaning=cleaning) for run in as_list(person))
    return (run.values[run.usable] for run in runs)


@dataclass(eq=False, repr=False)
class FunctionalNetworks(BaseEstimator):
    """Group networks, and each person's own in the same order.

    A run is a file, a 4D image, or an (n_frames, n_locations) array; a person is a run or a list of runs.
    Arrays have neighbours only if `mask` says where their columns lie. Parameters are those of the command line.

    components_ : (n_networks, n_locations) group maps with peak 1
    """

    n_networks: int | str | None = None
    _: KW_ONLY
    tr: float
    mask: Any = None
    mesh: Sequence[str | Path] = ()
    sparsity: float = NetworkOptions.sparsity
    smoothness: float = NetworkOptions.smoothness
    prune: bool = False
    template_size: int = NetworkOptions.template_size
    random_seed: int = 0
    device: str | None = None

    def _settings(self) -> Settings:
        return Settings.from_options(**{k: v for k, v in self.get_params().items() if k not in ("tr", "mask")})

    def fit(self, X: Sequence[Any], y: None = None) -> Self:
        """Build the template from a seeded sample of the people in `X`."""
        settings, people = self._settings(), as_list(X)
        order = np.random.default_rng(self.random_seed).permutation(len(people))
        people = [people[index] for index in order[: self.template_size]]
        firsts = [as_list(person)[0] for person in people]
        self.space_, first = find_space(firsts, self.mask), as_scan(firsts[0]).data
        if self.space_ is None:
            self.adjacency_ = sparse.csr_array((open_run(first, None)[0].n_locations,) * 2, dtype=np.float32)
        else:
            named = is_file(first) and re.search(r"(?:^|_)space-([a-zA-Z0-9]+)", Path(first).name)
            meshes = load_meshes(self.space_.mesh_sizes, settings.features.mesh, named[1] if named else "")
            self.adjacency_ = self.space_.neighbours({hemi: faces for hemi, (_, faces) in meshes.items()})
        readers = [partial(clean_runs, person, self.space_, self.tr) for person in people]
        device = choose_device(settings.execution)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            n_rows = choose_template_rank(settings.networks)
            needed, advice = 4 * n_rows * self.adjacency_.shape[0] * len(people), "Name a larger disk with TMPDIR."
            check_room(folder, needed, what="Keeping the template's summaries", advice=advice)
            stashes = [FileStash(Store(folder, folder), folder / f"{i}.json", "") for i in range(len(readers))]
            self.template_ = fit_template(
                readers, self.adjacency_, settings.networks, seed=self.random_seed, device=device, stashes=stashes
            )
        self.components_ = self.template_.weights
        return self

    def personalise(self, person: Any) -> tuple[np.ndarray, pd.DataFrame]:
        """One person's (n_networks, n_locations) maps, and their quality."""
        check_is_fitted(self)
        settings, runs = self._settings(), partial(clean_runs, person, self.space_, self.tr)
        device = choose_device(settings.execution)
        networks, quality = fit_person(runs, self.template_, self.adjacency_, settings.networks, device=device)
        return networks.weights, pd.DataFrame(vars(quality))

    def transform(self, X: Sequence[Run], networks: np.ndarray | None = None) -> list[np.ndarray]:
        """(n_frames, n_networks) z-scored signals of each run: through `networks`, or through its own maps."""
        check_is_fitted(self)
        maps = (self.personalise(run)[0] if networks is None else networks for run in as_list(X))
        return [
            read_signals(run, Chain(space=self.space_, weights=own), tr=self.tr).values[:]
            for run, own in zip(as_list(X), maps, strict=True)
        ]

    def fit_transform(self, X: Sequence[Run], y: None = None) -> list[np.ndarray]:
        return self.fit(X).transform(X)

    def to_image(self, networks: np.ndarray | None = None) -> Any:
        """Personal `networks`, or the group's, as a 4D NIfTI image."""
        check_is_fitted(self)
        if not isinstance(self.space_, VolumeSpace):
            raise UsageError("Only networks of volumes make an image. Use components_.")
        return self.space_.to_image(self.components_ if networks is None else networks)
