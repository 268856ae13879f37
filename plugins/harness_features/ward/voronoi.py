"""The periodic Voronoi tessellation, compiled with numba.

A cell is a list of faces, each an independently clipped polygon. Faces share no vertex topology, so
the degenerate vertices of ideal fcc or bcc need no special case.
"""

from collections.abc import Callable

import numba
import numpy as np

from harness import Array

MAX_FACES = 256
MAX_CANDIDATES = 20_000_000  # neighbors and bins examined per atom
_MAX_VERTICES = 96
_TOLERANCE = 1e-11  # Å; minimum depth at which a plane cuts a face
_IMAGE_BASE = 1 << 16  # the image (i, j, k) is encoded as (i * base + j) * base + k


def compile_with_numba[Function: Callable[..., object]](function: Function) -> Function:
    result: Function = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    return result


@compile_with_numba
def _clip_polygon(
    polygon: Array, vertex_count: int, x: float, y: float, z: float, offset: float, buffer: Array
) -> int:
    """Clip `polygon` in place to (x, y, z) . point <= `offset`; return its new vertex count."""
    count = 0
    last = vertex_count - 1
    last_depth = polygon[last, 0] * x + polygon[last, 1] * y + polygon[last, 2] * z - offset
    for vertex in range(vertex_count):
        depth = polygon[vertex, 0] * x + polygon[vertex, 1] * y + polygon[vertex, 2] * z - offset
        if (depth > 0) != (last_depth > 0) and count < _MAX_VERTICES:
            t = last_depth / (last_depth - depth)
            for axis in range(3):
                start = polygon[last, axis]
                buffer[count, axis] = start + t * (polygon[vertex, axis] - start)
            count += 1
        if depth <= 0 and count < _MAX_VERTICES:
            for axis in range(3):
                buffer[count, axis] = polygon[vertex, axis]
            count += 1
        last, last_depth = vertex, depth
    for vertex in range(count):
        for axis in range(3):
            polygon[vertex, axis] = buffer[vertex, axis]
    return count


@compile_with_numba
def _is_cut_by_plane(
    polygons: Array, vertex_counts: Array, face: int, x: float, y: float, z: float, offset: float
) -> bool:
    for i in range(vertex_counts[face]):
        height = polygons[face, i, 0] * x + polygons[face, i, 1] * y + polygons[face, i, 2] * z
        if height > offset + _TOLERANCE:
            return True
    return False


@compile_with_numba
def _add_face(
    planes: Array,
    polygons: Array,
    vertex_counts: Array,
    face_count: int,
    neighbor: Array,
    polygon_size: float,
    force: bool,
) -> int:
    """Cut the cell with the bisector plane of `neighbor`, and return the new face count.

    `neighbor` is (x, y, z, distance, site, image). A row of `planes` has the same layout, with a unit
    normal and half the distance.
    """
    buffer, offset = polygons[MAX_FACES], neighbor[3] / 2
    x, y, z = neighbor[0] / neighbor[3], neighbor[1] / neighbor[3], neighbor[2] / neighbor[3]
    is_cut = force
    for face in range(face_count):
        if _is_cut_by_plane(polygons, vertex_counts, face, x, y, z, offset):
            vertex_counts[face] = _clip_polygon(
                polygons[face], vertex_counts[face], x, y, z, offset, buffer
            )
            is_cut = True
    if not is_cut:
        return face_count
    ux, uy, uz = (-y, x, 0.0) if abs(z) < 0.7 else (0.0, -z, y)
    scale = polygon_size / np.sqrt(ux * ux + uy * uy + uz * uz)
    ux, uy, uz = ux * scale, uy * scale, uz * scale
    vx, vy, vz = y * uz - z * uy, z * ux - x * uz, x * uy - y * ux
    square = polygons[face_count]
    for vertex in range(4):
        u, v = (1.0 if vertex < 2 else -1.0), (1.0 if vertex in (1, 2) else -1.0)
        square[vertex, 0] = offset * x + u * ux + v * vx
        square[vertex, 1] = offset * y + u * uy + v * vy
        square[vertex, 2] = offset * z + u * uz + v * vz
    vertex_counts[face_count] = 4
    for face in range(face_count):
        px, py, pz, limit = planes[face, 0], planes[face, 1], planes[face, 2], planes[face, 3]
        if _is_cut_by_plane(polygons, vertex_counts, face_count, px, py, pz, limit):
            vertex_counts[face_count] = _clip_polygon(
                square, vertex_counts[face_count], px, py, pz, limit, buffer
            )
    plane = planes[face_count]
    plane[0], plane[1], plane[2], plane[3] = x, y, z, offset
    plane[4], plane[5] = neighbor[4], neighbor[5]
    for face in range(face_count, -1, -1):
        if vertex_counts[face] < 3:  # the face is fully clipped: overwrite it with the last face
            vertex_counts[face] = vertex_counts[face_count]
            for column in range(6):
                planes[face, column] = planes[face_count, column]
            for vertex in range(vertex_counts[face]):
                for axis in range(3):
                    polygons[face, vertex, axis] = polygons[face_count, vertex, axis]
            face_count -= 1
    return face_count + 1


