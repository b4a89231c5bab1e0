"""The locations within a radius of each location: spheres among voxels, and discs along a mesh."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from bids_decode.errors import UsageError
from bids_decode.spaces.base import Space
from bids_decode.spaces.surface import SurfaceSpace
from bids_decode.spaces.volume import VolumeSpace

Mesh = tuple[np.ndarray, np.ndarray]  # (n_vertices, 3) coordinates in mm and (n_faces, 3) triangles

TOLERANCE_MM = 1e-3  # a location on the rim is inside, however the file's affine was rounded
MAX_MEMBERS = 300_000_000  # in all spheres together, at five bytes each: about 13 mm in a 2 mm brain
BATCH_VALUES = 2_000_000
BLOCK_MM = 20.0  # discs whose centres lie in a cube of this side are found together


def find_spheres(space: Space, radius_mm: float, meshes: dict[str, Mesh]) -> sparse.csr_array:
    """(n_locations, n_locations) booleans: row i has the locations within `radius_mm` of location i, itself too.

    `meshes` has each hemisphere of `space.mesh_sizes`. No sphere or disc reaches into another CIFTI structure.
    """
    if not 0 < radius_mm < np.inf:
        raise UsageError(f"A searchlight needs a radius above 0 mm, not {radius_mm}.")
    reach = radius_mm + TOLERANCE_MM
    if isinstance(space, VolumeSpace):
        return _find_among_voxels(np.argwhere(space.mask), space.affine, reach)
    if not isinstance(space, SurfaceSpace):
        raise UsageError("A searchlight needs voxels or vertices, and these data have parcels. Use --regions.")
    blocks = []
    for hemi, part in space.list_structures():
        if hemi:
            blocks.append(_find_along_mesh(part.vertex, meshes[hemi], reach))
        else:
            blocks.append(_find_among_voxels(part.voxel, space.axis.affine, reach))
    return sparse.csr_array(sparse.block_diag(blocks, format="csr"))


def _find_among_voxels(voxels: np.ndarray, affine: np.ndarray, reach: float) -> sparse.csr_array:
    """Spheres around (n, 3) voxels. They all have one shape, so each is a look-up at fixed steps from its centre."""
    voxels = voxels - voxels.min(axis=0)
    extent = voxels.max(axis=0)
    voxels_per_mm = np.linalg.norm(np.linalg.inv(affine[:3, :3]), axis=1)
    margin = np.minimum(reach * voxels_per_mm, extent).astype(int)
    steps = np.indices(2 * margin + 1).reshape(3, -1).T - margin
    steps = steps[np.linalg.norm(steps @ affine[:3, :3].T, axis=1) <= reach]
    _check_size(len(voxels) * min(len(steps), len(voxels)))

    numbers = np.full(extent + 1 + 2 * margin, -1, np.int32)
    strides = np.array(numbers.strides) // numbers.itemsize
    centres, jumps = (voxels + margin) @ strides, steps @ strides
    numbers.flat[centres] = np.arange(len(voxels))
    rows, batch_size = [], max(1, BATCH_VALUES // len(steps))
    for start in range(0, len(voxels), batch_size):
        found = numbers.take(centres[start : start + batch_size, None] + jumps)
        rows.append(_pack(found, len(voxels)))
    return sparse.vstack(rows, format="csr")


def _find_along_mesh(vertices: np.ndarray, mesh: Mesh, reach: float) -> sparse.csr_array:
    """Discs around the vertices in use. A path may pass through those that are not."""
    coordinates, faces = np.asarray(mesh[0], float), mesh[1]
    lengths, tree = _measure_steps(coordinates, faces), KDTree(coordinates)
    _check_size(tree.query_ball_point(coordinates[vertices], reach, return_length=True).sum())
    numbers = np.full(len(coordinates), -1, np.int32)
    numbers[vertices] = np.arange(len(vertices))
    corners, block = np.unique(coordinates[vertices] // BLOCK_MM * BLOCK_MM, axis=0, return_inverse=True)
    rows = []
    for index, corner in enumerate(corners):
        # A path is no shorter than a straight line, so the rest of the mesh need not be searched.
        near = np.array(tree.query_ball_point(corner + BLOCK_MM / 2, BLOCK_MM / 2 + reach, np.inf, return_sorted=True))
        centres = np.searchsorted(near, vertices[block == index])
        distances = dijkstra(lengths[near][:, near], directed=False, indices=centres, limit=reach)
        rows.append(_pack(np.where(distances <= reach, numbers[near], -1), len(vertices)))
    row_of_vertex = np.argsort(np.argsort(block, kind="stable"))
    return sparse.vstack(rows, format="csr")[row_of_vertex]


def _measure_steps(coordinates: np.ndarray, faces: np.ndarray) -> sparse.csr_array:
    """The lengths of the steps of a path: along an edge, or across the two triangles that share one.

    Paths along edges alone zigzag and are up to 15% too long, which would make discs hexagons.
    """
    sides = np.asarray(faces)[:, [0, 1, 2, 1, 2, 0, 2, 0, 1]].reshape(-1, 3)  # an edge's ends, and the corner opposite
    sides[:, :2].sort(axis=1)
    first, second, opposite = sides[np.lexsort((sides[:, 1], sides[:, 0]))].T
    edge, to_corner = coordinates[second] - coordinates[first], coordinates[opposite] - coordinates[first]
    edge_length = np.linalg.norm(edge, axis=1)
    direction = edge / np.maximum(edge_length, np.finfo(float).tiny)[:, None]

    # Two triangles are unfolded into a plane, where each corner lies `along` their edge and at a `height` from it.
    along, height = (to_corner * direction).sum(axis=1), np.linalg.norm(np.cross(to_corner, direction), axis=1)
    one = np.flatnonzero((first[1:] == first[:-1]) & (second[1:] == second[:-1]))
    other = one + 1
    width = height[one] + height[other]
    crossing = along[one] * height[other] + along[other] * height[one]  # where the step meets the edge, times `width`
    inside = (crossing > 0) & (crossing < edge_length[one] * width)

    ends = np.hstack([[first, second], [opposite[one][inside], opposite[other][inside]]])
    lengths = np.concatenate([edge_length, np.hypot(along[one] - along[other], width)[inside]])
    ends, once = np.unique(ends, axis=1, return_index=True)
    return sparse.csr_array((lengths[once], tuple(ends.astype(np.int32))), shape=(len(coordinates),) * 2)


def _pack(found: np.ndarray, n_locations: int) -> sparse.csr_array:
    """Rows of location numbers, with -1 for none, as rows of booleans."""
    inside = found >= 0
    starts = np.concatenate([[0], inside.sum(axis=1).cumsum()]).astype(np.int32)
    return sparse.csr_array((np.ones(starts[-1], bool), found[inside], starts), shape=(len(found), n_locations))


def _check_size(n_members: int) -> None:
    if n_members > MAX_MEMBERS:
        raise UsageError(
            f"The spheres would hold up to {n_members:,} locations in all, and the limit is {MAX_MEMBERS:,}. "
            "Give --searchlight a smaller radius, or --mask a smaller mask."
        )
