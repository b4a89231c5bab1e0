"""Coarse names for places in an adult brain in MNI space. A point is named after the nearest landmark."""

from collections.abc import Mapping

import numpy as np
from nibabel import affines
from scipy.spatial import KDTree

from bids_decode.spaces.base import Space
from bids_decode.spaces.surface import CORTICES, SurfaceSpace
from bids_decode.spaces.volume import VolumeSpace

# (|x|, y, z) in mm, mirrored for the other side. They are round, model-chosen figures and come from no atlas.
# fmt: off
CORTEX = {
    "occipital": [
        (8, -95, 0), (8, -80, 8), (10, -65, 5), (8, -85, 28), (14, -80, -8), (18, -56, -4), (26, -72, -10),
        (28, -92, -8), (22, -96, 12), (42, -80, -6), (38, -84, 14), (46, -74, 6), (24, -84, 32), (34, -80, 26),
    ],
    "lateral temporal": [
        (42, 14, -32), (52, 8, -14), (56, -4, -26), (44, -4, -42), (60, -10, -4), (62, -24, -12), (62, -26, 6),
        (46, -22, 6), (62, -42, -4), (60, -42, 12), (56, -58, 4), (54, -22, -28), (56, -46, -20), (52, -60, -10),
    ],
    "medial temporal": [
        (24, -4, -20), (26, 2, -36), (28, -18, -16), (32, -18, -30), (26, -34, -6), (24, -34, -18), (38, -38, -20),
        (36, -54, -16),
    ],
    "lateral parietal": [
        (60, -28, 30), (58, -44, 32), (50, -60, 26), (52, -38, 48), (46, -56, 44), (40, -72, 38), (36, -46, 52),
        (28, -62, 52), (20, -72, 50), (22, -54, 66),
    ],
    "sensorimotor": [
        (60, -6, 16), (60, -8, 30), (56, 4, 30), (50, -4, 44), (54, -18, 44), (40, -8, 54), (42, -26, 56),
        (28, -16, 66), (26, -34, 66), (12, -36, 72), (8, -24, 62), (48, -18, 20),
    ],
    "lateral prefrontal": [
        (26, 60, 4), (24, 52, 26), (42, 48, 6), (40, 36, 28), (50, 32, 4), (50, 24, 20), (52, 14, 10), (42, 16, 40),
        (24, 34, 44), (30, 16, 54), (24, 4, 62),
    ],
    "orbitofrontal": [(8, 24, -20), (8, 46, -22), (22, 56, -14), (24, 34, -18), (40, 44, -12), (38, 28, -14)],
    "medial prefrontal": [(6, 58, -4), (6, 38, -4), (6, 60, 16), (6, 40, 16), (6, 48, 36), (6, 26, 28), (6, 30, 50)],
    "midcingulate": [(6, 10, 38), (6, -12, 40), (6, 12, 58), (6, -6, 60)],
    "posterior cingulate": [(6, -32, 36), (8, -48, 12), (6, -48, 30), (8, -62, 26)],
    "precuneus": [(8, -46, 52), (6, -58, 44), (8, -70, 42), (6, -58, 60)],
    "insula": [(34, 20, 2), (38, 8, -8), (38, 4, 6), (40, -8, -2), (36, -16, 10)],
}
SUBCORTEX = {
    "basal ganglia": [(12, 14, 4), (14, 4, 16), (12, 10, -8), (24, 6, 0), (26, -8, 2)],
    "thalamus": [(8, -10, 6), (14, -24, 6)],
    "brainstem": [(4, -22, -12), (6, -26, -30), (4, -38, -48)],
    "cerebellum": [
        (6, -48, -14), (6, -66, -20), (20, -44, -26), (24, -62, -24), (34, -46, -34), (42, -64, -32), (28, -80, -30),
        (10, -80, -32), (6, -58, -38), (18, -52, -52), (34, -56, -50), (22, -72, -48),
    ],
}
# fmt: on
MIDLINE = ("medial prefrontal", "midcingulate", "posterior cingulate", "precuneus", "brainstem")
OUTSIDE, FARTHEST = "outside the brain", 30  # mm from any landmark
ON_MIDLINE = 3  # mm from it, within which a point has no side
ADULT_MNI = ("MNI152", "MNI305", "MNIColin27")
HEMISPHERE_BOX = np.array([[0, -105, -48], [69, 69, 78]])  # around (|x|, y, z) of the cortex
BOX_TOLERANCE = 12  # mm; spheres and flat maps miss the box by far more
ONE_SIDED = 0.8  # share of a network's weight in a place, from which its side is named
SECOND_PLACE = 0.4  # of the first place's weight, from which another is named
WIDESPREAD = 0.4  # share of a network's weight that its two main places must hold


