import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.datasets import load_fsaverage

from bids_decode.cli import main
from bids_decode.outputs.basis import load_basis
from bids_decode.simulate.study import Design, simulate_study
from bids_decode.spaces.anatomy import name_networks, name_places
from bids_decode.spaces.surface import CORTICES, CiftiSpace

PEAKS = {
    (-38, -22, 56): "left sensorimotor",
    (10, -88, 2): "right occipital",
    (0, -52, 26): "posterior cingulate",
    (0, 52, -6): "medial prefrontal",
    (-26, -20, -14): "left medial temporal",
    (36, 18, 0): "right insula",
    (30, -60, -30): "right cerebellum",
    (-8, -28, -28): "brainstem",
    (120, 0, 0): "outside the brain",
}
GRID = Design(shape=(36, 45, 36)).grid


def draw_blobs(points, *centres):
    return sum(np.exp(-np.square(points - centre).sum(axis=1) / 200) for centre in centres)


def test_familiar_peaks_get_their_names():
    assert name_places(np.array(list(PEAKS))) == list(PEAKS.values())
    assert name_places(np.empty((0, 3))) == []


def test_networks_in_a_volume_are_named_only_in_an_adult_mni_space():
    points = nib.affines.apply_affine(GRID.affine, np.argwhere(GRID.mask))
    maps = np.array(
        [
            draw_blobs(points, (-25, -85, 0)),
            draw_blobs(points, (-40, -22, 54), (40, -22, 54)),
            draw_blobs(points, (0, 50, 10), (0, -48, 26)),
            np.ones(len(points)),
        ]
    )
    assert name_networks(maps, GRID, "MNI152NLin6Asym", {}) == [
        "left occipital",
        "bilateral sensorimotor",
        "medial prefrontal and posterior cingulate",
        "widespread",
    ]
    assert name_networks(maps, GRID, "MNIInfant", {}) is None


@pytest.mark.parametrize(("mesh", "expected"), [("pial", "right occipital"), ("sphere", "right cortex")])
def test_grayordinates_are_named_by_a_lifelike_mesh_and_by_their_structure(mesh, expected):
    fsaverage, axis = load_fsaverage("fsaverage5"), nib.cifti2.BrainModelAxis
    kept = np.arange(10242) % 3 > 0
    cortex = axis.from_mask(kept, CORTICES["R"])
    space = CiftiSpace(cortex + axis.from_mask(np.ones((2, 2, 2)), "thalamus_left", np.eye(4)))
    maps = np.zeros((2, space.n_locations))
    maps[0, : len(cortex)] = draw_blobs(fsaverage["pial"].parts["right"].coordinates[kept], (15, -90, 5))
    maps[1, len(cortex) :] = 1
    meshes = {"R": fsaverage[mesh].parts["right"].coordinates}
    assert name_networks(maps, space, "fsaverage5", meshes) == [expected, "left thalamus"]


@pytest.mark.parametrize("noise", [1.0, 30.0])
def test_a_template_comes_with_its_quality_and_a_warning_if_it_is_noise(tmp_path, noise):
    design = Design(n_participants=4, n_runs=1, n_frames=60, shape=(12, 14, 12), n_networks=5, noise=noise)
    study, out = simulate_study(tmp_path / "study", design), tmp_path / "out"
    options = ["--stop-after", "template", "--n-networks", "5", "--nprocs", "1"]
    assert main([str(study), str(out), "group", *options]) == 0
    (record,) = out.glob("tpl-*/func/*_basis.json")
    basis = load_basis(record.with_suffix(".safetensors"))
    table = pd.read_csv(record.with_name(json.loads(record.read_text())["Quality"]), sep="\t")
    assert list(table) == ["network", "place", "repeatability", "flag"]
    assert (list(table.network), list(table.place)) == (basis.names, basis.about["places"])
    np.testing.assert_allclose(table.repeatability, basis.about["repeatability"], atol=1e-6)
    assert set(table.flag) == {"ok" if noise == 1 else "unrepeatable"}
    assert any("do not repeat" in log.read_text() for log in out.glob("logs/*.log")) == (noise > 1)
