"""Reading back the tables that we wrote."""

from pathlib import Path

import pandas as pd

# Users' labels may look like numbers or like missing values.
TEXT_COLUMNS = ("state", "label", "feature", "variable", "candidate", "task", "notes")


def read_tsv(path: Path, *, is_trait: bool = False) -> pd.DataFrame:
    """`predicted` holds states, unless it holds the estimates of a trait."""
    text = TEXT_COLUMNS if is_trait else (*TEXT_COLUMNS, "predicted")
    return pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["n/a"], dtype=dict.fromkeys(text, str))
