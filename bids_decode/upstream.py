"""What the files of each preprocessing pipeline mean. No other module knows one pipeline from another."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_decode.files import read_json

Metadata = dict[str, Any]
FMRIPREP_COSINE_HZ = 1 / 128  # the fixed cut-off of fMRIPrep's cosine regressors


def look_up(metadata: Any, *keys: str) -> Any:
    """The value under nested keys, or None. Sidecars write "n/a" where an object belongs."""
    for key in keys:
        metadata = metadata.get(key) if isinstance(metadata, dict) else None
    return metadata


def _read_software_filters(metadata: Metadata, _: dict[str, str]) -> tuple[Any, Any]:
    high, low = (
        look_up(metadata, "SoftwareFilters", "Bandpass filter", f"{kind} cutoff (Hz)")
        or look_up(metadata, "SoftwareFilters", f"{kind} filter", "cutoff (Hz)")
        for kind in ("High-pass", "Low-pass")
    )
    return high, low


def _read_cosines(metadata: Metadata, _: dict[str, str]) -> tuple[Any, Any]:
    return FMRIPREP_COSINE_HZ if "cosine" in str(metadata.get("ConfoundRegressors")) else None, None


def _read_halfpipe_filter(metadata: Metadata, _: dict[str, str]) -> tuple[Any, Any]:
    """A Gaussian filter is given by its widths in seconds, and an ideal one by the ends of its band in Hz."""
    widths = (look_up(metadata, "Setting", "BandpassFilter", key) for key in ("HighPassWidth", "LowPassWidth"))
    high, low = (
        1 / width if width and isinstance(width, float | int) else look_up(metadata, "Setting", "BandpassFilter", end)
        for width, end in zip(widths, ("Low", "High"), strict=True)
    )
    return high, low


def _read_cpac_filter(metadata: Metadata, entities: dict[str, str]) -> tuple[Any, Any]:
    """The sidecar lists every denoising strategy, and the entity `reg` names this file's."""
    listed = look_up(metadata, "CpacConfig", "nuisance_corrections", "2-nuisance_regression", "Regressors")
    named = {re.sub(r"[\W_]", "", str(look_up(own, "Name"))).lower(): own for own in listed or ()}
    band = look_up(named, entities.get("reg", "").lower(), "Bandpass")
    return look_up(band, "bottom_frequency"), look_up(band, "top_frequency")


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The defaults describe fMRIPrep, and any pipeline that is not listed here, such as tedana.

    name : as in `GeneratedBy`, where case and punctuation do not count
    naming : a pattern in a file's path that only this pipeline writes
    logs, traces : globs, below a participant's folder, of its settings and of other files that only it writes
    denoised : a pattern in the names of images that need no more denoising
    space, session : what its names leave out, and the session that it makes up for a study without any
    follows_fmriprep : its input may be fMRIPrep's output, whose slice timing correction it inherits
    has_true_header : the TR in its image headers can be trusted
    keeps_every_frame : it cuts no frames, even from denoised images
    cut_key : where a sidecar gives the number of first frames cut out
    cuts_only_first : whichever frames it drops without listing them are the first
    has_bare_tables : its parcel tables have no header
    own_atlases : a glob, below the dataset, of each person's copy of an atlas, whose labels are the table's columns
    read_passband : the high-pass and low-pass cut-offs in Hz, from a file's metadata and entities
    """

    name: str = ""
    naming: str | None = None
    logs: tuple[str, ...] = ()
    traces: tuple[str, ...] = ()
    denoised: str = r"_desc-(denoised|interpolated|residual)"
    space: str | None = None
    session: str | None = None
    follows_fmriprep: bool = True
    has_true_header: bool = False
    keeps_every_frame: bool = False
    cut_key: tuple[str, ...] = ("NumberOfVolumesDiscardedByNonsteadyStatesDetector",)
    cuts_only_first: bool = False
    has_bare_tables: bool = False
    own_atlases: str | None = None
    read_passband: Callable[[Metadata, dict[str, str]], tuple[Any, Any]] = _read_software_filters


GENERIC = Pipeline()
HCP = Pipeline(name="HCP", denoised=r"_clean", has_true_header=True, keeps_every_frame=True)
PIPELINES = (
    Pipeline(
        name="XCP-D",
        logs=("log/*/xcp_d.toml", "ses-*/log/*/xcp_d.toml"),
        traces=("func/*_outliers.tsv", "ses-*/func/*_outliers.tsv"),
        cuts_only_first=True,
    ),
    Pipeline(
        name="giga_connectome",
        naming=r"_desc-denoise[A-Z][^/]*_timeseries\.tsv$",
        own_atlases="atlases/{participant}/**/*_seg-{atlas}_*dseg.nii.gz",
        read_passband=_read_cosines,
    ),
    Pipeline(
        name="HALFpipe",
        naming=r"_(setting|feature)-[^/]*$",
        denoised=r"_setting-",
        space="MNI152NLin2009cAsym",
        cut_key=("DummyScans",),
        cuts_only_first=True,
        has_bare_tables=True,
        read_passband=_read_halfpipe_filter,
    ),
    Pipeline(
        name="C-PAC",
        naming=r"/output/pipeline_[^/]+/sub-|_reg-[^/]*_bold\.nii",
        denoised=r"_reg-|_desc-cleaned",
        session="1",
        follows_fmriprep=False,
        cut_key=("CpacConfig", "functional_preproc", "truncation", "start_tr"),
        read_passband=_read_cpac_filter,
    ),
)


def read_description(root: Path) -> dict[str, Any]:
    path = root / "dataset_description.json"
    return read_json(path) if os.path.lexists(path) else {}


def generated_by(root: Path) -> str:
    """The name of the pipeline that wrote a dataset; empty for a raw one."""
    description = read_description(root)
    entry = description.get("GeneratedBy") or description.get("PipelineDescription")
    return str(look_up(entry[0] if isinstance(entry, list) else entry, "Name") or "")


def find_home(path: Path) -> Path | None:
    """The participant's folder that holds a file."""
    return next((folder for folder in path.absolute().parents if folder.name.startswith("sub-")), None)


def recognise_home(home: Path) -> Pipeline:
    """By the dataset's description or, as that is often lost in copying, by what lies in a participant's folder."""
    written = re.sub(r"[\W_]", "", generated_by(home.parent)).lower()
    for pipeline in PIPELINES:
        is_named = written.startswith(re.sub(r"[\W_]", "", pipeline.name).lower())
        if is_named or any(any(home.glob(pattern)) for pattern in pipeline.logs + pipeline.traces):
            return pipeline
    return GENERIC


def recognise(path: Path, by_home: Callable[[Path], Pipeline] = recognise_home) -> Pipeline:
    """The pipeline that wrote a file. Its name comes first, since pipelines can write into one folder."""
    named = (pipeline for pipeline in PIPELINES if pipeline.naming and re.search(pipeline.naming, path.as_posix()))
    return next(named, None) or (by_home(home) if (home := find_home(path)) else GENERIC)
