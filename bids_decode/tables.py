"""The one reader of users' tables: where the header is, what separates the cells, and what is a number."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from bids_decode.errors import DataError
from bids_decode.files import read_text
from bids_decode.limits import MAX_TABLE_BYTES

SEPARATORS = "\t;, "
MAX_TITLE_LINES = 20
MISSING = ("", "n/a")
# How numerical programs write a missing number. As labels these are ordinary text.
MISSING_NUMBERS = (*MISSING, "na", "nan", "#n/a", "null", "none")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
INFINITE = ("inf", "+inf", "-inf")
# XCP-D and NiBabies can end every column's name with a hash of their settings.
HASH = re.compile(r"_hash-[a-zA-Z0-9+]+$")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@lru_cache(maxsize=4096)
def simplify(name: str) -> str:
    """A name without the case and spacing in which people's spellings differ."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def matches_pattern(text: str, pattern: str) -> bool:
    """A * stands for any text, and every other character for itself."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip().replace("\N{NO-BREAK SPACE}", " "))


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str
    gaps: Sequence[int] = ()  # lines before the last row that have separators and nothing else

    @classmethod
    def of(cls, path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> Self:
        """A table of values that were read in another way."""
        cells = [list(map(str, row)) for row in rows]
        return cls(path, list(columns), cells, list(range(1, len(cells) + 1)), "\t")

    def has(self, name: str) -> bool:
        return simplify(name) in map(simplify, self.columns)

    def text(self, name: str) -> list[str | None]:
        """A column as written; None where it is empty or n/a."""
        index = self._locate(name)
        cells = (tidy(row[index]) for row in self.rows)
        return [None if cell.lower() in MISSING else cell for cell in cells]

    def numbers(self, name: str) -> np.ndarray:
        """A column as finite float64, with NaN where it is missing."""
        return self._numbers(self._locate(name))

    def holds_numbers(self, name: str) -> bool:
        """Whether most of a column's cells do. A slip among them is then an error, and makes no category."""
        cells = [cell for cell in self.text(name) if cell and cell.lower() not in MISSING_NUMBERS]
        numbers = [NUMBER.fullmatch(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for cell in cells]
        return 2 * sum(map(bool, numbers)) >= len(cells)

    def matrix(self, indices: Sequence[int]) -> np.ndarray:
        """(n_rows, n_indices) signals, which are not finite where they are missing."""
        values = np.empty((len(self.rows), len(indices)))
        for column, index in enumerate(indices):
            try:  # most columns hold nothing but plain numbers
                values[:, column] = [float(row[index]) for row in self.rows]
            except ValueError:
                values[:, column] = self._numbers(index, missing=MISSING_NUMBERS + INFINITE)
        return values

    def _locate(self, name: str) -> int:
        exact = [index for index, column in enumerate(self.columns) if column == name]
        found = exact or [i for i, column in enumerate(self.columns) if simplify(column) == simplify(name)]
        if len(found) != 1:
            listed = ", ".join(filter(None, self.columns))
            raise DataError(f"{self.path} has {len(found) or 'no'} columns named {name!r}; it has {listed}.")
        return found[0]

    def _numbers(self, index: int, missing: Sequence[str] = MISSING_NUMBERS) -> np.ndarray:
        cells = [row[index].strip().replace("\N{MINUS SIGN}", "-") for row in self.rows]
        commas = [cell for cell in cells if "," in cell]
        # Semicolons separate cells where the comma is decimal; elsewhere 1,234 can be read both ways.
        unclear = self.separator != ";" and all(map(MAYBE_THOUSANDS.fullmatch, commas))
        if commas and (unclear or any("." in cell for cell in cells)):
            raise self._bad_cell(index, cells.index(commas[0]), "has a comma that may mark thousands")
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            if NUMBER.fullmatch(number := cell.replace(",", ".")) and abs(value := float(number)) < np.inf:
                values[row] = value
            elif cell.lower() not in missing:
                raise self._bad_cell(index, row, "is not a number")
        return values

    def _bad_cell(self, index: int, row: int, fault: str) -> DataError:
        return DataError(
            f"{self.path}, line {self.lines[row]}: {self.columns[index]} {self.rows[row][index]!r} {fault}. "
            "Write plain numbers with a decimal point, or n/a."
        )


def read_table(path: Path, *, required: Sequence[str] = (), complete: bool = False) -> Table:
    """Read a table whose header holds the `required` columns. Title lines and empty rows are passed over.

    `complete` is for tables that programs write, which never leave a cell out.
    """
    text = read_text(path, max_bytes=MAX_TABLE_BYTES)
    header_line, separator = _find_header(path, text, required)
    (_, header), *records = (record for record in _split(path, text, separator) if record[0] >= header_line)
    filled = [(line, cells) for line, cells in records if any(map(str.strip, cells))]
    columns = [HASH.sub("", tidy(cell)) for cell in header]
    if _has_row_names([cells for _, cells in filled], len(columns), is_quoted='\n"' in text):
        columns.insert(0, "")
    for line, cells in filled:
        if cells[-1].endswith("\n"):
            raise DataError(f"{path}, line {line}: a quote is not closed. Each row must be on one line.")
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise DataError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(columns)}. "
                "Separate cells with tabs, and write decimals with a point."
            )
    rows = [cells[: len(columns)] + [""] * (len(columns) - len(cells)) for _, cells in filled]
    lines = [line for line, _ in filled]
    short = [line for line, cells in filled if any(columns[len(cells) :])]
    # People leave out a row's last cells too, but then rarely in the last row alone and with no line end.
    is_last_short = len(lines) > 1 and short == [text.count("\n") + 1]
    if is_last_short or (complete and short):
        raise DataError(
            f"{path}, line {short[0]}: the row ends before the last column, as if the file were cut off. "
            "Copy it again, or write n/a in each cell that has no value."
        )
    empty = (line for line, cells in records if len(cells) > 1 and not any(map(str.strip, cells)))
    return Table(path, columns, rows, lines, separator, [line for line in empty if lines and line < lines[-1]])


