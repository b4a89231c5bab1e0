"""participants.tsv: traits, and the families or sites that must share a fold."""

import contextlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from bids_decode.errors import DataError, MissingInputError, UserError
from bids_decode.inputs.datasets import Datasets
from bids_decode.lists import group
from bids_decode.tables import NUMBER, Table, read_table, simplify

Value = TypeVar("Value")
UNKNOWN = ("", "na", "nan", "#n/a", "null")  # not "none", which may well name a group


def _read(datasets: Datasets, people: Sequence[str] = ()) -> tuple[Table, list[str]]:
    """The table, which must list `people`, and the label in each of its rows."""
    paths = [root / "participants.tsv" for root in reversed(datasets.roots.values())]
    path = next(filter(os.path.lexists, paths), None)
    if path is None:
        raise MissingInputError(f"{paths[0]} is missing, so there is no column to read.")
    table = read_table(path, required=["participant_id"])
    labels = [(label or "").removeprefix("sub-") for label in table.text("participant_id")]
    if absent := sorted(set(people) - set(labels)):
        raise DataError(
            f"{table.path} has no row for sub-{', sub-'.join(absent[:10])}. Add rows, with n/a where a value is "
            "unknown; a spreadsheet may have dropped leading zeros."
        )
    return table, labels


def read_groups(datasets: Datasets, column: str, people: Sequence[str]) -> dict[str, str | None]:
    """Each person's group. Spellings that may mean the same are merged, since splitting a group could leak."""
    table, labels = _read(datasets, people)
    spellings = [cell and fold_text(cell) for cell in table.text(column)]
    names = {_normalise(spelling): spelling for spelling in sorted(filter(None, spellings), reverse=True)}
    groups = [spelling and names[_normalise(spelling)] for spelling in spellings]
    return dict.fromkeys(labels) | _one_each(table, column, labels, groups, people)


def _normalise(name: str) -> Decimal | str:
    """Without the ways in which a spreadsheet or a typist changes a name: 7.0 is 07, and f-2 is f_02."""
    if NUMBER.fullmatch(number := name.replace(",", ".")):
        return Decimal(number)
    return re.sub(r"[_.-]", "", re.sub(r"0*(\d+)", r"<\1>", name))


def _one_each(
    table: Table, column: str, labels: list[str], values: Sequence[Value | None], people: Sequence[str]
) -> dict[str, Value]:
    """A person may have a row for each session. The values of `people` must then agree, where they are given."""
    found: dict[str, Value] = {}
    for line, label, value in zip(table.lines, labels, values, strict=True):
        if label and value is not None and found.setdefault(label, value) != value and label in people:
            raise DataError(
                f"{table.path}, line {line}: sub-{label} has {column} {value!r} here and {found[label]!r} in an "
                "earlier row, but one value is needed for each person. Add a column that has one, and name that."
            )
    return found


def find_relatives(datasets: Datasets, column: str) -> dict[str, list[str]]:
    """Everyone in each person's group, for a study that need not have the table or the column."""
    try:
        groups = read_groups(datasets, column, [])
    except UserError:
        return {}
    members = group(groups, groups.get)
    return {label: members[name] for label, name in groups.items() if name}


def has_column(datasets: Datasets, column: str) -> bool:
    return simplify(column) in map(simplify, list_columns(datasets))


def list_columns(datasets: Datasets) -> list[str]:
    try:
        return list(filter(None, _read(datasets)[0].columns))
    except MissingInputError:
        return []


def read_column(datasets: Datasets, column: str, people: Sequence[str]) -> dict[str, Any]:
    """The number or the text of each person who has one. Texts that differ in case, spacing or a full stop are one."""
    table, labels = _read(datasets, people)
    if table.holds_numbers(column):
        return _read_numbers(table, column, labels, people)
    cells = [None if (cell or "").lower() in UNKNOWN else cell for cell in table.text(column)]
    spellings = {fold_text(cell): cell for cell, _ in Counter(filter(None, cells)).most_common()[::-1]}
    return _one_each(table, column, labels, [cell and spellings[fold_text(cell)] for cell in cells], people)


def fold_text(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).split()).casefold().rstrip(".") or text


def read_all_traits(datasets: Datasets) -> dict[str, dict[str, float]]:
    """Every column of numbers, for analyses that can do without: empty if the table is missing or unclear."""
    traits = {}
    with contextlib.suppress(UserError):
        table, labels = _read(datasets)
        for column in table.columns:
            if column and "participant" not in column.lower():
                with contextlib.suppress(DataError):  # a column of text, or one that changes between sessions
                    traits[column] = _read_numbers(table, column, labels, labels)
    return traits


def find_fault(datasets: Datasets) -> DataError | None:
    """Why `read_all_traits` has passed over a table that is there."""
    try:
        _read(datasets)
    except UserError as error:
        return error if isinstance(error, DataError) else None
    return None


def _read_numbers(table: Table, column: str, labels: list[str], people: Sequence[str]) -> dict[str, float]:
    values = [None if np.isnan(value) else value for value in table.numbers(column).tolist()]
    return _one_each(table, column, labels, values, people)
