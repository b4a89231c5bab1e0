"""What a file's name says."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bids.layout import Config, Entity, parse_file_entities

# Entities outside BIDS by which pipelines tell apart their ways to process one run.
VARIANT_KEYS = ("hash", "setting", "feature", "reg", "filt")
# pybids' name of each entity, and its key in a file name, in the order that BIDS writes them.
KEYS = {
    "subject": "sub",
    "session": "ses",
    "cohort": "cohort",
    "task": "task",
    "acquisition": "acq",
    "ceagent": "ce",
    "reconstruction": "rec",
    "direction": "dir",
    "run": "run",
    "echo": "echo",
    "part": "part",
    "chunk": "chunk",
    "hemi": "hemi",
    "space": "space",
    "atlas": "atlas",
    "segmentation": "seg",
    "res": "res",
    "den": "den",
    "stat": "stat",
    "desc": "desc",
    **{key: key for key in VARIANT_KEYS},
}
RUN_KEYS = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "chunk")
WANTED = re.compile(r"_?(bold|mask|events|timeseries|regressors|outliers)\.(json|tsv|[\w.]*[ng]ii|nii\.gz)$")
# fMRIPrep before 1.2 put the suffix in the middle of the name, and giga_connectome has a `Scrubbing.5`.
ODD_NAMES = {
    r"_bold_confounds\.": r"_desc-confounds_timeseries.",
    r"_bold(_space-\w+)_variant-(\w+)_preproc\.": r"\1_desc-\2_bold.",
    r"_bold(_space-\w+)_preproc\.": r"\1_desc-preproc_bold.",
    r"_bold(_space-\w+)_brainmask\.": r"\1_desc-brain_mask.",
    r"_bold(_space-\w+)\.([LR])\.func": r"_hemi-\2\1_bold.func",
    r"_hemi-([LR])\.func": r"_hemi-\1_bold.func",
    r"(_desc-[a-zA-Z]+)\.(\d)": r"\1p\2",
}


@dataclass(frozen=True)
class File:
    path: Path
    entities: dict[str, str]
    suffix: str
    extension: str

    def applies_to(self, entities: dict[str, str]) -> bool:
        """BIDS inheritance: every entity of this file is also one of `entities`."""
        return all(key in entities and same(key, value, entities[key]) for key, value in self.entities.items())


def comparable(key: str, value: Any) -> str:
    """Indices compare as numbers; every other label stays text."""
    text = str(value)
    return str(int(text)) if key in ("run", "echo", "chunk", "res") and text.isdecimal() else text


def same(key: str, first: Any, second: Any) -> bool:
    return comparable(key, first) == comparable(key, second)


def identify_run(entities: dict[str, str]) -> tuple[str, ...]:
    return tuple(comparable(key, entities.get(key, "")) for key in RUN_KEYS)


@cache
def _patterns() -> list[Entity]:
    known = Config.load("bids").entities | Config.load("derivatives").entities
    added = {name: Entity(name, rf"_{name}-([a-zA-Z0-9+]+)") for name in ("cohort", "stat", *VARIANT_KEYS)}
    return [(known | added)[name] for name in [*KEYS, "suffix", "extension"]]


def parse(path: Path) -> File | None:
    """None for files that are never needed, hidden leftovers among them."""
    name = path.name
    for old, new in ODD_NAMES.items():
        name = re.sub(old, new, name)
    if not WANTED.search(name) or not re.match(r"[a-z]+-|(bold|events)\.", name):
        return None
    if "sub-" in name and not name.startswith("sub-"):
        return None
    found = parse_file_entities("/" + name, entities=_patterns())
    entities = {key: str(found[long]) for long, key in KEYS.items() if long in found}
    if name.count("-") != len(entities):  # an entity outside BIDS, such as a copy marked "_version-old"
        entities["other"] = "+".join(part for part in name.split("_")[:-1] if part.split("-")[0] not in entities)
    return File(path, entities, found.get("suffix", ""), found.get("extension", ""))


def list_files(folder: Path) -> list[File]:
    """The files of one folder. Links count even when their content is not downloaded."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208
    return [file for name in names if (file := parse(folder / name))]
