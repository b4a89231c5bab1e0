"""The basis: all that turns a run into features, in one file that travels with a model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open
from scipy import sparse

from bids_decode.errors import DataError
from bids_decode.files import check_file
from bids_decode.limits import MAX_MODEL_BYTES
from bids_decode.networks.maps import Networks
from bids_decode.outputs.atomic import as_plain
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.maps import name_space
from bids_decode.signals.chain import Chain
from bids_decode.signals.weighting import Weights
from bids_decode.spaces import boxes
from bids_decode.spaces.base import Space
from bids_decode.spaces.formats import FORMATS
from bids_decode.spaces.volume import VolumeSpace

FORMAT_VERSION = 1
SPARSE_PARTS = ("data", "indices", "indptr")
ALL_TASKS = "all"
WIDEST_TABLE = 2000  # more voxels than this are cached as an array, not written as a table


@dataclass(frozen=True, kw_only=True)
class Basis:
    """Small, because its maps stay in the file until they are asked for.

    kind : networks, atlas, voxels, parcels or clips
    label : its `seg` label in file names
    names : of the features; empty for voxels and clips
    about : what only some kinds have. Networks: `from` (rest, task or elsewhere), `participants`, `n_people`,
        the `contents` of its source runs and, unless it is from elsewhere, the `rank` of their summaries.
        Atlas: `n_empty` regions. Clips: `pooling`, `raw`, `per_person`, and the input's `grid` and `affine`.
    """

    path: Path
    kind: str
    label: str
    space: Space
    space_name: str
    names: Sequence[str]
    about: dict[str, Any]
    hash: str

    @property
    def has_maps(self) -> bool:
        return self.kind in ("networks", "atlas")

    @property
    def features(self) -> list[str]:
        """The name of each column of the signals."""
        return list(self.names) or [f"voxel{index}" for index in range(1, self.space.n_locations + 1)]

    @property
    def n_features(self) -> int:
        return len(self.names) or self.space.n_locations

    @property
    def is_volumes(self) -> bool:
        """Whether frames are kept as whole images."""
        return "pooling" in self.about

    @property
    def is_cached(self) -> bool:
        """Whether a run's signals are too wide for a table, and are kept as an array in the work folder."""
        return self.is_volumes or (not self.names and self.n_features > WIDEST_TABLE)

    @property
    def is_raw(self) -> bool:
        """Whether clips are undenoised intensities."""
        return bool(self.about.get("raw"))

    @property
    def is_per_person(self) -> bool:
        """Whether each brain is cropped by its own masks, as they are not aligned."""
        return bool(self.about.get("per_person"))

    def chain(self, task: str, *, causal: bool, weights: Weights | None = None, space: Space | None = None) -> Chain:
        """How runs of `task` are read: through a person's own `weights` or box, or else through the group's."""
        space, covered = space or self.space, self.coverage(task)
        if not (isinstance(space, VolumeSpace) and self.is_volumes):
            weights = self.maps() if weights is None and self.has_maps else weights
            return Chain(space=space, weights=weights, covered=covered, causal=causal)
        if covered is not None and self.is_per_person:
            covered = covered[space.mask.ravel()]
        grid, pooling = boxes.pool(space, self.about["pooling"])
        return Chain(space=space, weights=pooling, grid=grid, covered=covered, causal=causal, raw=self.is_raw)

    def array(self, name: str) -> np.ndarray | None:
        """The `centres` of parcels in mm, or a mesh's `coordinates.L`, `faces.L` and so on; None if absent."""
        with safe_open(self.path, "numpy") as file:
            return file.get_tensor(name) if name in file.keys() else None  # noqa: SIM118

    def coverage(self, task: str) -> np.ndarray | None:
        """Where the runs of `task` are read, if not everywhere: (n_locations,), or over the box of unaligned brains."""
        own = self.array(f"covered.{task}")
        return self.array(f"covered.{ALL_TASKS}") if own is None else own

    def maps(self) -> sparse.csr_array:
        """(n_features, n_locations) weights of the group's networks or of the atlas."""
        parts = tuple(self.array(f"maps.{name}") for name in SPARSE_PARTS)
        return sparse.csr_array(parts, shape=(len(self.names), self.space.n_locations))

    def networks(self) -> Networks:
        weights, about = self.maps().toarray(), self.about
        networks = Networks(weights, self.array("coupling"), about["n_people"], about.get("rank", 0))
        # A model expects new people's maps to be fitted as those of its training people were.
        return replace(networks, keeps_apart=about.get("keeps_apart", False))

    def neighbours(self) -> sparse.csr_array:
        return self.space.neighbours({hemi: np.asarray(self.array(f"faces.{hemi}")) for hemi in self.space.mesh_sizes})


def encode_basis(
    *,
    kind: str,
    label: str,
    space: Space,
    space_name: str,
    names: Sequence[str] = (),
    about: dict[str, Any] | None = None,
    arrays: dict[str, np.ndarray] | None = None,
    maps: sparse.csr_array | None = None,
) -> bytes:
    about, arrays = about or {}, arrays or {}
    if maps is not None:
        arrays = arrays | {f"maps.{name}": getattr(maps, name) for name in SPARSE_PARTS}
    space_about, space_arrays = space.describe()
    arrays = arrays | {f"space.{name}": array for name, array in space_arrays.items()}
    fields = {"kind": kind, "label": label, "space_name": space_name, "names": list(names)}
    digest = fingerprint(fields, space_about, arrays, about.get("pooling"), about.get("raw"))
    header = {"format_version": FORMAT_VERSION, "format": space.format, "space": space_about}
    header |= {"fields": fields | {"about": about, "hash": digest}}
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"bids_decode": json.dumps(as_plain(header))})


def encode_coverage(basis: Basis, covered: dict[str, np.ndarray]) -> tuple[str, bytes]:
    """The hash and the file of a copy of `basis` that reads each of some tasks at the `covered` locations alone."""
    with safe_open(basis.path, "numpy") as file:
        header = json.loads(file.metadata()["bids_decode"])
    header["fields"]["hash"] = digest = fingerprint(basis.hash, covered)
    arrays = safetensors.numpy.load_file(basis.path) | {f"covered.{task}": own for task, own in covered.items()}
    return digest, safetensors.numpy.save(arrays, {"bids_decode": json.dumps(header)})


def load_basis(path: Path) -> Basis:
    check_file(path, max_bytes=MAX_MODEL_BYTES)
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["bids_decode"])
            names = [name for name in file.keys() if name.startswith("space.")]  # noqa: SIM118
            arrays = {name.removeprefix("space."): file.get_tensor(name) for name in names}
        check_version(path, header["format_version"], FORMAT_VERSION)
        space = FORMATS[header["format"]].space.restore(header["space"], arrays)
        return Basis(path=path, space=name_space(space, header["fields"]["space_name"]), **header["fields"])
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise DataError(f"{path} is damaged, or is no template of bids_decode ({error}).") from error


def check_version(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise DataError(f"{path} has format version {found!r}; this release reads up to {newest}. Upgrade bids_decode.")
