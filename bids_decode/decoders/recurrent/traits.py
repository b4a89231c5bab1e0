"""The default recipe for a trait: ridge regression on covariance, and an LSTM as far as it proves better."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent import clips
from bids_decode.decoders.recurrent.fitting import TrainingSetup
from bids_decode.decoders.recurrent.recipe import Recipe, RunNetwork, set_up_training
from bids_decode.decoders.sequence import connectivity
from bids_decode.decoders.sequence.whitening import fit_components
from bids_decode.samples import Samples

CLIP_SECONDS = 60.0
NOISE_SD = 0.5  # of the white noise that training adds to the components
FEWEST_PEOPLE = 4  # in validation; with fewer the network gets no share


class TraitRecipe(Recipe):
    """The ridge and the network both read the training runs' whitened components."""

    def prepare(self, training: Sequence[Samples], validation: Sequence[Samples], plan: Plan) -> TrainingSetup:
        if "basis" not in self.arrays:
            self.arrays |= fit_components([*training, *validation])
        training, validation = ([replace(r, values=self.encode(r)) for r in runs] for runs in (training, validation))
        self.arrays |= connectivity.fit_ridge([*training, *validation])
        ridge = connectivity.fit_ridge(training)
        self._held_out = [(r.target, connectivity.estimate_trait(ridge, r.values[:], r.usable)) for r in validation]
        training, validation = self.standardise_targets(training, validation)
        tr = float(np.median([run.tr for run in training]))
        draw = clips.cut_clips(training, n_frames=int(np.ceil(CLIP_SECONDS / tr)), stride=1, traits=True)
        sd = np.full(training[0].values.shape[1], NOISE_SD)
        draw = clips.add_noise(draw, white=sd, slow=0 * sd, n_slow_frames=1, rng=np.random.default_rng(plan.seed))
        return set_up_training(training, validation, draw, plan)

    def finish(self, validation: Sequence[Samples], run_network: RunNetwork, training: str) -> str:
        share = 0.0
        if validation:
            targets, ridge = np.array(self._held_out).T
            outputs = run_network(validation)
            network = [self.restore_targets(o[run.usable]).mean() for run, o in zip(validation, outputs, strict=True)]
            share = _choose_share(network - ridge, targets - ridge, len({(r.unit, r.target) for r in validation}))
        self.arrays["network_share"] = np.array([share])
        return (
            f"{training} on clips of {CLIP_SECONDS:g} s. The estimate is {share:.0%} its output, as far as "
            f"validation participants supported it, and {1 - share:.0%} a {connectivity.METHOD}."
        )

    def encode(self, run: Samples) -> np.ndarray:
        return run.values[:] @ self.arrays["basis"]

    def decode(self, inputs: np.ndarray, outputs: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        ridge = np.array([connectivity.estimate_trait(self.arrays, *run) for run in zip(inputs, usable, strict=True)])
        share = self.arrays["network_share"]
        return share * self.restore_targets(outputs) + (1 - share) * ridge[:, None, None]


def _choose_share(changes: np.ndarray, errors: np.ndarray, n_people: int) -> float:
    """The slope of the ridge's errors on the changes that the network proposes, less two standard errors."""
    size = changes @ changes
    if n_people < FEWEST_PEOPLE or size == 0:
        return 0.0
    slope = changes @ errors / size
    standard_error = np.linalg.norm(errors - slope * changes) / np.sqrt(size * (n_people - 1))
    return float(np.clip(slope - 2 * standard_error, 0, 1))
