"""The default recipe for states: linear scores, an LSTM that corrects them, and a chain of durations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent import clips
from bids_decode.decoders.recurrent.fitting import DrawClips, TrainingSetup
from bids_decode.decoders.recurrent.recipe import FEWEST_STEPS, Recipe, Step, set_up_training
from bids_decode.decoders.sequence import whitening
from bids_decode.decoders.sequence.discriminant import ABSENT, DRIFT_DEGREE, fit_discriminant
from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.sequence.model import Advance
from bids_decode.decoders.temporal import blending, durations
from bids_decode.samples import UNSCORED, Samples, group_alike

BETA = "pace"  # the name of the chain's inverse temperature in model files
COMPONENT_GAIN = 0.5  # the scores have a spread of 1
SCORE_NOISE = 0.1  # SD of the white noise that training adds to the scores
COMPONENT_NOISE, SLOW_SECONDS = 0.25, 14.0  # and to the components, with as much again that changes this slowly
SPLICED_SECONDS, UNBROKEN_SECONDS = 72.0, 40.0  # a clip spans a few blocks, or a few haemodynamic responses
SHORTEST_BLOCK_SECONDS = 10.0  # anything briefer is an event, whose response overlaps the next
FILTER_SECONDS = 16.0  # of the network's filter over the scores: about one haemodynamic response
SETTLING_SECONDS = 10.0  # that the causal cleaner needs at the start of a run
MAX_TEMPERING_RUNS = 32  # enough to choose among five temperatures
N_COUNTED_BATCHES = 50  # from which the share of each state in the clips is estimated
FEWEST_EVENT_STEPS = 300  # undoing overlapping responses takes longer to learn
# Where everyone shares one order of blocks, validation would reward the network for what it learns of each
# block's position. So its weight beside the chain is fixed: inside the chain, or after it when causal.
NETWORK_IN_CHAIN = 0.04
NETWORK_AFTER_CHAIN = 0.3


class StateRecipe(Recipe):
    """The network reads each state's linear score, and then the run's whitened components."""

    def prepare(self, training: Sequence[Samples], validation: Sequence[Samples], plan: Plan) -> TrainingSetup:
        assert plan.n_states is not None
        runs = [*training, *validation]
        if "basis" not in self.arrays:
            self.arrays |= whitening.fit_components(runs)
        pairs = [whitening.whiten_features(run, self.arrays, causal=self.causal) for run in runs]
        features, components = zip(*pairs, strict=True)
        whitened = [replace(run, values=values) for run, values in zip(runs, features, strict=True)]
        linear = fit_discriminant(whitened, plan.n_states, seed=plan.seed, drift_degree=DRIFT_DEGREE)
        self.arrays |= {
            "weights": linear.weights,
            "bias": linear.bias,
            "prior": linear.prior,
            "blocks": durations.count_blocks(runs),
            "score_scale": np.array([np.concatenate(linear.held_out).std(axis=1).mean() + 1e-6], np.float32),
        }
        # The final fit scores its own training runs too well, and the network would learn to trust that.
        encoded = [
            replace(run, values=self._join(scores, own, run.usable))
            for run, scores, own in zip(runs, linear.held_out, components, strict=True)
        ]
        self._has_blocks = _has_blocks(self.arrays["blocks"], plan.rest)
        self.arrays[BETA] = np.array([self._choose_beta(encoded[:: math.ceil(len(runs) / MAX_TEMPERING_RUNS)])])
        training, validation = encoded[: len(training)], encoded[len(training) :]
        tr = float(np.median([run.tr for run in runs]))
        n_taps = 2 * round(FILTER_SECONDS / tr / 2) + 1
        draw, fewest = self._sample(training, tr, plan), FEWEST_STEPS if self._has_blocks else FEWEST_EVENT_STEPS
        return set_up_training(training, validation, draw, plan, n_taps=n_taps, fewest_steps=fewest)

    def finish(self, validation: Sequence[Samples], outputs: Sequence[np.ndarray], training: str) -> str:
        # Rows mix the chain, the network and the linear scores; validation weighs the rows.
        if self._has_blocks:
            mixes, weights = np.array([[1, NETWORK_AFTER_CHAIN * self.causal, 0]]), np.array([0.7])
            taught = f"clips of {SPLICED_SECONDS:g} s, spliced from training blocks in random order"
        else:
            mixes, weights = np.eye(3), np.array([0.1, 0.7, 0.2])
            taught = f"clips of {UNBROKEN_SECONDS:g} s in which the states' names were exchanged at random"
        if validation:
            evidence, labels = self._gather_scored(validation, outputs)
            weights = blending.fit_weights(evidence @ mixes.T, labels, self.arrays["prior"], weights)
        self.arrays["blend"] = weights @ mixes
        parts = zip(("that model", "the network", "the linear scores"), self.arrays["blend"], strict=True)
        final = " and ".join(f"{name} by {weight:.2f}" for name, weight in parts if weight)
        inside = "" if self.causal else f", and the network's output at a weight of {NETWORK_IN_CHAIN:g},"
        return (
            f"{training} on {taught}. It read {self.arrays['basis'].shape[1]} principal components, whitened by "
            f"the covariance of {'the past frames of ' * self.causal}each run, and the scores of a shrinkage linear "
            "discriminant. A semi-Markov model of how long each state lasts, which holds no order of states, "
            f"pooled those scores{inside} over time. The final log probabilities weigh {final or 'none of them'}."
        )

    def encode(self, run: Samples) -> np.ndarray:
        features, components = whitening.whiten_features(run, self.arrays, causal=self.causal)
        return self._join(features @ self.arrays["weights"] + self.arrays["bias"], components, run.usable)

    def decode(self, inputs: np.ndarray, outputs: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        return self._blend(self._gather_evidence(inputs, outputs, usable, tr))

    def stream(self, step_network: Step, tr: float) -> Advance:
        arrays, track = self.arrays, durations.track_states(self._chains(tr))
        whitener = whitening.RunningWhitener(arrays["basis"].shape[1], tr)
        through = arrays["loadings"] @ arrays["weights"]

        def advance(values: np.ndarray, usable: bool) -> np.ndarray:
            components = values @ arrays["basis"]
            own = whitener.push(components[None])[0]
            scores = values @ arrays["weights"] + (own - components) @ through + arrays["bias"]
            inputs = self._join(scores, own, np.array(usable))
            scores, network = self._scores(inputs), step_network(inputs) - arrays["clip_prior"]
            chained = track(blending.temper(scores, 0.0, beta=arrays[BETA][0]))
            return self._blend(blending.stack_evidence(chained, network, scores, arrays["prior"]))

        return advance

    def _blend(self, evidence: np.ndarray) -> np.ndarray:
        return softmax(evidence @ self.arrays["blend"] + self.arrays["prior"], axis=-1)

    def _join(self, scores: np.ndarray, components: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """The network's (..., n_states + n_components) inputs. `_scores` takes the scores out again."""
        scores = (scores - scores.mean(axis=-1, keepdims=True)) * (usable[..., None] / self.arrays["score_scale"])
        return np.concatenate([scores, COMPONENT_GAIN * components], axis=-1)

    def _scores(self, inputs: np.ndarray) -> np.ndarray:
        return inputs[..., : len(self.arrays["prior"])] * self.arrays["score_scale"]

    def _chains(self, tr: float) -> list[durations.Chain]:
        return durations.build_chains(self.arrays["blocks"], len(self.arrays["prior"]), tr)

    def _gather_evidence(self, inputs: np.ndarray, outputs: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        """(n_runs, n_frames, n_states, 3) log likelihoods by the chain, the network and the linear scores."""
        scores, network = self._scores(inputs), outputs - self.arrays["clip_prior"]
        inside = 0.0 if self.causal else NETWORK_IN_CHAIN * network * usable[..., None]
        likelihoods = blending.temper(scores, inside, beta=self.arrays[BETA][0])
        chained = durations.infer_states(self._chains(tr), likelihoods, causal=self.causal)
        return blending.stack_evidence(chained, network, scores, self.arrays["prior"])

    def _gather_scored(self, runs: Sequence[Samples], outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The log likelihoods of the scored frames of all runs, and those frames' labels."""
        evidence, labels = [], []
        for batch in group_alike(runs):
            rows = ((runs[i].values[:], outputs[i], runs[i].usable, runs[i].labels) for i in batch)
            inputs, logits, usable, own = map(np.stack, zip(*rows, strict=True))
            evidence.append(self._gather_evidence(inputs, logits, usable, runs[batch[0]].tr)[own != UNSCORED])
            labels.append(own[own != UNSCORED])
        return np.concatenate(evidence), np.concatenate(labels)

    def _choose_beta(self, runs: Sequence[Samples]) -> float:
        """The inverse temperature at which the chain has the lowest Brier score on held-out linear scores."""
        errors = np.zeros(len(blending.BETAS))
        for batch in group_alike(runs):
            scores = np.stack([self._scores(runs[index].values[:]) for index in batch])
            truth = np.stack([indicate(runs[index].labels, scores.shape[-1]) for index in batch])
            likelihoods = np.stack([blending.temper(scores, 0.0, beta=beta) for beta in blending.BETAS])
            chained = durations.infer_states(self._chains(runs[batch[0]].tr), likelihoods, causal=self.causal)
            misses = (chained - truth) * truth.any(axis=-1, keepdims=True)
            errors += (misses**2).sum(axis=(1, 2, 3))
        return blending.BETAS[errors.argmin()]

    def _sample(self, runs: Sequence[Samples], tr: float, plan: Plan) -> DrawClips:
        """Clips that hold no order of states. Also notes how common each state is in them."""
        rng, prior = np.random.default_rng(plan.seed), self.arrays["prior"]
        runs = [(_skip_start(run) if self.causal else run).without_masked() for run in runs]
        if self._has_blocks:
            draw = clips.splice_clips(runs, n_frames=math.ceil(SPLICED_SECONDS / tr), rng=rng)
        else:  # the responses to brief events overlap, and splicing would tear them apart
            tasks = np.flatnonzero((prior > ABSENT) & (np.arange(len(prior)) != plan.rest))
            draw = clips.cut_clips(runs, n_frames=math.ceil(UNBROKEN_SECONDS / tr), stride=1)
            draw = clips.swap_states(draw, tasks, len(prior))
        counts = sum(indicate(draw(rng)[1].ravel(), len(prior)).sum(axis=0) for _ in range(N_COUNTED_BATCHES))
        self.arrays["clip_prior"] = np.where(prior > ABSENT, np.log((counts + 1) / (np.sum(counts) + 1)), 0)
        is_score = np.arange(runs[0].values.shape[1]) < len(prior)
        white, slow = np.where(is_score, SCORE_NOISE, COMPONENT_NOISE), np.where(is_score, 0, COMPONENT_NOISE)
        return clips.add_noise(draw, white=white, slow=slow, n_slow_frames=math.ceil(SLOW_SECONDS / tr), rng=rng)


def _has_blocks(blocks: np.ndarray, rest: int | None) -> bool:
    """Whether most of the time on task is spent in blocks, and not in brief events."""
    states, seconds, counts = blocks.T
    time = seconds * counts * (states != rest)
    return bool(time[seconds >= SHORTEST_BLOCK_SECONDS].sum() >= time.sum() / 2)


def _skip_start(run: Samples) -> Samples:
    """The run without the frames in which the causal cleaner settles: they would tell the time."""
    first = min(round(SETTLING_SECONDS / run.tr), len(run.usable) // 2)
    return run.take(np.arange(first, len(run.usable)))
