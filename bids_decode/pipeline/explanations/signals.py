"""Tables and maps that show what a sequence decoder relies on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bids_decode.evaluation import explanation, metrics
from bids_decode.evaluation.scoring import Outcome, Tables, group_by, pool
from bids_decode.evaluation.splits import Split
from bids_decode.outputs.maps import add_listed_maps
from bids_decode.outputs.store import Draft
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.explanations.activation import compare_activation, pool_activation
from bids_decode.samples import Samples
from bids_decode.targets.base import HeldOut

if TYPE_CHECKING:
    from bids_decode.evaluation.fitting import Fit

# Zeroing one feature of one run costs a prediction, so each fold explains only as many runs as it can afford.
MOST_ZEROED_FEATURES, MOST_PREDICTIONS = 1100, 1100
MOST_EMBEDDED_RUNS = 16


def explain_split(analysis: Analysis, split: Split, fit: "Fit", tested: dict[str, Samples]) -> dict[Any, Any]:
    states, n_features = analysis.target.states, analysis.basis.n_features
    if states is None or n_features > MOST_ZEROED_FEATURES:
        return {}
    # Everyone's first run comes before anyone's second.
    people = pd.Series({name: analysis.runs[name].participant for name in tested})
    spread = people.groupby(people).cumcount().sort_values(kind="stable").index.tolist()
    lost = {
        name: explanation.measure_sensitivity(fit.model, tested[name])
        for name in spread[: MOST_PREDICTIONS // n_features]
    }
    arrays = {("lost", "runs"): lost}
    # Cells do not correspond from one fold's model to the next, so one fold is shown.
    if split == analysis.folds.held_out[0] and hasattr(fit.model, "hidden_states"):
        seed, shown = analysis.settings.decoding.random_seed, [tested[name] for name in spread[:MOST_EMBEDDED_RUNS]]
        arrays["inside", spread[0]] = explanation.look_inside(fit.model, shown, len(states), seed=seed)
    return arrays


def add_results(analysis: Analysis, held_out: HeldOut, draft: Draft, tables: Tables) -> dict[str, Any]:
    """Add maps to `draft` and rows to `tables`, and return the figures that sum them up."""
    scored = held_out.scored
    states, basis, first = analysis.target.states, analysis.basis, analysis.folds.held_out[0]
    if states is None:
        return {}
    found: dict[str, Any] = {}
    maps: dict[str, tuple[np.ndarray, Sequence[str]]] = {}
    top_maps = None
    by_split = [analysis.read_arrays(split, "lost").get("runs", {}) for split in analysis.folds.held_out]
    lost = {name: values for own in by_split for name, values in own.items()}
    if zeroed := [replace(outcome, lost=lost[outcome.run]) for outcome in scored if outcome.run in lost]:
        top, found = _rank_features(analysis, zeroed, tables)
        importance = np.nan_to_num(np.vstack([_drop(zeroed), _drop_by_state(zeroed).T]))
        if basis.has_maps:
            weights = basis.maps()
            top_maps, importance = weights[top].toarray(), importance @ weights / np.maximum(weights.sum(axis=0), 1)
            maps |= {"topfeatures": (top_maps, found["top_features"])} if len(top) else {}
        maps["importancemap"] = importance, ["all states", *states]
    if activation := pool_activation(analysis):
        maps["activation"] = np.array([activation.average(state) for state in activation.states]), activation.states
        found["activation_baseline"] = activation.baseline
        compare_activation(activation, scored, top_maps if "topfeatures" in maps else None, tables)
    for name, inside in analysis.read_arrays(first, "inside").items():
        tables |= _tabulate_inside(states, inside, next(o for o in scored if o.run == name))
        found["inside"] = {"fold": first.fold, "run": name}
    return found | {
        "maps": {
            name: add_listed_maps(draft, analysis.store, analysis.group_file(f"{name}.json"), basis.space, *own)
            for name, own in maps.items()
        }
    }


def _drop_by_state(outcomes: Sequence[Outcome]) -> np.ndarray:
    return metrics.divide(pool(outcomes, "lost"), pool(outcomes).sum(axis=1))


def _drop(outcomes: Sequence[Outcome]) -> np.ndarray:
    return pool(outcomes, "lost").sum(axis=1) / pool(outcomes).sum()


def _rank_features(analysis: Analysis, zeroed: Sequence[Outcome], tables: Tables) -> tuple[np.ndarray, dict[str, Any]]:
    """The indices of the top features, and the figures about them.

    The paper ranks by the first principal component of people's losses, which can put first a feature whose removal
    helps. The default ranks by the loss itself.
    """
    states, features = analysis.target.states or [], analysis.basis.features
    by, prefix = ("run", "") if analysis.folds.split_by == "run" else ("participant", "sub-")
    people = group_by(zeroed, by)
    drops = np.array([_drop(own) for own in people.values()])
    loading, share = explanation.find_principal_direction(drops)
    is_paper_recipe = analysis.settings.decoding.recipe == "paper"
    merit = loading if is_paper_recipe else _drop(zeroed)
    order, folds = np.argsort(-merit, kind="stable"), list(group_by(zeroed, "fold").values())
    columns = {"feature": features, "rank": order.argsort() + 1, "loading": loading, "drop": _drop(zeroed)}
    columns |= {f"drop_{state}": own for state, own in zip(states, _drop_by_state(zeroed).T, strict=True)}
    tables["importance"] = pd.DataFrame(columns)
    units = pd.DataFrame({"unit": [prefix + key for key in people]})
    tables["sensitivity"] = pd.concat([units, pd.DataFrame(drops, columns=features)], axis=1)
    by_state = np.transpose([_drop_by_state(own) for own in folds], (2, 0, 1))
    tables["states"]["importance_stability"] = list(map(explanation.measure_agreement, by_state))
    top = order[: min(explanation.N_TOP, max(1, len(order) // 2))]
    top = top if is_paper_recipe else top[merit[top] > 0]
    return top, {
        "ranked_by": "loading" if is_paper_recipe else "drop",
        "top_features": [features[index] for index in top],
        "first_component_share": share,
        "n_units": len(people),
        "stability": explanation.measure_agreement([_drop(own) for own in folds]),
        "label_r2": _explain_labels(analysis, zeroed, top),
    }


def _explain_labels(analysis: Analysis, outcomes: Sequence[Outcome], top: np.ndarray) -> dict[str, float]:
    """The share of each run's state indicators that a linear model of the top signals explains."""
    shares = []
    for outcome in outcomes:
        scored = outcome.labels >= 0
        labels, signals = outcome.labels[scored], analysis.signals[outcome.run].load()[scored]
        indicators = labels[:, None] == np.unique(labels)
        if indicators.shape[1] > 1 and len(top):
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
