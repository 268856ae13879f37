"""SevenNet-0 (Park et al., 2024), evaluated on batches of cells with the upstream weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harness import Array, Crystals, compute_offsets, map_parallel, reduce_cells, split_into_chunks
from harness_potentials.angular import CHANNELS, compute_tensor_rotations
from harness_potentials.cells import SymmetryReducedCell
from harness_potentials.convolution import EdgeFeatures, sum_messages_fused, sum_messages_torch
from harness_potentials.weights import LAYER_COUNT, load_weights

GPA_PER_EV_PER_CUBIC_ANGSTROM = 160.21766
_EDGES_PER_BATCH = {"cpu": 8_000, "cuda": 20_000}  # fits a CPU cache, or a few GB on a GPU
_MAX_UNFUSED_EDGE_COUNT = 40_000


class PotentialOutputs(NamedTuple):
    """The outputs for one cell. Outputs that were not requested are empty."""

    embeddings: Array  # (centers, columns): per layer, the scalars and then the norms by degree
    energies: Array  # (centers,) in eV, without the per-element shifts
    forces: Array  # (sites, 3) in eV/Å
    virial: Array  # (3, 3) in eV: the stress times the volume, positive under tension


class _CellBatch:
    """Several cells, concatenated into one graph."""

    def __init__(self, cells: Sequence[SymmetryReducedCell]) -> None:
        self.site_offsets = compute_offsets([len(cell.orbit_indices) for cell in cells])
        self.center_offsets = compute_offsets([len(cell.centers) for cell in cells])
        self.edge_offsets = compute_offsets([len(cell.bonds.target_index) for cell in cells])
        self.numbers = np.concatenate([cell.numbers for cell in cells])
        self.site_rotations = np.concatenate([cell.site_rotations for cell in cells])
        self.orbit_indices = np.concatenate([cell.orbit_indices for cell in cells])
        self.orbit_indices += np.repeat(self.center_offsets[:-1], np.diff(self.site_offsets))
        bonds = zip(*(cell.bonds for cell in cells), strict=True)
        target, source, self.vectors = map(np.concatenate, bonds)
        first_sites = np.repeat(self.site_offsets[:-1], np.diff(self.edge_offsets))
        self.target_index, self.source_index = target + first_sites, source + first_sites

    def compute_forces(self, edge_gradients: Array) -> Array:
        """Return (sites, 3) forces from the energy's gradient with respect to each edge vector."""
        scatter = partial(np.bincount, minlength=len(self.orbit_indices))
        return np.column_stack(
            [
                scatter(self.target_index, p) - scatter(self.source_index, p)
                for p in edge_gradients.T
            ]
        )


