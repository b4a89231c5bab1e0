"""Held-out outcomes to the figures that users publish, and the tables behind them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from bids_decode.evaluation import metrics
from bids_decode.lists import group
from bids_decode.samples import UNSCORED

CONTROLS = ("clock", "linear", "without_network", "reordered", "motion")
# A control is near when it makes up this much of the decoder's lead over chance.
NEAR = 0.75
SMALLEST_LEAD = 0.05
# A network has carried a result if half of the lead over chance, and at least this much, is lost without it.
SMALLEST_NETWORK_GAIN = 0.02
LONGEST_SINCE = 40.0  # seconds after a change of state that are tabulated; half as many before it
Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One held-out run.

    outputs : (n_frames, n_states) probabilities, or (n_frames, 1) estimates of a trait
    blocks : the labels with censored frames bridged
    linear, clock, reordered, votes : confusion counts of the controls, and of whole blocks
    without_network : those of the decoder with no weight on its network; None if it has none, or nothing else
    order_clock : those of the clock for this run's order of blocks; None if the model never saw that order
    motion : those of a decoder of head motion; None if nothing is known of it
    lost : (n_features, n_states) right frames that are lost when each feature is zeroed
    stretches : the fold of each frame or trial, where one run is split in time
    no_task : () the probability that the run holds none of the states; None if the model cannot tell
    """

    run: str
    participant: str
    unit: str
    fold: int
    lag: float
    tr: float
    usable: np.ndarray
    displacement: float | None
    outputs: np.ndarray
    labels: np.ndarray
    blocks: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    linear: np.ndarray | None = None
    clock: np.ndarray | None = None
    without_network: np.ndarray | None = None
    reordered: np.ndarray | None = None
    votes: np.ndarray | None = None
    order_clock: np.ndarray | None = None
    motion: np.ndarray | None = None
    lost: np.ndarray | None = None
    stretches: np.ndarray | None = None
    no_task: np.ndarray | None = None

    @property
    def decoder(self) -> np.ndarray:
        return metrics.count_confusion(self.labels, self.outputs.argmax(axis=1), self.outputs.shape[1])


@dataclass(frozen=True, kw_only=True)
class MainScore:
    """The score that a frame result is judged by, with its controls on the same scale.

    Most frames of an event-related run are rest, so naming rest throughout would win on plain accuracy.
    Such runs are judged by balanced accuracy.

    prefix : that of its keys in the metrics, and of its columns in the tables
    """

    prefix: str
    value: float
    interval: Sequence[float] | None
    chance: float
    controls: dict[str, float]
    clock_by_order: float | None
    in_new_order: float | None

    @classmethod
    def of(cls, scores: dict[str, Any]) -> Self:
        prefix, orders = "balanced_" if scores.get("design") == "events" else "", scores.get("orders") or {}
        return cls(
            prefix=prefix,
            value=scores[f"{prefix}accuracy"],
            interval=scores.get(f"{prefix}accuracy_interval"),
            chance=scores[f"{prefix}chance"],
            controls=scores[f"{prefix}controls"] or {},
            clock_by_order=orders.get(f"{prefix}clock_by_order"),
            in_new_order=orders.get(f"{prefix}accuracy_in_new_order"),
        )

    @property
    def is_balanced(self) -> bool:
        return bool(self.prefix)

    @property
    def name(self) -> str:
        return "balanced accuracy" if self.is_balanced else "accuracy"

    @property
    def beats_chance(self) -> bool:
        return self.interval is not None and self.interval[0] > self.chance + 1e-9

    @property
    def best_clock(self) -> float:
        return max(self.controls["clock"], self.clock_by_order or 0)


def pool(outcomes: Sequence[Outcome], name: str = "decoder") -> np.ndarray:
    return np.sum([getattr(outcome, name) for outcome in outcomes], axis=0)


def group_by(outcomes: Sequence[Outcome], name: str) -> dict[Any, list[Outcome]]:
    return group(outcomes, attrgetter(name))


def is_near(control: float, accuracy: float, chance: float) -> bool:
    return bool(control - chance > SMALLEST_LEAD and control - chance >= NEAR * (accuracy - chance))


def score_states(outcomes: Sequence[Outcome], states: Sequence[str], design: str) -> tuple[dict[str, Any], Tables]:
    """Accuracies pool all scored frames; intervals and tests take units as the sample."""
    confusion, units = pool(outcomes), list(group_by(outcomes, "unit").values())
    hits = np.array([pool(own).diagonal() for own in units])  # (n_units, n_states)
    totals = np.array([pool(own).sum(axis=1) for own in units])
    paired = np.array([[metrics.accuracy(pool(own, name)) for own in units] for name in ("decoder", "linear")])
    scores, controls = _summarise(outcomes), _list_controls(outcomes)
    scores |= {
        "design": design,
        "accuracy_interval": metrics.find_interval(hits.sum(axis=1), totals.sum(axis=1)),
        "balanced_accuracy_interval": metrics.find_interval(hits, totals),
        "controls": {name: scores.pop(name) for name in controls},
        "balanced_controls": {name: scores.pop(f"balanced_{name}") for name in controls},
        "p_against_linear": metrics.compare_paired(*paired),
        "orders": _compare_orders(outcomes),
        "n_units": len(units),
        "recall": dict(zip(states, metrics.recall(confusion), strict=True)),
    }
    main = MainScore.of(scores)
    scores["clock_is_near"] = is_near(main.best_clock, main.value, main.chance)
    scores["motion_is_near"] = "motion" in controls and is_near(main.controls["motion"], main.value, main.chance)
    if "without_network" in controls:
        gain = scores["balanced_accuracy"] - scores["balanced_controls"]["without_network"]
        needed = max((scores["balanced_accuracy"] - scores["balanced_chance"]) / 2, SMALLEST_NETWORK_GAIN)
        scores["carried_by"] = "network" if gain >= needed else "linear"
    if outcomes[0].votes is not None:
        scores |= {
            "block_accuracy": metrics.accuracy(pool(outcomes, "votes")),
            "n_blocks": pool(outcomes, "votes").sum(),
        }
    return scores, {
        "participants": _tabulate_groups(outcomes, "participant", states),
        "runs": _tabulate_groups(outcomes, "run", states),
        "states": _tabulate_states(confusion, states),
        "confusion": _tabulate_confusion(outcomes, states),
        **_tabulate_time(outcomes),
    }


