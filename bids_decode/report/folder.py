"""Every result in the output folder and its files, so that none is out of the page's reach."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bids_decode.outputs.store import read_record
from bids_decode.report.results import Result


def find_results(root: Path) -> list[Result]:
    """Those of the group, whichever call made them."""
    records = {
        path.relative_to(root).as_posix(): read_record(path) for path in sorted(root.glob("group/*_metrics.json"))
    }
    return [Result(root, path, record) for path, record in records.items() if record]


def list_files(shown: Sequence[Result], found: Sequence[Result]) -> list[dict[str, Any]]:
    """The results that the page shows, and then the others."""
    paths = [result.path for result in shown]
    return [
        {"result": result, "is_shown": result.path in paths, "files": _list_own(result)}
        for result in [*shown, *(own for own in found if own.path not in paths)]
    ]


def _list_own(result: Result) -> list[str]:
    files = [(Path(result.path).parent / name).as_posix() for name in result.metrics["Files"]]
    return [result.path, *sorted(file for file in files if not file.endswith(".json"))]
