"""What the recipes of the recurrent decoder have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent.fitting import DrawClips, TrainingSetup
from bids_decode.decoders.sequence.model import Advance
from bids_decode.decoders.training import Schedule
from bids_decode.samples import Samples

Step = Callable[[np.ndarray], np.ndarray]
RunNetwork = Callable[[Sequence[Samples]], list[np.ndarray]]  # from runs of its inputs to its outputs

SIZE = {"n_layers": 1, "hidden_size": 48}  # small, as the network only corrects a linear model
FRAMES_PER_STEP = 60  # of the training data, for each step of training
FEWEST_STEPS, MOST_STEPS = 100, 500
N_CHECKS = 5  # of the validation loss, in one fit


@dataclass
class Recipe(ABC):
    """Everything around the network: what it reads, what it trains on, and what becomes of its outputs.

    arrays : the learned values outside the network; those that fine-tuning keeps are there from the start
    """

    arrays: dict[str, np.ndarray]
    causal: bool

    @abstractmethod
    def prepare(self, training: Sequence[Samples], validation: Sequence[Samples], plan: Plan) -> TrainingSetup:
        """Learn what comes before the network."""

    @abstractmethod
    def finish(self, validation: Sequence[Samples], run_network: RunNetwork, training: str) -> str:
        """Learn what comes after it, from the setup's validation runs; complete the sentence `training`."""

    @abstractmethod
    def encode(self, run: Samples) -> np.ndarray:
        """(n_frames, n_inputs) for the network."""

    @abstractmethod
    def decode(self, inputs: np.ndarray, outputs: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        """Probabilities or estimates, from the network's (n_runs, n_frames, ...) inputs and outputs."""

    def stream(self, step_network: Step, tr: float) -> Advance:
        """`encode`, the network and `decode`, for one frame after another; only for states."""
        raise NotImplementedError

    def standardise_targets(self, training: Sequence[Samples], validation: Sequence[Samples]) -> list[list[Samples]]:
        """Both sets of runs, with the trait in standard deviations of the training runs."""
        targets = np.array([run.target for run in training], float)
        mean, sd = self.arrays["target_scale"] = np.array([targets.mean(), targets.std() or 1])
        return [[replace(r, target=(r.target - mean) / sd) for r in runs] for runs in (training, validation)]

    def restore_targets(self, outputs: np.ndarray) -> np.ndarray:
        mean, sd = self.arrays["target_scale"]
        return mean + sd * outputs


def set_up_training(
    training: Sequence[Samples],
    validation: Sequence[Samples],
    draw_clips: DrawClips,
    plan: Plan,
    *,
    n_taps: int = 0,
    fewest_steps: int = FEWEST_STEPS,
) -> TrainingSetup:
    """The default recipes' network and schedule: one small layer, and steps in proportion to the data."""
    n_frames = sum(int(run.usable.sum()) for run in training)
    n_steps = plan.sequence.max_steps or min(max(n_frames // FRAMES_PER_STEP, fewest_steps), MOST_STEPS)
    n_inputs, check_every = training[0].values.shape[1], math.ceil(n_steps / N_CHECKS)
    shape = SIZE | {"n_inputs": n_inputs, "bidirectional": not plan.causal, "n_taps": n_taps}
    schedule = Schedule(
        n_steps=n_steps, learning_rate=0.01, check_every=check_every, weight_decay=0.1, max_gradient_norm=1.0
    )
    return TrainingSetup(shape=shape, schedule=schedule, draw_clips=draw_clips, validation=validation)
