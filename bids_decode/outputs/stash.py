"""Tensors put aside on disk: checkpoints, and what has been read from people's images."""

from dataclasses import dataclass
from pathlib import Path

from bids_decode.outputs.store import Store
from bids_decode.stash import Tensors


@dataclass(frozen=True)
class FileStash:
    """`load` gives None unless the record at `path` has the `fingerprint` and its file is unharmed."""

    store: Store
    path: Path
    fingerprint: str

    def load(self) -> "Tensors | None":
        import safetensors.torch

        is_current = self.store.current(self.path, self.fingerprint)
        return safetensors.torch.load_file(self.path.with_suffix(".safetensors")) if is_current else None

    def save(self, tensors: Tensors) -> None:
        import safetensors.torch

        with self.store.writing(self.path, self.fingerprint, []) as draft:
            draft.add_bare(self.path.with_suffix(".safetensors"), safetensors.torch.save(tensors))
