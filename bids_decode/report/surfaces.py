"""Maps of vertices on the inflated cortex.

A full mesh takes seconds to draw, so nilearn draws each view once, with every triangle's number as its colour.
A map is then looked up pixel by pixel.
"""

from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from scipy import sparse

from bids_decode.outputs.basis import Basis
from bids_decode.report.drawing import Box, add_picture
from bids_decode.spaces import library
from bids_decode.spaces.surface import SurfaceSpace

Mesh = tuple[np.ndarray, np.ndarray]
VIEWS = {"L": ("lateral", "medial"), "R": ("medial", "lateral")}
VERTICES_PER_SMOOTHING = 250  # a finer mesh needs more passes to inflate as far
MOST_SMOOTHINGS = 300
GAP = 8  # pixels


def find_meshes(basis: Basis) -> dict[str, Mesh]:
    """Those stored with the template, else standard ones that are at hand; none if any is missing."""
    meshes = {}
    for hemi, n_vertices in basis.space.mesh_sizes.items():
        coordinates, faces = basis.array(f"coordinates.{hemi}"), basis.array(f"faces.{hemi}")
        if coordinates is not None and faces is not None:
            meshes[hemi] = coordinates, faces
        elif path := library.find_mesh(basis.space_name, hemi, n_vertices, download=False):
            meshes[hemi] = library.read_mesh(path, n_vertices)
        else:
            return {}
    return meshes


def inflate(coordinates: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Smoothing opens the sulci, which would hide most of a map."""
    n_vertices, corners = len(coordinates), (np.repeat(faces, 3), np.tile(faces, 3).ravel())
    links = sparse.coo_array((np.ones(faces.size * 3), corners), shape=(n_vertices, n_vertices)).tocsr()
    totals = links.sum(axis=1)[:, None]
    for _ in range(min(n_vertices // VERTICES_PER_SMOOTHING, MOST_SMOOTHINGS)):
        coordinates = np.where(totals > 0, links @ coordinates / totals.clip(min=1), coordinates)
    return coordinates


def _number_pixels(mesh: Mesh, hemi: str, view: str) -> np.ndarray:
    """The triangle that each pixel of a view shows, or -1, with a gap on either side."""
    from nilearn.plotting import plot_surf

    canvas = FigureCanvasAgg(Figure((5, 5), dpi=100, facecolor="black"))
    axes = canvas.figure.add_axes((0, 0, 1, 1), projection="3d", facecolor="black")
    plot_surf(mesh, hemi={"L": "left", "R": "right"}[hemi], view=view, axes=axes, colorbar=False)
    reach = np.abs(mesh[0] - mesh[0].mean(axis=0)).max()  # nilearn centres the mesh
    axes.set(**{f"{axis}lim": (-reach, reach) for axis in "xyz"}, proj_type="ortho", box_aspect=(1, 1, 1))
    digits = (np.arange(1, len(mesh[1]) + 1)[:, None] >> [0, 8, 16]) & 255
    axes.collections[0].set(facecolor=digits / 255, edgecolor="none", antialiased=False)
    canvas.draw()
    numbers = np.asarray(canvas.buffer_rgba())[..., :3] @ (1 << np.array([0, 8, 16]))
    return np.pad(numbers[:, numbers.any(axis=0)], ((0, 0), (GAP, GAP))) - 1


class SurfaceBrain:
    def __init__(self, space: SurfaceSpace, meshes: dict[str, Mesh]) -> None:
        self.space = space
        self.meshes = {hemi: (inflate(coordinates, faces), faces) for hemi, (coordinates, faces) in meshes.items()}

    @cached_property
    def picture(self) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel of the views side by side, its location or -1, and its light from 0 to 1."""
        locations, lights = [], []
        for hemi, (coordinates, faces) in self.meshes.items():
            numbers = self.space.on_hemisphere(np.arange(1, self.space.n_locations + 1), hemi).astype(int)
            normals = np.cross(*np.moveaxis(coordinates[faces[:, 1:]] - coordinates[faces[:, :1]], 1, 0))
            light = 0.55 + 0.45 * np.abs(normals[:, 0]) / np.linalg.norm(normals, axis=1).clip(min=1e-12)
            for view in VIEWS[hemi]:
                shown = _number_pixels((coordinates, faces), hemi, view)
                locations.append(np.append(numbers[faces[:, 0]] - 1, -1)[shown])
                lights.append(np.append(light, 0)[shown])
        rows = np.hstack(lights).any(axis=1)
        return np.hstack(locations)[rows], np.hstack(lights)[rows]

    @property
    def aspect(self) -> float:
        height, width = self.picture[0].shape
        return width / height

    def draw(self, sheet: Axes, box: Box, values: np.ndarray, colours: ScalarMappable, *, focus: np.ndarray) -> None:
        (locations, light), values = self.picture, np.append(values, 0)
        palette = np.where(values[:, None] == 0, 0.9, colours.to_rgba(values)[:, :3])
        pixels = np.where(light[..., None] > 0, palette[locations] * light[..., None], 1)
        add_picture(sheet, pixels, box)
