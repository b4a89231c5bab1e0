"""The columns of an events table: choosing rows by them, and finding the one that names the conditions."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from bids_decode.errors import DataError, NothingMatchedError
from bids_decode.lists import abridge
from bids_decode.tables import NUMBER, Table, matches_pattern, simplify, tidy

# Words in the names of columns that hold conditions, the likeliest first.
NAMES_OF_CONDITIONS = ("condition", "categor", "genre", "class", "type", "choice", "chose", "stim")
NAMES_OF_TIMES = re.compile(r"onset|duration|time|^rt|rt$|^sample$")
MOST_VALUES_SHOWN, MOST_COLUMNS_SHOWN = 6, 12
MOST_LEVELS = 10  # a column with more different fractions holds measurements


class NoLabelsError(DataError):
    """`likeliest` has the columns that are equally likely to name the conditions."""

    likeliest: Sequence[str] = ()


def select_rows(table: Table, rules: Sequence[str]) -> list[bool]:
    """Whether each row matches every COLUMN=PATTERN. A missing cell matches the pattern n/a alone."""
    selected = [True] * len(table.rows)
    for column, whole, parts in map(_split_rule, rules):
        cells = table.text(column)
        wanted = {cell for cell in set(cells) if any(_matches(cell, pattern) for pattern in (whole, *parts))}
        selected = [so_far and cell in wanted for so_far, cell in zip(selected, cells, strict=True)]
    return selected


def check_rules(tables: Sequence[Table], option: str, rules: Sequence[str]) -> Iterator[NothingMatchedError]:
    """An error for each pattern that no row of any table matches, as a slip would drop a condition in silence."""
    for column, whole, parts in map(_split_rule, rules):
        counts = Counter(cell for table in tables if table.has(column) for cell in table.text(column))
        unmatched = [pattern for pattern in (whole, *parts) if not any(_matches(cell, pattern) for cell in counts)]
        if counts and unmatched[1:] and unmatched[0] == whole:
            values = _list_values(Counter({cell or "n/a": count for cell, count in counts.items()}))
            yield NothingMatchedError(f"{option}: no row has {column}={unmatched[1]}. The column has {values}.")


def _split_rule(rule: str) -> tuple[str, str, list[str]]:
    """The column, the pattern, and its parts between commas. A value may have a comma itself."""
    column, _, listed = rule.partition("=")
    return tidy(column), tidy(listed), [tidy(part) for part in listed.split(",") if part.strip()]


def _matches(cell: str | None, pattern: str) -> bool:
    """Spreadsheets write 1 as 1.0 or 1,0, and True as TRUE."""
    if cell is None:
        return pattern.lower() == "n/a"
    if NUMBER.fullmatch(number := cell.replace(",", ".")) and NUMBER.fullmatch(pattern):
        return float(number) == float(pattern)
    return matches_pattern(cell, pattern) or cell.lower() == pattern.lower() in ("true", "false")


def explain_absent_labels(table: Table, column: str, *, suggest: bool) -> DataError:
    names = [name for name, count in Counter(filter(None, table.columns)).items() if count == 1]
    values = {name: Counter(filter(None, table.text(name))) for name in names}
    candidates = [name for name in names if _may_name_conditions(name, values[name])]
    candidates.sort(key=lambda name: _rank(name, values[name]))
    if not candidates:
        return DataError(f"{table.path} has no column {column!r}, and none of {', '.join(names)} names conditions.")
    lines = [f"--label-column {shlex.quote(name)}: {_list_values(values[name])}" for name in candidates]
    if n_hidden := len(lines[MOST_COLUMNS_SHOWN:]):
        lines[MOST_COLUMNS_SHOWN:] = [f"and {n_hidden} more columns"]
    listed = "".join(f"\n    {line}" for line in lines)
    error = NoLabelsError(f"{table.path} has no column {column!r}. Name the one that holds the conditions:{listed}")
    ranks = {name: _rank(name, values[name])[:2] for name in candidates}
    error.likeliest = [name for name in candidates if ranks[name] == ranks[candidates[0]]]
    error.remedy = ("--label-column", candidates[0]) if suggest else ()
    return error


def suggest_column(errors: Sequence[NoLabelsError]) -> str:
    """Of the first table's likeliest columns, the one that serves most others too."""
    return max(errors[0].likeliest, key=lambda name: sum(name in error.likeliest for error in errors))


def _may_name_conditions(name: str, counts: Counter[str]) -> bool:
    has_fractions = any(NUMBER.fullmatch(value) and not float(value).is_integer() for value in counts)
    are_measures = has_fractions and (len(counts) > MOST_LEVELS or 2 * len(counts) > counts.total())
    return bool(counts) and not are_measures and not NAMES_OF_TIMES.search(simplify(name))


def _rank(name: str, counts: Counter[str]) -> tuple[bool, int, bool, int]:
    """Columns that vary come first, then those with a telling name, then those whose values repeat."""
    place = next((i for i, word in enumerate(NAMES_OF_CONDITIONS) if word in simplify(name)), len(NAMES_OF_CONDITIONS))
    return len(counts) < 2, place, 2 * len(counts) > counts.total(), len(counts)


def _list_values(counts: Counter[str]) -> str:
    return abridge([f"{value} ({count})" for value, count in counts.most_common()], MOST_VALUES_SHOWN)
