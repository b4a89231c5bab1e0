"""Finding the raw and the preprocessed half of a study."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bids_decode.errors import MissingInputError, NotBidsError, UsageError, UserError
from bids_decode.inputs import hcp
from bids_decode.inputs.names import File, list_files
from bids_decode.settings.study import Selection
from bids_decode.upstream import generated_by, read_description

MAX_NESTING = 3
N_LOOKED_AT = 20  # participants, or their folders, that stand for a whole cohort
IMAGE_EXTENSIONS = (".nii", ".nii.gz", ".dtseries.nii", ".func.gii")


@dataclass(frozen=True)
class Datasets:
    """`raw` is None when only the preprocessed half was found."""

    preprocessed: Path
    raw: Path | None
    is_hcp: bool = False

    @property
    def roots(self) -> dict[str, Path]:
        """By their names in BIDS URIs."""
        return {"preprocessed": self.preprocessed} | ({"raw": self.raw} if self.raw else {})

    def identify(self) -> str | None:
        """What makes a participant's label mean one person wherever it occurs. The HCP's numbers always do."""
        return "Human Connectome Project" if self.is_hcp else self.doi()

    def doi(self) -> str | None:
        """The source dataset's DOI without its version, as every version holds the same people."""
        for root in filter(None, (self.raw, self.preprocessed)):
            description = read_description(root)
            for key in ("DatasetDOI", "SourceDatasets", "SourceDatasetsURLs"):
                if found := re.search(r"10\.\d{4,}/[\w./-]+", str(description.get(key, ""))):
                    return re.sub(r"\.v\d[\d.]*$", "", found[0].lower())
        return None

    def find_sources(self) -> list[Path]:
        """The fMRIPrep datasets that the preprocessed one links to or, failing that, that lie near it."""
        near = [self.preprocessed / "sourcedata", self.preprocessed.parent]
        if self.raw:
            near.append(self.raw / "derivatives")
        neighbours = (path.parent for folder in near for path in sorted(folder.glob("*/dataset_description.json")))
        return list(filter(_is_fmriprep, _list_links(self.preprocessed))) or list(filter(_is_fmriprep, neighbours))


def _is_fmriprep(root: Path) -> bool:
    with contextlib.suppress(UserError):  # a neighbour's faults are not this study's
        return generated_by(root).lower().startswith(("fmriprep", "nibabies"))
    return False


def _list_links(root: Path) -> list[Path]:
    """The local folders among a dataset's links."""
    links = read_description(root).get("DatasetLinks")
    paths = (str(link).removeprefix("file://") for link in (links.values() if isinstance(links, dict) else ()))
    return [(root / path).resolve() for path in paths if "://" not in path]


def list_participants(root: Path) -> list[str]:
    names = (re.fullmatch(r"sub-([a-zA-Z0-9+]+)", entry.name) for entry in os.scandir(root) if entry.is_dir())
    return sorted(name[1] for name in names if name)


def list_func_folders(root: Path, participant: str) -> list[Path]:
    home = root / f"sub-{participant}"
    folders = [folder for folder in [home / "func", *sorted(home.glob("ses-*/func"))] if folder.is_dir()]
    # Some pipelines give each task's tables a folder of their own.
    return folders + [inner for folder in folders for inner in sorted(folder.glob("task-*/"))]


def list_anatomical_sessions(root: Path, participant: str) -> set[str]:
    """The sessions that have a T1w space of their own."""
    images = (root / f"sub-{participant}").glob("ses-*/anat/*_desc-preproc_T1w.nii*")
    return {path.parents[1].name.removeprefix("ses-") for path in images if "_space-" not in path.name}


def is_preprocessed(file: File) -> bool:
    """Whether a file holds frames that can be decoded."""
    if "task" not in file.entities or "sub" not in file.entities:
        return False
    if file.suffix == "timeseries" and file.extension in (".tsv", ".ptseries.nii"):
        return "seg" in file.entities or "atlas" in file.entities
    derived = bool(file.entities.keys() & {"space", "desc", "setting"})
    return file.suffix == "bold" and file.extension in IMAGE_EXTENSIONS and derived


