"""The bond graph and its line graph, either full or reduced by symmetry.

Bonds connect sites and angles connect bonds, from `source` to `target`. Each edge has a `value` (a
length in Å, or a cosine) and a `count`: the number of equivalent edges into one target.
"""

import numpy as np

import harness
from harness import Array, Graphs
from harness.toolkit import EqualItems, RaggedTable, hash_columns, hash_with_messages

GATE_EPSILON = 1e-6  # alignn's epsilon in a node's sum of gates, which is 0 if it has no edges
_LENGTH_BIN_WIDTH = 0.005  # Å
_COSINE_BIN_WIDTH = 0.005
_CUTOFF_TOLERANCE = 1e-4  # Å; includes a bond of exactly the cutoff length despite rounding

GraphTables = dict[str, RaggedTable]  # sites, bonds and angles
INDEX_COLUMNS = {
    "bonds": {"source": "sites", "target": "sites"},
    "angles": {"source": "bonds", "target": "bonds"},
}


def _build_edge_table(
    offsets: Array, nodes: RaggedTable, source: Array, target: Array, value: Array, count: Array
) -> RaggedTable:
    indices = {"source": nodes.to_local_indices(source), "target": nodes.to_local_indices(target)}
    return RaggedTable(offsets, indices | {"value": value, "count": count.astype(np.float32)})


def build_full_graph(graphs: Graphs, angle_cutoff: float) -> GraphTables:
    sites = harness.toolkit.site_table(graphs)
    source, target = graphs.centres, graphs.neighbours
    lengths = np.linalg.norm(graphs.vectors, axis=1)
    offsets = graphs.edge_offsets[graphs.site_offsets]
    bonds = _build_edge_table(offsets, sites, source, target, lengths, np.ones(len(lengths)))
    # Among bonds within `angle_cutoff`, an angle connects a bond to each bond from its target site.
    short = np.flatnonzero(lengths <= angle_cutoff + _CUTOFF_TOLERANCE)
    short_offsets = np.searchsorted(short, graphs.edge_offsets)
    indices, starts = harness.gather_ragged(short_offsets, target[short])
    first, second = np.repeat(short, np.diff(starts)), short[indices]
    directions = graphs.vectors / lengths[:, None]
    cosines = -np.einsum("ij,ij->i", directions[first], directions[second]).clip(-1, 1)
    angle_offsets = np.searchsorted(first, offsets)
    angles = _build_edge_table(angle_offsets, bonds, first, second, cosines, np.ones(len(first)))
    return {"sites": sites, "bonds": bonds, "angles": angles}


def _merge_equivalent_edges(
    edge_table: RaggedTable,
    edge_classes: EqualItems,
    edge_index: tuple[Array, Array],
    node_classes: EqualItems,
    reduced_nodes: RaggedTable,
) -> RaggedTable:
    source, target = (node_classes.of[end[edge_classes.first]] for end in edge_index)
    counts = edge_classes.sizes / node_classes.sizes[target]
    offsets = edge_classes.compute_offsets(edge_table.offsets)
    values = edge_classes.compute_means(edge_table["value"])
    return _build_edge_table(offsets, reduced_nodes, source, target, values, counts)


def build_reduced_graph(
    graphs: Graphs, angle_cutoff: float, alignn_layers: int, gcn_layers: int
) -> GraphTables:
    """Merge equivalent items, found by propagating hashes along the network's edges in each layer."""
    sites, bonds, angles = build_full_graph(graphs, angle_cutoff).values()
    source, target = graphs.centres, graphs.neighbours
    first, second = (angles.to_global_indices(column, bonds) for column in ("source", "target"))
    site_hashes = hash_columns(sites.rows, sites["number"])
    bond_hashes = hash_columns(bonds["value"] / _LENGTH_BIN_WIDTH)
    angle_hashes = hash_columns(angles["value"] / _COSINE_BIN_WIDTH)
    for layer in range(alignn_layers + gcn_layers):
        bond_hashes = hash_columns(bond_hashes, site_hashes[source], site_hashes[target])
        site_hashes = hash_with_messages(site_hashes, target, bond_hashes)
        if layer < alignn_layers:
            bond_hashes = hash_with_messages(bond_hashes, second, angle_hashes, bond_hashes[first])
    bond_hashes = hash_columns(bond_hashes, site_hashes[source], site_hashes[target])
    site_classes, bond_classes = map(EqualItems.from_hashes, (site_hashes, bond_hashes))
    angle_hashes = hash_columns(angle_hashes, bond_classes.of[first], bond_classes.of[second])
    angle_classes = EqualItems.from_hashes(angle_hashes)
    sites = harness.toolkit.site_table(graphs, site_classes)
    bonds = _merge_equivalent_edges(bonds, bond_classes, (source, target), site_classes, sites)
    angles = _merge_equivalent_edges(angles, angle_classes, (first, second), bond_classes, bonds)
    return {"sites": sites, "bonds": bonds, "angles": angles}
