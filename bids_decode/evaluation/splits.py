"""Which runs train a model and which it predicts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

Run = TypeVar("Run")
Prediction = TypeVar("Prediction")


@dataclass(frozen=True)
class Split:
    """A fold, or the final model for 0, with the names of its runs. An applied model has none to `train` on.

    start : the fold of the source model that it is fine-tuned from
    """

    fold: int
    train: list[str]
    test: list[str]
    start: int = 0


def list_splits(folds: Mapping[str, int], trained: Collection[str]) -> list[Split]:
    """Given the fold that holds out each run. Runs with a negative fold are never held out."""
    return [
        Split(
            fold,
            train=[name for name, own in folds.items() if own != fold and name in trained],
            test=[name for name, own in folds.items() if own == fold],
        )
        for fold in sorted(set(folds.values()))
        if fold >= 0
    ]


def cross_validate(
    runs: Mapping[str, Run],
    splits: Sequence[Split],
    fit: Callable[[list[Run]], Callable[[Run], Prediction]],
    *,
    tested: Mapping[str, Run] | None = None,
) -> dict[str, Prediction]:
    """Each tested run's prediction, from what `fit` makes of the training runs of its split.

    In cross-decoding, `tested` has the runs with the labels that they are scored on.
    """
    predictions: dict[str, Prediction] = {}
    for split in splits:
        predict = fit([runs[name] for name in split.train])
        predictions |= {name: predict((tested or runs)[name]) for name in split.test}
    return predictions
