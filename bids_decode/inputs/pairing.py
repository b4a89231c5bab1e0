"""Pairing each preprocessed image with its mask, confounds, events and sidecars."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from bids_decode.errors import DataError, UserError
from bids_decode.inputs import hcp
from bids_decode.inputs.datasets import Datasets, is_preprocessed, list_func_folders, list_participants
from bids_decode.inputs.names import RUN_KEYS, VARIANT_KEYS, File, comparable, identify_run, list_files
from bids_decode.inputs.run import Run
from bids_decode.tables import read_table
from bids_decode.upstream import GENERIC, Pipeline, recognise, recognise_home


class Index:
    """A study's runs, listed one participant at a time, so that nobody pays for the rest of the cohort."""

    def __init__(self, datasets: Datasets) -> None:
        self.datasets = datasets
        self._homes = hcp.find_homes(datasets.preprocessed) if datasets.is_hcp else {}
        self.participants = sorted(self._homes) or list_participants(datasets.preprocessed)
        self._list, self._recognise_home = cache(list_files), cache(recognise_home)
        self._find_sources = cache(datasets.find_sources)

    def __reduce__(self) -> tuple[type, tuple[Datasets]]:
        return Index, (self.datasets,)  # a worker lists the folders again

    def list_runs(self, participant: str) -> list[Run]:
        """Every run in every space that it comes in."""
        if self.datasets.is_hcp:
            return [run for home in self._homes[participant] for run in hcp.list_runs(home, participant)]
        copies = defaultdict(list)
        for folder in list_func_folders(self.datasets.preprocessed, participant):
            for file in filter(is_preprocessed, self._list(folder)):
                if file.entities["sub"] == participant and file.entities.get("part", "mag") == "mag":
                    without_hemisphere = tuple(item for item in file.entities.items() if item[0] != "hemi")
                    copies[folder, without_hemisphere, file.extension].append(file)
        return [self._pair(files) for files in copies.values()]

    def list_acquired(self, participant: str) -> list[File]:
        """The raw events and images, to tell which runs were never preprocessed."""
        folders = list_func_folders(self.datasets.raw, participant) if self.datasets.raw else []
        files = (file for folder in folders for file in self._list(folder))
        return [file for file in files if _is_raw_image(file) or (file.suffix, file.extension) == ("events", ".tsv")]

    def _pair(self, hemispheres: list[File]) -> Run:
        bold, raw, preprocessed = hemispheres[0], self.datasets.raw, self.datasets.preprocessed
        pipeline = recognise(bold.path, self._recognise_home)
        siblings = [file for file in _same_run(bold, self._list(bold.path.parent)) if _is_same_variant(file, bold)]
        original = self._as_named_in_raw(bold, pipeline)
        raw_siblings = self._find_in(raw, original) if raw else []
        acquired = _as_acquired(original, raw_siblings)
        events = self._inherit(acquired, raw, "events", ".tsv") or self._inherit(bold, preprocessed, "events", ".tsv")
        space = {key: value for key, value in bold.entities.items() if key not in (*RUN_KEYS, "hemi")}
        run = Run(
            entities={key: bold.entities[key] for key in RUN_KEYS if key in bold.entities},
            space=({"space": pipeline.space} if pipeline.space else {}) | space,
            bold=tuple(file.path for file in hemispheres),
            pipeline=pipeline,
            is_rest=_is_rest(bold.entities["task"], events[-1:]),
            mask=_first(file for file in siblings if _is_mask_of(file, bold)),
            confounds=_first(f for f in siblings if f.entities.get("desc") == "confounds" and f.extension == ".tsv"),
            events=tuple(events[-1:]),
            sidecars=tuple(self._inherit(bold, preprocessed, bold.suffix, ".json")),
            raw_sidecars=tuple(self._inherit(acquired, raw, "bold", ".json")),
            raw_bold=_first(filter(_is_raw_image, raw_siblings)),
        )
        if not run.is_postprocessed:
            return run
        sources = [preprocessed, *self._find_sources()] if pipeline.follows_fmriprep else []
        described = (_first(self._find_in(root, original, _describes_preprocessed)) for root in sources)
        return replace(
            run,
            sidecars=(*[file.path for file in siblings if _holds_timing(file)][:1], *run.sidecars),
            source_sidecars=tuple(filter(None, described)),
            outliers=_first(file for file in siblings if (file.suffix, file.extension) == ("outliers", ".tsv")),
        )

    def _as_named_in_raw(self, bold: File, pipeline: Pipeline) -> File:
        """The file without the folders, and the session, that its pipeline has added."""
        entities, raw = dict(bold.entities), self.datasets.raw
        parts = list(bold.path.relative_to(self.datasets.preprocessed).parts)
        del parts[parts.index("func") + 1 : -1]
        if raw and parts[1] == f"ses-{pipeline.session}" and not raw.joinpath(*parts[:2]).is_dir():
            entities.pop("ses", None)
            del parts[1]
        return replace(bold, path=self.datasets.preprocessed.joinpath(*parts), entities=entities)

    def _find_in(self, root: Path, bold: File, is_wanted: Callable[[File], bool] | None = None) -> list[File]:
        """A run's files in another dataset. A table may lack entities, and then belongs to the one run that fits."""
        listed = list(filter(is_wanted, self._list(root / bold.path.parent.relative_to(self.datasets.preprocessed))))
        if (files := _same_run(bold, listed)) or bold.suffix != "timeseries":
            return files
        run = replace(bold, entities={key: bold.entities[key] for key in RUN_KEYS if key in bold.entities})
        files = [file for file in listed if run.applies_to(file.entities)]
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


def _same_run(bold: File, files: list[File]) -> list[File]:
    run = identify_run(bold.entities)
    return [file for file in files if identify_run(file.entities) == run]


def _first(files: Iterable[File]) -> Path | None:
    return next((file.path for file in files), None)


def _is_raw_image(file: File) -> bool:
    return file.suffix == "bold" and file.extension in (".nii", ".nii.gz") and not is_preprocessed(file)


def _as_acquired(bold: File, raw_siblings: list[File]) -> File:
    """A combined image takes its timing and events from the first echo or part that was acquired."""
    acquired = next(filter(_is_raw_image, raw_siblings), bold)
    dropped = {key: value for file in raw_siblings for key, value in file.entities.items() if key in RUN_KEYS}
    return replace(bold, entities=dropped | acquired.entities | bold.entities)


def _is_same_variant(file: File, bold: File) -> bool:
    shared = file.entities.keys() & bold.entities.keys() & set(VARIANT_KEYS)
    return all(file.entities[key] == bold.entities[key] for key in shared)


def _describes_preprocessed(file: File) -> bool:
    is_plain = file.entities.get("desc", "preproc") == "preproc" and not file.entities.keys() & {"stat", "setting"}
    return (file.suffix, file.extension) == ("bold", ".json") and is_plain


def _holds_timing(file: File) -> bool:
    """XCP-D copies it to the denoised image's sidecar alone, not to those of smoothed images or of statistics."""
    is_denoised = re.fullmatch(GENERIC.denoised, f"_desc-{file.entities.get('desc', 'denoised')}")
    return (file.suffix, file.extension) == ("bold", ".json") and bool(is_denoised) and "stat" not in file.entities


def _is_mask_of(mask: File, bold: File) -> bool:
    is_mask = mask.suffix == "mask" and mask.entities.get("desc") in ("brain", "bold") and mask.extension != ".json"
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