@compile_with_numba
def _compute_max_vertex_distance(polygons: Array, vertex_counts: Array, face_count: int) -> float:
    max_square = 0.0
    for face in range(face_count):
        for k in range(vertex_counts[face]):
            x, y, z = polygons[face, k, 0], polygons[face, k, 1], polygons[face, k, 2]
            max_square = max(max_square, x**2 + y**2 + z**2)
    return float(np.sqrt(max_square))


@compile_with_numba
def _compute_polygon_area(polygon: Array, vertex_count: int) -> float:
    x = y = z = 0.0
    for i in range(vertex_count):
        j = (i + 1) % vertex_count
        x += polygon[i, 1] * polygon[j, 2] - polygon[i, 2] * polygon[j, 1]
        y += polygon[i, 2] * polygon[j, 0] - polygon[i, 0] * polygon[j, 2]
        z += polygon[i, 0] * polygon[j, 1] - polygon[i, 1] * polygon[j, 0]
    return float(np.sqrt(x * x + y * y + z * z) / 2)


@compile_with_numba
def _assign_sites_to_bins(frac_coords: Array, bin_counts: Array) -> tuple[Array, Array]:
    """Return linked lists: the first site of each bin, and each site's successor or -1."""
    heads = np.full((bin_counts[0], bin_counts[1], bin_counts[2]), -1)
    successors = np.empty(len(frac_coords), np.int64)
    for site in range(len(frac_coords)):
        i = min(int(frac_coords[site, 0] * bin_counts[0]), bin_counts[0] - 1)
        j = min(int(frac_coords[site, 1] * bin_counts[1]), bin_counts[1] - 1)
        k = min(int(frac_coords[site, 2] * bin_counts[2]), bin_counts[2] - 1)
        successors[site], heads[i, j, k] = heads[i, j, k], site
    return heads, successors


@compile_with_numba
def _find_shell_neighbors(
    center: int,
    frac_coords: Array,
    lattice: Array,
    heights: Array,
    bin_heads: Array,
    next_sites: Array,
    inner_radius: float,
    outer_radius: float,
    neighbors: Array,
) -> tuple[Array, int, int]:
    """Return neighbors with `inner_radius` < distance <= `outer_radius`, their count, and the cost."""
    bins, count, cost = bin_heads.shape, 0, 0
    extent = outer_radius / heights
    low = [int(np.floor((frac_coords[center, a] - extent[a]) * bins[a])) for a in range(3)]
    high = [int(np.floor((frac_coords[center, a] + extent[a]) * bins[a])) for a in range(3)]
    for i in range(low[0], high[0] + 1):
        ia, bin_i = divmod(i, bins[0])
        for j in range(low[1], high[1] + 1):
            jb, bin_j = divmod(j, bins[1])
            for k in range(low[2], high[2] + 1):
                kc, bin_k = divmod(k, bins[2])
                site, cost = bin_heads[bin_i, bin_j, bin_k], cost + 1
                while site >= 0:
                    a = frac_coords[site, 0] + ia - frac_coords[center, 0]
                    b = frac_coords[site, 1] + jb - frac_coords[center, 1]
                    c = frac_coords[site, 2] + kc - frac_coords[center, 2]
                    x = a * lattice[0, 0] + b * lattice[1, 0] + c * lattice[2, 0]
                    y = a * lattice[0, 1] + b * lattice[1, 1] + c * lattice[2, 1]
                    z = a * lattice[0, 2] + b * lattice[1, 2] + c * lattice[2, 2]
                    distance = np.sqrt(x * x + y * y + z * z)
                    if inner_radius < distance <= outer_radius:
                        if count == len(neighbors):
                            neighbors = np.vstack((neighbors, neighbors))
                        neighbors[count, 0], neighbors[count, 1], neighbors[count, 2] = x, y, z
                        neighbors[count, 3], neighbors[count, 4] = distance, site
                        neighbors[count, 5] = (ia * _IMAGE_BASE + jb) * _IMAGE_BASE + kc
                        count += 1
                    site, cost = next_sites[site], cost + 1
            if cost > MAX_CANDIDATES:
                return neighbors, 0, cost
    return neighbors, count, cost


