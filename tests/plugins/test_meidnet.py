import json

import numpy as np
import pytest
import safetensors.numpy
import torch

import harness
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from harness_meidnet.inputs import pad_crystals
from harness_meidnet.model import Meidnet, _load_electronegativity
from harness_meidnet.network import MeidnetNetwork, compute_loss
from harness_meidnet.pair_kernels import compute_pair_sums, compute_pair_sums_torch
from helpers import PROJECT_ROOT, build_meidnet_reference, to_meidnet_weight_name

SAMPLE = generate_sample_subset(create_sample_schema("alignment"), 12, seed=0)


def test_parameter_count_matches_published_model():
    assert sum(weight.numel() for weight in MeidnetNetwork(2).parameters()) == 702_405


def test_outputs_and_gradients_match_meidnet_package():
    torch.manual_seed(0)
    network = MeidnetNetwork(2)
    batch = pad_crystals(SAMPLE.crystals, _load_electronegativity(), "cpu")
    reference, forward = build_meidnet_reference(network, batch)
    properties = torch.randn(12, 2)
    actual, expected = network(batch, properties), forward(properties)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)
    for outputs in (actual, expected):
        compute_loss(outputs, batch, properties, 1.0, 0.1)["loss"].backward()
    for name, weight in network.named_parameters():
        torch.testing.assert_close(
            weight.grad,
            reference.get_parameter(to_meidnet_weight_name(name)).grad,
            atol=1e-4,
            rtol=1e-3,
        )


def test_fused_kernels_match_torch_implementation():
    torch.manual_seed(0)
    shapes = [(3, 7, 128), (3, 7, 3), (64,), (64,), (1,)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    adjacency = (torch.rand(3, 7, 7) > 0.3).float()
    results = []
    for function in (compute_pair_sums, compute_pair_sums_torch):
        sums, shifts = function(*inputs[:2], adjacency, *inputs[2:])
        results.append(
            [sums, shifts, *torch.autograd.grad(sums.sin().sum() + shifts.asinh().sum(), inputs)]
        )
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_site_order_and_adjacency_match_pymatgen():
    batch = pad_crystals(SAMPLE.crystals, _load_electronegativity(), "cpu")
    for row, structure in enumerate(SAMPLE.crystals.to_pymatgen()):
        structure, size = structure.get_sorted_structure(), len(structure)
        assert (batch.elements[row, :size] + 1).tolist() == list(structure.atomic_numbers)
        bonded = (structure.distance_matrix < 4) & ~np.eye(size, dtype=bool)
        assert np.array_equal(batch.adjacency[row, :size, :size], bonded)


def test_overriding_epochs_preserves_ramp_epochs():
    options = Meidnet.resolve_options("paper", {"epochs": 50}, "meidnet")
    assert (options.ramp_epochs, options.schedule) == (1500, "constant")
    assert options.wants_validation() is False


def test_presets_use_published_temperature_and_no_validation_set():
    for preset in Meidnet.list_presets():
        options = Meidnet.resolve_options(preset, {}, "meidnet")
        assert (options.temperature, options.wants_validation()) == (0.01, False)


def test_format_1_model_reproduces_stored_outputs(tmp_path):
    """The weights would take 2.8 MB, so they are regenerated from a seed under their stored names."""
    stored = json.loads((PROJECT_ROOT / "tests/fixtures/meidnet-format-1.json").read_text())
    rng = np.random.RandomState(0)
    weights = {
        name: rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
        for name, shape in stored["shapes"].items()
    }
    tables = {"electronegativity": np.arange(119.0), "labels": np.zeros((1, 2))}
    safetensors.numpy.save_file(weights, tmp_path / "weights.safetensors")
    safetensors.numpy.save_file(tables, tmp_path / "tables.safetensors")
    model = Meidnet(Meidnet.Options(**stored["options"]), harness.Context(0, "cpu"))
    model.load(tmp_path)
    coords = np.array([[0, 0, 0], [0.5, 0.4, 0.5], [0.5, 0.1, 0]])
    crystals = harness.Crystals.from_rows(
        [harness.Crystal.from_sites(np.array([38, 22, 8]), coords, 4 * np.eye(3))]
    )
    latents = model.encode_structures(crystals), model.encode_properties(np.ones((1, 2)))
    decoded = model.decode(*latents, np.array([3]), coords)
    np.testing.assert_allclose(latents[0][0, :8], stored["latent"], rtol=1e-4)
    np.testing.assert_allclose(decoded.frac_coords, stored["frac_coords"], rtol=1e-3)


def test_cell_with_more_than_20_atoms_is_rejected():
    large = SAMPLE.crystals.take([0])
    for _ in range(4):
        large = harness.apply_equivalent_transform(large, "supercell")
    with pytest.raises(harness.InputError, match="at most 20 atoms"):
        pad_crystals(large, _load_electronegativity(), "cpu")
