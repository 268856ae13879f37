"""Helpers shared by the tests and the benchmarks."""

import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import harness

PROJECT_ROOT = Path(__file__).parents[2]
BENCH_COMMAND = [sys.executable, "-P", "-m", "harness"]
SMALL_MATINFORMER_OPTIONS = {
    "pretrain": False,
    "epochs": 12,
    "width": 32,
    "feed_forward": 32,
    "dropout": 0.1,
}

RIDGE_PLUGIN_SOURCE = """
import numpy as np
import harness

class Ridge(harness.RegressionModel):
    def fit(self, train, val):
        x = train.crystals.fraction_matrix()
        self.mean = train.labels.mean()
        self.slopes = np.linalg.solve(x.T @ x + np.eye(119), x.T @ (train.labels - self.mean))

    def predict(self, crystals):
        return crystals.fraction_matrix() @ self.slopes + self.mean

    def save(self, folder):
        np.savez(folder / "fit.npz", slopes=self.slopes, mean=self.mean)

    def load(self, folder):
        vars(self).update(np.load(folder / "fit.npz"))

@harness.hookimpl
def bench_models():
    return [harness.ModelSpec("ridge", Ridge, needs="composition")]
"""


def write_plugin(*edits, name="plugin.py"):
    """Write the ridge plugin with each (old, new) replacement in `edits` applied."""
    text = RIDGE_PLUGIN_SOURCE
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path(name).write_text(text)
    return name


def make_options_edit(*lines):
    """Return an edit that adds an Options class with the body `lines` to the ridge plugin."""
    header = "class Ridge(harness.RegressionModel):\n"
    body = "".join(f"        {line}\n" for line in lines)
    return header, f"{header}    class Options(harness.RegressionOptions):\n{body}"


def write_table(path="gaps.csv", row_count=100, label_scale=1.0):
    """Write distinct formulas with a synthetic band gap, nearly linear in the element fractions."""
    rng, path = np.random.default_rng(0), Path(path)
    metals, lines = ("Fe", "Ti", "Ni", "Cu"), ["formula,gap"]
    for row in range(row_count):
        metal, count = row % 4, row // 4 + 2
        gap = (1 + 2 * metal) * count / (count + 1) + rng.uniform(0, 0.3)
        lines.append(f"{metals[metal]}{count}O,{float(gap * label_scale)!r}")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))
    return path


