import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.sparse import csgraph
from scipy.spatial import distance

from bids_decode.networks.graph import connect_vertices, connect_voxels, normalise


@settings(max_examples=50, deadline=None, derandomize=True)
@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=5)))
def test_voxels_are_neighbours_when_they_touch(mask):
    voxels = np.argwhere(mask)
    expected = distance.cdist(voxels, voxels, "chebyshev") == 1
    np.testing.assert_array_equal(connect_voxels(mask).toarray(), expected)


def test_shared_and_degenerate_edges_stay_binary():
    adjacency = connect_vertices(np.array([[0, 1, 2], [2, 1, 3], [3, 3, 2]], np.uint32), 5)
    expected = [[0, 1, 1, 0, 0], [1, 0, 1, 1, 0], [1, 1, 0, 1, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 0]]
    np.testing.assert_array_equal(adjacency.toarray(), expected)


def test_normalised_adjacency_gives_scipys_laplacian():
    mask = np.ones((3, 4, 4), bool)
    mask[:, :, 2:] = False
    mask[0, 0, 3] = True  # on its own
    adjacency = connect_voxels(mask)
    expected = csgraph.laplacian(adjacency.toarray(), normed=True)
    np.testing.assert_allclose(np.eye(25) - normalise(adjacency), expected, atol=1e-6)
