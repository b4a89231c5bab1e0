"""Cross-validated decoding of trials from each of many sets of locations: spheres, discs or regions.

The classifier is a shrinkage discriminant, written as ridge regression of the conditions' indicators Y. One inverse
then serves every split and every permutation of a set. With Z its (n_trials, n_members) centred estimates:

1. R = l (Z Z' + l I)^-1 - 1 1' / n_trials turns Y into the residuals E = R Y of a fit to all trials, with an intercept.
2. Leaving out the trials h, the fit to the others predicts Y_h - R_hh^-1 E_h for them. Y_h cancels in that difference.
3. The prediction for condition c, less the share n_c / n of the training trials, is n_c (x - m)' S^-1 (m_c - m):
   m and m_c are the training means of all trials and of c, and S is their scatter plus l I.
4. Half of what c's own training trials would get is taken off, and the rest is divided by n_c. The largest score is
   then that of the nearest mean in the metric of S, however rare a condition is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from bids_decode.decoders.devices import is_gpu
from bids_decode.decoders.trials.folds import TrialSplit
from bids_decode.errors import DataError
from bids_decode.evaluation.significance import correct_by_maximum, count_reaching

# l is the set's summed variance times n_trials / n_members, kept within these limits. On real data, spheres do best
# near the upper one, and regions of thousands of voxels near the lower.
RIDGE_LIMITS = (0.3, 1.0)
TIE_BREAK = 1e-4  # above the rounding of step 2, which must never decide, and below any real difference of scores
HALVED_SIZES = range(25, 401)  # smaller matrices gain no time from inversion by halves, and larger ones lose precision
STRIP = 64  # rows of Z Z' that are formed at a time
CPU_BATCH_VALUES = 1_000_000  # in one tensor: a few of them fit in the cache
GPU_BATCH_VALUES = 50_000_000

# The cost of permutations on one CPU core, as benchmarks/where_searchlight.py measures it.
SECONDS_PER_PRODUCT = 3e-11  # a multiplication and an addition within a matrix product
SECONDS_PER_SCORE = 5e-9  # all other work on one condition's score for one trial


@dataclass(frozen=True)
class SetScores:
    """For each set, the balanced accuracy less chance, its p alone, and its p corrected for the number of sets.

    `maxima` is the largest score of any set under each row of labels. Without permutations, every p is 1.
    """

    score: np.ndarray
    p: np.ndarray
    p_fwe: np.ndarray
    maxima: np.ndarray
    chance: float


@dataclass(frozen=True)
class _Fold:
    """The trials that a split does not train on, and its counts under each row of labels, which is the last axis."""

    held: torch.Tensor  # (n_held,) trial numbers, the test trials first
    counts: torch.Tensor  # (n_conditions, n_rows) training trials
    weights: torch.Tensor  # (n_test, n_rows) what each test trial adds to the balanced accuracy if it is right


def searchlight(
    X: np.ndarray, labels: np.ndarray, splits: Sequence[TrialSplit], members: sparse.csr_array, *, device: str
) -> SetScores:
    """Decode (n_trials, n_locations) estimates from each row of the (n_sets, n_locations) `members` alone.

    `labels` is (n_rows, n_trials): the true conditions, then their permutations. The test trials of all splits are
    pooled into one balanced accuracy. Trials that are in no split are ignored, and may be NaN. Locations count by
    their variance, so X should be in comparable units. A set that is empty or constant scores 0.
    """
    if labels.shape[1:] != X.shape[:1] or members.shape[1] != X.shape[1]:
        raise DataError(f"Estimates {X.shape}, labels {labels.shape} and sets {members.shape} do not fit together.")
    if not splits or any((train & test).any() or not train.any() or not test.any() for train, test in splits):
        raise DataError("Every split needs training trials and test trials, and no trial can be both.")
    used = np.any([train | test for train, test in splits], axis=0)
    codes = np.searchsorted(np.unique(labels[:, used]), labels[:, used])
    folds, chance = _describe_folds(codes, [(train[used], test[used]) for train, test in splits], device)
    locations, conditions = _centre(X, used).to(device), torch.as_tensor(codes.T.copy(), device=device)

    n_values = GPU_BATCH_VALUES if is_gpu(device) else CPU_BATCH_VALUES
    score, p, maxima = np.zeros(members.shape[0]), np.ones(members.shape[0]), np.full(len(labels), -np.inf)
    for sets, columns in _batch_sets(members, len(conditions), n_values):
        R = _form_residual_matrices(locations, torch.as_tensor(columns, device=device), n_values)
        scores = (_cross_validate(R, conditions, folds, n_values).cpu().numpy() - chance).T
        score[sets], p[sets] = scores[0], count_reaching(scores, scores[0]) / len(scores)
        maxima = np.maximum(maxima, scores.max(axis=1))
    score = score.round(6)  # so that chance is exactly 0
    return SetScores(score, p, correct_by_maximum(score, maxima), maxima, float(chance[0]))


def searchlight_amounts(
    X: np.ndarray, amounts: np.ndarray, splits: Sequence[TrialSplit], members: sparse.csr_array, *, device: str
) -> SetScores:
    """As `searchlight`, for (n_rows, n_trials) centred numbers. A set's score is the r of its held-out predictions.

    Steps 1 and 2 give the predictions. The mean of the training trials is taken off them, as it falls whenever the
    test trials' mean rises.
    """
    used = np.any([train | test for train, test in splits], axis=0)
    locations = _centre(X, used).to(device)
    Y = torch.tensor(amounts[:, used].T.copy(), dtype=torch.float32, device=device)
    n_values = GPU_BATCH_VALUES if is_gpu(device) else CPU_BATCH_VALUES
    score, p, maxima = np.zeros(members.shape[0]), np.ones(members.shape[0]), np.full(len(amounts), -np.inf)
    for sets, columns in _batch_sets(members, len(Y), n_values):
        R = _form_residual_matrices(locations, torch.as_tensor(columns, device=device), n_values)
        scores = _correlate_held_out(R, Y, [(train[used], test[used]) for train, test in splits]).cpu().numpy().T
        score[sets], p[sets] = scores[0], count_reaching(scores, scores[0]) / len(scores)
        maxima = np.maximum(maxima, scores.max(axis=1))
    return SetScores(score, p, correct_by_maximum(score, maxima), maxima, 0.0)


def _correlate_held_out(R: torch.Tensor, Y: torch.Tensor, splits: Sequence[TrialSplit]) -> torch.Tensor:
    """(n_sets, n_rows) sum(y p) / sqrt(sum(y^2) sum(p^2)) over the test trials of all splits."""
    products, predicted, observed = R.new_zeros(3, len(R), Y.shape[1])
    for train, test in splits:
        held = torch.as_tensor(np.concatenate([np.flatnonzero(test), np.flatnonzero(~train & ~test)]), device=R.device)
        truth = Y[held[: test.sum()]]
        errors = _leave_out(R, held)[0][:, : test.sum()] @ R.index_select(1, held) @ Y
        answers = truth - errors - Y[torch.as_tensor(train, device=R.device)].mean(dim=0)
        products += (answers * truth).sum(dim=1)
        predicted += (answers**2).sum(dim=1)
        observed += (truth**2).sum(dim=0)
    # A constant set predicts nothing but rounding error.
    return torch.where(predicted > TIE_BREAK**2 * observed, products / (predicted * observed).sqrt(), 0)


def count_affordable_permutations(
    n_sets: int, n_conditions: int, splits: Sequence[TrialSplit], *, seconds: float = 60.0
) -> int:
    """How many permutations add about `seconds` on one CPU core. No clock is read, so the answer is repeatable."""
    n_trials = np.any([train | test for train, test in splits], axis=0).sum()
    n_held = np.array([n_trials - train.sum() for train, _ in splits])
    per_condition = SECONDS_PER_PRODUCT * (n_trials**2 + (n_held**2).sum()) + SECONDS_PER_SCORE * n_held.sum()
    return int(seconds / (n_sets * n_conditions * per_condition))


def _describe_folds(codes: np.ndarray, splits: Sequence[TrialSplit], device: str) -> tuple[list[_Fold], np.ndarray]:
    """The folds, and the (n_rows,) balanced accuracy of guessing among the conditions that each has trained on."""
    n_conditions = codes.max() + 1

    def count(trials: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(row, minlength=n_conditions) for row in codes[:, trials]])

    n_tested = np.sum([count(test) for _, test in splits], axis=0)
    weight = 1 / (np.maximum(n_tested, 1) * np.count_nonzero(n_tested, axis=1, keepdims=True))
    folds, chance = [], np.zeros(len(codes))
    for train, test in splits:
        counts, weights = count(train), np.take_along_axis(weight, codes[:, test], axis=1)
        chance += (count(test) * weight * (counts > 0)).sum(axis=1) / np.count_nonzero(counts, axis=1)
        held = np.concatenate([np.flatnonzero(test), np.flatnonzero(~train & ~test)])
        by_row = (torch.tensor(values.T.copy(), dtype=torch.float32, device=device) for values in (counts, weights))
        folds.append(_Fold(torch.as_tensor(held, device=device), *by_row))
    return folds, chance


def _centre(X: np.ndarray, used: np.ndarray) -> torch.Tensor:
    """(n_locations + 1, n_used) estimates less their mean, with a last row of zeros to pad small sets."""
    locations = np.zeros((X.shape[1] + 1, used.sum()), np.float32)
    trials = np.flatnonzero(used)
    for column, trial in enumerate(trials):
        locations[:-1, column] = X[trial] - X[trials[0]]  # a constant location is then 0 with no rounding
    means = locations.mean(axis=1, keepdims=True)
    if not np.isfinite(means).all():
        raise DataError("Some trials in the splits have estimates that are not finite.")
    locations -= means
    return torch.from_numpy(locations)


def _batch_sets(members: sparse.csr_array, n_trials: int, n_values: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sets of like size: their numbers, and their (n_sets, largest size) locations, padded with n_locations."""
    sizes = np.diff(members.indptr)
    remaining = np.argsort(-sizes, kind="stable")
    while len(remaining):
        width = sizes[remaining[0]]
        sets, remaining = np.split(remaining, [max(1, n_values // (n_trials * max(n_trials, int(width))))])
        columns = np.full((len(sets), max(width, 1)), members.shape[1])
        batch = members[sets]
        columns[np.arange(columns.shape[1]) < sizes[sets, None]] = np.where(batch.data, batch.indices, members.shape[1])
        yield sets, columns


def _form_residual_matrices(locations: torch.Tensor, columns: torch.Tensor, n_values: int) -> torch.Tensor:
    """Step 1: R for each set, (n_sets, n_trials, n_trials)."""
    n_trials, n_members = locations.shape[1], columns.shape[1]
    sizes = (columns < len(locations) - 1).sum(dim=1)
    share = (n_trials / sizes).clamp(*RIDGE_LIMITS) / n_trials  # l over the sum of squares
    if n_members < n_trials / 2:
        # Woodbury's identity needs only the smaller inverse: l (Z Z' + l I)^-1 = I - Z (Z'Z + l I)^-1 Z'.
        Zt = torch.embedding(locations, columns)
        inverse, _ = _invert_with_ridge(Zt @ Zt.mT, share)
        R = Zt.mT @ (-inverse @ Zt)
        R.diagonal(dim1=1, dim2=2).add_(1)
    else:
        kernel = locations.new_zeros(len(columns), n_trials, n_trials)
        for part in columns.split(max(n_trials, n_values // n_trials), dim=1):
            Zt = torch.embedding(locations, part)
            for start in range(0, n_trials, STRIP):  # the lower triangle is never read
                kernel[:, start : start + STRIP, start:] += Zt[:, :, start : start + STRIP].mT @ Zt[:, :, start:]
        inverse, ridge = _invert_with_ridge(kernel, share)
        R = inverse.mul_(ridge[:, None, None])
    return R.sub_(1 / n_trials)


def _invert_with_ridge(gram: torch.Tensor, share: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(gram + l I)^-1 and l, which is a `share` of the trace, for each set. `gram` is overwritten."""
    diagonal = gram.diagonal(dim1=1, dim2=2)
    trace = diagonal.sum(dim=1)
    ridge = torch.where(trace > 0, share * trace, 1)
    diagonal += ridge[:, None]
    return _invert(gram), ridge


def _invert(M: torch.Tensor) -> torch.Tensor:
    """The inverses of positive definite matrices, from their upper triangles.

    Batched products are faster than batched factorisations, so it works by halves:
    [[A, B], [B', D]]^-1 = [[A^-1 + W S W', -W S], [-S W', S]], with W = A^-1 B and S = (D - B' W)^-1.
    """
    if M.shape[1] not in HALVED_SIZES:
        return torch.cholesky_inverse(torch.linalg.cholesky(M, upper=True), upper=True)
    half = M.shape[1] // 2
    A_inverse, B, D = _invert(M[:, :half, :half]), M[:, :half, half:], M[:, half:, half:]
    W = A_inverse @ B
    S = _invert(D - B.mT @ W)
    corner = -W @ S
    inverse = torch.empty_like(M)
    inverse[:, :half, :half], inverse[:, :half, half:] = A_inverse - corner @ W.mT, corner
    inverse[:, half:, :half], inverse[:, half:, half:] = corner.mT, S
    return inverse


def _cross_validate(R: torch.Tensor, conditions: torch.Tensor, folds: Sequence[_Fold], n_values: int) -> torch.Tensor:
    """(n_sets, n_rows) balanced accuracies, for the (n_trials, n_rows) conditions."""
    (n_sets, n_trials, _), (n_conditions, n_rows) = R.shape, folds[0].counts.shape
    left_out = [_leave_out(R, fold.held) for fold in folds]
    accuracy = R.new_zeros(n_sets, n_rows)
    step = max(1, n_values // (n_sets * n_trials * n_conditions))
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        truth = conditions[:, None, rows]
        Y = R.new_zeros(n_trials, n_conditions, truth.shape[2]).scatter_(1, truth, 1)
        E = _multiply(R, Y)  # (n_sets, n_trials, n_conditions, step)
        squared_error = (Y * E).sum(dim=1)
        for fold, (inverse, diagonal) in zip(folds, left_out, strict=True):
            test, counts = fold.held[: len(fold.weights)], fold.counts[:, rows]
            E_held = E.index_select(1, fold.held)
            errors = _multiply(inverse, E_held)  # step 2
            in_training = squared_error - E_held.mul_(errors).sum(dim=1)
            offsets = _find_offsets(in_training, diagonal, Y, counts)
            scores = (Y[test] - errors[:, : len(test)]).sub_(offsets[:, None]).div_(counts.clamp(min=1))
            own = scores.gather(2, truth[test].expand(n_sets, -1, -1, -1))[:, :, 0]
            accuracy[:, rows] += own.ge_(scores.amax(dim=2)).mul_(fold.weights[:, rows]).sum(dim=1)
    return accuracy


def _multiply(matrices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A matrix product with values whose columns are the last two axes, conditions and rows of labels."""
    return (matrices @ values.flatten(-2)).unflatten(-1, values.shape[-2:])


def _leave_out(R: torch.Tensor, held: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """R_hh^-1, and the diagonal of T = R - R_:h R_hh^-1 R_h:, which is R for the training trials and 0 elsewhere."""
    R_held = R.index_select(1, held)
    inverse = _invert(R_held.gather(2, held.expand(len(R), len(held), -1)))
    diagonal = R.diagonal(dim1=1, dim2=2) - (inverse @ R_held).mul_(R_held).sum(dim=1)
    return inverse, diagonal.index_fill_(1, held, 0)


def _find_offsets(
    squared_error: torch.Tensor, diagonal: torch.Tensor, Y: torch.Tensor, counts: torch.Tensor
) -> torch.Tensor:
    """Steps 3 and 4: (n_sets, n_conditions, n_rows) what to take off the predictions, given each indicator's y' T y.

    A training trial is predicted as if it were left out, by -sum_{j != i} T_ij y_j / T_ii with the mean T_ii. Its
    fitted value would hold its own noise, and the smallest condition would then never be chosen.
    """
    n_train = counts.sum(dim=0)
    mean_diagonal = diagonal.sum(dim=1)[:, None, None] / n_train
    own_prediction = (_multiply(diagonal, Y) - squared_error) / (mean_diagonal * counts)
    own_excess = own_prediction - (counts - 1) / (n_train - 1)
    offsets = counts / n_train + torch.where(counts > 1, own_excess / 2, 0)
    is_first = (counts > 0).cumsum(dim=0) == 1
    return torch.where(counts > 0, offsets - TIE_BREAK * is_first, torch.inf)
