"""One acquisition and the files that belong to it."""

import re
from dataclasses import dataclass
from pathlib import Path

from bids_decode.spaces.formats import format_of
from bids_decode.upstream import GENERIC, Pipeline


@dataclass(frozen=True, kw_only=True)
class Run:
    """Small and picklable.

    entities : those that tell source runs apart, in BIDS order
    space : entities that say where the data lie: space, cohort, res, den, seg
    bold : an image or a parcel table, or the left and right GIFTI files
    is_decoded_rest : a rest run that is treated as a task run, so that `is_rest` is False
    events : an events table, or the HCP's EV files; empty where there is none
    sidecars : JSON files of the preprocessed data, the nearest last
    source_sidecars : those of the fMRIPrep images from which the data may have been made
    """

    entities: dict[str, str]
    space: dict[str, str]
    bold: tuple[Path, ...]
    is_rest: bool
    is_decoded_rest: bool = False
    mask: Path | None = None
    confounds: Path | None = None
    events: tuple[Path, ...] = ()
    sidecars: tuple[Path, ...] = ()
    raw_sidecars: tuple[Path, ...] = ()
    source_sidecars: tuple[Path, ...] = ()
    raw_bold: Path | None = None
    outliers: Path | None = None
    pipeline: Pipeline = GENERIC

    @property
    def is_table(self) -> bool:
        return format_of(self.bold[0]) == "parcels"

    @property
    def is_postprocessed(self) -> bool:
        """Denoised already, by a pipeline that may have cut frames out."""
        return self.is_table or bool(re.search(self.pipeline.denoised, self.bold[0].name))

    @property
    def name(self) -> str:
        return "_".join(f"{key}-{value}" for key, value in self.entities.items())

    @property
    def scan(self) -> str:
        """The acquisition, which reconstructions of it share, without the participant's label."""
        return "_".join(f"{key}-{value}" for key, value in self.entities.items() if key not in ("sub", "rec", "chunk"))

    @property
    def participant(self) -> str:
        return self.entities["sub"]

    @property
    def task(self) -> str:
        return self.entities["task"]