def name_places(coordinates_mm: np.ndarray) -> list[str]:
    """A name such as "left occipital" for each of (n, 3) MNI coordinates. White matter is named by the grey near it."""
    points = np.asarray(coordinates_mm, float).reshape(-1, 3)
    sides = np.select([points[:, 0] < -ON_MIDLINE, points[:, 0] > ON_MIDLINE], ["left ", "right "], "")
    places = _find_places(points, CORTEX | SUBCORTEX)
    return [_add_side(side, place) for side, place in zip(sides.tolist(), places.tolist(), strict=True)]


def name_networks(
    weights: np.ndarray, space: Space, space_name: str, meshes: Mapping[str, np.ndarray]
) -> list[str] | None:
    """The one or two main places of each of (n_networks, n_locations) maps; None where the space tells none.

    `meshes` has the (n_vertices, 3) coordinates of each hemisphere of a surface.
    """
    if isinstance(space, SurfaceSpace):
        places, is_left = _label_surface(space, meshes)
    elif isinstance(space, VolumeSpace) and space_name.startswith(ADULT_MNI):
        points = affines.apply_affine(space.affine, np.argwhere(space.mask))
        places, is_left = _find_places(points, CORTEX | SUBCORTEX), points[:, 0] < 0
    else:
        return None
    names, codes = np.unique(places, return_inverse=True)
    # Squared, so that a network's core counts for more than its wide fringe.
    return [_name_network(names, np.bincount(codes, own**2), np.bincount(codes, own**2 * is_left)) for own in weights]


def _find_places(points: np.ndarray, landmarks: Mapping[str, list[tuple[int, int, int]]]) -> np.ndarray:
    names = np.array([name for name, own in landmarks.items() for _ in own])
    distances, nearest = KDTree(np.concatenate(list(landmarks.values()))).query(_mirror(points))
    return np.where(distances <= FARTHEST, names[nearest], OUTSIDE)


def _mirror(points: np.ndarray) -> np.ndarray:
    return np.column_stack([np.abs(points[:, 0]), points[:, 1:]])


def _label_surface(space: SurfaceSpace, meshes: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each location's place, and whether it is on the left. Cortex with no lifelike mesh is just "cortex"."""
    places, is_left = np.empty(space.n_locations, object), np.zeros(space.n_locations, bool)
    lifelike = {CORTICES[hemi]: mesh for hemi, mesh in meshes.items() if _is_lifelike(mesh)}
    for structure, rows, part in space.axis.iter_structures():
        is_left[rows] = structure.endswith("_LEFT")
        if structure in lifelike:
            places[rows] = _find_places(lifelike[structure][part.vertex], CORTEX)
        else:
            name = structure.removeprefix("CIFTI_STRUCTURE_").removesuffix("_LEFT").removesuffix("_RIGHT").lower()
            places[rows] = {"brain_stem": "brainstem", "diencephalon_ventral": "ventral diencephalon"}.get(name, name)
    return places.astype(str), is_left


def _is_lifelike(mesh: np.ndarray) -> bool:
    """Whether a hemisphere's mesh lies where the cortex does in MNI space."""
    points = _mirror(mesh)
    return bool(np.abs([points.min(axis=0), points.max(axis=0)] - HEMISPHERE_BOX).max() < BOX_TOLERANCE)


def _name_network(places: np.ndarray, weight: np.ndarray, on_left: np.ndarray) -> str:
    """From its weight in each of `places`, and the part of that on the left."""
    order = np.argsort(-weight, kind="stable")[:2]
    if weight[order].sum() < WIDESPREAD * weight.sum():
        return "widespread"
    parts = []
    for index in order[weight[order] >= SECOND_PLACE * weight.max()]:
        if on_left[index] >= ONE_SIDED * weight[index]:
            side = "left "
        elif on_left[index] <= (1 - ONE_SIDED) * weight[index]:
            side = "right "
        else:
            side = "" if places[index] in MIDLINE else "bilateral "
        parts.append(_add_side(side, str(places[index])))
    return " and ".join(parts)


def _add_side(side: str, place: str) -> str:
    return place if place in (OUTSIDE, "brainstem") else side + place
