from dataclasses import replace

import numpy as np
import pytest

from bids_decode.decoders.attention.clips import Clip, place_windows, read_clips
from bids_decode.decoders.attention.examples import Examples, list_block_instances, list_frame_instances
from bids_decode.samples import UNSCORED, Samples


def ramp(labels, tr=1.0):
    """A run whose one voxel holds 1 plus the time in seconds."""
    values = (1 + tr * np.arange(len(labels), dtype=np.float16)).reshape(-1, 1, 1, 1)
    return Samples(values, np.array(labels), np.array(labels) != UNSCORED, tr, "01")


def read(run, anchors, clip):
    return read_clips(run, np.array(anchors), clip).flatten(1).tolist()


def test_frames_are_taken_as_they_are_and_repeated_at_the_ends():
    clips = read(ramp([0] * 6), [0, 3, 5], Clip(n_samples=3))
    assert clips == [[1, 1, 2], [3, 4, 5], [5, 6, 6]]


def test_samples_are_zero_beyond_the_run():
    assert read(ramp([0] * 6), [0, 5], Clip(n_samples=3, spacing=1.0)) == [[0, 1, 2], [5, 6, 0]]
    assert read(ramp([0] * 6), [1], Clip(n_samples=3, spacing=1.0, causal=True)) == [[0, 1, 2]]


@pytest.mark.parametrize("tr", [0.5, 1.0, 2.0, 4.0])
def test_a_clip_covers_the_same_seconds_at_any_tr(tr):
    clips = read(ramp([0] * 80, tr), [round(20 / tr)], Clip(n_samples=5, spacing=2.0))
    np.testing.assert_allclose(clips, [[17, 19, 21, 23, 25]])


@pytest.mark.parametrize(
    ("block", "n_frames", "margin", "starts"),
    [
        (slice(10, 17), 5, 0, [10, 11, 12]),
        (slice(10, 15), 4, 0, [10, 11]),
        (slice(10, 15), 7, 1, [9]),
        (slice(10, 13), 7, 0, [8]),
    ],
)
def test_windows_stay_in_their_block_and_margins(block, n_frames, margin, starts):
    clips = read(ramp([0] * 30), place_windows(block, n_frames, margin=margin), Clip(n_samples=n_frames))
    assert [clip[0] - 1 for clip in clips] == starts


def test_an_epoch_gives_each_block_one_random_window():
    run, clip = ramp([1] * 4 + [UNSCORED] + [1] * 3 + [2] * 8 + [0] * 8), Clip(n_samples=5)
    examples = Examples([run], list_block_instances([run], clip, margin=0), clip)
    clips, targets = examples.draw(range(150), seed=0)
    assert (targets.view(50, 3).sort().values.numpy() == [0, 1, 2]).all()
    assert set(clips[targets == 1, 0].flatten().tolist()) == {1, 2, 3, 4}
    assert set(clips[targets == 2, 0].flatten().tolist()) == {9, 10, 11, 12}
    assert examples.draw(range(41, 50, 2), seed=0)[0].equal(clips[41:50:2])


def test_clips_that_reach_past_the_run_train_only_states_without_others():
    run = ramp([2, 0, 0, 1, 1, 1, 0, 0])
    run = replace(run, labels=np.where(np.arange(8) == 4, UNSCORED, run.labels))
    assert list_frame_instances([run], Clip(n_samples=5, spacing=1.0))["first"].tolist() == [0, 2, 3, 5]
