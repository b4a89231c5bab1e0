"""Can a trait be predicted? A ridge on each person's connectivity is trained again under each permutation.

The predictors are made without the trait, and the folds are drawn without it, so the held-out predictions are a fixed
matrix times the trait. Covariates are handled as by Freedman and Lane (1983): what they leave is permuted.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from bids_decode.decoders.units import assign_folds
from bids_decode.evaluation.splits import Split
from bids_decode.evaluation.trials.permutation import rank_best
from bids_decode.lists import group

PENALTIES = (0.1, 1.0, 10.0)  # times the mean diagonal of the centred kernel; the best is chosen anew each time
MOST_FOLDS = 40  # a small study holds out one unit at a time, so that its p owes nothing to the luck of the folds
SMALLEST_STRATUM = 6  # families or people
STATISTIC = "the correlation of the trait with held-out predictions of ridge regression on each person's connectivity"
FIXED_STATISTIC = "the agreement of the ranks of the trait and of its predictions"
JITTER = 1e-12  # keeps a kernel of zeros invertible


def remove_covariates(Y: np.ndarray, C: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Y - C B for everyone, with B fitted to the `train` rows. The first column of C is the constant."""
    return Y - C @ np.linalg.lstsq(C[train], Y[train], rcond=None)[0]


def predict_from_covariates(Y: np.ndarray, C: np.ndarray, people: Sequence[str], splits: Sequence[Split]) -> np.ndarray:
    """Held-out predictions less the training mean, for splits that name `people`."""
    predicted = np.full(Y.shape, np.nan)
    for split in splits:
        train, test = np.isin(people, split.train), np.isin(people, split.test)
        predicted[test] = (Y - remove_covariates(Y, C, train) - Y[train].mean(axis=0))[test]
    return predicted


def permute_people(Y: np.ndarray, C: np.ndarray, units: Sequence[str], n_permutations: int, seed: int) -> np.ndarray:
    """(1 + n_permutations, n_people) orders, the true one first.

    Relatives are alike, so a family changes places only with another of its size, and is shuffled within. The residuals
    of the covariates are not exchangeable either, as their spread depends on the fitted value, above all for a rare
    group. So places are changed only within strata of people with about the same fitted value.
    """
    rng, members = np.random.default_rng(seed), group(range(len(units)), units.__getitem__)
    fitted = Y - Y.mean(axis=0) - remove_covariates(Y, C, np.ones(len(Y), bool))
    expected = np.linalg.svd(fitted, full_matrices=False)[0][:, 0]
    orders = np.tile(np.arange(len(units)), (1 + n_permutations, 1))
    for families in map(np.array, group(members.values(), len).values()):
        strata = [families]
        if C.shape[1] > 1:
            ranked = families[expected[families].mean(axis=1).argsort(kind="stable")]
            strata = np.array_split(ranked, max(1, len(ranked) // SMALLEST_STRATUM))
        for stratum in strata:
            exchanged = rng.permuted(np.tile(np.arange(len(stratum)), (n_permutations, 1)), axis=1)
            orders[1:, stratum] = rng.permuted(stratum[exchanged], axis=2)
    return orders


def find_trait_p(
    X: np.ndarray, Y: np.ndarray, C: np.ndarray, units: Sequence[str], *, n_permutations: int, seed: int
) -> float:
    """The one-sided p, from (n_people, n) predictors X, traits Y and covariates C."""
    residual = np.eye(len(Y)) - C @ np.linalg.pinv(C)
    orders = permute_people(Y, C, units, n_permutations, seed)
    traits = residual @ (residual @ Y)[orders]
    traits /= np.linalg.norm(traits, axis=(1, 2), keepdims=True).clip(1e-12)
    scores = []
    for H in _find_hat_matrices(X @ X.T, C, units, seed):
        predicted = residual @ H @ traits
        scores.append((traits * predicted).sum(axis=(1, 2)) / np.linalg.norm(predicted, axis=(1, 2)).clip(1e-12))
    return rank_best(np.array(scores), 0, 0).p


def find_fixed_p(
    predicted: np.ndarray, Y: np.ndarray, C: np.ndarray, units: Sequence[str], *, n_permutations: int, seed: int
) -> float:
    """The p of predictions by models that other people trained, which no permutation of this trait would change."""
    everyone, orders = np.ones(len(Y), bool), permute_people(Y, C, units, n_permutations, seed)
    first, second = (remove_covariates(scipy.stats.rankdata(own, axis=0), C, everyone) for own in (Y, predicted))
    return rank_best((first[orders] * second).sum(axis=(1, 2))[None], 0, 0).p


def _find_hat_matrices(kernel: np.ndarray, C: np.ndarray, units: Sequence[str], seed: int) -> np.ndarray:
    """(n_penalties, n_people, n_people) H, with H y the held-out predictions of kernel ridge regression.

    In each fold, A removes from predictors and trait what the covariates say of them among the training people.
    """
    H, by_unit = np.zeros((len(PENALTIES), *kernel.shape)), assign_folds(units, MOST_FOLDS, seed=seed)
    folds = np.array([by_unit[unit] for unit in units])
    for fold in np.unique(folds):
        train, test = folds != fold, folds == fold
        A = remove_covariates(np.eye(len(C)), C, train)
        K = A @ kernel @ A[train].T
        for own, penalty in zip(H, PENALTIES, strict=True):
            ridge = (penalty * K[train].diagonal().mean() + JITTER) * np.eye(train.sum())
            own[test] = np.linalg.solve(K[train] + ridge, K[test].T).T @ A[train]
    return H


def score_each_group(outputs: np.ndarray) -> np.ndarray:
    """(n, n_groups). Two groups need one output, which is for the second and against the first."""
    return outputs if outputs.shape[1] > 1 else np.hstack([-outputs, outputs])
