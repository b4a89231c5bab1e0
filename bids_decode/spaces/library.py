"""Meshes, atlases and grey-matter masks by name, from TemplateFlow."""

import os
import re
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from platformdirs import user_cache_dir

from bids_decode.errors import DataError, MissingInputError, UsageError, UserError
from bids_decode.spaces import nifti

# TemplateFlow's density and surface, by space and number of vertices. Spaces of one size have different triangles.
MESHES = {
    ("fsLR", 32492): ("32k", "midthickness"),
    ("fsLR", 59292): ("59k", "sphere"),
    ("fsLR", 163842): ("164k", "sphere"),
    ("fsaverage", 2562): ("3k", "pial"),
    ("fsaverage", 40962): ("41k", "pial"),
    ("fsaverage", 163842): ("164k", "pial"),
    ("onavg", 10242): ("10k", "sphere"),
    ("onavg", 40962): ("41k", "sphere"),
    ("onavg", 163842): ("164k", "sphere"),
}
FSAVERAGE5 = ("fsaverage", 10242)  # ships with nilearn
SCHAEFER, DIFUMO = r"schaefer(\d+)(?:x(7|17))?", r"difumo(\d+)"
GRAYORDINATE_SIZES = (32492, 59292)  # vertices of the HCP's two fsLR meshes, whose files often name no surface


def templateflow_home() -> Path:
    return Path(os.environ.get("TEMPLATEFLOW_HOME") or user_cache_dir("templateflow"))


def find_whole(home: Path, template: str, suffix: str, extension: str, **entities: str) -> Path | None:
    """A downloaded file in `home`. Importing TemplateFlow to find it would write there, which may be forbidden."""
    wanted = {f"tpl-{template}", *(f"{key}-{value}" for key, value in entities.items()), suffix + extension}
    files = (home / f"tpl-{template}").glob(f"*_{suffix}{extension}")
    return next((file for file in files if set(file.name.split("_")) == wanted and _is_whole(file)), None)


def _is_whole(path: Path) -> bool:
    """TemplateFlow's home also holds empty placeholders, and whatever was written before a download broke off."""
    try:
        if path.suffix == ".gii":
            nifti.load_lazily(path)  # nibabel parses all of a mesh at once
        else:
            for _ in nifti.stream_volumes(path):  # to the end, where gzip's checksum is tested
                pass
    except UserError:
        return False
    return True


def fetch(template: str, suffix: str, extension: str, **entities: str) -> Path:
    """The file in TemplateFlow's home, downloaded first unless it is there and whole."""
    home, cause = templateflow_home(), "TemplateFlow has no such file"
    if cached := find_whole(home, template, suffix, extension, **entities):
        return cached
    query = {{"res": "resolution", "den": "density"}.get(key, key): value for key, value in entities.items()}
    try:
        from templateflow import TemplateFlowClient

        home.mkdir(parents=True, exist_ok=True)
        # TemplateFlow writes straight to a file's final name, so it downloads into a home that nobody else reads.
        with tempfile.TemporaryDirectory(prefix=".download-", dir=home) as folder:
            client = TemplateFlowClient(Path(folder).resolve(), use_datalad=False)
            if client.get(template, suffix=suffix, extension=extension, **query):
                cause = "the download was damaged"
            if downloaded := find_whole(Path(folder), template, suffix, extension, **entities):
                (home / f"tpl-{template}").mkdir(exist_ok=True)
                return downloaded.replace(home / downloaded.relative_to(folder))
    except (OSError, RuntimeError) as error:
        cause = f"the download failed with {type(error).__name__}"
    name = "_".join([f"tpl-{template}", *(f"{key}-{value}" for key, value in entities.items()), suffix + extension])
    raise MissingInputError(
        f"{name} is not in {home}, or is damaged there, and {cause}. "
        "Fill TEMPLATEFLOW_HOME on a machine that is online, or give your own file with --mesh, --atlas or --mask."
    )


def is_atlas_name(name: str) -> bool:
    return bool(re.fullmatch(f"{SCHAEFER}|{DIFUMO}", name.lower()))


def find_atlas(name: str, space: str) -> Path | None:
    """The image of an atlas such as Schaefer400, Schaefer400x17 or DiFuMo256; None for any other name."""
    if found := re.fullmatch(SCHAEFER, name.lower()):
        variant = f"{found[1]}Parcels{found[2] or 7}Networks"
        return fetch(space, "dseg", ".nii.gz", res="02", atlas="Schaefer2018", desc=variant)
    if found := re.fullmatch(DIFUMO, name.lower()):
        return fetch(space, "probseg", ".nii.gz", res="02", atlas="DiFuMo", desc=f"{found[1]}dimensions")
    return None


def check_grey_matter(space: str) -> None:
    if space != "MNI152NLin2009cAsym":
        raise UsageError(f"TemplateFlow has no grey-matter map at 2 mm for {space}. Give --mask an image of your own.")


def find_grey_matter(space: str) -> Path:
    check_grey_matter(space)
    return fetch(space, "probseg", ".nii.gz", res="02", label="GM")


def find_mesh(space_name: str, hemi: str, n_vertices: int, *, download: bool = True) -> Path | None:
    """The space's standard mesh with so many vertices, if it has one. Without `download`, only one that is at hand."""
    template = re.sub(r"\d+k?$", "", space_name)  # fsaverage5 and fsLR32k carry their density in their name
    if n_vertices in GRAYORDINATE_SIZES and re.fullmatch("|native|MNI.*", space_name):
        template = "fsLR"
    if (template, n_vertices) == FSAVERAGE5:
        from nilearn.datasets import fetch_surf_fsaverage

        return Path(fetch_surf_fsaverage("fsaverage5")[{"L": "pial_left", "R": "pial_right"}[hemi]])
    if (template, n_vertices) not in MESHES:
        return None
    density, suffix = MESHES[template, n_vertices]
    find = fetch if download else partial(find_whole, templateflow_home())
    return find(template, suffix, ".surf.gii", den=density, hemi=hemi)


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
        path = given["LR".index(hemi)] if given else find_mesh(space_name, hemi, n_vertices)
        if path is None:
            raise MissingInputError(
                f"No standard mesh with {n_vertices} vertices is known for {space_name or 'data that name no space'}. "
                "Give the left and the right mesh with --mesh."
            )
        meshes[hemi] = read_mesh(path, n_vertices)
    return meshes