def _compare_orders(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """What a clock gets when told each run's order, and the accuracy on runs whose order their model never saw."""
    new = [outcome for outcome in outcomes if outcome.order_clock is None]
    clocks: list[Any] = [own.clock if own.order_clock is None else own.order_clock for own in outcomes]
    return {
        "clock_by_order": metrics.accuracy(np.sum(clocks, axis=0)),
        "balanced_clock_by_order": metrics.balanced_accuracy(np.sum(clocks, axis=0)),
        "n_runs_in_new_order": len(new),
        "accuracy_in_new_order": metrics.accuracy(pool(new)) if new else None,
        "balanced_accuracy_in_new_order": metrics.balanced_accuracy(pool(new)) if new else None,
    }


def _list_controls(outcomes: Sequence[Outcome]) -> list[str]:
    return [name for name in CONTROLS if all(getattr(outcome, name) is not None for outcome in outcomes)]


def _summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    confusion, controls = pool(outcomes), {name: pool(outcomes, name) for name in _list_controls(outcomes)}
    return {
        "accuracy": metrics.accuracy(confusion),
        "balanced_accuracy": metrics.balanced_accuracy(confusion),
        "chance": metrics.chance(confusion),
        "balanced_chance": 1 / confusion.any(axis=1).sum(),
        "n_frames": confusion.sum(),
        **{name: metrics.accuracy(own) for name, own in controls.items()},
        **{f"balanced_{name}": metrics.balanced_accuracy(own) for name, own in controls.items()},
    }


def describe_outcomes(own: Sequence[Outcome]) -> dict[str, Any]:
    folds = {outcome.fold for outcome in own}
    known = [outcome.displacement for outcome in own if outcome.displacement is not None]
    return {
        "participant_id": f"sub-{own[0].participant}",
        "fold": str(folds.pop()) if len(folds) == 1 and own[0].fold else None,
        "mean_fd": np.mean(known) if known else np.nan,
    }


def _tabulate_groups(outcomes: Sequence[Outcome], by: str, states: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        ({"run": name} if by == "run" else {})
        | describe_outcomes(own)
        | _summarise(own)
        | {f"recall_{state}": value for state, value in zip(states, metrics.recall(pool(own)), strict=True)}
        for name, own in group_by(outcomes, by).items()
    )


def _tabulate_states(confusion: np.ndarray, states: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "state": states,
            "n_frames": confusion.sum(axis=1),
            "recall": metrics.recall(confusion),
            "precision": metrics.recall(confusion.T),
            "f1": metrics.divide(2 * confusion.diagonal(), confusion.sum(axis=0) + confusion.sum(axis=1)),
        }
    )


def _tabulate_confusion(outcomes: Sequence[Outcome], states: Sequence[str]) -> pd.DataFrame:
    counted = {"n_frames": "decoder", "n_frames_linear": "linear"}
    counted |= {"n_blocks": "votes"} if outcomes[0].votes is not None else {}
    pairs = {"state": np.repeat(states, len(states)), "predicted": np.tile(states, len(states))}
    return pd.DataFrame(pairs | {column: pool(outcomes, name).ravel() for column, name in counted.items()})


def _tabulate_time(outcomes: Sequence[Outcome]) -> Tables:
    """Accuracy by seconds since the last change of state, until the next, and into the run."""
    parts = []
    for outcome in outcomes:
        since = metrics.count_since_transition(outcome.blocks)
        until = metrics.count_since_transition(outcome.blocks[::-1])[::-1]
        frames = {"since": since, "until": until + (until >= 0), "run": np.arange(len(since))}
        seconds = {name: (values * outcome.tr).round(3) for name, values in frames.items()}
        hit = outcome.outputs.argmax(axis=1) == outcome.labels
        parts.append(pd.DataFrame(seconds | {"hit": hit})[outcome.labels != UNSCORED])
    table = pd.concat(parts)

    def by(column: str, longest: float) -> pd.DataFrame:
        grouped = table[table[column].between(0, longest)].groupby(column)["hit"]
        return grouped.agg(accuracy="mean", n_frames="size").rename_axis("seconds").reset_index()

    before = by("until", LONGEST_SINCE / 2).assign(seconds=lambda rows: -rows["seconds"])
    return {"transitions": pd.concat([before[::-1], by("since", LONGEST_SINCE)]), "timecourse": by("run", np.inf)}
