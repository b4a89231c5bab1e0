"""Folds of trials. `folds` holds, for each run, an (n_trials,) array with the fold that tests each trial."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bids_decode.decoders.trials.design import EARLIEST, Response, TrialRun
from bids_decode.samples import UNSCORED, LazyFrames

N_STRETCHES = 12  # short stretches leave most of the run to train on
TrialSplit = tuple[np.ndarray, np.ndarray]  # which trials train and which are tested, over the scored ones of all runs


def cut_stretches(run: TrialRun, n_folds: int = N_STRETCHES) -> np.ndarray:
    """(n_trials,) folds from 1: stretches of time with equally many trials, whatever their conditions."""
    ranks = np.searchsorted(np.sort(run.onsets), run.onsets)  # trials that begin together stay together
    return np.unique(ranks * n_folds // max(len(ranks), 1), return_inverse=True)[1] + 1


def find_training(run: TrialRun, tested: np.ndarray, response: Response) -> np.ndarray:
    """(n_trials,) whether more than the response's length lies between a trial and every `tested` one."""
    return ~_is_near(run.onsets - response.length, run.onsets + run.durations + response.length, run, tested)


def list_folds(runs: Sequence[TrialRun], folds: Sequence[np.ndarray], response: Response) -> list[TrialSplit]:
    pairs, masks = list(zip(runs, folds, strict=True)), []
    for fold in np.unique(np.concatenate(folds)):
        train = [(find_training(run, own == fold, response) & run.trains)[run.scored] for run, own in pairs]
        test = [((own == fold) & run.tests)[run.scored] for run, own in pairs]
        masks.append((np.concatenate(train), np.concatenate(test)))
    return [(train, test) for train, test in masks if train.any() and test.any()]


def split(run: TrialRun, tested: np.ndarray, response: Response) -> tuple[TrialRun, TrialRun]:
    """The training view and the test view of a run whose (n_trials,) `tested` trials are held out.

    Training loses the frames that a tested trial's response can reach, and the labels of all trials near one.
    The test view keeps all frames, because a stretch is too short to estimate confounds and the common response.
    """
    usable = run.usable & ~_is_near(run.times - response.length, run.times - EARLIEST, run, tested)
    labels = np.where(find_training(run, tested, response) & run.trains, run.labels, UNSCORED)
    values = LazyFrames(run.values.shape, lambda frames: run.values[frames] * usable[frames, None])
    training = replace(run, values=values, usable=usable, labels=labels)
    return training, replace(run, labels=np.where(tested, run.labels, UNSCORED), withheld=np.flatnonzero(~tested))


def _is_near(starts: np.ndarray, stops: np.ndarray, run: TrialRun, tested: np.ndarray) -> np.ndarray:
    """Whether each span of time touches a tested trial."""
    onsets, ends = run.onsets[tested], (run.onsets + run.durations)[tested]
    return ((starts[:, None] <= ends) & (onsets <= stops[:, None])).any(axis=1)