def find_datasets(bids_dir: Path, selection: Selection) -> Datasets:
    for name, folder in {"BIDS_DIR": bids_dir, "--derivatives": selection.derivatives, "--raw": selection.raw}.items():
        if folder and not _is_readable(folder):
            raise MissingInputError(f"{name} {folder} is not a readable folder. In a container, is it mounted?")
    bids_dir = bids_dir.resolve()
    given = selection.derivatives.resolve() if selection.derivatives else None
    if hcp.find_homes(given or bids_dir):
        return Datasets(given or bids_dir, None, is_hcp=True)
    searched = [given] if given else [bids_dir, bids_dir / "derivatives"]
    found = next(filter(None, (list(_search(folder, MAX_NESTING)) for folder in searched)), [])
    if len(found) > 1:
        listed = "".join(f"\n  {folder}" for folder in found)
        raise UsageError(f"There are several preprocessed datasets. Choose one with --derivatives:{listed}")
    if not found:
        raise _explain_absence(given or bids_dir)
    if selection.raw:
        return Datasets(found[0], selection.raw.resolve())
    return Datasets(found[0], next(filter(_is_raw, _guess_raw(bids_dir, found[0])), None))


def _is_readable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()


def _search(folder: Path, depth: int) -> Iterator[Path]:
    if not _is_readable(folder):
        return
    if participants := list_participants(folder):
        if generated_by(folder) != "bids_decode" and _holds_preprocessed(folder, participants):
            yield folder
    elif depth:
        for child in sorted(folder.iterdir()):
            if not child.name.startswith(".") and child.name not in ("sourcedata", "work", "code"):
                yield from _search(child, depth - 1)


def _holds_preprocessed(root: Path, participants: list[str]) -> bool:
    folders = (folder for label in participants for folder in list_func_folders(root, label))
    # A raw dataset is told by its first folders, so that a participant job never walks a whole cohort.
    limit = None if generated_by(root) else N_LOOKED_AT
    return any(is_preprocessed(file) for folder in islice(folders, limit) for file in list_files(folder))


def _guess_raw(bids_dir: Path, preprocessed: Path) -> Iterator[Path]:
    yield from (bids_dir, preprocessed / "sourcedata/raw", preprocessed / "sourcedata", *_list_owners(preprocessed))
    for linked in _list_links(preprocessed):
        yield from (linked, linked / "sourcedata/raw", *_list_owners(linked))


def _list_owners(folder: Path) -> list[Path]:
    """Ancestors that hold `folder` among their derivatives. Any other may be an unrelated study."""
    return [parent.parent for parent in (folder, *folder.parents) if parent.name == "derivatives"] + [
        parent for parent in folder.parents[:2] if os.path.lexists(parent / "dataset_description.json")
    ]


def _is_raw(folder: Path) -> bool:
    if not _is_readable(folder):
        return False
    participants = list_participants(folder)
    has_content = participants or any(file.suffix == "events" for file in list_files(folder))
    is_derived = read_description(folder).get("DatasetType") == "derivative"
    return bool(has_content) and not is_derived and not _holds_preprocessed(folder, participants[:N_LOOKED_AT])


def _explain_absence(folder: Path) -> Exception:
    homes = [home for depth in range(MAX_NESTING + 1) for home in islice(folder.glob("*/" * depth + "sub-*/"), 5)]
    if not homes and any(any(folder.glob(pattern)) for pattern in hcp.TRACES):
        return MissingInputError(
            f"{folder} is in the HCP's layout, but has no <id>/{hcp.RESULTS}. "
            "Name the folder above the participants' own, and download their preprocessed fMRI packages."
        )
    if not homes and not (folder / "dataset_description.json").exists():
        return NotBidsError(f"{folder} is not a BIDS dataset: it has no dataset_description.json or sub-* folder.")
    if generated_by(folder) == "bids_decode":
        return UsageError(f"{folder} holds results of bids_decode. BIDS_DIR comes first, then OUTPUT_DIR.")
    paths = [path for home in homes for path in home.rglob("sub-*")]
    needed = "sub-<label>/[ses-<label>/]func/<run>_space-<space>_desc-preproc_bold.nii.gz"
    if stray := next((p for p in paths if "preproc_bold.nii" in p.name and p.parent.name != "func"), None):
        cause = f"{stray} lies outside a func folder. Restore fMRIPrep's own folders and names"
    elif reference := next((path for path in paths if "boldref" in path.name), None):
        cause = f"There are only files such as {reference.name}, as fMRIPrep's --level minimal leaves. Use --level full"
    else:
        cause = "Run fMRIPrep first, or name its output with --derivatives"
    return MissingInputError(f"No preprocessed BOLD in {folder}; needed is {needed}. {cause}.")
