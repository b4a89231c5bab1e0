"""The one writer of tables. No cell that it writes is a formula to a spreadsheet."""

import io
import re
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

ESCAPE = "'"
ROW_END = "\r\0\n"  # before Python 3.13, csv quotes a carriage return only if rows end with one
# A number with a sign is no formula. Text that looks escaped is escaped again, so that reading undoes it exactly.
FORMULA = re.compile(r"'*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)[=+\-@\t\r]", re.ASCII)


def escape(cell: Any) -> Any:
    return ESCAPE + cell if isinstance(cell, str) and FORMULA.match(cell) else cell


def unescape(cell: Any) -> Any:
    return cell.removeprefix(ESCAPE) if isinstance(cell, str) and FORMULA.match(cell) else cell


def format_table(table: "pd.DataFrame", *, float_format: str | None = "%.7g") -> str:
    """Tab-separated text, with n/a where a value is missing."""
    if float_format and table.size and all(dtype.kind == "f" for dtype in table.dtypes):
        numbers = io.StringIO()  # numpy writes signals five times as fast as pandas
        np.savetxt(numbers, table.to_numpy(float, na_value=np.nan), float_format, delimiter="\t")
        return format_table(table.iloc[:0]) + numbers.getvalue().replace("nan", "n/a")
    inert = table.rename(columns=escape)
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            inert.isetitem(index, np.array(list(map(escape, table.iloc[:, index])), object))
    text = inert.to_csv(sep="\t", index=False, na_rep="n/a", float_format=float_format, lineterminator=ROW_END)
    return text.replace(ROW_END, "\n")
