"""Options that say which data are read and what they mean."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bids_decode.settings.declare import option

DEFAULT_LAG = 6.0
DEFAULT_LABEL_COLUMN = "trial_type"
SUBJECT = "{subject}"  # in a path, it stands for a participant's label


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Selecting data"""

    participant_label: tuple[str, ...] = option(
        (), str, "participants, with or without 'sub-' (default: all)", many=True, metavar="LABEL"
    )
    session_label: tuple[str, ...] = option(
        (), str, "sessions, with or without 'ses-' (default: all)", many=True, metavar="LABEL"
    )
    task: tuple[str, ...] = option(
        (), str, "tasks to decode (default: all)", many=True, aliases=["task-id"], metavar="LABEL"
    )
    space: str | None = option(
        None, str, "space, such as MNI152NLin6Asym:res-2, fsLR, T1w or native (default: a standard one)"
    )
    bids_filter_file: Path | None = option(None, Path, "JSON filter on the runs, in fMRIPrep's format")
    test_filter_file: Path | None = option(None, Path, "JSON filter for the runs to test on; the other runs train")
    exclude: tuple[str, ...] = option(
        (), str, "people or runs to leave out, such as sub-02 or sub-03_run-2, or a file that lists them", many=True
    )
    derivatives: Path | None = option(None, Path, "the preprocessed dataset, when it cannot be found")
    raw: Path | None = option(None, Path, "the raw dataset with the events, when it cannot be found")
    skip_bids_validator: bool = option(
        False,
        bool,
        "accepted as in other BIDS-Apps; the files in use are always checked",
        aliases=["skip-bids-validation"],
    )


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """Features"""

    features: str | None = option(
        None,
        str,
        "what the decoder reads (default: networks, or voxels with --within-participant; "
        "parcel tables are used as they are)",
        choices=["networks", "atlas", "voxels"],
    )
    atlas: str | None = option(
        None, str, "read an atlas's parcels: an image, a name such as Schaefer100, or the seg label of parcel tables"
    )
    mask: str | None = option(
        None,
        str,
        "a brain or ROI mask, 'gm' for grey matter or 'cortex' for CIFTI; "
        "{subject} in a path stands for the participant's label (default: the study's masks)",
    )
    template: Path | None = option(None, Path, "group networks to use, in place of building them from the study")
    mesh: tuple[Path, ...] = option(
        (), Path, "left and right .surf.gii meshes for surface data (default: the space's own)", many=True
    )


@dataclass(frozen=True, kw_only=True)
class Cleaning:
    """Denoising"""

    denoise: str | None = option(
        None,
        str,
        "confounds to regress out (default: motion15 where a run has confounds; none with --causal)",
        choices=["none", "motion", "motion15", "motion24", "simple", "gsr", "acompcor"],
    )
    confound_columns: tuple[str, ...] = option(
        (), str, "further columns of the confounds table to regress out; * stands for any text", many=True
    )
    dummy_scans: int | None = option(
        None,
        int,
        "volumes at the start of each run that are to be masked, or were already cut (default: as the files say)",
        minimum=0,
    )
    fd_threshold: float = option(
        0.9, float, "mask (censor) volumes whose framewise displacement exceeds this, in mm; 0 masks none", minimum=0
    )
    max_mean_fd: float | None = option(
        None, float, "leave out runs whose mean framewise displacement exceeds this, in mm", minimum=0
    )
    # Not an option: what stands in for `denoise` where a run has confounds. A model brings its own.
    default_denoise: str = "motion15"


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """Conditions and trials"""

    label_column: tuple[str, ...] = option(
        (),
        str,
        "columns of the events that name the condition; several are joined with + (default: trial_type, or those "
        "of --model)",
        many=True,
    )
    select: tuple[str, ...] = option(
        (),
        str,
        "decode only the trials that match every rule, such as correct=1; * is any text, and commas separate choices",
        many=True,
        metavar="COLUMN=PATTERN",
    )
    test_select: tuple[str, ...] = option(
        (),
        str,
        "cross-decoding: test on the trials that match, and never train on them",
        many=True,
        metavar="COLUMN=PATTERN",
    )
    label_map: Path | None = option(None, Path, "table or JSON file that renames, merges and drops labels")
    lag: float | Literal["auto"] | None = option(
        None,
        float,
        "delay of the blood response after an event, or 'auto' to choose it on the training data "
        "(default: 6, or that of --model)",
        words=["auto"],
        minimum=-30,
        maximum=30,
        metavar="SECONDS",
    )
    join_gap: float = option(
        2.0,
        float,
        "join events of one condition into a block if they are at most this far apart",
        minimum=0,
        metavar="SECONDS",
    )
    # Not an option: the column of the events whose numbers are the --target.
    rated: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.label_column or (DEFAULT_LABEL_COLUMN,)

    @property
    def nominal_lag(self) -> float:
        """The lag in seconds, with the default standing in until an automatic one is chosen."""
        return DEFAULT_LAG if self.lag is None or self.lag == "auto" else self.lag
