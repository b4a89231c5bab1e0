"""The stored estimates of an analysis' trials, with the labels and splits that its tests use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_decode.decoders.trials.design import TrialRun
from bids_decode.pipeline.preparation.signals import Signals


@dataclass(frozen=True)
class Estimates:
    """`runs` and their `signals`, in one order. Rows are scored trials, run after run."""

    runs: Sequence[TrialRun]
    signals: Sequence[Signals]

    @property
    def labels(self) -> np.ndarray:
        return np.concatenate([run.labels[run.scored] for run in self.runs])

    @property
    def run_numbers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.runs)), [run.scored.sum() for run in self.runs])

    def read(self, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(n_trials, n_columns), less the mean of each run. In cross-decoding, each side has a mean of its own."""
        parts = []
        for run, signals in zip(self.runs, self.signals, strict=True):
            values = np.nan_to_num(signals.read_estimates()[run.scored][:, columns])
            sides = (run.scored * run.trains + 2 * run.scored * run.tests)[run.scored]
            for side in np.unique(sides):
                values[sides == side] -= values[sides == side].mean(axis=0)
            parts.append(values)
        return np.vstack(parts)
