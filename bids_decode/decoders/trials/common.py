"""The response that all trials have in common, and what is left of each trial without it. No label is read.

If the common response grew with duration in another way than the model assumes, its remainder would tell long
trials from short ones. So its growth is fitted. Under rule k a trial acts for a_k x its duration + c_k seconds, and
G_k holds the summed response to all trials at many delays. The common response is (sum_k w_k G_k) P with w >= 0.
Its few main time courses are then regressed out of each run, so every person may have a pattern of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from bids_decode.decoders.trials.design import IMPULSE, Response, TrialRun, find_scorable, model_others
from bids_decode.decoders.trials.noise import Filter, Whitened, normalise

DELAYS = np.array([-7.0, -5, -3, -1, 1, 3, 5, 9])  # seconds; the last allows for a larger or smaller undershoot
N_COURSES = 3  # regions and people differ in the size, delay and width of their response
N_ROUNDS = 100
RIDGE = 0.1  # on overlaps of at most 1: differences between trials that the design hides are not raised
JITTER = 1e-6  # of the mean diagonal, added to a Gram matrix whose columns may be the same


@dataclass(frozen=True)
class CommonResponse:
    """`rules` are (n_rules, 2) rows (a_k, c_k); `mixtures` (n_delays, n_rules, N_COURSES) give the time courses."""

    rules: np.ndarray
    mixtures: np.ndarray


def fit_common(runs: Sequence[Whitened], response: Response) -> CommonResponse:
    """Minimise sum_runs ||Y - (sum_k w_k G_k) v p'||^2 over a time course v with its pattern p, and over w, in turn.

    Only the main course sets w. Weaker ones are mostly noise in a small study, and would pull w away.
    """
    rules = _list_rules(np.concatenate([own.run.durations for own in runs]))
    gram: np.ndarray = np.zeros(())
    products: np.ndarray = np.zeros(())
    for own in runs:
        G = _model_rules(own.run, response, rules).reshape(len(own.values), -1)
        G = own.filter.absorb(model_others(own.run, response, own.run.times))(G)
        gram, products = gram + G.T @ G, products + G.T @ own.values
    shape = (len(DELAYS), len(rules))
    gram, products = gram.reshape(*shape, *shape), products.reshape(*shape, -1)

    def find_courses(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each course explains, in rising order, and the courses as (n_delays, n_delays) columns."""
        return linalg.eigh(w @ products @ (w @ products).T, _add_jitter(np.einsum("k,dkel,l->de", w, gram, w)))

    w = max(np.eye(len(rules)), key=lambda w: find_courses(w)[0][-1])  # an even start can end in a local minimum
    for _ in range(N_ROUNDS if len(rules) > 1 and products.any() else 0):
        v = find_courses(w)[1][:, -1]
        p = v @ (w @ products)
        root = np.linalg.cholesky(_add_jitter(p @ p * np.einsum("d,dkel,e->kl", v, gram, v)))
        w = optimize.nnls(root.T, np.linalg.solve(root, v @ (products @ p)))[0]
    return CommonResponse(rules, find_courses(w)[1][:, None, -N_COURSES:] * w[:, None])


def _list_rules(durations: np.ndarray) -> np.ndarray:
    """As stated; and if durations vary: for a third of that, for an instant, or as long as some trial does."""
    if np.ptp(durations) < IMPULSE:
        return np.array([[1.0, 0]])
    return np.array([[1, 0], [1 / 3, 0], [0, 0], *([0, c] for c in np.quantile(durations, [0.1, 0.5, 0.9]))])


def _add_jitter(gram: np.ndarray) -> np.ndarray:
    return gram + (JITTER * gram.diagonal().mean() + 1e-30) * np.eye(len(gram))


def _model_rules(run: TrialRun, response: Response, rules: np.ndarray) -> np.ndarray:
    """(n_frames, n_delays, n_rules): each G_k."""
    rows = [np.column_stack([run.onsets, a * run.durations + c]) for a, c in rules]
    return np.stack([response.add_up(own, run.times[:, None] - DELAYS) for own in rows], axis=2)


def separate(own: Whitened, response: Response, common: CommonResponse, delay: float) -> tuple[np.ndarray, np.ndarray]:
    """The trials' regressors R and the data Y, both without the common response and the rows that are no trials."""
    run, Y = own.run, own.values
    without_others = own.filter.absorb(model_others(run, response, run.times - delay))
    temporal = without_others.absorb(np.tensordot(_model_rules(run, response, common.rules), common.mixtures))
    R, Q = model_trials(run, temporal, response, delay), temporal.absorbed.astype(np.float32)
    return R, Y - Q @ (Q.T @ Y)


def model_trials(run: TrialRun, temporal: Filter, response: Response, delay: float) -> np.ndarray:
    """R: (n_frames, n_trials) filtered regressors, zero for a trial with too little usable data.

    All have norm 1. With their natural norms, the weight of a trial's evidence would depend on its duration, and
    so would the condition that noise favours.
    """
    regressors = temporal(response.convolve(run.onsets, run.durations, run.times - delay))
    return normalise(regressors) * find_scorable(run, response, delay)


def estimate_evenly(R: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """(R'R)^(-1/2) R'Y. Its noise is uncorrelated between trials and of one size, whatever their durations."""
    sizes, vectors = np.linalg.eigh(R.T @ R)
    return (vectors / np.sqrt(sizes + RIDGE) @ vectors.T @ R.T).astype(np.float32) @ Y
