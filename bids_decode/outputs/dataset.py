"""The output folder as a BIDS derivative dataset."""

import os
from pathlib import Path
from typing import Any

from bids_decode.errors import DataError, OutputError
from bids_decode.inputs.datasets import Datasets, generated_by, read_description
from bids_decode.inputs.study import Study
from bids_decode.outputs.atomic import encode_json, write_bytes
from bids_decode.outputs.ownership import move_aside, name_within
from bids_decode.outputs.store import Store
from bids_decode.version import __version__

NAME = "bids_decode"
TITLE, SIMULATED_TITLE = f"{NAME} results", f"{NAME} results of simulated data"
NOT_IN_BIDS = [
    *("*.html", "figures", "group", "logs", "models", "work", "*Within*"),
    *(f"*_{suffix}.*" for suffix in ("basis", "frames", "predictions", "quality", "report", "statmap")),
    *(f"*_{suffix}.*" for suffix in ("boldref", "relmat", "summary", "timeseries", "trials")),
]


def check_folders(store: Store, datasets: Datasets | None) -> None:
    """Refuse to write into the input, or among another pipeline's results."""
    for folder in (store.root, store.work):
        for name, root in datasets.roots.items() if datasets else ():
            if folder.is_relative_to(root) and root / "derivatives" not in folder.parents:
                raise OutputError(
                    f"{folder} is, or lies in, the {name} dataset, which is never written to. "
                    f"Choose a folder outside it, or {root / 'derivatives' / NAME}."
                )
        nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise OutputError(f"{folder} cannot be written: {nearest} is not a writable folder.")
    if store.root.is_dir() and (owner := _find_other_owner(store.root)):
        raise OutputError(f"{store.root} holds the files of {owner}. Choose an empty folder, or one of {NAME}.")


def _find_other_owner(root: Path) -> str | None:
    try:
        if read_description(root):
            return None if (owner := generated_by(root)) == NAME else owner or "another dataset"
    except DataError:
        pass  # a damaged description may be ours, which the logs show below
    has_participants = any(root.glob("sub-*"))
    is_described = os.path.lexists(root / "dataset_description.json")
    return "another dataset" if (has_participants or is_described) and not any(root.glob(f"logs/{NAME}_*")) else None


def describe_dataset(store: Store, study: Study) -> None:
    """Write dataset_description.json and .bidsignore, keeping whatever users have added to them."""
    _write_description(store.root, study.index.datasets)
    ignored, wanted = store.root / ".bidsignore", NOT_IN_BIDS
    if study.format in ("cifti", "gifti"):  # BIDS has no probseg for surfaces
        wanted = [f"*_space-{study.space_name}_seg-networks_probseg.*", f"tpl-{study.space_name}", *wanted]
    present = ignored.read_bytes() if ignored.is_file() else b""
    if missing := [line for line in map(str.encode, wanted) if line not in present.splitlines()]:
        write_bytes(ignored, b"".join(line + b"\n" for line in present.splitlines() + missing))


def _write_description(root: Path, datasets: Datasets) -> None:
    path, fixed = root / "dataset_description.json", {"BIDSVersion": "1.11.0", "DatasetType": "derivative"}
    links = {name: name_within(root, folder) for name, folder in datasets.roots.items()}
    sources = [{"DOI": f"doi:{doi}"}] if (doi := datasets.doi()) else []
    try:
        old = read_description(root)
        is_sound = not old or (old.items() >= fixed.items() and generated_by(root) == NAME)
    except DataError:
        old, is_sound = {}, False

    def recall(key: str, default: Any) -> Any:
        return old[key] if isinstance(old.get(key), type(default)) and old[key] else default

    ours, *others = recall("GeneratedBy", [{}])
    name = recall("Name", TITLE)
    if name in (TITLE, SIMULATED_TITLE):  # any other is the user's, and stays
        name = SIMULATED_TITLE if is_simulated(datasets) else TITLE
    description = old | {"Name": name} | fixed
    description["GeneratedBy"] = [dict(ours) | {"Name": NAME, "Version": __version__}, *others]
    description["DatasetLinks"] = recall("DatasetLinks", {}) | links
    if added := [source for source in sources if source not in recall("SourceDatasets", [])]:
        description["SourceDatasets"] = recall("SourceDatasets", []) + added
    if description != old:
        if not is_sound or any(type(value) is not type(description[key]) for key, value in old.items()):
            move_aside(root, path)
        write_bytes(path, encode_json(description))


def is_simulated(datasets: Datasets) -> bool:
    return "simulat" in generated_by(datasets.preprocessed).lower()
