"""participants.tsv: traits, and the families or sites that must share a fold."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bids_decode.errors import DataError, MissingInputError, UserError
from bids_decode.inputs.datasets import Datasets
from bids_decode.tables import Table, read_table


def _read(datasets: Datasets) -> tuple[Table, list[str]]:
    paths = [root / "participants.tsv" for root in reversed(datasets.roots.values())]
    path = next(filter(os.path.lexists, paths), None)
    if path is None:
        raise MissingInputError(f"{paths[0]} is missing, so there is no column to read.")
    table = read_table(path, required=["participant_id"])
    labels = [(label or "").removeprefix("sub-") for label in table.text("participant_id")]
    seen = set()
    for line, label in zip(table.lines, labels, strict=True):
        if label in seen:
            raise DataError(f"{path}, line {line}: participant {label!r} is listed a second time.")
        seen.add(label)
    return table, labels


def _read_for(datasets: Datasets, people: Sequence[str]) -> tuple[Table, list[str]]:
    table, labels = _read(datasets)
    if absent := sorted(set(people) - set(labels)):
        raise DataError(
            f"{table.path} has no row for sub-{', sub-'.join(absent[:10])}. Add rows, with n/a where a value is "
            "unknown; a spreadsheet may have dropped leading zeros."
        )
    return table, labels


def read_groups(datasets: Datasets, column: str, people: Sequence[str]) -> dict[str, str | None]:
    """Each person's group. Spellings that differ in case or spacing are one group, which can never leak."""
    table, labels = _read_for(datasets, people)
    groups = (group and "".join(group.split()).casefold() for group in table.text(column))
    return dict(zip(labels, groups, strict=True))


def find_relatives(datasets: Datasets, column: str) -> dict[str, list[str]]:
    """Everyone in each person's group, for a study that need not have the table or the column."""
    try:
        groups = read_groups(datasets, column, [])
    except UserError:
        return {}
    members = defaultdict(list)
    for label, group in groups.items():
        members[group].append(label)
    return {label: members[group] for label, group in groups.items() if group}


def read_trait(datasets: Datasets, column: str, people: Sequence[str]) -> dict[str, float]:
    """The trait of each person who has a value."""
    table, labels = _read_for(datasets, people)
    return _known(labels, table.numbers(column))


def read_all_traits(datasets: Datasets) -> dict[str, dict[str, float]]:
    """Every column of numbers, for analyses that can do without: empty if the table is missing or unclear."""
    try:
        table, labels = _read(datasets)
    except UserError:
        return {}
    traits = {}
    for column in table.columns:
        if column and "participant" not in column.lower():
            with contextlib.suppress(DataError):  # a column of text
                traits[column] = _known(labels, table.numbers(column))
    return traits


def find_fault(datasets: Datasets) -> DataError | None:
    """Why `read_all_traits` has passed over a table that is there."""
    try:
        _read(datasets)
    except UserError as error:
        return error if isinstance(error, DataError) else None
    return None


def _known(labels: list[str], values: np.ndarray) -> dict[str, float]:
    return {label: value for label, value in zip(labels, values.tolist(), strict=True) if not np.isnan(value)}