class SevenNet:
    def __init__(self, device: str, *, fused: bool) -> None:
        self._device = device
        self._sum_messages = sum_messages_fused if fused else sum_messages_torch
        weights = load_weights()
        self.energy_shifts = weights["shift"].astype(float)  # in eV, by atomic number
        # `torch.tensor` copies, which aligns the weights to cache lines.
        self._weights = {name: torch.tensor(w, device=device) for name, w in weights.items()}

    def evaluate(
        self,
        cells: Iterable[SymmetryReducedCell],
        *,
        compute_embeddings: bool = False,
        compute_forces: bool = False,
    ) -> Iterator[PotentialOutputs]:
        pending, size = list[SymmetryReducedCell](), 0
        for cell in cells:
            pending.append(cell)
            size += len(cell.bonds.target_index) + len(cell.orbit_indices)
            if size >= _EDGES_PER_BATCH[self._device]:
                # The unfused path stores every message, so a very large cell could exhaust GPU memory.
                network = get_network("cpu") if size > _MAX_UNFUSED_EDGE_COUNT else self
                yield from network._evaluate_batch(pending, compute_embeddings, compute_forces)
                pending, size = [], 0
        if pending:
            yield from self._evaluate_batch(pending, compute_embeddings, compute_forces)

    def _to_tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, device=self._device)

    def _evaluate_batch(
        self, cells: list[SymmetryReducedCell], compute_embeddings: bool, compute_forces: bool
    ) -> Iterator[PotentialOutputs]:
        batch, empty = _CellBatch(cells), np.zeros(0)
        # Override the caller's inference mode and autocast.
        with torch.inference_mode(False), torch.autocast(self._device, enabled=False):
            vectors = self._to_tensor(batch.vectors).requires_grad_(compute_forces)
            layers, energies = self._forward(batch, vectors)
            table = _compute_invariants(layers) if compute_embeddings else empty
            if compute_forces:
                counts = self._to_tensor(np.bincount(batch.orbit_indices))
                grads = torch.autograd.grad((energies * counts).sum(), vectors)[0].cpu().numpy()
                all_forces = batch.compute_forces(grads)
        all_energies = energies.detach().cpu().numpy().astype(float)
        for row, cell in enumerate(cells):
            centers, sites, edges = (
                slice(offsets[row], offsets[row + 1])
                for offsets in (batch.center_offsets, batch.site_offsets, batch.edge_offsets)
            )
            forces = virial = empty
            if compute_forces:
                # Only the centers' edges were evaluated. Symmetrization accounts for the others.
                forces = cell.symmetry.symmetrize_vectors(all_forces[sites])
                virial = cell.symmetry.symmetrize_tensor(cell.bonds.vectors.T @ grads[edges])
            yield PotentialOutputs(table[centers], all_energies[centers], forces, virial)

    def _forward(self, batch: _CellBatch, vectors: Tensor) -> tuple[list[list[Tensor]], Tensor]:
        """Return the centers' states by layer and degree, and the centers' energies."""
        numbers, orbits = self._to_tensor(batch.numbers), self._to_tensor(batch.orbit_indices)
        target = self._to_tensor(batch.orbit_indices[batch.target_index])
        source = self._to_tensor(batch.source_index)
        edges = EdgeFeatures.from_vectors(vectors, target, source, len(numbers))
        matrices = batch.site_rotations, compute_tensor_rotations(batch.site_rotations)
        rotations = [self._to_tensor(matrix).float() for matrix in matrices]
        states, layers = [self._weights["embedding"][numbers, None]], []
        for layer in range(LAYER_COUNT):
            degrees = 1 if layer == LAYER_COUNT - 1 else len(CHANNELS)
            sources = self._apply_linear(layer, "send", states)
            if len(orbits) > len(numbers):
                sources = [state.index_select(0, orbits) for state in sources]
                sources[1:] = map(torch.bmm, rotations, sources[1:])
            sums = self._sum_messages(sources, edges, self._weights[f"{layer} radial"], degrees)
            updated = self._apply_linear(layer, "receive", sums)
            for degree, skip in enumerate(self._apply_linear(layer, "keep", states[:degrees])):
                updated[degree] = updated[degree] + skip
            activated = functional.silu(updated[0]) * self._weights["gain"]
            scalars, *gates = activated.split(list(CHANNELS[:degrees]), dim=2)
            layers.append(states := [scalars, *map(torch.mul, gates, updated[1:])])
        energies = (states[0][:, 0] * self._weights["readout"]).sum(dim=1)
        return layers, energies * self._weights["scale"][numbers]

    def _apply_linear(self, layer: int, role: str, states: Sequence[Tensor]) -> list[Tensor]:
        return [x @ self._weights[f"{layer} {role} {degree}"] for degree, x in enumerate(states)]


@torch.no_grad()
def _compute_invariants(layer_states: list[list[Tensor]]) -> Array:
    columns = [
        state.square().sum(dim=1).sqrt() if degree else state[:, 0]
        for states in layer_states
        for degree, state in enumerate(states)
    ]
    return torch.cat(columns, dim=1).cpu().numpy()


@cache
def get_network(device: str) -> SevenNet:
    with torch.inference_mode(False):
        return SevenNet(device, fused=device == "cpu")


FeaturizeFunction = Callable[[SevenNet, Crystals], Array]  # takes reduced cells


def featurize_in_parallel(
    featurize: FeaturizeFunction, crystals: Crystals, device: str, sites_per_job: int
) -> Array:
    """Apply `featurize` to the reduced cells. A CPU runs one job per core, since batches are small."""
    reduced = reduce_cells(crystals)
    if device != "cpu":
        return featurize(get_network(device), reduced)
    jobs = [reduced.take(rows) for rows in split_into_chunks(reduced.site_offsets, sites_per_job)]
    return np.vstack(list(map_parallel(partial(_featurize_single_threaded, featurize), jobs)))


def _featurize_single_threaded(featurize: FeaturizeFunction, crystals: Crystals) -> Array:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return featurize(get_network("cpu"), crystals)
    finally:
        torch.set_num_threads(threads)
