"""The store of one call, which also knows the inputs that its results come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bids_decode.errors import DataError
from bids_decode.inputs.datasets import Datasets
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs import names
from bids_decode.outputs.fingerprints import checksum, fingerprint, identify_content
from bids_decode.outputs.store import Record, Store, read_record


class Slot(NamedTuple):
    """Where a result's record goes, and the fingerprint that makes it current. Known before any work."""

    path: Path
    fingerprint: str

    def read(self) -> Record:
        """The record of a result that this call has made or found current."""
        record = read_record(self.path)
        if record is None or record["Fingerprint"] != self.fingerprint:
            raise DataError(f"{self.path} was replaced by a job with other options or another template. Call again.")
        return record


@dataclass(frozen=True, kw_only=True)
class Workspace(Store):
    """Small and picklable, so that workers get it too.

    variant : the call's --variant, if its options shape files that all decoders would otherwise share
    """

    datasets: Datasets
    variant: str | None = None

    def slot(self, path: Path, *parts: Any) -> Slot:
        return Slot(self.root / path, fingerprint(*parts))

    def shared_slot(self, entities: Mapping[str, str], ending: str, *parts: Any, folder: Path | None = None) -> Slot:
        """A variant reads the shared result if that is the very one it needs, and never replaces it."""
        shared = self.slot(names.place(entities, ending, folder), *parts)
        if not self.variant or self.is_current(shared):
            return shared
        return self.slot(names.place(names.add_variant(entities, self.variant), ending, folder), *parts)

    def is_current(self, slot: Slot) -> bool:
        return self.current(*slot) is not None

    def checksum(self, path: Path) -> str:
        return checksum(path, memory=self.memory)

    def identify(self, run: CheckedRun) -> str:
        return identify_content(run.run.bold, run.header, memory=self.memory)

    def digest(self, run: CheckedRun) -> str:
        """Everything that a run's cleaned frames depend on."""
        return fingerprint(self.identify(run), run.timing, run.usable, run.confounds.regressors)

    def sources(self, *runs: CheckedRun, events: bool = False) -> list[str]:
        """The BIDS URIs of their files."""
        paths = []
        for run in runs:
            paths += [*run.run.bold, run.run.confounds, *(run.run.events if events else ())]
        return [self._name_source(path) for path in dict.fromkeys(paths) if path]

    def _name_source(self, path: Path) -> str:
        name, root = next((name, root) for name, root in self.datasets.roots.items() if path.is_relative_to(root))
        return f"bids:{name}:{path.relative_to(root).as_posix()}"
