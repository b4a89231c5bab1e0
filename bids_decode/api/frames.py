"""Arrays, images and files as the frames that the pipeline's code reads."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bids_decode.errors import DataError, UsageError
from bids_decode.inputs.confounds import Confounds, no_confounds, read_confounds
from bids_decode.limits import MIN_FRAMES
from bids_decode.lists import abridge
from bids_decode.samples import UNSCORED, Samples
from bids_decode.settings.study import Cleaning
from bids_decode.signals import coverage
from bids_decode.signals.chain import Chain
from bids_decode.signals.extraction import Source
from bids_decode.spaces import masks, nifti
from bids_decode.spaces.alignment import Volume, check_against_mask, check_against_run
from bids_decode.spaces.base import Space
from bids_decode.spaces.formats import format_of, read_header, with_other_hemisphere
from bids_decode.spaces.volume import VolumeSpace

# A file, a 4D NIfTI image, an array with time first, or a Scan of one of those.
Run: TypeAlias = Any
MOST_MASK_RUNS = 20  # of the files from which the grid and the mask are chosen


@dataclass(frozen=True)
class Scan:
    """A run with what is known about its noise. It is accepted wherever a run is.

    confounds : fMRIPrep's table, read as the command line reads it, or (n_frames, n_regressors) values
    usable : (n_frames,) False for frames to mask (default: dummy and high-motion frames, by that table)
    """

    data: Any
    confounds: Any = None
    usable: Any = None


def as_scan(run: Run) -> Scan:
    return run if isinstance(run, Scan) else Scan(run)


def is_file(run: Run) -> bool:
    return isinstance(run, str | os.PathLike)


def is_image(run: Run) -> bool:
    return hasattr(run, "affine")


def as_list(runs: Any, *, n_axes: int = 2) -> list[Run]:
    """One run or several. An array of `n_axes` axes is one."""
    is_one = isinstance(runs, Scan) or is_file(runs) or is_image(runs) or getattr(runs, "ndim", None) == n_axes
    return [runs] if is_one else list(runs)


def name_units(groups: Sequence[Any] | None, n_runs: int) -> Sequence[Any]:
    """Each run's person. Without `groups`, every run is a person of its own."""
    if groups is not None and len(groups) != n_runs:
        raise DataError(f"X has {n_runs} run(s), and groups has {len(groups)} names. Give one for each run.")
    return range(n_runs) if groups is None else groups


def find_columns(runs: list[Run]) -> list[str] | None:
    """The column names of the first run that is a DataFrame. As in scikit-learn, only text counts as a name."""
    for table in (as_scan(run).data for run in runs):
        if isinstance(table, pd.DataFrame) and all(isinstance(name, str) for name in table.columns):
            return list(table.columns)
    return None


def order_columns(run: Run, names: list[str] | None) -> Run:
    """The run with its named columns in the order of `names`. Other runs are read by position."""
    found = find_columns([run])
    if names is None or found is None or found == names:
        return run
    if sorted(found) != sorted(names) or len(set(found)) < len(found):
        odd = abridge(sorted(set(found) ^ set(names))) or "a name occurs twice"
        raise DataError(
            f"A table's columns do not match those of the decoder ({odd}). "
            "Rename them, or pass table.to_numpy() if they are in the right order."
        )
    return replace(as_scan(run), data=as_scan(run).data[names])


def find_space(runs: list[Run], mask: Run | None) -> Space | None:
    """The voxels or vertices to read from the runs; None for arrays of signals, which have no locations."""
    runs = [as_scan(run).data for run in runs]
    space, first = _place_mask(runs, mask), runs[0]
    if isinstance(space, VolumeSpace) and (is_file(first) or is_image(first)):
        return replace(space, code=nifti.read_code(nifti.load_lazily(Path(first)) if is_file(first) else first))
    return space


def _place_mask(runs: list[Run], mask: Run | None) -> Space | None:
    first = runs[0]
    if is_file(first) and (mask is None or is_file(mask)):
        sources = [masks.Source(with_other_hemisphere(Path(run))) for run in runs[:MOST_MASK_RUNS] if is_file(run)]
        return masks.choose_space(sources, mask=mask and str(mask), space_name="")
    if is_file(mask):
        whole = VolumeSpace.of_file([Path(str(mask))])
        return whole.restrict(whole.read([Path(str(mask))], nearest=True)[0] > 0)
    if mask is not None:
        # A bare array lies on the grid of the runs.
        placed = mask if is_image(mask) else read_header([Path(first)], whole=False) if is_file(first) else first
        inside = np.asarray(getattr(mask, "dataobj", mask)) > 0
        return VolumeSpace(inside, getattr(placed, "affine", np.eye(4)), nifti.read_code(placed))
    if not is_image(first) and np.ndim(first) != 4:
        return None
    shape = first.shape[:3] if is_image(first) else first.shape[1:]
    whole = VolumeSpace(np.ones(shape, bool), getattr(first, "affine", np.eye(4)))
    return whole.restrict(masks.find_brain(whole, next(iter(open_run(first, whole)[0].stream()))))


def read_volume(run: Run, name: str = "The image") -> Volume | None:
    """The first frame that is not marked as unusable, if the run is an image of volumes."""
    scan = as_scan(run)
    data, frame = scan.data, 0 if scan.usable is None else int(np.argmax(scan.usable))
    if is_file(data) and format_of(Path(data)) == "volume":
        return Volume.of_file(Path(data), frame)
    if is_image(data) and len(data.shape) == 4:
        return Volume(data.get_filename() or name, np.asanyarray(data.dataobj[..., frame]), data.affine)
    return None


