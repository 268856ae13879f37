"""The 128 descriptors that come from the Voronoi tessellation."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

import harness
from harness import Array, Crystals
from harness_features.ward.statistics import STATISTICS, compute_row_statistics
from harness_features.ward.tables import PROPERTIES

_SITES_PER_JOB = 1000

LABELS = (
    *(f"{stat} CN_VoronoiNN" for stat in STATISTICS),
    *(f"{stat} local difference in {name}" for name in PROPERTIES for stat in STATISTICS),
    "mean absolute deviation in relative bond length",
    "max relative bond length",
    "min relative bond length",
    *(f"{stat} neighbor distance variation" for stat in STATISTICS),
    "mean absolute deviation in relative cell size",
    "max packing efficiency",
    *(f"mean ordering parameter shell {shell}" for shell in (1, 2, 3)),
)


def compute_structure_descriptors(crystals: Crystals, magpie: Array) -> Array:
    reduced = harness.reduce_cells(crystals)
    jobs = map(reduced.take, harness.split_into_chunks(reduced.site_offsets, _SITES_PER_JOB))
    with ThreadPoolExecutor(harness.get_cpu_count()) as executor:
        table = np.vstack(list(executor.map(lambda job: _featurize_chunk(job, magpie), jobs)))
    if failed := np.flatnonzero(np.isnan(table).any(axis=1)).tolist():
        message = "a Voronoi cell exceeds the neighbor limit per atom. Is the cell mostly vacuum?"
        raise harness.CrystalError(crystals, dict.fromkeys(failed, message))
    return table


def _compute_tessellations(crystals: Crystals) -> tuple[Array, Array, Array]:
    """Return all faces (with global site indices), face counts per site, and (rows, 3) ordering."""
    from harness_features.ward import voronoi  # imported lazily: numba is slow to import

    heights = harness.compute_cell_heights(crystals.lattices)
    volumes, fractions, element_offsets = (
        crystals.volumes,
        crystals.fractions,
        crystals.element_offsets,
    )
    all_faces, counts, ordering = [], [], np.zeros((len(crystals), 3))
    for row, (start, end) in enumerate(pairwise(crystals.site_offsets)):
        frac, elements = (
            crystals.frac_coords[start:end],
            slice(element_offsets[row], element_offsets[row + 1]),
        )
        lattice = crystals.lattices[row]
        faces, offsets = voronoi.compute_voronoi_faces(frac, lattice, heights[row], volumes[row])
        if len(faces):
            types = np.searchsorted(crystals.elements[elements], crystals.numbers[start:end])
            ordering[row] = voronoi.compute_ordering_parameters(
                faces, offsets, types, fractions[elements]
            )
        else:  # one NaN face per site marks the row as failed
            faces = np.tile([0, 0, np.nan, np.nan], (len(frac), 1))
            offsets = np.arange(len(frac) + 1)
        faces[:, 0] += start
        all_faces.append(faces)
        counts.append(np.diff(offsets))
    return np.vstack(all_faces), np.concatenate(counts), ordering


def _featurize_chunk(crystals: Crystals, magpie: Array) -> Array:
    faces, face_counts, ordering = _compute_tessellations(crystals)
    neighbors, distances, areas = faces[:, 0].astype(np.int64), faces[:, 2], faces[:, 3]
    starts = harness.compute_offsets(face_counts)[:-1]
    face_sites = np.repeat(np.arange(len(face_counts)), face_counts)

    def sum_by_site(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    def summarize_rows(*columns: Array) -> Array:
        weights = 1 / crystals.site_counts[crystals.site_rows]
        return compute_row_statistics(np.column_stack(columns), weights, crystals.site_offsets)

    face_weights = areas / sum_by_site(areas)[face_sites]
    properties = magpie[crystals.numbers]
    differences = sum_by_site(
        face_weights[:, None] * np.abs(properties[neighbors] - properties[face_sites])
    )
    bond = sum_by_site(face_weights * distances)
    variation = sum_by_site(face_weights * np.abs(distances - bond[face_sites])) / bond
    spheres = np.pi / 6 * np.minimum.reduceat(distances, starts) ** 3
    shortest, longest, _, mean_bond, bond_deviation = summarize_rows(bond)[:, 0].T
    *_, mean_volume, volume_deviation = summarize_rows(sum_by_site(areas * distances / 6))[:, 0].T
    return np.column_stack(
        [
            summarize_rows(1 / sum_by_site(face_weights**2), differences).reshape(
                len(crystals), -1
            ),
            *(value / mean_bond for value in (bond_deviation, longest, shortest)),
            summarize_rows(variation)[:, 0],
            volume_deviation / mean_volume,
            np.bincount(crystals.site_rows, spheres) / crystals.volumes,
            ordering,
        ]
    )
