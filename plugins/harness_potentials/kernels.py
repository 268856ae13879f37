"""CPU kernels for the convolution and its gradient, each a single pass over the edges.

The per-edge computation is emitted as unrolled LLVM IR, with 16 channels per instruction and only the
nonzero coupling coefficients. The Python loops in `_emit_*` run at compile time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from harness import Array
from harness_potentials.angular import (
    CHANNELS,
    CouplingPath,
    build_coupling_paths,
    get_message_widths,
)

_SIMD_WIDTH = 16
_VECTOR_TYPE = ir.VectorType(ir.FloatType(), _SIMD_WIDTH)
_INDEX_TYPE = ir.IntType(32)
_FASTMATH_FLAGS = ("fast",)
_INTERVAL_FRACTION_INDEX = 9  # column of `geometry` that follows the nine harmonics


@dataclass(frozen=True)
class _SimdVector:
    """16 floats in the compiled code. Arithmetic on them emits instructions."""

    builder: Any
    value: Any

    def __add__(self, other: "_SimdVector") -> "_SimdVector":
        value = self.builder.fadd(self.value, other.value, flags=_FASTMATH_FLAGS)
        return _SimdVector(self.builder, value)

    def __mul__(self, other: "_SimdVector | float") -> "_SimdVector":
        if not isinstance(other, _SimdVector):
            other = _SimdVector(self.builder, _VECTOR_TYPE([float(other)] * _SIMD_WIDTH))
        value = self.builder.fmul(self.value, other.value, flags=_FASTMATH_FLAGS)
        return _SimdVector(self.builder, value)


def _sum_vectors(terms: list[_SimdVector]) -> _SimdVector:
    return reduce(add, terms)


class _ArrayRow:
    """One row of a contiguous float32 array in the compiled code, indexed as if it were flat."""

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> None:
        parts = context.make_array(array_type)(context, builder, array)
        length = reduce(builder.mul, cgutils.unpack_tuple(builder, parts.shape)[1:])
        self._builder, self._start = builder, builder.gep(parts.data, [builder.mul(row, length)])

    def _get_address(self, index: int, value_type: Any) -> Any:
        address = self._builder.gep(self._start, [_INDEX_TYPE(index)])
        return self._builder.bitcast(address, value_type.as_pointer())

    def __getitem__(self, index: int) -> _SimdVector:
        address = self._get_address(index, _VECTOR_TYPE)
        return _SimdVector(self._builder, self._builder.load(address, align=4))

    def __setitem__(self, index: int, vector: _SimdVector) -> None:
        self._builder.store(vector.value, self._get_address(index, _VECTOR_TYPE), align=4)

    def load_broadcast(self, index: int) -> _SimdVector:
        """Load the scalar at `index` into every lane."""
        number = self._builder.load(self._get_address(index, ir.FloatType()))
        first = self._builder.insert_element(_VECTOR_TYPE(ir.Undefined), number, _INDEX_TYPE(0))
        mask = ir.VectorType(_INDEX_TYPE, _SIMD_WIDTH)(None)
        return _SimdVector(self._builder, self._builder.shuffle_vector(first, first, mask))

    def add_lane_sum(self, index: int, vector: _SimdVector) -> None:
        """Add the sum of the lanes of `vector` to the scalar at `index`."""
        signature = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR_TYPE])
        name = f"llvm.vector.reduce.fadd.v{_SIMD_WIDTH}f32"
        total = cgutils.get_or_insert_function(self._builder.module, signature, name)
        address = self._get_address(index, ir.FloatType())
        terms = [self._builder.load(address), vector.value]
        self._builder.store(self._builder.call(total, terms, fastmath=_FASTMATH_FLAGS), address)


def _list_couplings(path: CouplingPath) -> list[tuple[int, int, int, float]]:
    """Return the nonzero (state component, `geometry` column, message component, coefficient)."""
    return [
        (i, path.edge_degree**2 + j, k, float(path.coupling[i, j, k]))
        for i, j, k in np.argwhere(path.coupling).tolist()
    ]


def _build_edge_matrix(
    path: CouplingPath, geometry: _ArrayRow
) -> dict[tuple[int, int], _SimdVector]:
    """Return the sparse matrix that maps state components to message components for one edge."""
    terms = defaultdict(list)
    for i, j, k, factor in _list_couplings(path):
        terms[i, k].append(geometry.load_broadcast(j) * factor)
    return {pair: _sum_vectors(parts) for pair, parts in terms.items()}


class _ChannelBlock(NamedTuple):
    """16 channels of one path."""

    weight: _SimdVector  # the radial weight at the edge's length
    weight_derivative: _SimdVector  # with respect to the fractional position in the interval
    state_indices: range  # offset of each component in a site's state
    message_indices: range  # offset of each component in a center's message sum


def _iter_channel_blocks(
    paths: tuple[CouplingPath, ...], path: CouplingPath, radial: _ArrayRow, geometry: _ArrayRow
) -> Iterator[_ChannelBlock]:
    widths, channels = get_message_widths(paths), CHANNELS[path.state_degree]
    t = geometry.load_broadcast(_INTERVAL_FRACTION_INDEX)
    width = widths[path.message_degree]
    for lane in range(0, channels, _SIMD_WIDTH):
        a, b, c, d = (radial[power * sum(widths) + path.weight_start + lane] for power in range(4))
        yield _ChannelBlock(
            a + t * (b + t * (c + t * d)),
            b + (t * 2) * c + (t * t * 3) * d,  # optimized away if unused
            range(lane, (2 * path.state_degree + 1) * channels, channels),
            range(path.message_start + lane, (2 * path.message_degree + 1) * width, width),
        )


def _emit_forward(
    paths: tuple[CouplingPath, ...],
    states: list[_ArrayRow],
    sums: list[_ArrayRow],
    radial: _ArrayRow,
    geometry: _ArrayRow,
) -> None:
    for path in paths:
        matrix = _build_edge_matrix(path, geometry)
        for block in _iter_channel_blocks(paths, path, radial, geometry):
            state = [states[path.state_degree][index] for index in block.state_indices]
            for k, index in enumerate(block.message_indices):
                terms = [entry * state[i] for (i, column), entry in matrix.items() if column == k]
                coupled = _sum_vectors(terms)
                sums[path.message_degree][index] += block.weight * coupled


def _emit_backward(
    paths: tuple[CouplingPath, ...],
    states: list[_ArrayRow],
    d_sums: list[_ArrayRow],
    radial: _ArrayRow,
    geometry: _ArrayRow,
    d_states: list[_ArrayRow],
    d_geometry: _ArrayRow,
) -> None:
    totals = dict[Any, _SimdVector]()

    def accumulate(key: Any, term: _SimdVector) -> None:
        totals[key] = totals[key] + term if key in totals else term

    for path in paths:
        matrix = _build_edge_matrix(path, geometry)
        for block in _iter_channel_blocks(paths, path, radial, geometry):
            d_message = [d_sums[path.message_degree][index] for index in block.message_indices]
            d_weight = []
            for i, index in enumerate(block.state_indices):
                state = states[path.state_degree][index]
                targets = [k for source, k in matrix if source == i]
                d_state = _sum_vectors([matrix[i, k] * d_message[k] for k in targets])
                d_states[path.state_degree][index] += block.weight * d_state
                d_weight.append(d_state * state)
                for k in targets:
                    accumulate((path[:3], i, k), block.weight * state * d_message[k])
            accumulate(_INTERVAL_FRACTION_INDEX, block.weight_derivative * _sum_vectors(d_weight))
        for i, j, k, factor in _list_couplings(path):
            accumulate(j, totals[path[:3], i, k] * factor)
    for index in range(1, _INTERVAL_FRACTION_INDEX + 1):  # the harmonic of degree 0 is a constant
        d_geometry.add_lane_sum(index, totals[index])


def _make_intrinsic(emit: Callable[..., None]) -> Any:
    """Wrap `emit` as a numba intrinsic that takes (array, row) or (arrays by degree, row) pairs."""

    def resolve_types(_: Any, pairs: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            rows: list[Any] = []
            for (dtype, _), pair in zip(pairs, cgutils.unpack_tuple(builder, *values), strict=True):
                arrays, row = cgutils.unpack_tuple(builder, pair)
                if isinstance(dtype, numba.types.Array):
                    rows.append(_ArrayRow(context, builder, dtype, arrays, row))
                else:
                    by_degree = cgutils.unpack_tuple(builder, arrays)
                    rows.append([_ArrayRow(context, builder, dtype[0], a, row) for a in by_degree])
            emit(build_coupling_paths(len(rows[0]), len(rows[1])), *rows)

        return numba.void(pairs), generate

    return intrinsic(resolve_types)


_edge_forward, _edge_backward = _make_intrinsic(_emit_forward), _make_intrinsic(_emit_backward)
ArraysByDegree = tuple[Array, ...]  # each (sites, components, channels)


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def forward(
    states: ArraysByDegree,
    sums: ArraysByDegree,
    radial_table: Array,
    geometry: Array,
    indices: Array,
) -> None:
    """Add each edge's message to `sums`. `EdgeFeatures` documents `geometry` and `indices`."""
    for edge in range(len(indices)):
        target, source, interval = indices[edge, 0], indices[edge, 1], indices[edge, 2]
        _edge_forward(
            ((states, source), (sums, target), (radial_table, interval), (geometry, edge))
        )


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def backward(
    states: ArraysByDegree,
    d_sums: ArraysByDegree,
    radial_table: Array,
    geometry: Array,
    indices: Array,
    d_states: ArraysByDegree,
    d_geometry: Array,
) -> None:
    for edge in range(len(indices)):
        target, source, interval = indices[edge, 0], indices[edge, 1], indices[edge, 2]
        inputs = (states, source), (d_sums, target), (radial_table, interval), (geometry, edge)
        _edge_backward((*inputs, (d_states, source), (d_geometry, edge)))
