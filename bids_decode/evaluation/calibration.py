"""Whether the probability stated for a prediction is how often it is right."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_decode.evaluation.scoring import Outcome
from bids_decode.samples import UNSCORED

N_BINS = 10


def tabulate_calibration(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Scored frames, binned by the probability of their predicted state. Empty bins have no row."""
    probabilities = np.concatenate([outcome.outputs for outcome in outcomes], dtype=float)
    labels = np.concatenate([outcome.labels for outcome in outcomes])
    frames = pd.DataFrame({"stated": probabilities.max(axis=1), "hit": probabilities.argmax(axis=1) == labels})
    frames = frames[labels != UNSCORED]
    bins = np.floor(frames["stated"] * N_BINS).clip(upper=N_BINS - 1)
    table = frames.groupby(bins).agg(stated=("stated", "mean"), observed=("hit", "mean"), n_frames=("hit", "size"))
    table.insert(0, "lower", table.index / N_BINS)
    table.insert(1, "upper", (table.index + 1) / N_BINS)
    return table.reset_index(drop=True)


def measure_calibration_error(table: pd.DataFrame) -> float:
    """The expected calibration error: |stated - observed| of each bin, weighted by its frames."""
    return float(np.average((table["stated"] - table["observed"]).abs(), weights=table["n_frames"]))
