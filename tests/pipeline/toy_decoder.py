"""All that a new decoder needs, beside its entry in the registry."""

import numpy as np
import torch
from scipy.special import softmax

from bids_decode.decoders.base import Model


class NearestMean(Model):
    def __init__(self, config, means):
        self.config, self.means = config, means

    @classmethod
    def fit(cls, runs, plan, *, start=None):
        values, labels = np.vstack([run.values[:] for run in runs]), np.concatenate([run.labels for run in runs])
        means = np.array([values[labels == state].mean(axis=0) for state in range(plan.n_states)])
        return cls({"summary": "Each frame was given the state with the nearest mean."}, means)

    @classmethod
    def restore(cls, config, tensors, *, device):
        return cls(config, tensors["means"].numpy())

    def tensors(self):
        return {"means": torch.from_numpy(self.means)}

    def predict(self, runs):
        return [softmax(-np.square(run.values[:][:, None] - self.means).sum(axis=2), axis=1) for run in runs]