@compile_with_numba
def compute_voronoi_faces(
    frac_coords: Array, lattice: Array, heights: Array, volume: float
) -> tuple[Array, Array]:
    """Return the faces as rows of (neighbor site, image, distance, area), and per-site offsets.

    The cell must be reduced, with every site inside it. No rows are returned if `MAX_FACES` or
    `MAX_CANDIDATES` is exceeded.
    """
    site_count = len(frac_coords)
    spacing = (volume / site_count) ** (1 / 3)
    bins = np.array([max(1, int(heights[axis] / (1.3 * spacing))) for axis in range(3)])
    heads, successors = _assign_sites_to_bins(frac_coords, bins)
    planes, sizes = np.empty((MAX_FACES, 6)), np.empty(MAX_FACES, np.int64)
    polygons, buffer = np.empty((MAX_FACES + 1, _MAX_VERTICES, 3)), np.empty((256, 6))
    result, offsets = np.empty((16 * site_count + MAX_FACES, 4)), np.zeros(site_count + 1, np.int64)
    lengths = np.sqrt((lattice**2).sum(axis=1))
    extent = 4 * lengths.sum()
    for site in range(site_count):
        # Bound the initial cell with the site's six nearest periodic images.
        faces = 0
        for side in range(6):
            axis, sign = side // 2, 1 - 2 * (side % 2)
            for column in range(3):
                buffer[0, column] = sign * lattice[axis, column]
            buffer[0, 3] = lengths[axis]
            buffer[0, 4] = site
            buffer[0, 5] = sign * _IMAGE_BASE ** (2 - axis)
            faces = _add_face(planes, polygons, sizes, faces, buffer[0], extent, True)
        # Atoms beyond twice the maximum vertex distance cannot cut the cell.
        cutoff = 2 * _compute_max_vertex_distance(polygons, sizes, faces)
        searched, radius, cost = 1e-9, 1.8 * spacing, 0
        while searched < cutoff:
            radius = min(radius, cutoff)
            buffer, count, shell_cost = _find_shell_neighbors(
                site, frac_coords, lattice, heights, heads, successors, searched, radius, buffer
            )
            cost += shell_cost
            for index in np.argsort(buffer[:count, 3]):
                if faces < MAX_FACES - 1:
                    faces = _add_face(planes, polygons, sizes, faces, buffer[index], extent, False)
            if cost > MAX_CANDIDATES or faces >= MAX_FACES - 1:
                return result[:0], offsets
            searched, radius = radius, 1.6 * radius
            cutoff = 2 * _compute_max_vertex_distance(polygons, sizes, faces)
        if offsets[site] + faces > len(result):
            result = np.vstack((result, result))
        for face in range(faces):
            row = offsets[site] + face
            result[row, 0], result[row, 1] = planes[face, 4], planes[face, 5]
            result[row, 2] = 2 * planes[face, 3]
            result[row, 3] = _compute_polygon_area(polygons[face], sizes[face])
        offsets[site + 1] = offsets[site] + faces
    return result[: offsets[site_count]], offsets


@compile_with_numba
def compute_ordering_parameters(
    faces: Array, offsets: Array, element_indices: Array, fractions: Array
) -> Array:
    """Return the mean absolute Warren-Cowley parameter of the first three shells.

    The mean is over sites and elements. Shell n consists of the endpoints of all self-avoiding walks
    of length n. A walk's weight is the product of its faces' areas, each relative to the largest
    face of its source site.
    """
    neighbor, image = faces[:, 0].astype(np.int64), faces[:, 1].astype(np.int64)
    weight = faces[:, 3].copy()
    for site in range(len(element_indices)):
        weight[offsets[site] : offsets[site + 1]] /= weight[offsets[site] : offsets[site + 1]].max()
    total, shells = np.zeros(3), np.empty((3, len(fractions)))
    for origin in range(len(element_indices)):
        shells[:] = 0
        for a in range(offsets[origin], offsets[origin + 1]):
            shells[0, element_indices[neighbor[a]]] += weight[a]
            for b in range(offsets[neighbor[a]], offsets[neighbor[a] + 1]):
                if neighbor[b] == origin and image[a] + image[b] == 0:
                    continue
                shells[1, element_indices[neighbor[b]]] += weight[a] * weight[b]
                for c in range(offsets[neighbor[b]], offsets[neighbor[b] + 1]):
                    shift = image[b] + image[c]
                    revisits_first = neighbor[c] == neighbor[a] and shift == 0
                    if not (revisits_first or (neighbor[c] == origin and shift == -image[a])):
                        shells[2, element_indices[neighbor[c]]] += weight[a] * weight[b] * weight[c]
        for shell in range(3):
            shell_weight = shells[shell].sum()
            for element in range(len(fractions)):
                total[shell] += abs(1 - shells[shell, element] / shell_weight / fractions[element])
    return total / (len(element_indices) * len(fractions))
