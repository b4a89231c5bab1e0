"""The default recipe for states: linear scores, a network that adds what they miss, and the temporal stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy.special import log_softmax

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent import clips, fluctuations
from bids_decode.decoders.recurrent.fitting import DrawClips, TrainingSetup
from bids_decode.decoders.recurrent.recipe import FEWEST_STEPS, Recipe, RunNetwork, Step, set_up_training
from bids_decode.decoders.sequence import pooled, whitening
from bids_decode.decoders.sequence.discriminant import ABSENT
from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.sequence.model import Advance
from bids_decode.decoders.temporal import blending, durations, weighing
from bids_decode.decoders.temporal.stage import TemporalStage
from bids_decode.decoders.temporal.weighing import Role
from bids_decode.samples import Samples

COMPONENT_GAIN = 0.5  # the scores have a spread of 1
SCORE_NOISE = 0.1  # SD of the white noise that training adds to the scores
COMPONENT_NOISE = 0.25  # SD of the white noise, and of the slow noise, that training adds to the components
SLOW_SECONDS = 14.0  # between new values of the slow noise
SPLICED_SECONDS, UNBROKEN_SECONDS = 72.0, 40.0  # a clip spans a few blocks, or a few haemodynamic responses
MOST_SPLICED_FRAMES = 128  # of a clip, counted once for each direction in which the cells read it
FILTER_SECONDS = 16.0  # of the network's filter over the scores: about one haemodynamic response
SETTLING_SECONDS = 10.0  # that the causal cleaner needs at the start of a run
N_COUNTED_BATCHES = 50  # from which the share of each state in the clips is estimated
FEWEST_LEADING_STEPS = 300  # for events and fluctuations, where the network has more to learn than corrections
# With fewer orders of blocks, validation would reward the network for what it learns of each block's position.
FEWEST_ORDERS = 3
LEADING_SHARE = 0.5  # the network leads where fluctuations add more than this share of the linear scores' gain
FLUCTUATION_ERRORS = 3.0  # standard errors by which the first layer must add to the linear scores, or it is left out


class StateRecipe(Recipe):
    """The network reads each state's score, and then the run's whitened components.

    A state's score is the linear one. If the fluctuations help, their score is added to it and is also an input.
    """

    def prepare(self, training: Sequence[Samples], validation: Sequence[Samples], plan: Plan) -> TrainingSetup:
        runs = [*training, *validation]
        if "basis" not in self.arrays:
            self.arrays |= whitening.fit_components(runs)
        linear = pooled.fit_pooled(runs, self.arrays["basis"], plan)
        self.arrays |= linear.arrays
        self._has_blocks = durations.has_blocks(self.arrays["blocks"], plan.rest)
        self._role = Role.HELPING if len({_list_order(run, plan.rest) for run in runs}) >= FEWEST_ORDERS else Role.FIXED
        # The final fits score their own training runs too well, and the network would learn to trust that.
        own = [replace(run, values=values) for run, values in zip(runs, linear.components, strict=True)]
        extra = self._fit_fluctuations(own, linear.held_out, plan) if self._has_blocks and validation else None
        totals = np.concatenate(linear.held_out) + (np.concatenate(extra) if extra else 0)
        self.arrays["score_scale"] = np.array([totals.std(axis=1).mean() + 1e-6], np.float32)
        encoded = [
            replace(run, values=self._join(linear.held_out[n], extra[n] if extra else None, run.values[:], run.usable))
            for n, run in enumerate(own)
        ]
        training, validation = encoded[: len(training)], encoded[len(training) :]
        tr = float(np.median([run.tr for run in runs]))
        n_taps = 2 * round(FILTER_SECONDS / tr / 2) + 1
        draw = self._sample(training, tr, plan)
        fewest = FEWEST_STEPS if self._has_blocks and self._role is not Role.LEADING else FEWEST_LEADING_STEPS
        setup = set_up_training(training, validation, draw, plan, n_taps=n_taps, fewest_steps=fewest)
        return replace(setup, n_scores=self._n_scores)

    def finish(self, validation: Sequence[Samples], run_network: RunNetwork, training: str) -> str:
        self.arrays |= {pooled.PLAIN + name: self.arrays[name] for name in pooled.WEIGHED}
        return self._describe(training, self._weigh_network(validation, run_network))

    def encode(self, run: Samples) -> np.ndarray:
        features, components = whitening.whiten_features(run, self.arrays, causal=self.causal)
        extra = fluctuations.score_run(self.arrays, components, run.tr) if "filters" in self.arrays else None
        return self._join(features @ self.arrays["weights"] + self.arrays["bias"], extra, components, run.usable)

    def decode(self, inputs: np.ndarray, outputs: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        return self._stage.apply(self._scores(inputs), usable, tr, outputs - self.arrays["clip_prior"])

    def stream(self, step_network: Step, tr: float) -> Advance:
        arrays, step_stage = self.arrays, self._stage.stream(tr)
        whitener = whitening.RunningWhitener(arrays["basis"].shape[1], tr)
        step_extra = fluctuations.stream_scores(arrays, tr) if "filters" in arrays else lambda components: None
        through = arrays["loadings"] @ arrays["weights"]

        def advance(values: np.ndarray, usable: bool) -> np.ndarray:
            components = values @ arrays["basis"]
            own = whitener.push(components[None])[0]
            scores = values @ arrays["weights"] + (own - components) @ through + arrays["bias"]
            inputs = self._join(scores, step_extra(own), own, np.array(usable))
            return step_stage(self._scores(inputs), usable, step_network(inputs) - arrays["clip_prior"])

        return advance

    @property
    def _stage(self) -> TemporalStage:
        return TemporalStage.of(self.arrays, causal=self.causal)

    @property
    def _n_scores(self) -> int:
        return len(self.arrays["prior"]) * (2 if "filters" in self.arrays else 1)

    def _weigh_network(self, validation: Sequence[Samples], run_network: RunNetwork) -> str:
        """Give the network its weight in the temporal stage, and say how."""
        if not validation:
            return "The network got no weight, as no training run could be set aside to validate it."

        def read(runs: Sequence[Samples]) -> list[np.ndarray]:
            return [output - self.arrays["clip_prior"] for output in run_network(runs)]

        is_fixed = self._has_blocks and self._role is Role.FIXED
        if is_fixed and weighing.tells_time(validation, read, self.arrays["prior"]):
            return "The network got no weight, as it failed on validation runs whose blocks were reordered."
        runs = [replace(run, values=self._scores(run.values[:])) for run in validation]
        if self._has_blocks:
            self.arrays |= weighing.weigh_for_blocks(self._stage, runs, read(validation), role=self._role).arrays
        else:
            self.arrays |= weighing.weigh_for_events(self._stage, runs, read(validation)).arrays
        if is_fixed:
            return "The network's weight was small and fixed, as the training runs had few orders of blocks."
        return "The network's weight was chosen on validation data."

    def _fit_fluctuations(self, runs: list[Samples], linear: list[np.ndarray], plan: Plan) -> list[np.ndarray] | None:
        """Keep the first layer if its held-out scores add to the `linear` ones, and return them."""
        prior = self.arrays["prior"]
        arrays, held_out = fluctuations.fit_filters(runs, len(prior), seed=plan.seed)
        scored = np.concatenate([run.scored for run in runs])
        labels = np.concatenate([run.labels for run in runs])[scored]
        evidence = np.stack([np.concatenate(linear), np.concatenate(held_out)], axis=-1)[scored]
        weight = float(blending.fit_weights(evidence, labels, prior, np.array([1.0, 0.0]))[1])
        neither, means, both = (
            log_softmax(evidence @ weights + prior, axis=1)[np.arange(len(labels)), labels]
            for weights in ([0, 0], [1, 0], [1, weight])
        )
        if not weighing.is_clear(both - means, runs, n_errors=FLUCTUATION_ERRORS):
            return None
        if (both - means).sum() > LEADING_SHARE * (means - neither).sum():
            self._role = Role.LEADING
        self.arrays |= arrays | {name: weight * arrays[name] for name in ("filter_gains", "filter_bias")}
        return [weight * scores for scores in held_out]

    def _join(
        self, linear: np.ndarray, extra: np.ndarray | None, components: np.ndarray, usable: np.ndarray
    ) -> np.ndarray:
        """The network's inputs. `extra` scores the fluctuations. `_scores` takes the `linear` ones out again."""
        scale = usable[..., None] / self.arrays["score_scale"]
        scores = [linear] if extra is None else [linear + extra, extra]
        centred = [(own - own.mean(axis=-1, keepdims=True)) * scale for own in scores]
        return np.concatenate([*centred, COMPONENT_GAIN * components], axis=-1)

    def _scores(self, inputs: np.ndarray) -> np.ndarray:
        n_states = len(self.arrays["prior"])
        extra = inputs[..., n_states : 2 * n_states] if "filters" in self.arrays else 0
        return (inputs[..., :n_states] - extra) * self.arrays["score_scale"]

    def _sample(self, runs: Sequence[Samples], tr: float, plan: Plan) -> DrawClips:
        """Clips that hold no order of states. Also notes how common each state is in them."""
        rng, prior = np.random.default_rng(plan.seed), self.arrays["prior"]
        runs = [(_skip_start(run) if self.causal else run).without_masked() for run in runs]
        if self._has_blocks:
            n_frames = min(math.ceil(SPLICED_SECONDS / tr), MOST_SPLICED_FRAMES // (1 if self.causal else 2))
            draw = clips.splice_clips(runs, n_frames=n_frames, rng=rng)
        else:  # the responses to brief events overlap, and splicing would tear them apart
            tasks = np.flatnonzero((prior > ABSENT) & (np.arange(len(prior)) != plan.rest))
            draw = clips.cut_clips(runs, n_frames=math.ceil(UNBROKEN_SECONDS / tr), stride=1)
            draw = clips.swap_states(draw, tasks, len(prior))
        counts = sum(indicate(draw(rng)[1].ravel(), len(prior)).sum(axis=0) for _ in range(N_COUNTED_BATCHES))
        self.arrays["clip_prior"] = np.where(prior > ABSENT, np.log((counts + 1) / (np.sum(counts) + 1)), 0)
        is_score = np.arange(runs[0].values.shape[1]) < self._n_scores
        white, slow = np.where(is_score, SCORE_NOISE, COMPONENT_NOISE), np.where(is_score, 0, COMPONENT_NOISE)
        return clips.add_noise(draw, white=white, slow=slow, n_slow_frames=math.ceil(SLOW_SECONDS / tr), rng=rng)

    def _describe(self, training: str, weight: str) -> str:
        arrays = self.arrays
        own = f", after whitening by the covariance of {'the past frames of ' * self.causal}each run"
        linear = "A shrinkage linear discriminant scored each state in each frame"
        linear += own if arrays["loadings"].any() else ""
        if self._has_blocks:
            taught = f"clips of up to {SPLICED_SECONDS:g} s that were spliced from training blocks in random order"
        else:
            taught = f"clips of {UNBROKEN_SECONDS:g} s in which the states' names were exchanged at random"
        layer = ", and also the output of a quadratic layer that was fitted to each state's covariance"
        return (
            f"{linear}. {training} on {taught}. It read those scores and {arrays['basis'].shape[1]} principal "
            f"components{layer * ('filters' in arrays)}. The evidence was pooled over time by a hidden semi-Markov "
            f"model of the states' durations, which held no information on their order. {weight} Each state's prior "
            "probability was the mean of its share in training and an equal share."
        )


def _list_order(run: Samples, rest: int | None) -> tuple[int, ...]:
    return tuple(state for state, _ in groupby(label for label in run.labels[run.scored].tolist() if label != rest))


def _skip_start(run: Samples) -> Samples:
    """The run without the frames in which the causal cleaner settles: they would tell the time."""
    first = min(round(SETTLING_SECONDS / run.tr), len(run.usable) // 2)
    return run.take(np.arange(first, len(run.usable))) if run.scored[first:].any() else run