def _has_row_names(rows: list[list[str]], n_columns: int, *, is_quoted: bool) -> bool:
    """R's write.table starts each row with its name, by default its number in quotes, and heads that with nothing."""
    if {len(row) for row in rows} != {n_columns + 1} or not any(row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    is_counting = len(names) > 1 and names == list(map(str, range(1, len(names) + 1)))
    return is_counting or (is_quoted and len(set(names)) == len(names))


def _split(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each line alone, so that a stray quote cannot swallow rows. An open quote leaves a newline in its cell."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.startswith("```"):  # a table copied from a web page or a chat keeps its fence
            continue
        if '"' not in line:
            yield number, line.split(separator.strip(" ") or None)
            continue
        try:
            yield number, next(csv.reader([line.strip(" ") + "\n"], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise DataError(f"{path}, line {number}: {error}.") from error


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[int, str]:
    """The first line with the required names or, if none is required, the first as wide as the widest."""
    wanted = set(map(simplify, required))
    for separator in SEPARATORS:
        start = dict(islice(_split(path, text, separator), MAX_TITLE_LINES))
        widths = {line: sum(bool(cell.strip()) for cell in cells) for line, cells in start.items()}
        # An unnamed index column leaves the header one cell short of the rows.
        least_width = max(max(widths.values(), default=0) - 1, 2)
        for line, cells in start.items():
            names = {simplify(HASH.sub("", cell)) for cell in cells}
            if wanted <= names and (wanted or widths[line] >= least_width):
                return line, separator
    needed = f"the columns {', '.join(required)}" if required else "two columns or more"
    raise DataError(f"{path} needs a header with {needed}; it starts with {text.strip()[:80]!r}.")
