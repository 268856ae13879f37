"""MatInFormer and de-MatInFormer: options, lattice pretraining and fine-tuning."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

import harness
from harness import Array, Arrays, Crystals, Examples
from harness.toolkit import StaticBatches, on_device
from harness_matinformer.network import (
    FusedPredictor,
    ResidualFusedPredictor,
    RobertaEncoder,
    TokenPredictor,
)
from harness_matinformer.tokens import Tokenizer, load_token_tables

_PRETRAINING_SEED = 0  # fixed, so that runs with any seed share the pretrained weights
_TABLE_NAMES = ("groups", "matscholar")
_ARCHITECTURE_OPTIONS = ("layers", "width", "heads", "feed_forward", "dropout", "token_std")
_VALIDATION_BATCH_SIZE = 512


class MatInFormerOptions(harness.TorchOptions):
    layers: PositiveInt = 2
    width: PositiveInt = 96
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 192
    dropout: float = Field(default=0.0, ge=0, lt=1)
    token_std: PositiveFloat = Field(
        default=0.02, description="Standard deviation of the initial symmetry token embeddings."
    )
    pretrain: bool = Field(
        default=True, description="Pretrain on the unlabeled pool's lattice parameters."
    )
    pretrain_epochs: NonNegativeInt = 2
    pretrain_rows: PositiveInt | None = Field(default=None, description="Maximum pool rows to use.")
    pretrain_batch_size: PositiveInt = 128
    pretrain_learning_rate: PositiveFloat = 2e-3
    pretrain_weight_decay: float = Field(default=0.01, ge=0)
    pretrain_validation_fraction: float = Field(
        default=0.0,
        ge=0,
        lt=1,
        description="Fraction of the pool held out to select the best pretraining epoch.",
    )
    epochs: PositiveInt = 28
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 6e-3
    weight_decay: float = Field(default=0.02, ge=0)
    optimiser: harness.toolkit.OptimizerName = "muon"
    schedule: harness.toolkit.ScheduleName = "linear"
    spare_validation: bool = False  # the learning rate decays to zero, so no epoch is selected

    @model_validator(mode="after")
    def _validate_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        return self

    def wants_pool(self) -> bool:
        return self.pretrain and self.pretrain_epochs > 0


class DeMatInFormerOptions(MatInFormerOptions):
    fusion: Literal["joint", "residual"] = Field(
        default="joint", description="joint: LayerNorm and MLP. residual: as in the authors' code."
    )
    fused_width: PositiveInt = 192
    epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 3e-3
    weight_decay: float = Field(default=0.1, ge=0)


class MatInFormer(harness.TorchModel):
    Options = MatInFormerOptions
    presets = {
        "paper": {
            "per_atom": False,
            "keep": "last",
            "layers": 8,
            "width": 768,
            "heads": 12,
            "feed_forward": 3072,
            "dropout": 0.1,
            "token_std": 1.0,
            "pretrain_epochs": 150,
            "pretrain_rows": None,
            "pretrain_batch_size": 64,
            "pretrain_learning_rate": 1e-6,
            "pretrain_weight_decay": 0.0,
            "pretrain_validation_fraction": 0.05,
            "epochs": 200,
            "batch_size": 128,
            "learning_rate": 1e-5,
            "weight_decay": 0.01,
            "optimiser": "adamw",
            "schedule": "cosine",
        }
    }

    def _build_encoder(self) -> RobertaEncoder:
        return RobertaEncoder(*(getattr(self.options, name) for name in _ARCHITECTURE_OPTIONS))

    def build(self) -> nn.Module:
        return TokenPredictor(self._build_encoder(), self.outputs, self.context.problem.conditions)

    def batches(self, crystals: Crystals) -> StaticBatches:
        tokenizer = self._build_tokenizer(crystals)
        return StaticBatches(tokenizer, tokenizer.get_shapes)

    def load(self, directory: Path) -> None:
        super().load(directory)
        self.tables = {
            name: self.network.encoder.get_buffer(name).cpu().numpy() for name in _TABLE_NAMES
        }

    def _build_tokenizer(self, crystals: Crystals) -> Tokenizer:
        has_embedding = self.tables["matscholar"].any(axis=1)
        harness.require_elements(crystals, has_embedding, "MatScholar embedding")
        groups = self.context.features("symmetry", crystals)[:, 0].astype(np.int64)
        prefixes = self.tables["groups"][groups]
        return Tokenizer(crystals, prefixes, self.context, few_shapes=self.options.compile)

    def prepare(self, crystals: Crystals) -> None:
        load_token_tables()
        if self.options.wants_pool():
            self._drop_symmetry_failures(self._sample_corpus())

    def before_training(self, train: Examples) -> None:
        encoder, self.tables = self.network.encoder, load_token_tables()
        _set_token_tables(encoder)
        if self.options.wants_pool() and not self.parent:
            with self.context.phase("pretrain"):
                weights = self._get_pretrained_weights()
            encoder.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()})

    def _sample_corpus(self) -> Crystals:
        pool = self.context.pool
        assert pool is not None
        unknown = ~np.asarray(load_token_tables()["matscholar"].any(axis=1))[pool.elements]
        supported = np.setdiff1d(np.arange(len(pool)), pool.element_rows[unknown])
        rows = np.random.default_rng(_PRETRAINING_SEED).permutation(supported)
        return pool.take(rows[: self.options.pretrain_rows])

    def _drop_symmetry_failures(self, corpus: Crystals) -> Crystals:
        """Drop pool rows whose symmetry search fails. For labeled rows, a failure is an error."""
        try:
            self.context.features("symmetry", corpus)
        except harness.CrystalError as error:
            failed = list(error.locate_row_errors(corpus))
            return corpus.take(np.setdiff1d(np.arange(len(corpus)), failed))
        return corpus

    def _get_pretrained_weights(self) -> Arrays:
        corpus, options = self._sample_corpus(), self.options
        training_options = harness.TrainingOptions(
            epochs=options.pretrain_epochs,
            batch_size=options.pretrain_batch_size,
            learning_rate=options.pretrain_learning_rate,
            weight_decay=options.pretrain_weight_decay,
            warmup=0.1,
            optimiser=options.optimiser,
            mixed_precision=options.mixed_precision,
            compile=options.compile,
            cuda_graphs=options.cuda_graphs,
        )
        architecture = [getattr(options, name) for name in _ARCHITECTURE_OPTIONS]
        key = harness.compute_digest(
            corpus.compute_fingerprint(),
            architecture,
            training_options.model_dump(),
            options.pretrain_validation_fraction,
            self.context.device,
        )
        self.context.notes["pretraining"] = {"rows": len(corpus), "from_cache": True}
        return harness.cached_arrays(
            "matinformer-pretrained", key, lambda: self._pretrain(corpus, training_options)
        )

    def _pretrain(self, corpus: Crystals, training_options: harness.TrainingOptions) -> Arrays:
        self.context.notes["pretraining"]["from_cache"] = False
        corpus = self._drop_symmetry_failures(corpus)
        harness.toolkit.seed_torch(_PRETRAINING_SEED)
        network: Any = TokenPredictor(self._build_encoder(), output_count=6)
        _set_token_tables(network.encoder)
        cells, scaler = self.context.features("symmetry", corpus)[:, 1:], harness.Standardiser(6)
        scaler.fit(cells)
        targets = scaler.to(self.context.device)(self.tensor(cells))
        tokenizer = self._build_tokenizer(corpus)

        def compute_loss(rows: Array, epoch: int) -> Tensor:
            y_pred = network(tokenizer(rows)).float()
            return nn.functional.mse_loss(y_pred, targets[on_device(rows, targets.device)])

        # The corpus is already shuffled, so its last rows are a random sample.
        train_count = len(corpus) - int(self.options.pretrain_validation_fraction * len(corpus))
        validation_rows = np.arange(train_count, len(corpus))

        def validate() -> dict[str, float]:
            batch_count = -(-len(validation_rows) // _VALIDATION_BATCH_SIZE)
            batches = np.array_split(validation_rows, batch_count)
            with harness.toolkit.enable_inference_mode(network):
                total = sum(len(rows) * compute_loss(rows, 0) for rows in batches)
            return {"val_loss": float(total) / len(validation_rows)}

        harness.train(
            network,
            compute_loss,
            train_count,
            training_options,
            self.context,
            stage="pretrain",
            seed=_PRETRAINING_SEED,
            validate=validate if len(validation_rows) else None,
            step_key=lambda rows, epoch: tokenizer.get_shapes(rows),
        )
        return {name: value.cpu().numpy() for name, value in network.encoder.state_dict().items()}


class DeMatInFormer(MatInFormer):
    Options = DeMatInFormerOptions
    presets = {"paper": {**MatInFormer.presets["paper"], "fusion": "residual", "fused_width": 1536}}

    def build(self) -> nn.Module:
        options, conditions = self.options, self.context.problem.conditions
        predictor_class = FusedPredictor if options.fusion == "joint" else ResidualFusedPredictor
        return predictor_class(self._build_encoder(), options.fused_width, self.outputs, conditions)

    def before_training(self, train: Examples) -> None:
        super().before_training(train)
        self.network.descriptors.fit(self.context.rounded_features("ward", train.crystals))

    def batches(self, crystals: Crystals) -> StaticBatches:
        tokenizer = self._build_tokenizer(crystals)
        descriptors = self.tensor(self.context.rounded_features("ward", crystals))
        return StaticBatches(
            lambda rows: (tokenizer(rows), descriptors[on_device(rows, descriptors.device)]),
            tokenizer.get_shapes,
        )


def _set_token_tables(encoder: RobertaEncoder) -> None:
    for name, table in load_token_tables().items():
        encoder.get_buffer(name).copy_(torch.from_numpy(table))
