"""Whether a run holds any of a decoder's states.

Every training run had the task, and cleaning gives noise the size of a response, so a decoder finds its states in
any run. This model stands beside a decoder of frames and weighs the other possibility.

1. A discriminant scores each state against a frame of zeros. The scores are scaled to the size that they had in
   training, so that only their pattern counts, and not how loud the noise is.
2. The chains of durations turn them into evidence: the log likelihood ratio, per second, of states that last as the
   training blocks did against no state at all.
3. Held-out training runs show what evidence a task gives. Less their mean response, they show what real noise gives.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import ndimage, special, stats

from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent import blending, durations
from bids_decode.decoders.recurrent.network import group_alike
from bids_decode.decoders.sequence import whitening
from bids_decode.decoders.sequence.discriminant import DRIFT_DEGREE, fit_discriminant
from bids_decode.decoders.sequence.features import indicate
from bids_decode.decoders.sequence.model import Advance, SequenceModel, Stream
from bids_decode.samples import NO_TASK_THRESHOLD, Samples

PRIOR = 0.02  # of no task. Were the evidence normal, under 0.3% of task runs would then be taken for noise
WIDEST_GAP = 10.0  # SDs of noise. A task need stand out no further, as a new kind of run has a weaker response
MOST_CERTAIN = 0.999  # so that the states keep their ratios to one another
INDEPENDENT_SECONDS = 3.0  # frames that are closer share their noise, and count for less
RESPONSE_SHIFTS = np.arange(-6.0, 13.0, 2.0)  # seconds from the lagged labels, over which a response is removed
FEWEST_RUNS, MOST_RUNS = 3, 64  # from which the two distributions are estimated
TAIL = 0.99  # the quantile at which an SD from few runs is widened, as Student's t is wider than the normal
TINY = 1e-12


def can_learn(runs: Sequence[Samples], plan: Plan) -> bool:
    """Whether there are enough runs with a task, and units to hold out from one another."""
    runs = _keep_tasks(runs, plan)
    return len(runs) >= FEWEST_RUNS and len({run.unit for run in runs}) > 1


class NoTaskModel(SequenceModel):
    """Its one output is the probability of no task: in the whole run, or when causal in the run so far.

    config["noise"], config["task"] : the mean and SD of the evidence of runs that last config["seconds"]
    config["recall"] : the share of the training runs' noise that it finds to hold no task
    config["rest"] : the state that such a run is given; None if the predictions are to stay as they are
    """

    @classmethod
    def fit(cls, runs: Sequence[Samples], plan: Plan, *, start: Self | None = None) -> Self:
        assert plan.n_states is not None
        runs = _keep_tasks(runs, plan)
        model = cls._unfitted(runs, plan)
        model.config["rest"] = None if plan.recipe == "paper" else plan.rest
        runs = [model._narrow(run) for run in runs]
        model.arrays |= whitening.fit_components(runs)
        runs = [
            replace(run, values=whitening.whiten_features(run, model.arrays, causal=plan.causal)[0]) for run in runs
        ]
        linear = fit_discriminant(runs, plan.n_states, seed=plan.seed, drift_degree=DRIFT_DEGREE)
        scored = [
            replace(run, values=scores - bias)
            for run, scores, bias in zip(runs, linear.held_out, linear.held_out_biases, strict=True)
        ]
        power = np.concatenate([run.values[run.usable].var(axis=1) for run in scored]).mean(keepdims=True)
        model.arrays |= {"weights": linear.weights, "bias": linear.bias, "power": power}
        model.arrays["blocks"] = durations.count_blocks(runs)
        model._calibrate(scored[:: math.ceil(len(scored) / MOST_RUNS)])
        return model

    def predict(self, runs: Sequence[Samples]) -> list[np.ndarray]:
        results = []
        for run in runs:
            features = whitening.whiten_features(self._narrow(run), self.arrays, causal=self.config["causal"])[0]
            evidence = self._sum_evidence(features @ self.arrays["weights"], run.usable, run.tr)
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
        track = durations.track_evidence(self._chains(spacing))
        n_usable, summed_power, summed_peaks = 0, 0.0, 0.0

        def advance(values: np.ndarray, usable: bool) -> np.ndarray:
            nonlocal n_usable, summed_power, summed_peaks
            components = values @ arrays["basis"]
            scores = (values + (whitener.push(components[None])[0] - components) @ arrays["loadings"]) @ arrays[
                "weights"
            ]
            n_usable += usable
            summed_power += float(scores.var())
            likelihoods, peak = self._temper(
                scores, np.array(summed_power / max(n_usable, 1)), np.array(usable), spacing
            )
            summed_peaks += float(peak)
            return self._weigh(track(likelihoods) + summed_peaks, np.array([n_usable * spacing]))

        return advance

    def _calibrate(self, runs: Sequence[Samples]) -> None:
        """Learn the evidence of tasks and of noise, from runs whose values are held-out scores."""
        residuals, evidence = _remove_response(runs), np.empty((2, len(runs)))
        for batch in group_alike(runs):
            scores = np.array([[residuals[index] for index in batch], [runs[index].values[:] for index in batch]])
            usable = np.stack([runs[index].usable for index in batch])
            evidence[:, batch] = self._sum_evidence(scores, usable, runs[batch[0]].tr)[..., -1]
        seconds, n_runs = np.array([run.usable.sum() * run.tr for run in runs]), len(runs)
        widening = stats.t.ppf(TAIL, n_runs - 1) / stats.norm.ppf(TAIL) * math.sqrt(1 + 1 / n_runs)
        for name, rates in zip(("noise", "task"), evidence / seconds, strict=True):
            self.config[name] = [float(rates.mean()), float(widening * rates.std(ddof=1)) + TINY]
        self.config["seconds"] = float(np.median(seconds))
        self.config["recall"] = float(np.mean(self._weigh(evidence[0], seconds) > NO_TASK_THRESHOLD))

    def _chains(self, tr: float) -> list[durations.Chain]:
        return durations.build_chains(self.arrays["blocks"], self.config["n_states"], tr)

    def _sum_evidence(self, scores: np.ndarray, usable: np.ndarray, tr: float) -> np.ndarray:
        """(..., n_frames) log likelihood ratio of the frames so far, from (..., n_frames, n_states) scores."""
        power = scores.var(axis=-1).cumsum(axis=-1, dtype=float) / usable.cumsum(axis=-1).clip(1)
        likelihoods, peaks = self._temper(scores, power if self.config["causal"] else power[..., -1:], usable, tr)
        return durations.sum_evidence(self._chains(tr), likelihoods) + peaks.cumsum(axis=-1)

    def _temper(self, scores: np.ndarray, power: np.ndarray, usable: np.ndarray, tr: float) -> tuple[np.ndarray, ...]:
        """(..., n_states) likelihood ratios over each frame's largest, and the log of that. Masked frames give 1."""
        gain, beta = np.sqrt(self.arrays["power"][0] / (power + TINY)), tr / INDEPENDENT_SECONDS
        ratios = (gain[..., None] * scores + self.arrays["bias"]) * usable[..., None]
        return blending.temper(ratios, 0.0, beta=beta), beta * ratios.max(axis=-1)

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


def _remove_response(runs: Sequence[Samples]) -> list[np.ndarray]:
    """Each run's scores, less a finite impulse response to the states that is fitted to all runs together."""
    designs = []
    for run in runs:
        states = indicate(run.labels, run.values.shape[1])
        shifted = [ndimage.shift(states, (shift / run.tr, 0), order=0, mode="nearest") for shift in RESPONSE_SHIFTS]
        designs.append(np.hstack(shifted) * run.usable[:, None])
    design = np.concatenate(designs, dtype=float)
    scores = np.concatenate([run.values[:] for run in runs])
    response = np.linalg.lstsq(design.T @ design, design.T @ scores, rcond=None)[0]
    return [run.values[:] - own @ response for run, own in zip(runs, designs, strict=True)]
