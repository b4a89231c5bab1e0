"""Compare the conditions' patterns across runs, from single-trial estimates: python examples/single_trials.py OUT

OUT is an output folder of one task, whose features are networks or parcels.
"""

import json
import sys
from pathlib import Path

import pandas as pd


def read_patterns(path):
    """Each condition's mean estimate, less what all conditions share."""
    conditions = json.loads(path.with_suffix(".json").read_text())["LabelMap"]
    patterns = pd.read_csv(path, sep="\t").groupby(pd.Series(conditions)).mean()
    return patterns - patterns.mean()


def main(output_folder):
    runs = [read_patterns(path) for path in sorted(Path(output_folder).glob("sub-*/**/*_desc-trials_statmap.tsv"))]
    # Estimates from one run share noise, so only different runs are compared.
    first, second = (pd.concat(half).groupby(level=0).mean() for half in (runs[::2], runs[1::2]))
    similarity = first.apply(lambda pattern: second.corrwith(pattern, axis=1), axis=1)
    print(similarity.round(2).to_string())
    return similarity


if __name__ == "__main__":
    main(*sys.argv[1:])
