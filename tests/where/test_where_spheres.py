import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

from bids_decode.errors import UsageError
from bids_decode.spaces import spheres
from bids_decode.spaces.spheres import find_spheres
from bids_decode.spaces.surface import CORTICES, SurfaceSpace
from bids_decode.spaces.volume import VolumeSpace


class Grayordinates(SurfaceSpace):
    """A space that belongs to no file."""

    of_file = read_header = stream = encode = None


def make_folded_sheet():
    """Triangles with sides of 1 mm, folded so that two halves lie 2 mm apart. Also its coordinates when laid flat."""
    row, column = np.indices((30, 50)).reshape(2, -1)
    flat = np.column_stack([column + row % 2 / 2, row * 0.75**0.5])
    faces = Delaunay(flat).simplices
    faces = faces[np.ptp(flat[faces, 1], axis=1) < 1]
    angle = np.clip(flat[:, 0] - 23, 0, np.pi)
    x = 23 + np.sin(angle) - np.maximum(23 - flat[:, 0], 0) - np.maximum(flat[:, 0] - 23 - np.pi, 0)
    return flat, (np.column_stack([x, flat[:, 1], np.cos(angle)]), faces)


@pytest.mark.parametrize("radius", [0.5, 6, 1000])
def test_spheres_are_measured_in_millimetres_on_an_oblique_grid(radius, monkeypatch):
    monkeypatch.setattr(spheres, "BATCH_VALUES", 5000)
    mask = np.random.default_rng(0).random((9, 8, 7)) < 0.7
    affine = np.array([[-2, 0.7, 0, 9], [0, 3, 1.1, -4], [0, 0, 1.5, 0], [0, 0, 0, 1]])
    positions = np.argwhere(mask) @ affine[:3, :3].T
    found = find_spheres(VolumeSpace(mask, affine), radius, {})
    assert np.array_equal(found.toarray(), cdist(positions, positions) <= radius + spheres.TOLERANCE_MM)


def test_discs_are_round_and_do_not_jump_a_fold():
    flat, mesh = make_folded_sheet()
    used = np.random.default_rng(0).permutation(len(flat))[:1000]
    space = Grayordinates(BrainModelAxis.from_surface(used, len(flat), CORTICES["L"]))
    found, distances = find_spheres(space, 8, {"L": mesh}).toarray(), cdist(flat[used], flat[used])
    assert found[distances < 7.7].all()
    assert not found[distances > 8.2].any()


def test_no_sphere_reaches_into_another_structure():
    flat, mesh = make_folded_sheet()
    upper = np.indices((4, 4, 4))[2] > 1
    parts = [BrainModelAxis.from_surface(np.arange(40), len(flat), name) for name in CORTICES.values()]
    parts += [BrainModelAxis.from_mask(upper, "thalamus_left", np.eye(4))]
    parts += [BrainModelAxis.from_mask(~upper, "putamen_left", np.eye(4))]
    axis = sum(parts[1:], parts[0])
    found = find_spheres(Grayordinates(axis), 60, {"L": mesh, "R": mesh})
    assert np.array_equal(found.toarray(), axis.name[:, None] == axis.name)


@pytest.mark.parametrize("radius", [0, -1, np.nan, 40])
def test_radii_that_are_senseless_or_too_large_are_refused(radius):
    with pytest.raises(UsageError, match="radius"):
        find_spheres(VolumeSpace(np.ones((50, 50, 50), bool), np.eye(4)), radius, {})
