"""Can a trait be predicted? A ridge on each person's connectivity is trained again under each permutation.

The predictors are made without the trait, and the folds are drawn without it, so the held-out predictions are a fixed
matrix times the trait. Covariates are handled as by Freedman and Lane (1983): what they leave is permuted.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bids_decode.decoders.units import assign_folds
from bids_decode.evaluation.splits import Split

PENALTIES = (0.01, 0.1, 1.0)  # times the mean diagonal of the centred kernel; the best is chosen anew each time
N_FOLDS, N_REPEATS = 10, 3
STATISTIC = "the agreement of the trait with held-out predictions of a ridge regression on each person's connectivity"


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


def permute_people(units: Sequence[str], n_permutations: int, rng: np.random.Generator) -> np.ndarray:
    """(1 + n_permutations, n_people) orders, the true one first.

    Relatives are alike, so a family changes places only with another of its size, and is shuffled within.
    """
    members, by_size = defaultdict(list), defaultdict(list)
    for person, unit in enumerate(units):
        members[unit].append(person)
    for family in members.values():
        by_size[len(family)].append(family)
    orders = np.tile(np.arange(len(units)), (1 + n_permutations, 1))
    for families in map(np.array, by_size.values()):
        for order in orders[1:]:
            order[families] = rng.permuted(rng.permutation(families), axis=1)
    return orders


def find_trait_p(
    X: np.ndarray, Y: np.ndarray, C: np.ndarray, units: Sequence[str], *, n_permutations: int, seed: int
) -> float:
    """The one-sided p, from (n_people, n) predictors X, traits Y and covariates C."""
    residual = np.eye(len(Y)) - C @ np.linalg.pinv(C)
    kernel = X @ X.T
    orders = permute_people(units, n_permutations, np.random.default_rng(seed))
    traits = residual @ (residual @ Y)[orders]
    traits /= np.linalg.norm(traits, axis=(1, 2), keepdims=True).clip(1e-12)
    scores = np.array(
        [(traits * (_smooth(kernel, C, units, penalty, seed) @ traits)).sum(axis=(1, 2)) for penalty in PENALTIES]
    )
    best = ((scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True).clip(1e-12)).max(axis=0)
    return float(np.mean(best >= best[0] - 1e-9))


def _smooth(kernel: np.ndarray, C: np.ndarray, units: Sequence[str], penalty: float, seed: int) -> np.ndarray:
    """H, with y'H y the product of held-out traits and their kernel ridge predictions, over several draws of folds.

    In each fold, A removes from predictors and trait what the covariates say of them among the training people.
    """
    H = np.zeros_like(kernel)
    for repeat in range(N_REPEATS):
        by_unit = assign_folds(units, N_FOLDS, seed=seed + repeat)
        folds = np.array([by_unit[unit] for unit in units])
        for fold in np.unique(folds):
            train, test = folds != fold, folds == fold
            A = remove_covariates(np.eye(len(C)), C, train)
            K = A @ kernel @ A[train].T
            ridge = (penalty * K[train].diagonal().mean() + 1e-12) * np.eye(train.sum())
            H += A[test].T @ K[test] @ np.linalg.solve(K[train] + ridge, A[train])
    return H


def score_each_group(outputs: np.ndarray) -> np.ndarray:
    """(n, n_groups). Two groups need one output, which is for the second and against the first."""
    return outputs if outputs.shape[1] > 1 else np.hstack([-outputs, outputs])
