"""The random forest that Li and Fan (2019) compare their LSTM with."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import RandomForestClassifier
from tqdm.auto import tqdm

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence.model import Advance, SequenceModel
from bids_decode.decoders.sequence.timing import match_tr, resample
from bids_decode.decoders.units import hold_out_scored, keep_informative
from bids_decode.samples import Samples

TREES = (100, 200, 500, 1000)
LEAVES = (3, 5, 10)
WINDOWS = (5, 10, 15, 20, 25, 30, 35, 40)
MAX_VALUES = 600_000_000  # of the training table: 2.4 GB, which holds the paper's 400 people


class ForestModel(SequenceModel):
    """A forest on each frame and the `window - 1` frames before it."""

    @classmethod
    def fit(cls, runs: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        assert plan.n_states is not None
        runs = keep_informative(runs, plan)
        model = cls._unfitted(runs, plan)
        runs = [model._narrow(run).without_masked() for run in runs]
        # A long window lets a forest recognise the order of blocks, so ours sees single frames.
        window = plan.sequence.forest_window or (WINDOWS[-1] if plan.recipe == "paper" else 1)
        n_trees, leaf, searched, search = TREES[0], LEAVES[0], "", []
        if plan.sequence.search:
            scores = _search(runs, plan)
            window, leaf, n_trees = max(scores, key=scores.__getitem__)
            for tried in sorted({sizes[0] for sizes in scores}):
                best = max(score for sizes, score in scores.items() if sizes[0] == tried)
                search.append({"candidate": f"window of {tried}", "validation_accuracy": best})
            searched = " These sizes were the most accurate of the paper's grid on validation data."
        rows, labels = _tabulate(runs, window, seed=plan.seed)
        forest = _make_forest(leaf, plan).set_params(n_estimators=n_trees).fit(rows, labels)
        model.arrays |= flatten_forest(forest, plan.n_states)
        model.config |= {"window": window, "search": search}
        seen = "single frames" if window == 1 else f"windows of each frame and the {window - 1} before it"
        model.config["summary"] = (
            f"A random forest of {n_trees} trees, with at least {leaf} frames in a leaf, was trained on "
            f"{len(rows):,} {seen}, with {model._describe_features()}.{searched}"
        )
        return model

    @classmethod
    def check_tr(cls, config: dict[str, Any], tr: float) -> None:
        if config["window"] > 1:
            match_tr(config, tr)

    def predict(self, runs: Sequence[Samples]) -> list[np.ndarray]:
        return [self._decode(run) for run in runs]

    def _start_run(self, tr: float | None) -> Advance:
        recent = np.zeros((self.config["window"], len(self.arrays["features"])), np.float32)

        def advance(values: np.ndarray, usable: bool) -> np.ndarray:
            recent[:-1], recent[-1] = recent[1:], values
            return vote(self.arrays, recent.reshape(1, -1))[0]

        return advance

    def _decode(self, run: Samples) -> np.ndarray:
        values, window = self._narrow(run).values[:], self.config["window"]
        tr = match_tr(self.config, run.tr) if window > 1 else run.tr
        probabilities = vote(self.arrays, _windows(resample(values, run.tr, tr), window))
        return resample(probabilities, tr, run.tr, n_frames=len(values))


def _windows(values: np.ndarray, window: int) -> np.ndarray:
    """A view of (n_frames, window * n_features) rows, oldest frame first, with zeros before the run."""
    padded = np.pad(values, ((window - 1, 0), (0, 0)))
    return sliding_window_view(padded.ravel(), window * values.shape[1])[:: values.shape[1]]


def _tabulate(runs: Sequence[Samples], window: int, *, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows and labels of the scored frames, or of a random share of them if all would not fit."""
    share = MAX_VALUES / (sum(run.scored.sum() for run in runs) * window * runs[0].values.shape[1])
    rng = np.random.default_rng(seed)
    kept = [np.flatnonzero(run.scored & (rng.random(len(run.labels)) < share)) for run in runs]
    labels = np.concatenate([run.labels[frames] for run, frames in zip(runs, kept, strict=True)])
    rows = np.empty((len(labels), window * runs[0].values.shape[1]), np.float32)
    for run, frames, stop in zip(runs, kept, np.cumsum([len(frames) for frames in kept]), strict=True):
        rows[stop - len(frames) : stop] = _windows(run.values[:], window)[frames]
    return rows, labels


def _make_forest(leaf: int, plan: Plan) -> RandomForestClassifier:
    return RandomForestClassifier(
        min_samples_leaf=leaf, warm_start=True, random_state=plan.seed % 2**32, n_jobs=torch.get_num_threads()
    )


def _search(runs: Sequence[Samples], plan: Plan) -> dict[tuple[int, int, int], float]:
    """The accuracy on validation units of each window, leaf size and number of trees."""
    training, validation = hold_out_scored(runs, plan)
    windows = [plan.sequence.forest_window] if plan.sequence.forest_window else WINDOWS
    scores = {}
    for window, leaf in tqdm(list(product(windows, LEAVES)), desc="search", leave=False, disable=None):
        fitted, held = (_tabulate(part, window, seed=plan.seed) for part in (training, validation))
        forest = _make_forest(leaf, plan)
        for n_trees in TREES:  # each forest keeps the trees of the one before
            scores[window, leaf, n_trees] = forest.set_params(n_estimators=n_trees).fit(*fitted).score(*held)
    return scores


def flatten_forest(forest: RandomForestClassifier, n_states: int) -> dict[str, np.ndarray]:
    """The nodes of all trees, end to end, so that a forest is stored and applied without pickling.

    roots : (n_trees,) first node of each tree
    column, threshold : (n_nodes,) the test at a node
    children : (n_nodes, 2) next node for a value up to the threshold, and above it; a leaf leads to itself
    votes : (n_nodes, n_states) share of each state among a node's training frames
    """
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = np.array([tree.node_count for tree in trees])
    roots = np.cumsum(sizes) - sizes
    children = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in trees])
    nodes = np.arange(len(children))[:, None]
    votes = np.zeros((len(children), n_states), np.float32)
    votes[:, forest.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
    return {
        "roots": roots,
        "column": np.concatenate([tree.feature for tree in trees]).clip(0),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "children": np.where(children < 0, nodes, children + np.repeat(roots, sizes)[:, None]),
        "votes": votes,
    }


def vote(forest: dict[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    """(n_rows, n_states) probabilities for (n_rows, n_columns) inputs; all trees are descended at once."""
    column, threshold, children = forest["column"], forest["threshold"], forest["children"].ravel()
    offsets = np.arange(len(rows)).repeat(len(forest["roots"])) * rows.shape[1]
    nodes, values = np.tile(forest["roots"], len(rows)), rows.ravel()
    while True:
        previous = nodes
        for _ in range(4):  # asking at every level whether all have arrived costs more than it saves
            nodes = children[nodes + nodes + (values[offsets + column[nodes]] > threshold[nodes])]
        if (nodes == previous).all():
            return forest["votes"][nodes.reshape(len(rows), -1)].mean(axis=1)
