"""The decoder. In each whitened run, Y = R Z M + noise, and the noise's rows have the covariance C.

R holds a regressor for each trial, Z says which condition each trial is, and M holds a pattern for each condition.
Training finds M and C. Prediction infers all rows of Z together, because neighbouring responses overlap.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bids_decode.decoders.trials.common import CommonResponse, fit_common, separate
from bids_decode.decoders.trials.design import (
    CANONICAL_LAG,
    Response,
    TrialRun,
    expect_delay,
    indicate,
    list_delays,
    model_others,
)
from bids_decode.decoders.trials.noise import Whitened, fit_basis, whiten
from bids_decode.decoders.trials.patterns import TINY, Sums, add_up, fit_patterns
from bids_decode.decoders.trials.screening import select_features
from bids_decode.errors import DataError

DELAY_SPREAD = 3.0  # seconds; the SD of the prior on the delay, which matters only where responses are faint
N_PARTS = 4  # of the training data, for the cross-validation within it
TEMPERATURE = 0.8  # b; below 1 because mean-field inference ignores the uncertainty of neighbouring trials
N_SWEEPS = 30
FULL_SIZE = 0.8  # of the patterns' expected size: a run that shows this much is taken to hold them in full
LEAST_SIZE = 0.01  # keeps the order of the conditions where a run shows nothing of the patterns


@dataclass(frozen=True)
class TrialModel:
    """Plain JSON and named arrays. The config has the `delay` in seconds, and a `summary` for a methods section."""

    config: dict[str, Any]
    arrays: dict[str, np.ndarray]


def fit(runs: Sequence[TrialRun], n_conditions: int, response: Response, *, lag: float = CANONICAL_LAG) -> TrialModel:
    """Train on the labelled trials. Delays that go with the `lag` of frame labels are favoured."""
    runs = [run for run in runs if run.scored.any() and run.usable.any()]
    if not runs:
        raise DataError("No training run has a labelled trial and usable frames.")
    conditions = np.unique(np.concatenate([run.labels[run.scored] for run in runs]))
    features = select_features(runs, conditions, response, lag)
    signals = [run.values[:][:, features] for run in runs]
    basis = fit_basis(signals)
    whitened = [whiten(run, signals.pop(0) @ basis) for run in runs]
    common = fit_common(whitened, response)
    delay = _choose_delay(whitened, conditions, response, lag)

    def cut(part: int) -> Iterator[Sums]:
        """Every fourth unit, or a quarter of each run if there is only one unit."""
        units = sorted({run.unit for run in runs})
        for own in whitened:
            if len(units) == 1 or own.run.unit in units[part::N_PARTS]:
                R, Y = separate(own, response, common, delay)
                frames = np.flatnonzero(own.run.usable)
                frames = np.array_split(frames, N_PARTS)[part] if len(units) == 1 else frames
                yield Sums.of(R[frames], indicate(own.run.labels, conditions), Y[frames])

    patterns, weights = fit_patterns([sums for part in range(N_PARTS) if (sums := add_up(cut(part))).n_frames])
    config = {
        "n_conditions": int(n_conditions),
        "delay": delay,
        "step": float(response.step),
        "temperature": TEMPERATURE,
        "summary": _summarise(delay, len(features), runs[0].values.shape[1]),
    }
    arrays = {
        "response": response.values,
        "conditions": conditions,
        "features": features,
        "basis": basis,
        "common_rules": common.rules,
        "common_mixtures": common.mixtures,
        "patterns": patterns,
        "weights": weights,
    }
    return TrialModel(config, {name: np.ascontiguousarray(array) for name, array in arrays.items()})


def predict(model: TrialModel, run: TrialRun) -> np.ndarray:
    """(n_trials, n_conditions) probabilities under equal priors. The run's labels are not read.

    A condition that training never saw gets 0. A trial with too little usable data gets equal probabilities.
    """
    config, arrays = model.config, model.arrays
    common = CommonResponse(arrays["common_rules"], arrays["common_mixtures"])
    whitened = whiten(run, run.values[:][:, arrays["features"]] @ arrays["basis"])
    R, Y = separate(whitened, Response(arrays["response"], config["step"]), common, config["delay"])
    R[:, run.withheld] = 0
    E, S, G = R.T @ Y @ arrays["weights"], R.T @ R, arrays["patterns"] @ arrays["weights"]
    size = _measure_size(E, S, G)
    probabilities = np.zeros((len(run.onsets), config["n_conditions"]))
    probabilities[:, arrays["conditions"]] = infer(size * E, S, size**2 * G, config["temperature"])
    return probabilities


def _measure_size(E: np.ndarray, S: np.ndarray, G: np.ndarray) -> float:
    """The factor, up to 1, by which the patterns are fainter in this run than the model expects.

    It is the slope tr(Z'E) / tr(Z'S Z G), where Z gives each trial the condition with the most evidence. A model that
    has seen few trials takes much of their noise for patterns. If it expected more than twice what is there, it would
    give all trials one condition, which explains a run without any pattern, as the common response absorbs it.
    """
    best = E.argmax(axis=1)
    slope = E.max(axis=1).sum() / ((S * G[np.ix_(best, best)]).sum() + TINY)
    return float(np.clip(slope / FULL_SIZE, LEAST_SIZE, 1))


def infer(E: np.ndarray, S: np.ndarray, G: np.ndarray, temperature: float) -> np.ndarray:
    """Mean-field probabilities, from the evidence E = R'Y C^-1 M', the overlaps S = R'R, and G = M C^-1 M'.

    q_i = softmax(b [E_i - S_ii diag(G) / 2 - sum_(j != i) S_ij q_j G])
    """
    alone = E - np.outer(S.diagonal(), G.diagonal()) / 2
    overlap = S - np.diag(S.diagonal())
    step = 1 / np.linalg.eigvalsh(S).max(initial=1)  # all trials move at once, so full steps would oscillate
    q = np.full(E.shape, 1 / E.shape[1])
    for _ in range(N_SWEEPS):
        update = special.softmax(temperature * (alone - overlap @ q @ G), axis=1)
        q += step * (update - q)
    return update


def _choose_delay(runs: Sequence[Whitened], conditions: np.ndarray, response: Response, lag: float) -> float:
    """The delay at which the conditions' regressors X explain most: tr(Y'X (X'X)^-1 X'Y), with sums over runs."""
    delays = list_delays(lag)
    grams = np.zeros((len(delays), len(conditions), len(conditions)))
    products = np.zeros((len(delays), len(conditions), runs[0].values.shape[1]))
    for own in runs:
        run, times = own.run, own.run.times[:, None] - delays
        present = np.flatnonzero(np.isin(conditions, run.labels))
        X = response.convolve(run.onsets, run.durations, times) @ indicate(run.labels, conditions[present])
        X, others = own.filter(X).swapaxes(0, 1), own.filter(model_others(run, response, times)).swapaxes(0, 1)
        X = X - others @ (np.linalg.pinv(others, rtol=1e-6) @ X)
        grams[:, present[:, None], present] += X.mT @ X
        products[:, present] += X.mT @ own.values
    ridge = (1e-3 * grams.diagonal(axis1=1, axis2=2).mean() + 1e-12) * np.eye(len(conditions))
    explained = (np.linalg.solve(grams + ridge, products) * products).sum(axis=(1, 2))
    spread = np.mean([np.mean(own.values**2) for own in runs]) * np.sqrt(2 * products[0].size)  # were there only noise
    return float(delays[np.argmax(explained - spread * ((delays - expect_delay(lag)) / DELAY_SPREAD) ** 2 / 2)])


def _summarise(delay: float, n_selected: int, n_features: int) -> str:
    selected = f"the {n_selected} features in which the training trials' conditions differed most"
    return (
        f"Each trial was modelled with the canonical haemodynamic response, whose delay was fitted to the training "
        f"data (a shift of {delay:g} s), "
        f"in {selected if n_selected < n_features else 'all features'}, after whitening in space and "
        "time and removing confounds, drifts and the response common to all trials. The conditions' patterns were "
        "estimated by regularised least squares, and the conditions of all trials in a held-out run were inferred "
        "jointly, by mean-field inference with equal priors."
    )
