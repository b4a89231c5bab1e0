"""What every kind of space can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, ClassVar, Self

import numpy as np
from scipy import sparse

CHUNK_VALUES = 8_000_000  # frames times locations that are read at a time


@dataclass(frozen=True)
class MapFile:
    """One of the files that hold some maps: a GIFTI pair has two, told apart by `entities`."""

    extension: str
    entities: dict[str, str]
    write: Callable[[IO[bytes]], object]


class Space(ABC):
    """The locations in use, in a fixed order. Files on another grid or axis are brought onto them."""

    format: ClassVar[str]

    @classmethod
    @abstractmethod
    def of_file(cls, paths: Sequence[Path]) -> Self:
        """Every location of a file."""

    @classmethod
    @abstractmethod
    def restore(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self: ...

    @abstractmethod
    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON values and arrays from which `restore` rebuilds it."""

    @property
    @abstractmethod
    def n_locations(self) -> int: ...

    @abstractmethod
    def restrict(self, keep: np.ndarray) -> Self:
        """The space of the locations where (n_locations,) `keep` is true."""

    @abstractmethod
    def stream(self, paths: Sequence[Path], *, nearest: bool = False) -> Iterator[np.ndarray]:
        """A file's frames or maps as (n, n_locations) float32 chunks, which the next chunk may overwrite.

        `nearest` forbids interpolation, for masks and labels.
        """

    @abstractmethod
    def encode(self, maps: np.ndarray, names: Sequence[str], outside: float = 0) -> list[MapFile]:
        """(n_maps, n_locations) maps in the input's format. Voxels or vertices beyond the space get `outside`."""

    @abstractmethod
    def neighbours(self, faces: dict[str, np.ndarray]) -> sparse.csr_array:
        """Binary adjacency, given the triangles of each hemisphere in `mesh_sizes`."""

    @property
    def mesh_sizes(self) -> dict[str, int]:
        """Vertices in the mesh of each hemisphere, L and R, that the space has."""
        return {}

    @property
    def compact_order(self) -> np.ndarray:
        """The locations, with neighbours together as far as that makes reading and weighing them faster."""
        return np.arange(self.n_locations)

    def stream_compactly(self, paths: Sequence[Path]) -> Iterator[np.ndarray]:
        """As `stream`, with the columns in `compact_order`."""
        return self.stream(paths)

    @property
    def chunk_frames(self) -> int:
        """The frames in a chunk: a power of two, which fills a CPU's vectors."""
        return min(256, 2 ** max(0, (CHUNK_VALUES // self.n_locations).bit_length() - 1))

    def read(self, paths: Sequence[Path], *, nearest: bool = False) -> np.ndarray:
        """All of `stream`: (n_frames, n_locations)."""
        frames = chain.from_iterable(self.stream(paths, nearest=nearest))
        return np.fromiter(frames, np.dtype((np.float32, (self.n_locations,))))
