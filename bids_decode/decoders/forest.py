"""The random forest that Li and Fan (2019) compare their LSTM with."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import RandomForestClassifier
from tqdm.auto import tqdm

from bids_decode.decoders.arrays import ArrayModel
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence.features import (
    choose_features,
    describe_features,
    narrow,
    read_features,
)
from bids_decode.decoders.sequence.streaming import Stream, require_causal
from bids_decode.decoders.sequence.timing import match_tr, resample
from bids_decode.decoders.sequence.trees import flatten_forest, vote
from bids_decode.decoders.sequence.validation import hold_out_scored, keep_informative
from bids_decode.errors import UsageError
from bids_decode.samples import Samples

TREES = (100, 200, 500, 1000)
LEAVES = (3, 5, 10)
WINDOWS = (5, 10, 15, 20, 25, 30, 35, 40)
MAX_VALUES = 600_000_000  # of the training table: 2.4 GB, which holds the paper's 400 people


class ForestModel(ArrayModel):
    """A forest on each frame and the `window - 1` frames before it."""

    @classmethod
    def fit(cls, recordings: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        if start is not None:
            raise UsageError("A forest cannot be fine-tuned. Train it afresh, without --fine-tune.")
        if plan.n_states is None:
            raise UsageError("The forest decodes states only. With --target, use --decoder lstm or linear.")
        runs = keep_informative(recordings, plan)
        n_features, features = runs[0].values.shape[1], choose_features(runs, plan.n_states)
        runs = [run.without_masked() for run in narrow(runs, features, n_features)]
        # A long window lets a forest recognise the order of blocks, so ours sees single frames.
        window = plan.sequence.forest_window or (WINDOWS[-1] if plan.recipe == "paper" else 1)
        n_trees, leaf, searched, search = TREES[0], LEAVES[0], "", []
        if plan.sequence.search:
            scores = _search(runs, plan)
            window, leaf, n_trees = max(scores, key=scores.__getitem__)
            best = {own: max(score for sizes, score in scores.items() if sizes[0] == own) for own, _, _ in scores}
            search = [{"candidate": f"window of {own}", "validation_accuracy": score} for own, score in best.items()]
            searched = " These sizes were the most accurate of the paper's grid on validation data."
        rows, labels = _tabulate(runs, window, seed=plan.seed)
        forest = _plant(leaf, plan).set_params(n_estimators=n_trees).fit(rows, labels)
        config: dict[str, Any] = {
            "n_features": n_features,
            "n_states": plan.n_states,
            "causal": plan.causal,
            "trs": sorted({float(run.tr) for run in runs}),
            "window": window,
            "search": search,
        }
        seen = "single frames" if window == 1 else f"windows of each frame and the {window - 1} before it"
        config["summary"] = (
            f"A random forest of {n_trees} trees, with at least {leaf} frames in a leaf, was trained on "
            f"{len(rows):,} {seen}, with {describe_features(features, config)}.{searched}"
        )
        return cls(config, {"features": features, **flatten_forest(forest, plan.n_states)})

    def predict(self, recordings: Sequence[Samples]) -> list[np.ndarray]:
        return [self._decode(recording) for recording in recordings]

    def stream(self, tr: float | None = None) -> Stream:
        """Start a run, `tr` seconds a frame; by default as in training."""
        require_causal(self.config)
        if tr is not None:
            self._match(tr)
        recent = np.zeros((self.config["window"], len(self.arrays["features"])), np.float32)

        def advance(values: np.ndarray, usable: bool) -> np.ndarray:
            recent[:-1], recent[-1] = recent[1:], values
            return vote(self.arrays, recent.reshape(1, -1))[0]

        return Stream(self.config, self.arrays["features"], advance)

    def _match(self, tr: float) -> float:
        if self.config["window"] == 1:
            return tr
        return match_tr(tr, self.config["trs"], causal=self.config["causal"])

    def _decode(self, run: Samples) -> np.ndarray:
        window, tr = self.config["window"], self._match(run.tr)
        values = read_features(run, self.arrays["features"], self.config["n_features"])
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


def _plant(leaf: int, plan: Plan) -> RandomForestClassifier:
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
        forest = _plant(leaf, plan)
        for n_trees in TREES:  # each forest keeps the trees of the one before
            scores[window, leaf, n_trees] = forest.set_params(n_estimators=n_trees).fit(*fitted).score(*held)
    return scores
