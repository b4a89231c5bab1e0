"""What each recipe chooses: the clip, the network and the schedule."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bids_decode.decoders.attention.clips import Clip, list_blocks
from bids_decode.decoders.attention.examples import Examples
from bids_decode.decoders.attention.network import N_MOTION_FILTERS, Architecture
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.training import Schedule
from bids_decode.samples import Samples

PAPER_FRAMES = 15
PAPER_EPOCHS = 60
BATCH_SIZES = {"paper": 16, "default": 32}
VALIDATION_SHARE = 1 / 8

# The haemodynamic response has little to show between samples that are closer than this.
SAMPLE_SECONDS = 2.0
N_SAMPLES = 9
# The first stage costs the most; above this many voxels the stem halves the grid, as the paper's does.
MOST_UNSTRIDED_VOXELS = 1000
# With less training data than this the network learns its clips by heart, unless they get fresh noise.
SCARCE_SECONDS, NOISE_SD = 3600, 0.6
LABEL_SMOOTHING = 0.1
SECONDS_PER_STEP = 10  # of the training data, for each step of training on states
TRAIT_EPOCHS = 8  # few, as a trait is soon learned by heart
FEWEST_STEPS, MOST_STEPS = 60, 500
N_CHECKS, FEWEST_STEPS_TO_CHECK = 8, 25  # of the validation loss


def choose_clip(runs: Sequence[Samples], plan: Plan, *, start: dict[str, Any] | None) -> Clip:
    """`start` is the config of the model that is being fine-tuned."""
    options = plan.attention
    n_taps = max(options.temporal_kernel, start["architecture"]["temporal_kernel"] if start else 0)
    n_frames = options.clip_frames
    lengths = [b.stop - b.start for r in runs for b, state in list_blocks(r) if state != plan.rest]
    typical = int(np.median(lengths)) if lengths else PAPER_FRAMES
    if n_frames is None and (plan.recipe == "paper" or options.trial_margin is not None):
        n_frames = min(PAPER_FRAMES, typical + 2 * (options.trial_margin or 0))
        n_frames = max(n_frames, n_taps)
    if plan.recipe == "paper":
        return Clip(n_samples=n_frames or PAPER_FRAMES)
    tr = max(run.tr for run in runs)
    if n_frames is not None:
        return Clip(n_samples=n_frames, spacing=tr, causal=plan.causal)
    if start is not None:
        return replace(Clip(**start["clip"]), causal=plan.causal)
    spacing = tr * max(1, round(SAMPLE_SECONDS / tr))
    return Clip(n_samples=max(N_SAMPLES, n_taps), spacing=spacing, causal=plan.causal)


def choose_architecture(runs: Sequence[Samples], clip: Clip, plan: Plan, *, start: Architecture | None) -> Architecture:
    options, grid = plan.attention, tuple(map(int, runs[0].values.shape[1:]))
    sizes = Architecture(
        grid=grid,
        n_outputs=plan.n_states or 1,
        n_samples=clip.n_samples,
        stem=options.stem,
        temporal_kernel=options.temporal_kernel,
        attention=not options.no_attention,
    )
    if start is not None:
        sizes = replace(start, grid=sizes.grid, n_outputs=sizes.n_outputs, n_samples=sizes.n_samples)
    elif plan.recipe != "paper":
        stride = 1 if math.prod(grid) <= MOST_UNSTRIDED_VOXELS else 2
        sizes = replace(sizes, n_filters=4, stem_stride=stride, widths=(16, 32), n_blocks=1, n_readouts=64)
        if plan.n_states is not None:  # the linear path does part of the work
            sizes = replace(sizes, n_filters=N_MOTION_FILTERS, widths=(8, 16))
    if plan.recipe != "paper":
        scarce = _count_seconds(runs) < SCARCE_SECONDS
        sizes = replace(sizes, relative=False, noise=NOISE_SD if scarce else 0.0)
    return sizes


def choose_schedule(examples: Examples, batch_size: int, plan: Plan) -> Schedule:
    """`epoch` is the number of steps in one pass over the examples."""
    n_epochs, epoch = plan.attention.max_epochs, math.ceil(len(examples.instances) / batch_size)
    if plan.recipe == "paper":
        return Schedule(
            n_steps=(n_epochs or PAPER_EPOCHS) * epoch,
            learning_rate=1e-4,
            check_every=epoch,
            decay="plateau",
            decay_after=15,
            decay_factor=1 / 5,
        )
    if plan.n_states is None:
        wanted, learning_rate, fewest_to_check = TRAIT_EPOCHS * epoch, 3e-3, 1
    else:  # half of the examples are reordered copies
        wanted = round(_count_seconds(examples.runs) / 2 / SECONDS_PER_STEP)
        learning_rate, fewest_to_check = 1e-2, FEWEST_STEPS_TO_CHECK
    # Clips overlap, so half an epoch covers a large study.
    n_steps = n_epochs * epoch if n_epochs else max(FEWEST_STEPS, min(wanted, MOST_STEPS), epoch // 2)
    check_every = max(math.ceil(n_steps / N_CHECKS), fewest_to_check)
    return Schedule(n_steps=n_steps, learning_rate=learning_rate, check_every=check_every, weight_decay=0.1)


def _count_seconds(runs: Sequence[Samples]) -> float:
    return float(sum(run.scored.sum() * run.tr for run in runs))
