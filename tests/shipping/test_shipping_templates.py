"""Meshes and downloads. TemplateFlow's own client runs against a stand-in for its server."""

import gzip
import shutil
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import requests
from fetch_templates import fetch_templates
from studies import compute, write, write_gifti_pair, write_tiny

from bids_decode import FunctionalNetworks
from bids_decode.errors import MissingInputError
from bids_decode.outputs.basis import load_basis
from bids_decode.report.surfaces import find_meshes
from bids_decode.spaces import library

SPACE = "MNI152NLin2009cAsym"
GREY = f"tpl-{SPACE}/tpl-{SPACE}_res-02_label-GM_probseg.nii.gz"
IMAGE = gzip.compress(nib.Nifti1Image(np.random.default_rng(0).random((9, 9, 9), "f4"), np.eye(4)).to_bytes())
# File names are those of TemplateFlow's index.
MESHES = {
    "fsLR-32k": ("tpl-fsLR/tpl-fsLR_den-32k_hemi-{}_midthickness.surf.gii", 32492),
    "fsLR-164k": ("tpl-fsLR/tpl-fsLR_hemi-{}_den-164k_sphere.surf.gii", 163842),
    "fsaverage-3k": ("tpl-fsaverage/tpl-fsaverage_hemi-{}_den-3k_pial.surf.gii", 2562),
    "fsaverage-164k": ("tpl-fsaverage/tpl-fsaverage_hemi-{}_den-164k_pial.surf.gii", 163842),
    "onavg-10k": ("tpl-onavg/tpl-onavg_hemi-{}_den-10k_sphere.surf.gii", 10242),
}


def encode_mesh(name):
    """Its one triangle tells it from the others."""
    points, faces = np.zeros((MESHES[name][1], 3), "f4"), np.int32([[list(MESHES).index(name), 10, 11]])
    arrays = [nib.gifti.GiftiDataArray(points, "pointset"), nib.gifti.GiftiDataArray(faces, "triangle")]
    return nib.GiftiImage(darrays=arrays).to_bytes()


def plant_hemispheres():
    """(40, 2 * 10242) frames, with one network in each hemisphere."""
    rng = np.random.default_rng(0)
    return rng.normal(rng.normal(100, 3, (40, 2)).repeat(10242, axis=1)).astype("f4")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It sends `content`, then fails if it has an `error`. `seen` is what another job would find meanwhile."""
    server = SimpleNamespace(home=tmp_path / "home", content=IMAGE, error=None, seen=[])

    def send(size):
        yield server.content
        server.seen += [path for path in server.home.glob("tpl-*/*") if path.stat().st_size]
        if server.error:
            raise server.error

    def lay_placeholders(home, **options):
        """A few files of the index, since pybids takes seconds to list them all."""
        for name in [GREY, *(name.format(hemi) for name, _ in MESHES.values() for hemi in "LR")]:
            write(home / name, b"")

    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(server.home))
    monkeypatch.setattr(
        requests, "get", lambda *_, **__: SimpleNamespace(status_code=200, headers={}, iter_content=send)
    )
    lay_placeholders(server.home)
    import templateflow

    monkeypatch.setattr("templateflow.conf._s3.update", lay_placeholders)
    monkeypatch.setattr(templateflow.api, "_client", templateflow.TemplateFlowClient(server.home))
    return server


@pytest.fixture
def meshes(server):
    for name, (file, _) in MESHES.items():
        for hemi in "LR":
            write(server.home / file.format(hemi), encode_mesh(name))


@pytest.mark.parametrize(
    ("space", "name"),
    [
        *(("fsLR", "fsLR-164k"), ("fsaverage", "fsaverage-164k"), ("fsaverage4", "fsaverage-3k")),
        *(("onavg", "onavg-10k"), ("", "fsLR-32k"), ("native", "fsLR-32k"), ("MNI152NLin6Asym", "fsLR-32k")),
    ],
)
def test_the_mesh_follows_the_name_of_the_space(meshes, space, name):
    _, faces = library.load_meshes({"L": MESHES[name][1]}, (), space)["L"]
    assert faces[0, 0] == list(MESHES).index(name)


@pytest.mark.parametrize(("space", "n_vertices"), [("", 10242), ("fsnative", 163842), ("dhcpAsym+42", 32492)])
def test_a_mesh_that_cannot_be_known_is_asked_for(meshes, space, n_vertices):
    with pytest.raises(MissingInputError, match=f"{n_vertices} vertices.*--mesh"):
        library.load_meshes({"L": n_vertices}, (), space)


@pytest.mark.parametrize("features", [("--features", "voxels"), ("--n-networks", "2")])
def test_networks_and_the_report_use_the_mesh_of_the_space(meshes, tmp_path, features):
    derived = write_tiny(tmp_path / "study", people=("01",))
    shutil.rmtree(derived / "sub-01")
    write(tmp_path / "study/task-x_bold.json", {"RepetitionTime": 2})
    values = plant_hemispheres()
    write_gifti_pair(derived / "sub-01/func/sub-01_task-x", "space-onavg_den-10k_bold.func.gii", values)
    out = compute(tmp_path / "study", tmp_path / "out", *features, level="participant")
    _, faces = find_meshes(load_basis(next(out.rglob("*_basis.safetensors"))))["R"]
    assert faces[0, 0] == list(MESHES).index("onavg-10k")


def test_python_takes_the_space_from_the_name_of_the_file(meshes, tmp_path):
    left, _ = write_gifti_pair(tmp_path / "sub-01_task-rest", "space-onavg_bold.func.gii", plant_hemispheres())
    neighbours = FunctionalNetworks(2, tr=2).fit([left]).adjacency_
    assert neighbours[list(MESHES).index("onavg-10k"), 10] and neighbours.nnz == 12


@pytest.mark.parametrize(
    ("content", "error"),
    [(IMAGE[:-99], requests.ConnectionError()), (IMAGE[:-99], None), (IMAGE[:-8] + bytes(4) + IMAGE[-4:], None)],
    ids=["broken off", "cut short", "wrong checksum"],
)
def test_a_bad_download_is_not_kept(server, content, error):
    server.content, server.error = content, error
    with pytest.raises(MissingInputError, match="the download"):
        library.find_grey_matter(SPACE)
    server.content, server.error = IMAGE, None
    assert library.find_grey_matter(SPACE).read_bytes() == IMAGE
    assert not server.seen and not list(server.home.glob(".*"))


def test_half_written_files_are_fetched_again(server):
    write(server.home / GREY, IMAGE[:-99])
    assert library.find_grey_matter(SPACE).read_bytes() == IMAGE
    server.content = encode_mesh("fsLR-32k")
    mesh = write(server.home / MESHES["fsLR-32k"][0].format("L"), server.content[:-99])
    library.load_meshes({"L": 32492}, (), "fsLR")
    assert mesh.read_bytes() == server.content


def test_no_broken_file_goes_into_the_image(server):
    server.content = encode_mesh("fsLR-32k")[:-99]
    with pytest.raises(MissingInputError, match=r"den-32k.*the download was damaged"):
        fetch_templates()
