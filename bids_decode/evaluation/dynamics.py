"""How long the predicted states last, and which follows which."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_decode.decoders.reordering import bridge_gaps
from bids_decode.evaluation import metrics
from bids_decode.evaluation.scoring import Outcome
from bids_decode.samples import Samples, find_blocks


def tabulate_dynamics(outcomes: Sequence[Outcome], states: Sequence[str]) -> pd.DataFrame:
    """A row for each run and state. `to_<state>` counts the visits that are followed by one of that state."""
    return pd.concat([_tabulate_run(outcome, states) for outcome in outcomes], ignore_index=True)


def _tabulate_run(outcome: Outcome, states: Sequence[str]) -> pd.DataFrame:
    """A masked frame keeps the state before it, or head motion would cut visits short."""
    run = Samples(outcome.outputs, outcome.outputs.argmax(axis=1), outcome.usable, outcome.tr, outcome.unit)
    predicted = bridge_gaps(run)[outcome.usable.argmax() :]
    visits = predicted[[block.start for block in find_blocks(predicted)]]
    n_frames, n_visits = (np.bincount(own, minlength=len(states)) for own in (predicted, visits))
    transitions = metrics.count_confusion(visits[:-1], visits[1:], len(states))
    columns = {
        "run": outcome.run,
        "participant_id": f"sub-{outcome.participant}",
        "state": states,
        "occupancy": n_frames / len(predicted),
        "mean_dwell_seconds": metrics.divide(n_frames * outcome.tr, n_visits),
        "n_visits": n_visits,
    }
    return pd.DataFrame(columns | {f"to_{state}": own for state, own in zip(states, transitions.T, strict=True)})
