"""How much attention changed in fine-tuning."""

import copy
from collections.abc import Sequence

import numpy as np

from bids_decode.decoders.attention.model import AttentionModel
from bids_decode.decoders.attention.transfer import transfer_weights
from bids_decode.evaluation.explanation import measure_agreement
from bids_decode.samples import Samples


def compare_masks(source: AttentionModel, tuned: AttentionModel, runs: Sequence[Samples]) -> np.ndarray:
    """(n_stages,) Pearson r between the two models' masks on the same clips, over channels and space."""
    network = copy.deepcopy(tuned.network)
    transfer_weights(source.network, network)
    before, after = (
        model.explain(runs) for model in (AttentionModel(tuned.config, network, device=tuned.device), tuned)
    )
    # Each channel's overall level is removed, or those levels alone would make any two masks agree.
    return np.array(
        [
            measure_agreement([(m - m.mean(axis=(2, 3, 4), keepdims=True))[after.counts > 0] for m in masks])
            for masks in zip(before.attention, after.attention, strict=True)
        ]
    )
