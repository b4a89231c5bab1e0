"""A number for each trial, by ridge regression on the trials' estimates.

The part of a response that follows a rating may come later than the rest, and may lie in the very signals that
whitening turns down. So estimates are made in several views: at several delays, whitened fully and mildly. Each view
counts by how much it agrees with the training trials' numbers beyond chance.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bids_decode.decoders.trials.common import CommonResponse, estimate_evenly, fit_common, separate
from bids_decode.decoders.trials.design import CANONICAL_LAG, Response, TrialRun, expect_delay
from bids_decode.decoders.trials.estimates import estimate_trials
from bids_decode.decoders.trials.model import TrialModel
from bids_decode.decoders.trials.noise import Filter, Whitened, fit_basis, whiten
from bids_decode.decoders.trials.screening import MAX_FEATURES
from bids_decode.errors import DataError

DELAYS = (-3.0, 0.0, 3.0, 6.0)  # seconds, from the expected one
MILD_FLOOR = 1.0  # of the mean variance
PENALTIES = np.logspace(0, 3, 4)  # times the summed variance of the predictors


def fit(runs: Sequence[TrialRun], response: Response, *, lag: float = CANONICAL_LAG) -> TrialModel:
    """Estimates and numbers are centred within each run and condition, so that only differences there are learned."""
    if not (runs := [run for run in runs if run.scored.any()]):
        raise DataError("No training run has a trial with a number and usable frames.")
    delays, features = expect_delay(lag) + np.array(DELAYS), _select_features(runs, response, expect_delay(lag))
    signals = [run.values[:][:, features] for run in runs]
    arrays = {"response": response.values, "delays": delays, "features": features}
    arrays |= {"basis": fit_basis(signals), "mild_basis": fit_basis(signals, MILD_FLOOR)}
    common = fit_common([whiten(run, own @ arrays["basis"]) for run, own in zip(runs, signals, strict=True)], response)
    arrays |= {"common_rules": common.rules, "common_mixtures": common.mixtures}
    X = np.concatenate(
        [run.centre(_estimate(run, own, arrays, response)) for run, own in zip(runs, signals, strict=True)]
    )
    y = np.concatenate([run.centre(run.amounts) for run in runs])
    units = np.concatenate([np.full(run.scored.sum(), run.unit) for run in runs])
    weights = _fit_slopes(X, y, units if len(set(units)) > 1 else np.arange(len(y)))
    level = float(np.concatenate([run.amounts[run.scored] for run in runs]).mean())
    summary = (
        "Each trial's response was estimated at four delays of the canonical haemodynamic response, after whitening "
        "and after removing confounds, drifts and the response common to all trials. Ridge regression on "
        f"{len(features)} features predicted each trial's departure from the mean of its condition in its run."
    )
    config = {"step": float(response.step), "level": level, "summary": summary}
    return TrialModel(config, {name: np.ascontiguousarray(own) for name, own in (arrays | {"slopes": weights}).items()})


def predict(model: TrialModel, run: TrialRun) -> np.ndarray:
    """(n_trials, 1) estimates, around the mean of the training trials. Neither labels nor numbers are read."""
    arrays = model.arrays
    X = _estimate(run, run.values[:][:, arrays["features"]], arrays, Response(arrays["response"], model.config["step"]))
    return model.config["level"] + np.tensordot(X, arrays["slopes"])[:, None]


def _estimate(run: TrialRun, signals: np.ndarray, arrays: dict[str, np.ndarray], response: Response) -> np.ndarray:
    """(n_trials, n_views, n_features)."""
    common = CommonResponse(arrays["common_rules"], arrays["common_mixtures"])
    views = [
        estimate_evenly(*separate(own, response, common, delay))
        for own in _whiten(run, signals, arrays)
        for delay in arrays["delays"]
    ]
    return np.stack(views, axis=1)


def _whiten(run: TrialRun, signals: np.ndarray, arrays: dict[str, np.ndarray]) -> Iterator[Whitened]:
    yield whiten(run, signals @ arrays["basis"])
    temporal = Filter.fit(run, mild := signals @ arrays["mild_basis"])
    yield Whitened(run, temporal(mild), temporal)


def _fit_slopes(X: np.ndarray, y: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(n_views, n_features) b (X'X + a I)^-1 X'y, on views that are scaled by their evidence.

    Both a and b come from predictions that leave out each unit. The penalty a gives the best correlation, where
    squared error would also punish the shrunken size of the predictions. The factor b then restores that size: it is
    the slope of y on the predictions, but at least its standard error, so that the sign stays.
    """
    gains = _weigh_views(X, y)[:, None]
    predictors = (X * gains).reshape(len(X), -1)
    if not (y.any() and predictors.any()):
        return np.zeros(X.shape[1:], np.float32)
    U, sizes, Vt = np.linalg.svd(predictors, full_matrices=False)
    penalties = PENALTIES * predictors.var(axis=0).sum()
    predicted = np.array([_leave_out(U * (sizes / np.sqrt(sizes**2 + a)), y, units) for a in penalties])
    norms = np.linalg.norm(predicted, axis=1).clip(1e-30)
    agreement = predicted @ y / norms
    best = agreement.argmax()
    slopes = (y @ U * sizes / (sizes**2 + penalties[best])) @ Vt
    return (max(agreement[best], y.std()) / norms[best] * gains * slopes.reshape(X.shape[1:])).astype(np.float32)


def _leave_out(root: np.ndarray, y: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For a hat matrix H = root root', each unit u's predictions without it: (I - H_uu)^-1 (H y - H_uu y_u)."""
    fitted, predicted = root @ (y @ root), np.zeros(len(y))
    for own in units == np.unique(units)[:, None]:
        H = root[own] @ root[own].T
        predicted[own] = np.linalg.solve(np.eye(len(H)) - H, fitted[own] - H @ y[own])
    return predicted


def _weigh_views(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(n_views,) factors. The evidence is sum_(i != j) y_i y_j x_i.x_j over its SD where x and y are unrelated."""
    products, squares = np.tensordot(y, X, 1), (X**2).sum(axis=2)
    spreads = np.array([np.linalg.norm(view.T @ view) for view in X.swapaxes(0, 1)])
    evidence = (((products**2).sum(axis=1) - y**2 @ squares) / spreads.clip(1e-12)).clip(0)
    return (np.sqrt(evidence / evidence.max()) if evidence.any() else 1) / np.sqrt(squares.mean(axis=0)).clip(1e-12)


def _select_features(runs: Sequence[TrialRun], response: Response, delay: float) -> np.ndarray:
    """Those whose estimates follow the numbers most closely."""
    if (n_features := runs[0].values.shape[1]) <= MAX_FEATURES:
        return np.arange(n_features)
    products, squares = np.zeros(n_features), np.zeros(n_features)
    for run in runs:
        estimates = run.centre(np.nan_to_num(estimate_trials(run, response, delay)[0]))
        products += run.centre(run.amounts) @ estimates
        squares += (estimates**2).sum(axis=0)
    return np.sort(np.argsort(-(products**2) / squares.clip(1e-12), kind="stable")[:MAX_FEATURES])
