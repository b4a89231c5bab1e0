"""Meshes, atlases and grey-matter masks by name, from TemplateFlow."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from bids_decode.errors import DataError, MissingInputError, UsageError
from bids_decode.spaces import nifti

MESHES = {
    32492: ("fsLR", "32k", "midthickness"),
    59292: ("fsLR", "59k", "sphere"),
    642: ("fsaverage", "3k", "pial"),
    40962: ("fsaverage", "41k", "pial"),
    163842: ("fsaverage", "164k", "pial"),
}
FSAVERAGE5_VERTICES = 10242  # ships with nilearn


def templateflow_home() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get("TEMPLATEFLOW_HOME") or user_cache_dir("templateflow"))


def find_cached(template: str, suffix: str, extension: str, **entities: str) -> Path | None:
    """A downloaded file. Importing TemplateFlow would write to its home, which may be read-only."""
    wanted = {f"tpl-{template}", *(f"{key}-{value}" for key, value in entities.items()), suffix + extension}
    files = (templateflow_home() / f"tpl-{template}").glob(f"*_{suffix}{extension}")
    # An empty file is a placeholder.
    return next((f for f in files if set(f.name.split("_")) == wanted and f.is_file() and f.stat().st_size), None)


def fetch(template: str, suffix: str, extension: str, **entities: str) -> Path:
    if cached := find_cached(template, suffix, extension, **entities):
        return cached
    home, cause = templateflow_home(), "TemplateFlow has no such file"
    query = {{"res": "resolution", "den": "density"}.get(key, key): value for key, value in entities.items()}
    try:
        from templateflow import api

        with FileLock(home / ".bids_decode.lock"):  # TemplateFlow downloads without one
            api.get(template, suffix=suffix, extension=extension, **query)
    except (OSError, RuntimeError) as error:
        cause = f"the download failed with {type(error).__name__}"
    if cached := find_cached(template, suffix, extension, **entities):
        return cached
    name = "_".join([f"tpl-{template}", *(f"{key}-{value}" for key, value in entities.items()), suffix + extension])
    raise MissingInputError(
        f"{name} is not in {home}, and {cause}. Fill TEMPLATEFLOW_HOME on a machine that is online, "
        "or give your own file with --mesh, --atlas or --mask."
    )


def find_atlas(name: str, space: str) -> Path | None:
    """The image of an atlas such as Schaefer400, Schaefer400x17 or DiFuMo256; None for any other name."""
    if found := re.fullmatch(r"schaefer(\d+)(?:x(7|17))?", name.lower()):
        variant = f"{found[1]}Parcels{found[2] or 7}Networks"
        return fetch(space, "dseg", ".nii.gz", res="02", atlas="Schaefer2018", desc=variant)
    if found := re.fullmatch(r"difumo(\d+)", name.lower()):
        return fetch(space, "probseg", ".nii.gz", res="02", atlas="DiFuMo", desc=f"{found[1]}dimensions")
    return None


def find_grey_matter(space: str) -> Path:
    if space != "MNI152NLin2009cAsym":
        raise UsageError(f"TemplateFlow has no grey-matter map at 2 mm for {space}. Give --mask an image of your own.")
    return fetch(space, "probseg", ".nii.gz", res="02", label="GM")


def find_mesh(hemi: str, n_vertices: int, *, download: bool = True) -> Path | None:
    """The standard mesh with so many vertices. Without `download`, None if it is not at hand."""
    if n_vertices == FSAVERAGE5_VERTICES:
        from nilearn.datasets import fetch_surf_fsaverage

        return Path(fetch_surf_fsaverage("fsaverage5")[{"L": "pial_left", "R": "pial_right"}[hemi]])
    if n_vertices not in MESHES:
        return None
    template, density, suffix = MESHES[n_vertices]
    return (fetch if download else find_cached)(template, suffix, ".surf.gii", den=density, hemi=hemi)


def read_mesh(path: Path, n_vertices: int) -> tuple[np.ndarray, np.ndarray]:
    """(n_vertices, 3) coordinates and (n_faces, 3) triangles."""
    image = nifti.load_lazily(path)
    coordinates, faces = image.agg_data(("pointset", "triangle")) if hasattr(image, "agg_data") else ((), ())
    if len(coordinates) != n_vertices or not len(faces):
        raise DataError(f"{path} is a mesh of {len(coordinates)} vertices, but the data lie on one of {n_vertices}.")
    return np.asarray(coordinates), np.asarray(faces)


def load_meshes(
    sizes: dict[str, int], given: Sequence[Path], space_name: str
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    meshes = {}
    for hemi, n_vertices in sizes.items():
        path = given["LR".index(hemi)] if given else find_mesh(hemi, n_vertices)
        if path is None:
            raise MissingInputError(f"No standard mesh has {n_vertices} vertices. Give the two meshes with --mesh.")
        meshes[hemi] = read_mesh(path, n_vertices)
    return meshes
