"""Whether a run holds any of a decoder's states.

Every training run had the task, and cleaning gives noise the size of a response, so a decoder finds its states in
any run. This model stands beside a decoder of frames and weighs the other possibility.

1. A discriminant scores each state in each frame. Scores that are larger than those of training are scaled down to
   them, so that loud noise does not pass for a strong response.
2. The evidence of a task is a log likelihood ratio: of states that last as the training blocks did, by the chains of
   durations, against states that are drawn anew for every frame.
3. Held-out training runs show what evidence a task gives. Less their mean response, they show what real noise gives.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import ndimage, special, stats

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.sequence import whitening
from bids_decode.decoders.sequence.discriminant import DRIFT_DEGREE, fit_discriminant
from bids_decode.decoders.sequence.features import flatten, indicate
from bids_decode.decoders.sequence.model import Advance, SequenceModel, Stream
from bids_decode.decoders.temporal import blending, durations, inference
from bids_decode.samples import NO_TASK_THRESHOLD, Samples, group_alike

PRIOR = 0.02  # of no task. Were the evidence normal, under 0.3% of task runs would then be taken for noise
WIDEST_GAP = 8.0  # SDs of noise. A task need stand out no further, as a new kind of run has a weaker response
MOST_CERTAIN = 0.999  # so that the states keep their ratios to one another
INDEPENDENT_SECONDS = 3.0  # frames that are closer share their noise, and count for less
RESPONSE_SHIFTS = np.arange(-6.0, 13.0, 2.0)  # seconds from the lagged labels, over which a response is removed
FEWEST_RUNS, MOST_RUNS = 3, 64  # from which the two distributions are estimated
TAIL = 0.99  # the quantile at which an SD from few runs is widened, as Student's t is wider than the normal
TINY = 1e-12
SUMMARY = "The probability that a run held no task was learned from the training runs and their residuals"
SUMMARY_OF_REST = "; where it exceeded one half, rest was predicted."


def can_learn(runs: Sequence[Samples], plan: Plan) -> bool:
    """Whether there are enough runs with a task, and units to hold out from one another."""
    runs = _keep_tasks(runs, plan)
    return len(runs) >= FEWEST_RUNS and len({run.unit for run in runs}) > 1


class NoTaskModel(SequenceModel):
    """Its one output is the probability of no task: in the whole run, or when causal in the run so far.

    config["noise"], config["task"] : the mean and SD of the evidence per second, in runs that last config["seconds"]
    config["recall"] : the share of the training runs' noise that it finds to hold no task
    config["rest"] : the state that such a run is given; None if the predictions are to stay as they are
    """

    @classmethod
    def fit(cls, runs: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        assert plan.n_states is not None
        runs = [flatten(run) for run in _keep_tasks(runs, plan)]
        model = cls._unfitted(runs, plan)
        model.config["rest"] = None if plan.recipe == "paper" else plan.rest
        runs = [model._narrow(run) for run in runs]
        model.arrays |= whitening.fit_components(runs)
        whitened = [replace(run, values=model._whiten(run)) for run in runs]
        linear = fit_discriminant(whitened, plan.n_states, seed=plan.seed, drift_degree=DRIFT_DEGREE)
        model.arrays |= {"weights": linear.weights, "bias": linear.bias, "prior": linear.prior}
        model.arrays["blocks"] = durations.count_blocks(runs)
        chosen = np.sort(np.random.default_rng(plan.seed).permutation(len(runs))[:MOST_RUNS])
        some = [runs[index] for index in chosen]
        scores = [
            np.stack([model._whiten(noise), whitened[index].values[:]]) @ linear.held_out_weights[index]
            for index, noise in zip(chosen, _remove_response(some), strict=True)
        ]
        model._calibrate(some, scores)
        model.config["summary"] = SUMMARY + ("." if model.config["rest"] is None else SUMMARY_OF_REST)
        return model

    def predict(self, runs: Sequence[Samples]) -> list[np.ndarray]:
        results = []
        for run in map(flatten, runs):
            evidence = self._sum_evidence(self._whiten(self._narrow(run)) @ self.arrays["weights"], run.usable, run.tr)
            so_far = self._weigh(evidence, run.usable.cumsum() * run.tr)[:, None]
            results.append(so_far if self.config["causal"] else np.full_like(so_far, so_far[-1, 0]))
        return results

    def favour_rest(self, probabilities: np.ndarray, no_task: np.ndarray) -> np.ndarray:
        """(1 - q) p + q rest, for a decoder's (..., n_states) probabilities p and this model's (..., 1) output q.

        Where a task is the likelier, p stays as it is: the decoder has learned from weak runs too.
        """
        if self.config["rest"] is None:
            return probabilities
        weight = no_task * (no_task > NO_TASK_THRESHOLD)
        is_rest = np.arange(probabilities.shape[-1]) == self.config["rest"]
        return ((1 - weight) * probabilities + weight * is_rest).astype(probabilities.dtype)

    def follow(self, decoder: Stream, tr: float) -> Stream:
        """A decoder's stream, with `favour_rest` applied. Each of the two reads its own choice of features."""
        own, features = self.stream(tr), np.union1d(decoder.features, self.arrays["features"])
        theirs, ours = (np.searchsorted(features, stream.features) for stream in (decoder, own))

        def advance(values: np.ndarray, usable: bool) -> np.ndarray:
            return self.favour_rest(decoder.advance(values[theirs], usable), own.advance(values[ours], usable))

        return Stream(decoder.n_features, features, advance)

    def _start_run(self, tr: float | None) -> Advance:
        arrays, spacing = self.arrays, tr or self.config["trs"][0]
        whitener = whitening.RunningWhitener(arrays["basis"].shape[1], spacing)
        track = inference.track(self._chains(spacing))
        n_usable, summed_power, unordered = 0, 0.0, 0.0

        def advance(values: np.ndarray, usable: bool) -> np.ndarray:
            nonlocal n_usable, summed_power, unordered
            components = values @ arrays["basis"]
            whitened = values + (whitener.push(components[None])[0] - components) @ arrays["loadings"]
            scores = whitened @ arrays["weights"]
            n_usable += usable
            summed_power += float(scores.var())
            likelihoods = self._temper(scores, np.array(summed_power / max(n_usable, 1)), np.array(usable), spacing)
            unordered += np.log(likelihoods @ np.exp(arrays["prior"]))
            return self._weigh(track(likelihoods)[2] - unordered, np.array([n_usable * spacing]))

        return advance

    def _calibrate(self, runs: Sequence[Samples], scores: Sequence[np.ndarray]) -> None:
        """Learn from each run's (2, n_frames, n_states) held-out scores: of its noise, and of the run as it is."""
        power = np.concatenate([own[1, run.usable].var(axis=1) for run, own in zip(runs, scores, strict=True)])
        self.arrays["power"], evidence = power.mean(keepdims=True), np.empty((2, len(runs)))
        for batch in group_alike(runs):
            stacked = np.stack([scores[index] for index in batch], axis=1)
            usable = np.stack([runs[index].usable for index in batch])
            evidence[:, batch] = self._sum_evidence(stacked, usable, runs[batch[0]].tr)[..., -1]
        seconds, n_runs = np.array([run.usable.sum() * run.tr for run in runs]), len(runs)
        widening = stats.t.ppf(TAIL, n_runs - 1) / stats.norm.ppf(TAIL) * math.sqrt(1 + 1 / n_runs)
        for name, rates in zip(("noise", "task"), evidence / seconds, strict=True):
            self.config[name] = [float(rates.mean()), float(widening * rates.std(ddof=1)) + TINY]
        self.config["seconds"] = float(np.median(seconds))
        self.config["recall"] = float(np.mean(self._weigh(evidence[0], seconds) > NO_TASK_THRESHOLD))

    def _whiten(self, run: Samples) -> np.ndarray:
        return whitening.whiten_features(run, self.arrays, causal=self.config["causal"])[0]

    def _chains(self, tr: float) -> list[durations.Chain]:
        return durations.build_chains(self.arrays["blocks"], self.config["n_states"], tr)

    def _sum_evidence(self, scores: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        """(..., n_frames) log likelihood ratio of the frames so far, from (..., n_frames, n_states) scores."""
        power = scores.var(axis=-1).cumsum(axis=-1, dtype=float) / usable.cumsum(axis=-1).clip(1)
        likelihoods = self._temper(scores, power if self.config["causal"] else power[..., -1:], usable, tr)
        unordered = np.log(likelihoods @ np.exp(self.arrays["prior"])).cumsum(axis=-1)
        return inference.sum_evidence(self._chains(tr), likelihoods) - unordered

    def _temper(self, scores: np.ndarray, power: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        """(..., n_states) likelihoods, given the mean variance of the scores over states. Masked frames give 1."""
        gain = np.sqrt(self.arrays["power"][0] / (power + TINY)).clip(max=1)
        scores = (gain[..., None] * scores + self.arrays["bias"]) * usable[..., None]
        return blending.temper(scores, 0.0, beta=tr / INDEPENDENT_SECONDS)

    def _weigh(self, evidence: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The probability of no task, given the evidence of so many usable seconds.

        With x the evidence per second, noise is N(mean, sd^2) and a task is N(mean + gap, sd^2), so that
            log odds = logit(PRIOR) - gap (x - mean - gap / 2) / sd^2
        A shorter run than those of training has a wider sd.
        """
        (mean, noise_sd), (task_mean, task_sd) = self.config["noise"], self.config["task"]
        seconds, full_gap = seconds.clip(TINY), max(task_mean - mean, TINY)
        widening = np.sqrt(np.maximum(self.config["seconds"] / seconds, 1))
        gap = np.minimum(full_gap, WIDEST_GAP * noise_sd * widening)
        sd = widening * np.maximum(noise_sd, task_sd * gap / full_gap)  # a weaker response also varies less
        log_odds = special.logit(PRIOR) - gap * (evidence / seconds - mean - gap / 2) / sd**2
        return np.minimum(special.expit(log_odds), MOST_CERTAIN)


def _keep_tasks(runs: Sequence[Samples], plan: Plan) -> list[Samples]:
    return [run for run in runs if (run.labels[run.scored] != plan.rest).any()]


def _remove_response(runs: Sequence[Samples]) -> list[Samples]:
    """The runs less a finite impulse response to the states, fitted to all together, and at their former size."""
    n_states, designs = 1 + max(run.labels.max() for run in runs), []
    for run in runs:
        states = indicate(run.labels, n_states)
        shifted = [ndimage.shift(states, (shift / run.tr, 0), order=0, mode="nearest") for shift in RESPONSE_SHIFTS]
        designs.append(np.hstack(shifted) * run.usable[:, None])
    gram = np.sum([design.T @ design for design in designs], axis=0, dtype=float)
    products = sum(design.T @ run.values[:] for design, run in zip(designs, runs, strict=True))
    response, noise = np.linalg.lstsq(gram, products, rcond=None)[0], []
    for design, run in zip(designs, runs, strict=True):
        residuals = run.values[:] - design @ response
        residuals *= np.linalg.norm(run.values[:], axis=0) / (np.linalg.norm(residuals, axis=0) + TINY)
        noise.append(replace(run, values=residuals.astype(np.float32)))
    return noise
