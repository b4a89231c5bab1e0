"""The whole pipeline in one call."""

import os
from copy import copy
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bids_decode.errors import MissingInputError, UsageError
from bids_decode.outputs import names
from bids_decode.outputs.store import read_record
from bids_decode.outputs.tables import read_tsv
from bids_decode.pipeline.levels import run_level
from bids_decode.pipeline.reports import choose_variant
from bids_decode.settings import Settings


class Results:
    """The group-level results of a `variant`. By default those without one, or else the latest variant's."""

    def __init__(self, folder: str | os.PathLike[str], variant: str | None = None) -> None:
        self.folder, self.variant = Path(folder).expanduser().absolute(), variant
        self._wanted: dict[str, Any] = {}

    @property
    def report(self) -> Path:
        return self.folder / names.place_page(None)

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """The content of metrics.json, by task."""
        summary = names.place_overview(None, "summary.json", choose_variant(self.folder, self.variant))
        records = (self._read(path) for path in self._read(summary)["results"])
        kept = [record for record in records if record.items() >= self._wanted.items()]
        # The last record of a task wins: results across people over those within them, then frames over trials.
        kept.sort(key=lambda record: (not record.get("within"), record.get("sample") != "trial"))
        return {record["task"]: record for record in kept}

    @property
    def trials(self) -> Self:
        """The results of the trial decoder."""
        return self._narrow(sample="trial")

    @property
    def within(self) -> Self:
        """The results of people who were decoded alone, as a searchlight does."""
        return self._narrow(within=True)

    def _narrow(self, **wanted: Any) -> Self:
        view = copy(self)
        view._wanted = self._wanted | wanted
        return view

    def table(self, task: str, name: str) -> pd.DataFrame:
        """One of `metrics[task]["tables"]`, such as participants, confusion or importance."""
        record = _choose(self.metrics, task, "task")
        return read_tsv(self.folder / _choose(record["tables"], name, "table"), is_trait=_predicts_numbers(record))

    def predictions(self, task: str) -> pd.DataFrame:
        """Every frame or trial of every run, with the run's name in the column `run`."""
        record = _choose(self.metrics, task, "task")
        tables = {
            Path(path).name.rpartition("_desc-")[0]: read_tsv(self.folder / path, is_trait=_predicts_numbers(record))
            for path in record["predictions"]
        }
        return pd.concat(tables, names=["run"]).reset_index(level="run").reset_index(drop=True)

    def _read(self, path: str | Path) -> dict[str, Any]:
        if (record := read_record(self.folder / path)) is None:
            raise MissingInputError(f"{self.folder / path} is missing or damaged. Run the group level to its end.")
        return record


def _predicts_numbers(record: dict[str, Any]) -> bool:
    return not (record["states"] or record.get("groups"))


def _choose(choices: dict[str, Any], name: str, what: str) -> Any:
    if name not in choices:
        raise UsageError(f"There is no {what} {name!r}; there is {', '.join(choices)}.")
    return choices[name]


def run(
    bids_dir: str | os.PathLike[str], output_dir: str | os.PathLike[str], level: str = "group", **options: Any
) -> Results:
    """Do what the command does. Options have its names, with underscores: `run(data, out, lag=0, folds=12)`.

    Faults raise a `bids_decode.errors.UserError`; progress goes to the logger `bids_decode`.
    """
    settings = Settings.from_options(level, **options)
    run_level(Path(bids_dir).expanduser(), Path(output_dir).expanduser(), level, settings)
    return Results(output_dir, options.get("variant"))
