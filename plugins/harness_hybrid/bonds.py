"""Neighbor graphs as network inputs, either full or reduced by symmetry.

A bond has a target site (`near`), a source site (`far`), a `length` in Å, and nine `moments`: the
number of bonds that it represents, then the sum of their spherical harmonics.
"""

import numpy as np
import torch

import harness
from harness import Array, Graphs
from harness.toolkit import EqualItems, RaggedTable, hash_columns

INDEX_COLUMNS = {"bonds": {"near": "sites", "far": "sites"}}

_LENGTH_BIN_WIDTH = 0.01  # Å
_ORIENTATION_BIN_WIDTH = 0.05  # 1/Å


def build_full_graph(graphs: Graphs) -> dict[str, RaggedTable]:
    sites = harness.toolkit.site_table(graphs)
    vectors = torch.from_numpy(graphs.vectors)
    harmonics = harness.toolkit.compute_spherical_harmonics(vectors).numpy()
    bonds = {
        "near": sites.to_local_indices(graphs.centres),
        "far": sites.to_local_indices(graphs.neighbours),
        "length": vectors.norm(dim=1).numpy(),
        "moments": np.insert(harmonics, 0, 1, axis=1),
    }
    return {"sites": sites, "bonds": RaggedTable(graphs.edge_offsets[graphs.site_offsets], bonds)}


def _sum_by_group(values: Array, groups: Array, group_count: int) -> Array:
    return np.column_stack([np.bincount(groups, column, group_count) for column in values.T])


def build_reduced_graph(graphs: Graphs, layer_count: int) -> dict[str, RaggedTable]:
    sites, bonds = build_full_graph(graphs).values()
    target, source = graphs.centres, graphs.neighbours
    lengths, harmonics = bonds["length"], bonds["moments"][:, 1:]
    # A bond's orientation relative to its site's other bonds distinguishes bonds of equal length.
    site_moments = _sum_by_group(harmonics / lengths[:, None], target, len(sites))
    orientations = np.einsum("ij,ij->i", harmonics, site_moments[target])
    bond_hashes = hash_columns(lengths / _LENGTH_BIN_WIDTH, orientations / _ORIENTATION_BIN_WIDTH)
    hashes = hash_columns(sites.rows, sites["number"])
    for _ in range(layer_count):
        hashes = harness.toolkit.hash_with_messages(hashes, target, bond_hashes, hashes[source])
    site_classes = EqualItems.from_hashes(hashes)
    reduced_sites = harness.toolkit.site_table(graphs, site_classes)
    # Harmonics rotate with their site, so only the representative site's bonds can be summed.
    retained = np.flatnonzero(np.isin(target, site_classes.first))
    target, source = site_classes.of[target[retained]], site_classes.of[source[retained]]
    bond_classes = EqualItems.from_hashes(hash_columns(bond_hashes[retained], target, source))
    moments = _sum_by_group(bonds["moments"][retained], bond_classes.of, len(bond_classes.first))
    columns = {
        "near": reduced_sites.to_local_indices(target[bond_classes.first]),
        "far": reduced_sites.to_local_indices(source[bond_classes.first]),
        "length": bond_classes.compute_means(lengths[retained]),
        "moments": moments.astype(np.float32),
    }
    offsets = bond_classes.compute_offsets(np.searchsorted(retained, bonds.offsets))
    return {"sites": reduced_sites, "bonds": RaggedTable(offsets, columns)}