def restore_sigint_handler():
    """Restore the default handler, since a background process inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def start_bench_process(*cli_arguments, **popen_kwargs):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*BENCH_COMMAND, *map(str, cli_arguments)], **pipes, **popen_kwargs)


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def read_run_predictions(run):
    return harness.Run.open(getattr(run, "path", run)).predictions()[1]["prediction"]


def sample_structures(dataset, count, seed):
    crystals = dataset.catalog.crystals
    rows = np.flatnonzero(crystals.get_input_type_mask("structure"))
    return crystals.take(np.random.default_rng(seed).choice(rows, count, replace=False))


def create_matminer_featurizers():
    from matminer.featurizers import composition, structure

    return [
        structure.SiteStatsFingerprint.from_preset("CoordinationNumber_ward-prb-2017"),
        structure.SiteStatsFingerprint.from_preset("LocalPropertyDifference_ward-prb-2017"),
        structure.StructuralHeterogeneity(),
        structure.MaximumPackingEfficiency(),
        structure.ChemicalOrdering(),
    ], [
        composition.Stoichiometry(),
        composition.ElementProperty.from_preset("magpie"),
        composition.ValenceOrbital(props=["frac"]),
        composition.IonProperty(fast=True),
    ]


def compute_matminer_descriptors(crystals):
    from matminer.utils.caching import _get_all_nearest_neighbors

    rows = []
    with warnings.catch_warnings(action="ignore"):
        structure_featurizers, composition_featurizers = create_matminer_featurizers()
        for crystal in crystals:
            # matminer's cache ignores the order of sites.
            _get_all_nearest_neighbors.cache_clear()
            wrapped_coords = crystal.frac_coords % 1.0 % 1.0
            cell = harness.Crystal.from_sites(
                crystal.numbers, wrapped_coords, crystal.lattice
            ).to_pymatgen()
            rows.append(
                [
                    value
                    for featurizer in structure_featurizers
                    for value in featurizer.featurize(cell)
                ]
                + [
                    value
                    for f in composition_featurizers
                    for value in f.featurize(cell.composition)
                ]
            )
    return np.array(rows, float)


def is_close(actual, expected):
    """Compare elementwise, with a tolerance of `1e-6 * max(1, abs(expected))`."""
    return np.abs(actual - expected) <= 1e-6 * np.maximum(1, np.abs(expected))


_MEIDNET_WEIGHT_NAMES = {
    "layers.first": "egnn1",
    "layers.second": "egnn2",
    "message_in": "phi_e.0",
    "message_out": "phi_e.2",
    ".pull": ".phi_x.0",
    ".update": ".phi_h.0",
    "encoder.element": "encoder.species_embedding",
    "encoder.node": "encoder.init_node_fc.0",
    "encoder.pooled": "encoder.aggregate_fc.0",
    "encoder.cell": "encoder.lat_fc.0",
    "encoder.output.0": "encoder.comb_fc.0",
    "encoder.output.2": "encoder.fc_mu",
    "decoder.cell": "decoder.fc_lat",
    "decoder.nodes": "decoder.fc_nodes.0",
    "decoder.elements.0": "decoder.fc_species_decoded.0",
    "decoder.elements.2": "decoder.fc_species_final",
    "decoder.coords": "decoder.fc_coords.0",
    "property_encoder": "property_encoder.fc",
    "property_decoder": "property_decoder.fc",
    "crystal_head": "proj_crystal",
    "property_head": "proj_prop",
}


def to_meidnet_weight_name(name):
    for local_name, upstream_name in _MEIDNET_WEIGHT_NAMES.items():
        name = name.replace(local_name, upstream_name)
    return name


def build_meidnet_reference(network, slots):
    """Return the `meidnet` package's model with the weights of `network`, and its forward pass."""
    import torch
    from meidnet.model import DualAutoencoderModel
    from torch.nn.functional import normalize, one_hot, pad

    from harness_meidnet.network import Reconstruction, pad_coords

    reference = DualAutoencoderModel()
    reference.load_state_dict(
        {to_meidnet_weight_name(k): v for k, v in network.state_dict().items()}
    )
    padding, coords = 20 - slots.elements.shape[1], pad_coords(slots.coords)
    species = pad_coords(one_hot(slots.elements, 118) * slots.site_mask)
    parts = (slots.cells, pad(slots.adjacency, (0, padding, 0, padding)), species, coords)
    dense = torch.cat([part.flatten(1) for part in parts], dim=1)

    def forward(properties):
        raw, center = reference.crystal_encoder(dense)
        crystal, prop = normalize(raw), normalize(reference.property_encoder(properties))
        joint = (
            normalize(reference.proj_crystal(crystal)) + normalize(reference.proj_prop(prop))
        ) / 2
        decoded = Reconstruction(*reference.crystal_decoder(joint, coords, center))
        return crystal, prop, decoded, reference.property_decoder(joint)

    return reference, forward


def build_roberta_reference(encoder):
    """Build a `transformers.RobertaModel` with the dimensions of `encoder`."""
    from transformers import RobertaConfig, RobertaModel

    embeddings, layers = encoder.roberta.embeddings, encoder.roberta.encoder.layer
    config = RobertaConfig(
        vocab_size=embeddings.word_embeddings.num_embeddings,
        hidden_size=encoder.element.out_features,
        num_hidden_layers=len(layers),
        num_attention_heads=encoder.head_count,
        intermediate_size=layers[0].intermediate.dense.out_features,
        hidden_dropout_prob=encoder.dropout,
        attention_probs_dropout_prob=encoder.dropout,
        max_position_embeddings=embeddings.position_embeddings.num_embeddings,
        type_vocab_size=1,
        pad_token_id=0,
    )
    return RobertaModel(config, add_pooling_layer=False)


def run_padded_roberta(roberta, encoder, tokens, sequence_length=34):
    """Return the [CLS] states from the forward pass of `roberta` on padded sequences."""
    import torch

    mask = torch.arange(sequence_length) < tokens.attention_mask.sum(dim=1, keepdim=True)
    embedded = encoder.embed(tokens)
    padded = embedded.new_zeros(len(mask), sequence_length, embedded.shape[1])
    padded[mask] = embedded[: mask.sum()]
    states = roberta(inputs_embeds=padded, attention_mask=mask.long()).last_hidden_state
    return states[:, 0]
