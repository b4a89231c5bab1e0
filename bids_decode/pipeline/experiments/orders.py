"""What the order of blocks alone can explain."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from bids_decode.decoding import metrics
from bids_decode.decoding.controls import fit_clock, read_clock
from bids_decode.decoding.labels import REST
from bids_decode.decoding.scoring import Outcome, group_by, pool
from bids_decode.pipeline.experiments.evaluation import read_lag
from bids_decode.pipeline.experiments.experiment import Experiment


def compare_orders(experiment: Experiment, scored: Sequence[Outcome]) -> dict[str, Any]:
    """How many orders of blocks there are, and the accuracy on runs whose order their model never trained on."""
    task, orders = experiment.task, {}
    for run in task.runs:
        labels = (event.label for event in run.events or () if event.label not in (None, REST))
        orders[run.name] = tuple(label for label, _ in groupby(labels))
    seen = {fold: {orders[run.name] for run in experiment.training_runs(fold)} for fold in experiment.folds.numbers}
    new = [outcome for outcome in scored if orders[outcome.run] not in seen[outcome.fold]]
    return {
        "clock_by_order": _score_clocks(experiment, scored, orders),
        "n_orders": len(set(orders.values())),
        "n_runs_in_new_order": len(new),
        "accuracy_in_new_order": metrics.accuracy(pool(new)) if new else None,
    }


def _score_clocks(experiment: Experiment, scored: Sequence[Outcome], orders: dict[str, tuple[str, ...]]) -> float:
    """The accuracy of a clock for each order, which one clock for all understates where there are a few orders."""
    task, confusions = experiment.task, list[Any]()
    n_states = len(task.states or ())
    for fold, outcomes in group_by(scored, "fold").items():
        lag, by_order = read_lag(experiment, fold), defaultdict(list)
        for run in experiment.training_runs(fold):
            by_order[orders[run.name]].append(task.label_frames(run, lag))
        clocks = {order: fit_clock(labels, n_states) for order, labels in by_order.items()}
        for own in outcomes:
            clock = clocks.get(orders[own.run])
            confusions.append(
                own.clock
                if clock is None
                else metrics.count_confusion(own.labels, read_clock(clock, len(own.labels)), n_states)
            )
    return metrics.accuracy(np.sum(confusions, axis=0))
