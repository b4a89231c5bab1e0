"""Tables and maps that show what a sequence decoder relies on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bids_decode.evaluation import explanation, metrics
from bids_decode.evaluation.scoring import Outcome, Tables, group_by, pool
from bids_decode.outputs.maps import add_maps
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.experiments.activation import compare_activation, pool_activation
from bids_decode.pipeline.experiments.evaluation import read_arrays
from bids_decode.pipeline.experiments.experiment import Experiment


def add_explanation(experiment: Experiment, scored: Sequence[Outcome], draft: Draft, tables: Tables) -> dict[str, Any]:
    """Add maps to `draft` and rows to `tables`, and return the figures that sum them up."""
    states, basis, first_fold = experiment.task.states, experiment.basis, experiment.folds.numbers[0]
    if states is None:
        return {}
    found: dict[str, Any] = {}
    maps: dict[str, tuple[np.ndarray, Sequence[str]]] = {}
    top_maps = None
    if zeroed := [outcome for outcome in scored if outcome.lost is not None]:
        top, found = _rank_features(experiment, zeroed, tables)
        importance = np.nan_to_num(np.vstack([_drop(zeroed), _drop_by_state(zeroed).T]))
        if basis.has_maps:
            weights = basis.maps()
            top_maps, importance = weights[top].toarray(), importance @ weights / np.maximum(weights.sum(axis=0), 1)
            maps["topfeatures"] = top_maps, found["top_features"]
        maps["importancemap"] = importance, ["all states", *states]
    if activation := pool_activation(experiment):
        maps["activation"] = np.array([activation.average(state) for state in activation.states]), activation.states
        found["activation_baseline"] = activation.baseline
        compare_activation(activation, scored, top_maps, tables)
    if inside := read_arrays(experiment, first_fold, "inside").get("inside"):
        tables |= _tabulate_inside(states, inside, next(o for o in scored if o.run == inside["run"]))
        found["inside"] = {"fold": first_fold, "run": str(inside["run"])}
    return found | {"maps": {name: _add_maps(experiment, draft, name, *own) for name, own in maps.items()}}


def _add_maps(
    experiment: Experiment, draft: Draft, name: str, maps: np.ndarray, labels: Sequence[str]
) -> dict[str, list[str]]:
    record, store = experiment.group_file(f"{name}.json"), experiment.context.store
    files = add_maps(draft, record, experiment.basis.space, maps, labels)
    return {"files": [store.relative(record.with_name(file)) for file in files], "labels": list(labels)}


def _drop_by_state(outcomes: Sequence[Outcome]) -> np.ndarray:
    return metrics.divide(pool(outcomes, "lost"), pool(outcomes).sum(axis=1))


def _drop(outcomes: Sequence[Outcome]) -> np.ndarray:
    return pool(outcomes, "lost").sum(axis=1) / pool(outcomes).sum()


def _rank_features(
    experiment: Experiment, zeroed: Sequence[Outcome], tables: Tables
) -> tuple[np.ndarray, dict[str, Any]]:
    """The indices of the top features, and the figures about them."""
    states, features = experiment.task.states or [], experiment.basis.features
    people = group_by(zeroed, "run" if experiment.folds.split_by == "run" else "participant")
    drops = np.array([_drop(own) for own in people.values()])
    loading, share = explanation.find_principal_direction(drops)
    order, folds = np.argsort(-loading, kind="stable"), list(group_by(zeroed, "fold").values())
    columns = {"feature": features, "rank": order.argsort() + 1, "loading": loading, "drop": _drop(zeroed)}
    columns |= {f"drop_{state}": own for state, own in zip(states, _drop_by_state(zeroed).T, strict=True)}
    tables["importance"] = pd.DataFrame(columns)
    units = pd.DataFrame({"unit": [key if key.startswith("sub-") else f"sub-{key}" for key in people]})
    tables["sensitivity"] = pd.concat([units, pd.DataFrame(drops, columns=features)], axis=1)
    by_state = np.transpose([_drop_by_state(own) for own in folds], (2, 0, 1))
    tables["states"]["importance_stability"] = list(map(explanation.measure_agreement, by_state))
    top = order[: min(explanation.N_TOP, max(1, len(order) // 2))]
    return top, {
        "top_features": [features[index] for index in top],
        "first_component_share": share,
        "n_units": len(people),
        "stability": explanation.measure_agreement([_drop(own) for own in folds]),
        "label_r2": _explain_labels(experiment, zeroed, top),
    }


def _explain_labels(experiment: Experiment, outcomes: Sequence[Outcome], top: np.ndarray) -> dict[str, float]:
    """The share of each run's state indicators that a linear model of the top signals explains."""
    shares = []
    for outcome in outcomes:
        scored = outcome.labels >= 0
        labels, signals = outcome.labels[scored], experiment.signals[outcome.run].load()[scored]
        indicators = labels[:, None] == np.unique(labels)
        if indicators.shape[1] > 1:
            shares.append(
                np.average(explanation.explain_variance(signals[:, top], indicators), weights=indicators.var(axis=0))
            )
    return {"mean": pd.Series(shares, dtype=float).mean(), "sd": pd.Series(shares, dtype=float).std()}


def _tabulate_inside(states: Sequence[str], inside: dict[str, np.ndarray], outcome: Outcome) -> Tables:
    embedding = pd.concat(
        pd.DataFrame({"view": view, "state": np.array(states)[inside["embedded_labels"]], "x": x, "y": y})
        for view in ("frames", "windows", "hidden")
        for x, y in [inside[f"embedded_{view}"].T]
    )
    correlations, traces = inside["cell_correlations"], inside["cell_traces"]
    cells = [f"cell{number}" for number in range(1, len(correlations) + 1)]
    best = correlations.argmax(axis=0)
    frames = {
        "seconds": np.arange(len(traces)) * outcome.tr,
        "state": [states[i] if i >= 0 else None for i in outcome.labels],
    }
    return {
        "embedding": embedding,
        "cells": pd.DataFrame({"state": states, "cell": np.array(cells)[best], "r": correlations.max(axis=0)}),
        "celltraces": pd.DataFrame(frames).join(pd.DataFrame(traces.round(3), columns=cells)),
    }
