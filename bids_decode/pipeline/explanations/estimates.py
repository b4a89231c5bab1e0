"""The stored estimates of an analysis' trials."""

from collections.abc import Iterable, Mapping

import numpy as np

from bids_decode.decoders.trials.design import TrialRun
from bids_decode.pipeline.preparation.participants import Participant
from bids_decode.targets.trials import Trials


def read_estimates(
    target: Trials,
    runs: Mapping[str, TrialRun],
    people: Iterable[Participant],
    columns: np.ndarray | slice = slice(None),
) -> np.ndarray:
    """(n_scored_trials, n_columns), run after run, and centred as the target needs."""
    signals = {own.run.name: own for person in people for own in person.signals}
    return np.vstack(
        [target.centre(run, np.nan_to_num(signals[name].read_estimates()[:, columns])) for name, run in runs.items()]
    )
