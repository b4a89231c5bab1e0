"""Reading back the tables that we wrote."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bids_decode.files import read_json
from bids_decode.outputs.names import sidecar_of
from bids_decode.outputs.store import ESCAPED
from bids_decode.spreadsheet import unescape

# Users' labels may look like numbers or like missing values.
TEXT_COLUMNS = ("state", "label", "feature", "region", "variable", "candidate", "task", "notes")


def read_tsv(path: Path, *, is_trait: bool = False, text: Sequence[str] = ()) -> pd.DataFrame:
    """`predicted` holds states, unless it holds the estimates of a trait. `text` names further columns of labels."""
    text = [*TEXT_COLUMNS, *text, *([] if is_trait else ["predicted"])]
    table = pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["n/a"], dtype=dict.fromkeys(text, str))
    # Only the sidecar tells an escape from an apostrophe that began a label in a table without escapes.
    if b"'" not in path.read_bytes() or (sidecar_of(path).is_file() and ESCAPED not in read_json(sidecar_of(path))):
        return table
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(unescape).astype(table[name].dtype)
    return table.rename(columns=unescape)
