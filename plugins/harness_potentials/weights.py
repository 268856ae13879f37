"""SevenNet-0's weights as dense matrices and spline tables, derived from its checkpoint."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from harness import SYMBOLS, Array, Arrays
from harness_potentials import find_checkpoint_files
from harness_potentials.angular import (
    CHANNELS,
    CouplingPath,
    build_coupling_paths,
    get_message_widths,
)
from harness_potentials.checkpoint import read_checkpoint

CUTOFF = 5.0  # Å
LAYER_COUNT = 5
# Intervals per radial table. A knot lies at 4.5 Å, where the cutoff's curvature is discontinuous.
INTERVAL_COUNT = 200
_SWITCH_RADIUS = 4.5  # Å. The XPLOR cutoff function is 1 below this radius.
# 1 / rms(silu(z)) for a standard normal z. The model was trained with e3nn's Monte Carlo estimate,
# which the checkpoint does not store. The exact integral, 1.6765, gives wrong energies.
_SILU_GAIN = 1.6791767923989418


def load_weights() -> Arrays:
    """Return the float32 tables that `SevenNet` reads, with all normalization factors applied."""
    (checkpoint_path,) = find_checkpoint_files()
    parameters, species_indices = read_checkpoint(checkpoint_path)

    def split_linear(module: str, inputs: Sequence[int], outputs: Sequence[int]) -> list[Array]:
        return _split_blocks(parameters[f"{module}.linear.weight"], inputs, outputs)

    by_number = np.zeros((len(SYMBOLS), len(species_indices)))
    by_number[list(species_indices), list(species_indices.values())] = 1
    scalars, hidden_width = CHANNELS[:1], parameters["reduce_hidden_to_energy.linear.weight"].size
    (embedding,) = split_linear("onehot_to_feature_x", [len(species_indices)], scalars)
    (hidden,) = split_linear("reduce_input_to_hidden", scalars, [hidden_width])
    (last,) = split_linear("reduce_hidden_to_energy", [hidden_width], [1])
    weights = {
        "embedding": by_number @ embedding,
        "readout": (hidden @ last)[:, 0],
        "scale": by_number @ parameters["rescale_atomic_energy.scale"],
        "shift": by_number @ parameters["rescale_atomic_energy.shift"],
        "gain": np.array(_SILU_GAIN),
    }
    for layer in range(LAYER_COUNT):
        inputs = scalars if layer == 0 else CHANNELS
        outputs = scalars if layer == LAYER_COUNT - 1 else CHANNELS
        gate_inputs = (sum(outputs), *outputs[1:])  # one extra scalar per non-scalar channel
        paths = build_coupling_paths(len(inputs), len(outputs))
        weights[f"{layer} radial"] = _build_radial_table(parameters, f"{layer}_convolution", paths)
        modules = {
            "keep": ("self_connection_intro", inputs, gate_inputs),
            "send": ("self_interaction_1", inputs, inputs),
            "receive": ("self_interaction_2", get_message_widths(paths), gate_inputs),
        }
        for role, (name, input_widths, output_widths) in modules.items():
            blocks = split_linear(f"{layer}_{name}", input_widths, output_widths)
            weights |= {f"{layer} {role} {degree}": block for degree, block in enumerate(blocks)}
    return {name: np.array(values, np.float32, order="C") for name, values in weights.items()}


def _scale_by_fan_in(matrix: Array) -> Array:
    return np.asarray(matrix * len(matrix) ** -0.5)


def _split_blocks(
    flat_weights: Array, input_widths: Sequence[int], output_widths: Sequence[int]
) -> list[Array]:
    """Split an equivariant linear map into one (input width, output width) matrix per degree.

    A degree that is in only one of `input_widths` and `output_widths` gets no matrix.
    """
    shapes = list(zip(input_widths, output_widths, strict=False))
    blocks = np.split(flat_weights, np.prod(shapes, axis=1).cumsum()[:-1])
    return [_scale_by_fan_in(b.reshape(shape)) for b, shape in zip(blocks, shapes, strict=True)]


def _compute_radial_basis(radii: Array, wavenumbers: Array) -> Array:
    """Return (radii, wavenumbers) Bessel functions times the XPLOR cutoff function.

    The cutoff polynomial is not clamped past `CUTOFF`, so central differences hold at the last knot.
    """
    radii = radii[:, None]
    width = CUTOFF**2 - _SWITCH_RADIUS**2
    remaining = np.minimum((CUTOFF**2 - radii**2) / width, 1)
    envelope = remaining**2 * (3 - 2 * remaining)
    return np.asarray(2 / CUTOFF * np.sin(wavenumbers * radii) / radii * envelope)


def _build_radial_table(parameters: Arrays, module: str, paths: Sequence[CouplingPath]) -> Array:
    """Return (intervals, 4, weights) cubic spline coefficients, in ascending powers of t in [0, 1]."""
    *hidden_layers, output_layer = (
        _scale_by_fan_in(parameters[f"{module}.weight_nn.layer{index}.weight"])
        for index in range(3)
    )
    output_layer = output_layer[:, _get_column_order(paths)]
    output_layer *= _compute_path_factors(paths) / parameters[f"{module}.denominator"]

    def compute_weights(lengths: Array) -> Array:
        wavenumbers = parameters["edge_embedding.basis_function.coeffs"]
        features = _compute_radial_basis(lengths, wavenumbers)
        for matrix in hidden_layers:
            features = features @ matrix
            features *= _SILU_GAIN * expit(features)
        return np.asarray(features @ output_layer)

    step, eps = CUTOFF / INTERVAL_COUNT, 1e-6
    knots = step * np.arange(INTERVAL_COUNT + 1)
    above, below = compute_weights(knots + eps * step), compute_weights(knots - eps * step)
    values, derivatives = (above + below) / 2, (above - below) / (2 * eps)
    delta, first, second = np.diff(values, axis=0), derivatives[:-1], derivatives[1:]
    cubic = values[:-1], first, 3 * delta - 2 * first - second, first + second - 2 * delta
    return np.stack(cubic, axis=1)


def _get_column_order(paths: Sequence[CouplingPath]) -> Array:
    """Return the checkpoint's column index of each radial weight of `paths`.

    The checkpoint sorts paths by (state, edge, message) degree, and `paths` by (message, state, edge).
    """
    columns = [
        path.weight_start + np.arange(CHANNELS[path.state_degree])
        for path in sorted(paths, key=lambda path: path[:3])
    ]
    return np.argsort(np.concatenate(columns))


def _compute_path_factors(paths: Sequence[CouplingPath]) -> Array:
    """Return the signed factor, per radial weight, from `path.coupling` to the upstream coefficients.

    The latter have norm sqrt(2 * message + 1). A path with a degree of 0 is a positive
    multiple of the identity; every other path in the checkpoint has the sign of `path.coupling`.
    """
    factors = [
        (np.sign(path.coupling.sum()) if 0 in path[:3] else 1)
        * np.sqrt(2 * path.message_degree + 1)
        / np.linalg.norm(path.coupling)
        for path in paths
    ]
    return np.repeat(factors, [CHANNELS[path.state_degree] for path in paths])
