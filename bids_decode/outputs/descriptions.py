"""What each table and map holds, by the suffix of its name. Sidecars and the pages' lists of files say the same."""

from pathlib import Path

SCORED = (
    "Scores are shares from 0 to 1, or r. chance is the share of the commonest state, and a column named for a "
    "control is that control's accuracy. In columns that start with balanced, each state counts equally. mean_fd "
    "is framewise displacement in mm."
)
TESTED = "p_fwe is the permutation p, corrected for the whole table."
DESCRIPTIONS = {
    "metrics": "The scores, their tests and how the result was made.",
    "participants": f"A row for each participant. {SCORED}",
    "runs": f"A row for each run. {SCORED}",
    "states": "A row for each state or condition: the share that was recognised (recall), and the share of "
    "predictions of it that were right (precision).",
    "confusion": "How often each true state or condition was given each prediction, in held-out data.",
    "transitions": "Accuracy by seconds since a change of state; negative seconds are before the change.",
    "timecourse": "Accuracy by seconds from the first frame of the run.",
    "calibration": "Frames in bins, from lower to upper, of the probability of their prediction: the mean stated "
    "probability, and the observed share that was right.",
    "dynamics": "A row for each run and predicted state: its share of the run (occupancy), the length and number "
    "of its visits, and how many led to each other state.",
    "covariates": "Each participant's accuracy beside their head motion (mean_fd, in mm) and other measures.",
    "associations": "Spearman's r of each variable with accuracy over n participants, and its uncorrected p.",
    "learning": "The loss of each fold's model on its training and validation data, by training step.",
    "search": "The accuracy on validation data of each candidate size of model, in each fold.",
    "importance": "A row for each feature: the accuracy lost when its signal is set to zero, as a share of all "
    "frames (drop) and of each state's frames. loading is its weight in the first principal component of the losses.",
    "sensitivity": "The accuracy lost in each participant or run (unit) when each feature is set to zero, as a share.",
    "importancemap": "The accuracy lost, as a share, without the feature at each location: a map for all states, "
    "then one for each.",
    "topfeatures": "The group's maps of the features that rank first in importance.",
    "activation": "A map for each state: its mean response in a general linear model, in SDs of the signal.",
    "embedding": "The t-SNE coordinates of held-out frames, for single frames, windows of frames and hidden states.",
    "cells": "The hidden cell that best follows each state, and its correlation with the state.",
    "celltraces": "The activity of every hidden cell through one held-out run.",
    "agreement": "The mean correlation between two folds' versions of each attribution or attention map.",
    "transfer": "The correlation of each stage's attention masks before and after fine-tuning.",
    "traits": "Each participant's observed value, and the prediction of a model that never saw them.",
    "patterns": "A row for each feature and condition: its response less the mean of the other conditions, in SDs "
    f"of the signal, or its relation to the predicted number. x, y and z are in mm. {TESTED}",
    "peaks": "The rows of the patterns with the highest and the lowest t, for each condition.",
    "patternmap": "A map of each pattern, not thresholded.",
    "significantmap": "A map of each pattern where its corrected p is under 0.05, and zero elsewhere.",
    "tmap": "A map of each pattern's t.",
    "pmap": "A map of each pattern's corrected p.",
    "regions": f"The held-out score of each region when it is decoded alone. {TESTED}",
    "regionscores": "The held-out score of each region in each participant.",
    "quality": "A row for each network: how well its map matches or repeats, and its flag.",
    "relmat": "Pearson's r between the signals of each pair of features.",
    "frames": "A row for each frame: its onset in seconds, its state after the lag, whether it is usable (1) or "
    "masked (0), and framewise displacement in mm.",
    "trials": "The events as they were read, with onsets and durations in seconds.",
}


def describe_file(path: Path | str) -> str | None:
    return DESCRIPTIONS.get(Path(path).name.partition(".")[0].rpartition("_")[2])
