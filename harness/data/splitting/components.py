"""The union of two groupings of the same rows."""

from collections.abc import Sequence

import numpy as np

from harness.utils.arrays import Array


def merge_groups(keys: Sequence[str] | Array, other_keys: Sequence[str] | Array) -> Array:
    """Return, for each row, the least of `keys` in its connected component.

    Two rows are connected if they are equal in `keys` or in `other_keys`.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    unique_keys, nodes = np.unique(keys, return_inverse=True)
    _, first_rows, other_indices = np.unique(other_keys, return_index=True, return_inverse=True)
    edges = (nodes, nodes[first_rows[other_indices]])
    graph = coo_array((np.ones(len(nodes)), edges), shape=(len(unique_keys),) * 2)
    components = connected_components(graph, directed=False)[1]
    least_nodes = np.unique(components, return_index=True)[1]
    return np.asarray(unique_keys[least_nodes[components[nodes]]])
