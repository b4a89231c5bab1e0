"""The recipe of Li and Fan (2019), setting for setting."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent.clips import BATCH_SIZE, cut_clips
from bids_decode.decoders.recurrent.fitting import TrainingSetup
from bids_decode.decoders.recurrent.recipe import Recipe, RunNetwork, Step
from bids_decode.decoders.sequence.model import Advance
from bids_decode.decoders.training import Schedule
from bids_decode.samples import Samples

SHAPE = {"n_layers": 2, "hidden_size": 128, "bidirectional": False}
N_STEPS, N_RATES = 200_000, 4  # the learning rate falls tenfold after each quarter
CLIP_FRAMES, CLIP_STRIDE = 40, 20
N_CHECKS, FEWEST_STEPS_TO_CHECK = 200, 10  # of the validation loss


class PaperRecipe(Recipe):
    """Two forward layers of 128 cells read the signals as they are. For a trait, the head has one output."""

    def prepare(self, training: Sequence[Samples], validation: Sequence[Samples], plan: Plan) -> TrainingSetup:
        training = [run.without_masked() for run in training]
        if plan.n_states is None:
            training, validation = self.standardise_targets(training, validation)
        n_steps = plan.sequence.max_steps or N_STEPS
        check_every = max(n_steps // N_CHECKS, FEWEST_STEPS_TO_CHECK)
        self._decay_after = math.ceil(n_steps / N_RATES)
        # The paper gives no patience. This one always lets the next lower learning rate have its turn.
        patience = math.ceil(1.5 * self._decay_after / check_every)
        return TrainingSetup(
            shape=SHAPE | {"n_inputs": training[0].values.shape[1]},
            schedule=Schedule(
                n_steps=n_steps,
                learning_rate=1e-3,
                check_every=check_every,
                decay="steps",
                decay_after=self._decay_after,
                patience=patience,
            ),
            draw_clips=cut_clips(training, n_frames=CLIP_FRAMES, stride=CLIP_STRIDE, traits=plan.n_states is None),
            validation=validation,
        )

    def finish(self, validation: Sequence[Samples], run_network: RunNetwork, training: str) -> str:
        shortened = "" if N_RATES * self._decay_after == N_STEPS else f" (the paper: every {N_STEPS // N_RATES:,})"
        return (
            f"{training} by the recipe of Li and Fan (2019): clips of {CLIP_FRAMES} frames every {CLIP_STRIDE}, "
            f"batches of {BATCH_SIZE}, and Adam at 0.001, divided by 10 every {self._decay_after:,} steps{shortened}."
        )

    def encode(self, run: Samples) -> np.ndarray:
        return run.values[:]

    def decode(self, inputs: np.ndarray, outputs: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        return self.restore_targets(outputs) if "target_scale" in self.arrays else softmax(outputs, axis=-1)

    def stream(self, step_network: Step, tr: float) -> Advance:
        return lambda values, usable: softmax(step_network(values))
