"""The probabilities of states under the two chains of durations, by the forward-backward algorithm."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from bids_decode.decoders.temporal.durations import Chain, find_survival

NEGLIGIBLE = 1e-12  # weight of a chain that is not worth its backward pass


def infer_states(chains: Sequence[Chain], likelihoods: np.ndarray, *, causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities of the states and of the second chain, given positive (..., n_frames, n_states) likelihoods.

    They rest on the frames so far when `causal`, and else on all frames.
    """
    frames = _put_runs_last(likelihoods)
    passes = [_run_forward(chain, frames) for chain in chains]
    evidence = np.log([marginals for *_, marginals in passes]).cumsum(axis=1)
    weights = special.softmax(evidence if causal else evidence[:, -1:], axis=0)
    total = np.zeros(frames.shape)
    for chain, weight, (states, ended, marginals) in zip(chains, weights, passes, strict=True):
        is_final = causal or weight.max() < NEGLIGIBLE
        total += weight * (states if is_final else _run_backward(chain, frames / marginals, states[-1], ended))
    return _put_runs_first(total, likelihoods), _put_runs_first(weights[1], likelihoods)


def sum_evidence(chains: Sequence[Chain], likelihoods: np.ndarray) -> np.ndarray:
    """(..., n_frames) log likelihood of the frames so far, under either chain."""
    marginals = [_run_forward(chain, _put_runs_last(likelihoods))[2] for chain in chains]
    return _put_runs_first(_pool(np.log(marginals).cumsum(axis=1)), likelihoods)[..., 0]


def track(chains: Sequence[Chain]) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """A function that does the causal `infer_states` and `sum_evidence` for one frame after another."""
    blocks, evidence = [_Blocks(chain.hazard, chain.begun, n_runs=1) for chain in chains], np.zeros((len(chains), 1))

    def step(likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second = (_observe(*own, likelihood[:, None]) for own in zip(chains, blocks, strict=True))
        evidence[:] += np.log([first[2], second[2]])
        weight = special.expit(evidence[1] - evidence[0])
        return (first[0] + weight * (second[0] - first[0]))[:, 0], weight, _pool(evidence)

    return step


class _Blocks:
    """The blocks that may be under way in each run, one for each state and age.

    A block's weight is that with which it began, times the likelihood factors of its frames since then. Its
    probability is that weight times the share of blocks that reach its age. The last age holds all older blocks.
    """

    def __init__(self, hazard: np.ndarray, begun: np.ndarray, *, n_runs: int) -> None:
        survival = find_survival(hazard)
        self._shares, self._staying = np.stack([survival, survival * hazard], axis=1), 1 - hazard[:, -1:]
        self._weights = np.tile(begun[:, None, None], (1, hazard.shape[1], n_runs))
        self._weights[:, -1] /= hazard[:, -1:]
        self._spare = np.empty_like(self._weights)

    def read(self) -> np.ndarray:
        """(2, n_states, n_runs): the probability of each state in this frame, and of its ending after it."""
        return (self._shares @ self._weights).swapaxes(0, 1)

    def advance(self, factors: np.ndarray, begun: np.ndarray) -> None:
        """Take in this frame's (n_states, n_runs) `factors`, and go on to the next, where new blocks have `begun`."""
        old, new = self._weights, self._spare
        np.multiply(old[:, :-1], factors[:, None], out=new[:, 1:])
        new[:, -1] += old[:, -1] * self._staying * factors
        new[:, 0] = begun
        self._weights, self._spare = new, old


def _observe(chain: Chain, blocks: _Blocks, likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One frame's states and endings, and its marginal: its likelihood given the frames before it."""
    lasting, ending = blocks.read()
    marginal = (lasting * likelihood).sum(axis=0)
    factors = likelihood / marginal
    ended = ending * factors
    blocks.advance(factors, chain.successors.T @ ended)
    return lasting * factors, ended, marginal


def _run_forward(chain: Chain, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`_observe` for each of the (n_frames, n_states, n_runs) likelihoods."""
    blocks = _Blocks(chain.hazard, chain.begun, n_runs=frames.shape[2])
    states, ended, marginals = map(np.array, zip(*(_observe(chain, blocks, frame) for frame in frames), strict=True))
    return states, ended, marginals[:, None]


def _run_backward(chain: Chain, factors: np.ndarray, last: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """The states' probabilities given all frames, from those of the `last` frame.

    Backwards in time, blocks begin at their ends. From one frame to the one before, a state loses the blocks that
    begin there and gains those that have just ended, so no weights need be stored.
    """
    blocks, futures = _Blocks(chain.hazard, np.ones(len(last)), n_runs=last.shape[1]), np.empty(factors.shape)
    for frame in range(len(factors) - 1, 0, -1):
        futures[frame] = blocks.read()[1] * factors[frame]  # of a block that begins in this frame
        blocks.advance(factors[frame], chain.successors @ futures[frame])
    changes = ended[:-1] * (chain.successors @ futures[1:]) - (chain.successors.T @ ended[:-1]) * futures[1:]
    return np.concatenate([last[None], changes[::-1]]).cumsum(axis=0)[::-1].clip(0)


def _pool(evidence: np.ndarray) -> np.ndarray:
    """The log of the mean of the two chains' evidence; the chains are the first axis."""
    return np.logaddexp(evidence[0], evidence[1]) - np.log(2)


def _put_runs_last(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values.reshape(-1, *values.shape[-2:]).transpose(1, 2, 0), float)


def _put_runs_first(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values.transpose(2, 0, 1).reshape(*like.shape[:-2], *values.shape[:2])
