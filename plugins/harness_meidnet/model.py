"""The `meidnet` alignment model."""

import warnings
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import harness
from harness import Array, Arrays, Crystals, DecodedStructures, Examples
from harness_meidnet.inputs import CELL_SCALE, SLOT_COUNT, make_site_mask, pad_crystals
from harness_meidnet.network import MeidnetNetwork, compute_centroid, compute_loss, pad_coords

_PROBE_NEIGHBOR_COUNT = 5
_ROWS_PER_BATCH = 512
_TABLES_FILENAME = "tables.safetensors"


class MeidnetOptions(harness.TrainingOptions, harness.AlignmentOptions):
    spare_validation: bool = False  # the last epoch is scored, so no validation rows are needed
    temperature: PositiveFloat = 0.01
    contrast_weight: NonNegativeFloat = 5.0
    ramp_epochs: PositiveInt = Field(
        default=5, description="Epochs over which the contrastive weight ramps up."
    )
    epochs: PositiveInt = 15
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 3e-3
    optimiser: harness.toolkit.OptimizerName = "muon"
    drop_last: bool = True
    keep: Literal["last"] = "last"


def _load_electronegativity() -> Array:
    def read_table() -> Arrays:
        from pymatgen.core import Element

        with warnings.catch_warnings(action="ignore"):
            values = [0, *(Element(symbol).X for symbol in harness.SYMBOLS[1:])]
            return {"values": np.nan_to_num(values, nan=9)}

    return harness.cached_arrays("elements", "pauling", read_table)["values"]


class Meidnet(harness.AlignmentModel):
    Options = MeidnetOptions
    search_space = {
        "learning_rate": harness.Range(5e-4, 1e-2, log=True),
        "temperature": harness.Range(3e-3, 0.3, log=True),
        "contrast_weight": harness.Range(0.5, 20.0, log=True),
        "batch_size": [32, 64, 128],
    }
    fine_tunes = True
    presets = {
        "paper": {
            "ramp_epochs": 1500,
            "epochs": 2200,
            "batch_size": 16,
            "learning_rate": 1e-3,
            "weight_decay": 0.0,
            "optimiser": "adamw",
            "schedule": "constant",
            "warmup": 0.0,
            "mixed_precision": False,
        }
    }

    def prepare(self, crystals: Crystals) -> None:
        pad_crystals(crystals, _load_electronegativity(), "cpu")

    def fit(self, train: Examples, val: Examples) -> None:
        harness.toolkit.seed_torch(self.context.seed)
        self.network, options = MeidnetNetwork(train.labels.shape[1]), self.options
        harness.toolkit.inherit_weights(
            self.network, self.parent, element_axes={"crystal_encoder.element.weight": 1}
        )
        self.tables = {"electronegativity": _load_electronegativity(), "labels": train.labels}
        padded = pad_crystals(train.crystals, self.tables["electronegativity"], self.context.device)
        labels = self.context.tensor(train.labels)

        def get_contrast_weight(rows: Array, epoch: int) -> float:
            return float(options.contrast_weight * min(epoch / options.ramp_epochs, 1))

        def compute_batch_loss(rows: Array, epoch: int) -> dict[str, Tensor]:
            batch = padded.take(rows)
            properties = labels[harness.toolkit.on_device(rows, labels.device)]
            outputs, weight = self.network(batch, properties), get_contrast_weight(rows, epoch)
            return compute_loss(outputs, batch, properties, weight, options.temperature)

        harness.train(
            self.network,
            compute_batch_loss,
            len(train),
            options,
            self.context,
            step_key=get_contrast_weight,
        )
        self.tables["latents"] = self.encode_structures(train.crystals)

    def encode_structures(self, crystals: Crystals) -> Array:
        padded = pad_crystals(crystals, self.tables["electronegativity"], self.context.device)
        with harness.toolkit.enable_inference_mode(self.network):
            batches = map(padded.take, _split_into_batches(len(crystals)))
            outputs = [self.network.encode_crystals(batch) for batch in batches]
        return torch.cat(outputs).cpu().numpy()

    def encode_properties(self, properties: Array) -> Array:
        with harness.toolkit.enable_inference_mode(self.network):
            return self.network.encode_properties(self.context.tensor(properties)).cpu().numpy()

    def predict_properties(self, crystals: Crystals) -> Array:
        """Return the mean label of the five nearest training latents, as in the authors' study."""
        latents = torch.from_numpy(self.encode_structures(crystals)).double()
        train_latents = torch.from_numpy(self.tables["latents"]).double()
        count = min(_PROBE_NEIGHBOR_COUNT, len(train_latents))
        nearest = [
            torch.cdist(batch, train_latents).topk(count, largest=False).indices
            for batch in latents.split(_ROWS_PER_BATCH)
        ]
        return np.asarray(self.tables["labels"][torch.cat(nearest).numpy()].mean(axis=1))

    def decode(
        self,
        structure_latents: Array,
        property_latents: Array,
        atom_counts: Array,
        true_frac_coords: Array | None,
    ) -> DecodedStructures:
        mask = make_site_mask(atom_counts)
        coords = np.zeros((*mask.shape, 3))
        coords[mask] = 0 if true_frac_coords is None else true_frac_coords
        outputs = []
        with harness.toolkit.enable_inference_mode(self.network):
            for rows in _split_into_batches(len(mask)):
                joint = self.network.combine_latents(
                    self.context.tensor(structure_latents[rows]),
                    self.context.tensor(property_latents[rows]),
                )
                initial = self.context.tensor(coords[rows])
                site_mask = self.context.tensor(mask[rows, :, None].astype(float))
                center = compute_centroid(initial, site_mask)
                decoded = self.network.crystal_decoder(joint, pad_coords(initial), center)
                slot_mask = np.arange(SLOT_COUNT) < atom_counts[rows, None]
                probabilities = decoded.element_logits[slot_mask].softmax(dim=1)
                outputs.append((decoded.cells, decoded.coords[slot_mask], probabilities))
        cells, positions, elements = (
            torch.cat(x).cpu().numpy() for x in zip(*outputs, strict=True)
        )
        return DecodedStructures(cells * CELL_SCALE, positions, elements)

    def save(self, directory: Path) -> None:
        harness.toolkit.save_weights(self.network, directory)
        (directory / _TABLES_FILENAME).write_bytes(safetensors.numpy.save(self.tables))

    def load(self, directory: Path) -> None:
        self.tables = safetensors.numpy.load_file(directory / _TABLES_FILENAME)
        self.network = MeidnetNetwork(self.tables["labels"].shape[1]).to(self.context.device)
        harness.toolkit.load_weights(self.network, directory)


def _split_into_batches(row_count: int) -> list[Array]:
    return harness.split_into_chunks(np.arange(row_count + 1), _ROWS_PER_BATCH)
