"""Pairing each preprocessed image with its mask, confounds, events and sidecars."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from bids_decode.errors import DataError, UserError
from bids_decode.inputs import hcp
from bids_decode.inputs.datasets import Datasets, is_preprocessed, list_func_folders, list_participants
from bids_decode.inputs.names import RUN_KEYS, File, comparable, identify_run, list_files
from bids_decode.inputs.run import Run
from bids_decode.tables import read_table

POSTPROCESSED = ("denoised", "interpolated", "residual")


class Index:
    """A study's runs, listed one participant at a time, so that nobody pays for the rest of the cohort."""

    def __init__(self, datasets: Datasets) -> None:
        self.datasets = datasets
        self.participants = (hcp.list_participants if datasets.is_hcp else list_participants)(datasets.preprocessed)
        self._list = cache(list_files)

    def list_runs(self, participant: str) -> list[Run]:
        """Every run in every space that it comes in."""
        if self.datasets.is_hcp:
            return hcp.list_runs(self.datasets.preprocessed, participant)
        copies = defaultdict(list)
        for folder in list_func_folders(self.datasets.preprocessed, participant):
            for file in filter(is_preprocessed, self._list(folder)):
                if file.entities["sub"] == participant and file.entities.get("part", "mag") == "mag":
                    without_hemisphere = tuple(item for item in file.entities.items() if item[0] != "hemi")
                    copies[folder, without_hemisphere, file.extension].append(file)
        return [self._pair(files) for files in copies.values()]

    def list_acquired(self, participant: str) -> list[File]:
        """The raw images, to tell which runs were never preprocessed."""
        folders = list_func_folders(self.datasets.raw, participant) if self.datasets.raw else []
        return [file for folder in folders for file in self._list(folder) if _is_raw_image(file)]

    def _pair(self, hemispheres: list[File]) -> Run:
        bold, raw, preprocessed = hemispheres[0], self.datasets.raw, self.datasets.preprocessed
        siblings = self._same_run(bold, bold.path.parent)
        is_table = bold.suffix == "timeseries"
        raw_folder = raw and raw / bold.path.parent.relative_to(preprocessed)
        raw_siblings = self._same_run(bold, raw_folder) if raw_folder else []
        if is_table and raw_folder and not raw_siblings:
            raw_siblings = self._fuller_run(bold, raw_folder)
        acquired = _as_acquired(bold, raw_siblings)
        events = self._inherit(acquired, raw, "events", ".tsv") or self._inherit(bold, preprocessed, "events", ".tsv")
        sidecars = self._inherit(bold, preprocessed, bold.suffix, ".json")
        is_postprocessed = is_table or bold.entities.get("desc", "").startswith(POSTPROCESSED)
        if is_postprocessed:
            sidecars = [file.path for file in siblings if _holds_timing(file)][:1] + sidecars
        return Run(
            entities={key: bold.entities[key] for key in RUN_KEYS if key in bold.entities},
            space={key: value for key, value in bold.entities.items() if key not in (*RUN_KEYS, "hemi")},
            bold=tuple(file.path for file in hemispheres),
            is_rest=_is_rest(bold.entities["task"], events[-1:]),
            mask=_first(file for file in siblings if _is_mask_of(file, bold)),
            confounds=_first(f for f in siblings if f.entities.get("desc") == "confounds" and f.extension == ".tsv"),
            events=tuple(events[-1:]),
            sidecars=tuple(sidecars),
            raw_sidecars=tuple(self._inherit(acquired, raw, "bold", ".json")),
            raw_bold=_first(filter(_is_raw_image, raw_siblings)) if is_postprocessed else None,
            outliers=_first(f for f in siblings if (f.suffix, f.extension) == ("outliers", ".tsv")),
            is_postprocessed=is_postprocessed,
        )

    def _same_run(self, bold: File, folder: Path) -> list[File]:
        run = identify_run(bold.entities)
        return [file for file in self._list(folder) if identify_run(file.entities) == run]

    def _fuller_run(self, table: File, folder: Path) -> list[File]:
        """The one run whose name has all of the table's entities and more: giga_connectome drops some."""
        run = replace(table, entities={key: table.entities[key] for key in RUN_KEYS if key in table.entities})
        files = [file for file in self._list(folder) if run.applies_to(file.entities)]
        return files if len({identify_run(file.entities) for file in files}) == 1 else []

    def _inherit(self, bold: File, root: Path | None, suffix: str, extension: str) -> list[Path]:
        """The most specific file that applies in each folder, from the dataset's root down to the run."""
        if root is None:
            return []
        inner = bold.path.parent.relative_to(self.datasets.preprocessed)
        found = []
        for folder in [*reversed(inner.parents), inner]:
            files = [file for file in self._list(root / folder) if (file.suffix, file.extension) == (suffix, extension)]
            files = sorted((f for f in files if f.applies_to(bold.entities)), key=lambda f: len(f.entities))
            if suffix == "events" and len(files) > 1 and len(files[-1].entities) == len(files[-2].entities):
                raise DataError(f"Both {files[-2].path} and {files[-1].path} apply to {bold.path.name}. Keep one.")
            found += [file.path for file in files[-1:]]
        return found


def _first(files: Iterable[File]) -> Path | None:
    return next((file.path for file in files), None)


def _is_raw_image(file: File) -> bool:
    return file.suffix == "bold" and file.extension in (".nii", ".nii.gz") and not is_preprocessed(file)


def _as_acquired(bold: File, raw_siblings: list[File]) -> File:
    """A combined image takes its timing and events from the first echo or part that was acquired."""
    acquired = next(filter(_is_raw_image, raw_siblings), bold)
    dropped = {key: value for file in raw_siblings for key, value in file.entities.items() if key in RUN_KEYS}
    return replace(bold, entities=dropped | acquired.entities | bold.entities)


def _holds_timing(file: File) -> bool:
    """XCP-D copies it to the denoised image's sidecar alone, not to those of smoothed images or of statistics."""
    is_denoised = file.entities.get("desc", "denoised") in POSTPROCESSED and "stat" not in file.entities
    return (file.suffix, file.extension) == ("bold", ".json") and is_denoised


def _is_mask_of(mask: File, bold: File) -> bool:
    is_mask = mask.suffix == "mask" and mask.entities.get("desc") == "brain" and mask.extension != ".json"
    grids = [[comparable(key, f.entities.get(key)) for key in ("space", "cohort", "res")] for f in (mask, bold)]
    return is_mask and bold.extension in (".nii", ".nii.gz") and grids[0] == grids[1]


def _is_rest(task: str, events: list[Path]) -> bool:
    # BIDS asks for the prefix "rest", which a task such as "restraint" has too.
    surely = re.fullmatch(r"(rest(ing)?(state)?|rs|rsfmri)\d*", task.lower())
    return bool(surely) or (task.lower().startswith("rest") and not any(map(_lists_events, events)))


def _lists_events(path: Path) -> bool:
    """Converters leave every run a table with only a header. A faulty one is reported when it is read."""
    try:
        return bool(read_table(path, required=["onset"]).rows)
    except UserError:
        return True
