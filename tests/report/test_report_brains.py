"""A planted spot must be drawn where it lies."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from nibabel.affines import apply_affine
from studies import make_axis, make_sphere

from bids_decode.report import drawing
from bids_decode.report.brains import Maps, draw_maps
from bids_decode.report.surfaces import SurfaceBrain
from bids_decode.report.volumes import GlassBrain, MarkerBrain, VolumeBrain
from bids_decode.spaces.surface import CiftiSpace
from bids_decode.spaces.volume import VolumeSpace

RAS = np.array([[8.0, 0, 0, -64], [0, 8, 0, -96], [0, 0, 8, 0], [0, 0, 0, 1]])
LAS = np.array([[-8.0, 0, 0, 64], [0, 8, 0, -96], [0, 0, 8, 0], [0, 0, 0, 1]])
SWAPPED = np.array([[0, -8.0, 0, 80], [8, 0, 0, -80], [0, 0, 8, 0], [0, 0, 0, 1]])


def find_red(brain, values):
    """The mean place of the spot, in shares of the picture from its left and its top."""
    figure, sheet = drawing.make_sheet(height := drawing.WIDTH / brain.aspect)
    canvas = FigureCanvasAgg(figure)
    colours = ScalarMappable(Normalize(0, 1), ListedColormap(["red"]))
    brain.draw(sheet, (0, drawing.WIDTH, height, 0), values.astype(float), colours, focus=values.astype(float))
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba()).astype(int)
    return (np.argwhere(pixels[..., 0] - pixels[..., 1] > 100) / pixels.shape[:2])[:, ::-1]


def plant_left_front(affine, n_slices):
    space = VolumeSpace(np.ones((17, 21, n_slices), bool), affine)
    points = apply_affine(affine, np.argwhere(space.mask))
    return space, np.linalg.norm(points - [-40, 32, 0], axis=1) < 12


@pytest.mark.parametrize("affine", [RAS, LAS, SWAPPED])
def test_left_is_on_the_left_however_the_file_is_stored(affine):
    space, spot = plant_left_front(affine, 1)
    across, down = find_red(VolumeBrain(space, is_mni=False), spot).mean(axis=0)
    assert across < 0.4 and down < 0.4


def test_a_peak_keeps_its_sign():
    space, spot = plant_left_front(RAS, 1)
    maps = Maps("", "", ["map"], (0.5 - 2.5 * spot)[None], [], own_scales=True)
    (sheet, _) = draw_maps(VolumeBrain(space, is_mni=False), maps).figure.axes
    assert "map (peak \N{MINUS SIGN}2)" in [text.get_text() for text in sheet.texts]


def test_glass_brains_and_markers_agree():
    space, spot = plant_left_front(LAS, 8)
    glass = find_red(GlassBrain(VolumeBrain(space, is_mni=True).grid), spot)
    dots = find_red(MarkerBrain(np.array([[-40.0, 32, 0], [40, -60, 0]])), np.array([1, 0]))
    from_above = [places[places[:, 0] > 0.55].mean(axis=0) for places in (glass, dots)]
    assert from_above[0][0] < 0.75 and from_above[0][1] < 0.4
    assert from_above[0] == pytest.approx(from_above[1], abs=0.04)


@pytest.mark.parametrize(("hemi", "side", "view"), [("LEFT", -1, 0), ("LEFT", 1, 1), ("RIGHT", -1, 2), ("RIGHT", 1, 3)])
def test_each_side_of_each_hemisphere_has_its_view(hemi, side, view):
    axis, mesh = make_axis(200), make_sphere(200)
    points = mesh[0][axis.vertex]
    spot = np.char.endswith(axis.name, f"CORTEX_{hemi}") & (side * points[:, 0] > 18) & (points[:, 2] > 8)
    places = find_red(SurfaceBrain(CiftiSpace(axis), {"L": mesh, "R": mesh}), spot)
    assert set((4 * places[:, 0]).astype(int)) == {view} and places[:, 1].mean() < 0.4
