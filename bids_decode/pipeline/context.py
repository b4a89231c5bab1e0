"""What every stage is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bids_decode.errors import DataError
from bids_decode.inputs.datasets import Datasets
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.outputs.dataset import source_uri
from bids_decode.outputs.fingerprints import checksum, fingerprint, identify_content
from bids_decode.outputs.store import Record, Store, read_record
from bids_decode.settings import Settings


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


@dataclass(frozen=True)
class Context:
    """Small and picklable, so that workers get it too."""

    settings: Settings
    store: Store
    datasets: Datasets

    def slot(self, path: Path, *parts: Any) -> Slot:
        return Slot(self.store.root / path, fingerprint(*parts))

    def is_current(self, slot: Slot) -> bool:
        return self.store.current(*slot) is not None

    def checksum(self, path: Path) -> str:
        return checksum(path, memory=self.store.memory)

    def identify(self, run: CheckedRun) -> str:
        return identify_content(run.run.bold, run.header, memory=self.store.memory)

    def digest(self, run: CheckedRun) -> str:
        """Everything that a run's cleaned frames depend on."""
        return fingerprint(self.identify(run), run.timing, run.usable, run.confounds.regressors)

    def sources(self, *runs: CheckedRun, events: bool = False) -> list[str]:
        paths = (
            path for run in runs for path in (*run.run.bold, run.run.confounds, *(run.run.events if events else ()))
        )
        return list(dict.fromkeys(source_uri(self.datasets, path) for path in paths if path))
