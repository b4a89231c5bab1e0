"""Time to fit, predict and stream, on simulated arrays of the size of a fold of HCP working memory."""

import time

import numpy as np
import torch

from benchmarks.harness import make_parser
from benchmarks.sequence_data import REST, clean, score, simulate
from bids_decode.decoders.base import model_class
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.recurrent.paper import N_STEPS
from bids_decode.settings.sequence import SequenceOptions
from bids_decode.signals.causal import RunningCleaner

TR = 0.72
N_TESTED = 16


def measure(work):
    """The result, the wall seconds and the CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def fit(decoder, runs, *, steps=None, **settings):
    plan = Plan(decoder=decoder, n_states=9, rest=REST, sequence=SequenceOptions(max_steps=steps), **settings)
    return measure(lambda: model_class(decoder).fit(runs, plan))


def time_offline(runs, device, *, quick):
    training, tested = runs[:-N_TESTED], runs[-N_TESTED:]
    for recipe in ("default", "paper"):  # so that loading libraries is not timed
        fit("lstm", training[:2], steps=2, recipe=recipe, device=device)
    model, wall, cpu = fit("lstm", training, device=device)
    clock = 2 if device == "cpu" else 1  # CPU seconds are not disturbed by other jobs, but miss the GPU's work
    batch = measure(lambda: model.predict(tested * 6))[clock] / (6 * N_TESTED)
    print(f"{device}: default fit {wall:.1f} s ({cpu:.1f} CPU s), accuracy {score(model, tested):.3f}")
    print(f"{device}: prediction {1000 * batch:.2f} ms a run, in a batch of {6 * N_TESTED}")
    n_steps = 20 if quick else 200
    paper = fit("lstm", training, steps=n_steps, recipe="paper", device=device)
    step = paper[clock] / paper[0].history[-1]["step"]
    print(
        f"{device}: paper recipe {1000 * step:.1f} ms a step, with validation; {N_STEPS:,} take {step * N_STEPS:,.0f} s"
    )


def time_streams(raw):
    training, values = clean(raw[:8], causal=True), raw[-1].values
    motion = np.random.default_rng(0).normal(size=(len(values), 24))
    for decoder, recipe in (("lstm", "default"), ("lstm", "paper"), ("linear", "default"), ("forest", "default")):
        model = fit(decoder, training, steps=10, recipe=recipe, causal=True)[0]
        for n_confounds in (0, 24):
            cleaner, stream = RunningCleaner(values.shape[1], TR, n_confounds=n_confounds), model.stream()
            times = []
            for frame, confounds in zip(values, motion[:, :n_confounds], strict=True):
                start = time.perf_counter()
                stream.step(cleaner.step(frame, confounds))
                times.append(1000 * (time.perf_counter() - start))
            print(f"cpu: streamed {decoder} ({recipe}), {n_confounds} confounds: median {np.median(times):.3f} ms")


def main():
    quick = make_parser(__doc__).parse_args().quick
    torch.set_num_threads(1)
    n_people = 8 if quick else 64
    raw = simulate(n_people + N_TESTED, tr=TR, seconds=405 * TR, n_features=100, n_tasks=8, block=27, gap=7, effect=0.2)
    print(f"Simulated: {n_people} training runs of 405 frames by 100 signals, 9 states; one thread")
    runs = clean(raw)
    print(f"cpu: linear fit {fit('linear', runs[:n_people])[2]:.2f} CPU s")
    time_offline(runs, "cpu", quick=quick)
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
        time_offline(runs, "cuda", quick=quick)
    time_streams(raw)


if __name__ == "__main__":
    main()
