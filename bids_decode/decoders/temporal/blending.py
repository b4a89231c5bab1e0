"""How the linear scores, the network and the chain of durations are weighed against one another."""

import numpy as np
from scipy import optimize, special

BETAS = (0.1, 0.2, 0.35, 0.6, 1.0)  # inverse temperatures; neighbouring frames share noise, so each counts for less
SCORE_CLIP = 3.0  # nats that one frame's linear score may count against a state, as it may be an outlier
RATIO_FLOOR = 0.005  # the chain can be sure and wrong
RIDGE = 5.0  # nats per squared unit of weight, against a cross-entropy summed over frames


def temper(scores: np.ndarray, network: np.ndarray | float, *, beta: np.ndarray | float) -> np.ndarray:
    """The chain's (..., n_states) likelihoods, in proportion to exp(beta * (clipped linear scores + network))."""
    evidence = np.maximum(scores - scores.max(axis=-1, keepdims=True), -SCORE_CLIP) + network
    return np.exp(beta * (evidence - evidence.max(axis=-1, keepdims=True)))


def stack_evidence(chained: np.ndarray, network: np.ndarray, scores: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """(..., n_states, 3) log likelihoods: of the chain, from its probabilities, of the network and the scores."""
    return np.stack(np.broadcast_arrays(np.log(chained / np.exp(prior) + RATIO_FLOOR), network, scores), axis=-1)


def fit_weights(evidence: np.ndarray, labels: np.ndarray, prior: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Weights >= 0 for (n_frames, n_states, n_sources) log likelihoods. They minimise

    cross-entropy of softmax(evidence @ weights + prior) + RIDGE ||weights - guess||^2.
    """
    chosen = evidence[np.arange(len(labels)), labels].sum(axis=0)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = evidence @ weights + prior
        loss = special.logsumexp(logits, axis=1).sum() - chosen @ weights + RIDGE * np.sum((weights - guess) ** 2)
        expected = np.tensordot(special.softmax(logits, axis=1), evidence)
        return loss, expected - chosen + 2 * RIDGE * (weights - guess)

    return optimize.minimize(objective, guess, jac=True, bounds=[(0, None)] * len(guess)).x