def check_aligned(runs: list[Run], reference: Volume | None = None) -> Volume | None:
    """Refuse images that are not aligned with `reference`, by default the first of them. Returns the reference."""
    for number, run in enumerate(runs, 1):
        if (volume := read_volume(run, f"Image {number}")) and reference:
            check_against_run(volume, reference)
        reference = reference or volume
    return reference


def limit_coverage(chain: Chain, runs: list[Run], conditions: list[list[Any]]) -> Chain:
    """If the runs differ in their `conditions`, only what all cover is read, or coverage would give labels away."""
    if not coverage.differ_in_states(conditions):
        return chain
    found = (_measure_coverage(f"Run {number}", as_scan(run), chain.space) for number, run in enumerate(runs, 1))
    covered, share, least = coverage.intersect(found)
    if 1 - share > coverage.LARGE_LOSS:
        warnings.warn(coverage.describe_loss(share, least), stacklevel=3)
    return replace(chain, covered=covered)


def _measure_coverage(name: str, scan: Scan, space: Space | None) -> coverage.Coverage:
    source, n_frames = open_run(scan.data, space)
    is_usable = scan.usable is not None and len(scan.usable) == n_frames and any(scan.usable)
    usable = np.asarray(scan.usable, bool) if is_usable else np.ones(n_frames, bool)
    return coverage.measure_coverage(name, source, usable, has_background=isinstance(space, VolumeSpace))


def open_run(run: Run, space: Space | None) -> tuple[Source, int]:
    """The run's frames and their number."""
    if is_file(run):
        if space is None:
            raise UsageError(f"{run} is a file, but the estimator was fitted on arrays. Pass an array.")
        paths = with_other_hemisphere(Path(run))
        return Source.of_files(space, paths), read_header(paths).n_frames
    if is_image(run) or np.ndim(run) == 4:
        if not isinstance(space, VolumeSpace) or len(run.shape) != 4:
            raise DataError(
                f"An image of shape {run.shape} cannot be read here: it needs four axes and a model of volumes."
            )
        image = run if is_image(run) else space.wrap(run)
        volumes, sample = np.moveaxis(np.asanyarray(image.dataobj), -1, 0), space.sampler(image.shape[:3], image.affine)

        def stream() -> Iterator[np.ndarray]:
            for start in range(0, len(volumes), space.chunk_frames):
                yield np.array([sample(volume) for volume in volumes[start : start + space.chunk_frames]], np.float32)

        return Source("The image", np.arange(space.n_locations), stream), len(volumes)
    shape = np.shape(run)
    if len(shape) != 2 or (space is not None and shape[1] != space.n_locations):
        raise DataError(
            f"An array of (n_frames, {space.n_locations if space else 'n_features'}) is needed, not {shape}."
        )
    return Source("The array", np.arange(shape[1]), lambda: [np.array(run, np.float32)]), shape[0]


def read_signals(run: Run, chain: Chain, *, tr: float, cleaning: Cleaning | None = None) -> Samples:
    """A run's cleaned signals, with no labels yet."""
    return read_scan(run, chain, tr=tr, cleaning=cleaning)[0]


def read_scan(run: Run, chain: Chain, *, tr: float, cleaning: Cleaning | None) -> tuple[Samples, Confounds]:
    """A run's cleaned signals, and the confounds that they were cleaned of."""
    scan, cleaning, space = as_scan(run), cleaning or Cleaning(), chain.space
    source, n_frames = open_run(scan.data, space)
    confounds = no_confounds(n_frames)
    if is_file(scan.confounds):
        strategy = cleaning.denoise or ("none" if chain.causal else cleaning.default_denoise)
        confounds = read_confounds(Path(scan.confounds), strategy, cleaning.confound_columns, n_frames=n_frames)
    elif scan.confounds is not None:
        confounds = replace(confounds, regressors=np.asarray(scan.confounds, float).reshape(len(scan.confounds), -1))
    elif cleaning.denoise not in (None, "none"):
        raise UsageError(f"Denoising with {cleaning.denoise!r} needs confounds. Pass Scan(run, confounds=...).")
    usable = confounds.find_usable(cleaning) if scan.usable is None else np.asarray(scan.usable, bool)
    if is_file(scan.data):
        usable = usable & ~np.isin(np.arange(len(usable)), read_header(with_other_hemisphere(Path(scan.data))).blank)
    regressors = confounds.regressors
    if len(usable) != n_frames or len(regressors) != n_frames or not np.isfinite(regressors).all():
        raise DataError(f"{source.name} has {n_frames} frames; confounds and usable need as many rows, with no NaN.")
    if usable.sum() < (needed := MIN_FRAMES + regressors.shape[1]):
        raise DataError(f"{source.name} has {usable.sum()} usable frames, and {needed} are needed.")
    if isinstance(space, VolumeSpace) and (volume := read_volume(replace(scan, usable=usable))):
        check_against_mask(volume, space)
    values = chain.read(source, tr=tr, usable=usable, regressors=regressors).signals
    values = values if chain.grid is None else chain.grid.unmask(values.astype(np.float16))
    return Samples(values, np.full(n_frames, UNSCORED), usable, tr, unit="", is_raw=chain.raw), confounds
