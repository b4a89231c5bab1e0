"""Linear scores, pooled over time: the default decoder without its network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence import whitening
from bids_decode.decoders.sequence.discriminant import DRIFT_DEGREE, fit_discriminant
from bids_decode.decoders.temporal.durations import count_blocks, has_blocks
from bids_decode.decoders.temporal.stage import fit_stage, guess_stage
from bids_decode.samples import Samples

WEIGHED = ("in_chain", "blend", "open_blend")  # the arrays that change when a network is given its weight
PLAIN = "plain_"  # prefix of the copies that keep those arrays as they are without a network
CLEARLY_LESS = 0.95  # ratio of errors; the components were fitted to the held-out runs too, which hides some gain


@dataclass(frozen=True)
class Pooled:
    """arrays : those of the whitening, the discriminant and the temporal stage
    held_out : for each run, (n_frames, n_states) log likelihoods from a fit that never saw its unit
    components : for each run, its (n_frames, n_components) components after its own whitening
    """

    arrays: dict[str, np.ndarray]
    held_out: list[np.ndarray]
    components: Sequence[np.ndarray]


def fit_pooled(runs: Sequence[Samples], basis: np.ndarray, plan: Plan) -> Pooled:
    """Each run's own whitening is used unless held-out runs lose by it, as it also turns a strong response down."""
    assert plan.n_states is not None
    loadings = whitening.find_loadings(basis)
    pairs = [whitening.whiten_features(run, {"basis": basis, "loadings": loadings}, causal=plan.causal) for run in runs]
    features, components = zip(*pairs, strict=True)
    can_hold_out = len({run.unit for run in runs}) > 1
    # With nothing to show that anything else helps, brief events keep the scores of the linear baseline.
    drift_degree = DRIFT_DEGREE if can_hold_out or has_blocks(count_blocks(runs), plan.rest) else 0

    def fit(runs: Sequence[Samples], loadings: np.ndarray, n_states: int = plan.n_states) -> Pooled:
        linear = fit_discriminant(runs, n_states, seed=plan.seed, drift_degree=drift_degree)
        scored = [replace(r, values=own * r.usable[:, None]) for r, own in zip(runs, linear.held_out, strict=True)]
        if can_hold_out:
            stage = fit_stage(scored, linear.prior, causal=plan.causal)
        else:
            stage = guess_stage(scored, linear.prior, rest=plan.rest)
        arrays = {"loadings": loadings, "weights": linear.weights, "bias": linear.bias}
        return Pooled(arrays | stage, linear.held_out, components)

    plain = fit(runs, np.zeros_like(loadings))  # with no way back from the components, the features stay as they are
    if not can_hold_out:
        return plain
    whitened = fit([replace(run, values=values) for run, values in zip(runs, features, strict=True)], loadings)
    return plain if plain.arrays["error"][0] < CLEARLY_LESS * whitened.arrays["error"][0] else whitened
