"""A fitted random forest as plain arrays, so that it is stored and applied without pickling."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier


def flatten_forest(forest: RandomForestClassifier, n_states: int) -> dict[str, np.ndarray]:
    """The nodes of all trees, end to end.

    roots : (n_trees,) first node of each tree
    column, threshold : (n_nodes,) the test at a node
    children : (n_nodes, 2) next node for a value up to the threshold, and above it; a leaf leads to itself
    votes : (n_nodes, n_states) share of each state among a node's training frames
    """
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = np.array([tree.node_count for tree in trees])
    roots = np.cumsum(sizes) - sizes
    children = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in trees])
    nodes = np.arange(len(children))[:, None]
    votes = np.zeros((len(children), n_states), np.float32)
    votes[:, forest.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
    return {
        "roots": roots,
        "column": np.concatenate([tree.feature for tree in trees]).clip(0),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "children": np.where(children < 0, nodes, children + np.repeat(roots, sizes)[:, None]),
        "votes": votes,
    }


def vote(forest: dict[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    """(n_rows, n_states) probabilities for (n_rows, n_columns) inputs; all trees are descended at once."""
    column, threshold, children = forest["column"], forest["threshold"], forest["children"].ravel()
    offsets = np.arange(len(rows)).repeat(len(forest["roots"])) * rows.shape[1]
    nodes, values = np.tile(forest["roots"], len(rows)), rows.ravel()
    while True:
        previous = nodes
        for _ in range(4):  # asking at every level whether all have arrived costs more than it saves
            nodes = children[nodes + nodes + (values[offsets + column[nodes]] > threshold[nodes])]
        if (nodes == previous).all():
            return forest["votes"][nodes.reshape(len(rows), -1)].mean(axis=1)
