"""Training clips. Each function takes runs whose values are the network's inputs, and returns a sampler."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from bids_decode.decoders.recurrent.fitting import DrawClips
from bids_decode.decoders.reordering import bridge_gaps, shuffle_blocks
from bids_decode.samples import UNSCORED, Samples

BATCH_SIZE = 32
LONG_CLIP_FRAMES = 50  # half as many spliced clips do as well if they are longer than this
N_SPLICED_FRAMES, MOST_PASSES = 75_000, 20  # blocks are shuffled anew until so many frames are in line
N_NOISE_FRAMES = 32_768  # in a bank of noise, since drawing it afresh would take a fifth of each step


def cut_clips(runs: Sequence[Samples], *, n_frames: int, stride: int, traits: bool = False) -> DrawClips:
    """Unbroken clips that start every `stride` frames. A shorter run is one clip, padded with unscored frames."""
    values, targets = _join(runs, traits=traits)
    lengths = np.array([len(run.usable) for run in runs])
    clips = np.array(
        [
            (start, stop)
            for stop, n in zip(lengths.cumsum(), lengths, strict=True)
            for start in range(stop - n, stop - min(n, n_frames) + 1, stride)
        ]
    )
    offsets = np.arange(min(n_frames, lengths.max()))

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        starts, stops = clips[rng.integers(len(clips), size=BATCH_SIZE)].T[..., None]
        frames = np.where(starts + offsets < stops, starts + offsets, -1)
        return values[frames], targets[frames]

    return draw


def splice_clips(runs: Sequence[Samples], *, n_frames: int, rng: np.random.Generator) -> DrawClips:
    """Clips of blocks from any runs in any order, which teach neither an order nor a time since the start."""
    values, labels = _join(runs, traits=False)
    spacing = labels.max() + 2  # so that no block reaches from one run into the next
    blocks = np.concatenate([bridge_gaps(run) + spacing * index for index, run in enumerate(runs)])
    n_passes = min(math.ceil(N_SPLICED_FRAMES / len(blocks)), MOST_PASSES)
    n_clips = BATCH_SIZE // 2 if n_frames > LONG_CLIP_FRAMES else BATCH_SIZE
    order = np.concatenate([shuffle_blocks(blocks, rng) for _ in range(n_passes)])

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        frames = order.take(rng.integers(len(order), size=(n_clips, 1)) + np.arange(n_frames), mode="wrap")
        return values[frames], labels[frames]

    return draw


def swap_states(draw_clips: DrawClips, states: np.ndarray, n_states: int) -> DrawClips:
    """Exchange the names of `states` at random in each clip, in its labels and its first n_states inputs."""

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        inputs, labels = draw_clips(rng)
        names = np.tile(np.arange(n_states), (len(inputs), 1))
        names[:, states] = rng.permuted(names[:, states], axis=1)
        inputs[..., :n_states] = np.take_along_axis(inputs, names.argsort(axis=1)[:, None], axis=2)
        return inputs, np.where(labels == UNSCORED, UNSCORED, np.take_along_axis(names, labels, axis=1))

    return draw


def add_noise(
    draw_clips: DrawClips, *, white: np.ndarray, slow: np.ndarray, n_slow_frames: int, rng: np.random.Generator
) -> DrawClips:
    """Add white noise, and slow noise with a new value every `n_slow_frames`; both have an SD for each input.

    Slow noise does not average out over a block, so it keeps the network from knowing training blocks by heart.
    """
    knots = rng.standard_normal((N_NOISE_FRAMES // n_slow_frames, len(slow)), np.float32)
    bank = ndimage.uniform_filter1d(knots.repeat(n_slow_frames, axis=0), n_slow_frames, axis=0, mode="wrap")
    bank = (bank * slow + rng.standard_normal(bank.shape, np.float32) * white).astype(np.float32)

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        inputs, targets = draw_clips(rng)
        rows = rng.integers(len(bank), size=(len(inputs), 1)) + np.arange(inputs.shape[1])
        inputs += bank.take(rows, axis=0, mode="wrap")
        return inputs, targets

    return draw


def _join(runs: Sequence[Samples], *, traits: bool) -> tuple[np.ndarray, np.ndarray]:
    """The values and targets of all frames, and then of one frame that serves as padding."""
    values = np.concatenate([*(run.values[:] for run in runs), np.zeros_like(runs[0].values[:1])])
    if traits:
        targets = [np.where(run.usable, np.array(run.target, float), np.nan) for run in runs]
        return values, np.concatenate([*targets, [np.nan]], dtype=np.float32)
    return values, np.concatenate([*(run.labels for run in runs), [UNSCORED]], dtype=np.int64)
