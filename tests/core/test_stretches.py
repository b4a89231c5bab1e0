"""The frames of one run, held out in time."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from bids_decode.decoders.plan import Plan
from bids_decode.evaluation.held_out import evaluate_in_time
from bids_decode.evaluation.metrics import balanced_accuracy, count_confusion
from bids_decode.evaluation.stretches import GAP_SECONDS, split_frames
from bids_decode.samples import Samples
from bids_decode.signals.cleaning import clean


@given(st.lists(st.integers(1, 60), min_size=5, max_size=20), st.sampled_from([0.72, 2.0]))
def test_no_training_frame_is_near_a_tested_one_or_in_its_block(lengths, tr):
    blocks = np.repeat(np.arange(len(lengths)), lengths)
    run = Samples(np.arange(len(blocks))[:, None], blocks % 3, np.ones(len(blocks), bool), tr, "")
    n_tested = np.zeros(len(blocks))
    for training, test in split_frames(run, run, rest=0):
        trained, tested = training.values[:, 0], np.flatnonzero(test.scored)
        assert (tr * np.abs(trained[:, None] - tested) > GAP_SECONDS).all()
        assert all(block % 3 == 0 for block in set(blocks[trained]) & set(blocks[tested]))
        n_tested[tested] += 1
    assert (n_tested == 1).all()


def test_invented_blocks_in_real_runs_are_not_decoded(real_data):
    rng, scores = np.random.default_rng(0), []
    for path in sorted(real_data.glob("hcp-wm/derivatives/*/sub-*/func/*LR*timeseries.tsv"))[:30]:
        values = pd.read_table(path).to_numpy(np.float32)
        usable, labels = np.ones(len(values), bool), np.repeat(rng.permutation(27) % 3, 15)[: len(values)]
        run = Samples(
            clean(values, tr=0.72, usable=usable, regressors=np.empty((len(values), 0))), labels, usable, 0.72, ""
        )
        outputs = evaluate_in_time(run, run, Plan(decoder="linear", n_states=3, rest=0), lag=0, seed=[0])["outputs"]
        scores.append(balanced_accuracy(count_confusion(labels, outputs.argmax(axis=1), 3)))
    assert 0.25 < np.mean(scores) < 0.35
