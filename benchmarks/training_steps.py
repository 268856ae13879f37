"""One training step (forward, backward and optimizer), compared with a reference implementation."""

import os
import tempfile
from functools import partial
from unittest import mock

import numpy as np
import torch

import harness
from harness.toolkit.training.runtime import enable_determinism
from helpers import build_roberta_reference, run_padded_roberta
from step_tracing import record_meta_step, record_training_step
from timing import load_dataset, time_interleaved


def _make_step(weights, loss):
    """Return a function that runs one step of `loss` with a fused AdamW optimizer."""
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)

    def step():
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def time_matinformer_step():
    from harness_matinformer.model import _set_token_tables
    from harness_matinformer.network import RobertaEncoder, TokenPredictor
    from harness_matinformer.tokens import Tokenizer, load_token_tables

    data, rng = load_dataset("jarvis-cv"), np.random.default_rng(2027)
    ids = data.filter_by_input_type(data.labels.splits["official"]["train"], "structure")
    crystals = data.get_crystals(rng.choice(ids, 128).tolist())
    prefixes = load_token_tables()["groups"][rng.integers(1, 231, 128)]
    tokens = Tokenizer(crystals, prefixes, harness.Context(0, "cpu"))
    network = TokenPredictor(RobertaEncoder(8, 768, 12, 3072, dropout=0.1), output_count=1).train()
    rows = np.arange(128)
    _set_token_tables(network.encoder)
    roberta = build_roberta_reference(network.encoder).train()
    roberta.load_state_dict(network.encoder.roberta.state_dict(keep_vars=True), assign=True)
    losses = (
        lambda: network(tokens(rows)).abs().mean(),
        lambda: (
            network.head(run_padded_roberta(roberta, network.encoder, tokens(rows))).abs().mean()
        ),
    )
    with enable_determinism():  # which gives both models the same allocator settings
        seconds, reference_seconds = time_interleaved(
            [_make_step(network.parameters(), loss) for loss in losses], repeat_count=2
        )
    times = f"{seconds:.2f} s against {reference_seconds:.2f} s padded"
    yield f"paper size, batch 128, fp32: {times}, {reference_seconds / seconds:.2f} times"


def count_operations():
    """Count one step's operations with the `fast` preset. On a GPU, `hybrid` stacks its members."""
    for model in ("hybrid", "alignn", "matinformer", "de-matinformer"):
        options = {"pretrain": False} if "matinformer" in model else {}
        with (
            tempfile.TemporaryDirectory() as directory,
            mock.patch.dict(os.environ, OMP_NUM_THREADS="1"),
        ):
            arguments = {"options": options | {"batch_size": 16}, "device": "cpu", "out": directory}
            on_cpu = record_training_step(
                partial(harness.run, model, "demo-cv", **arguments)
            ).operation_counts.total()
        on_gpu = record_meta_step(model, condition_count=0, **options).operation_counts.total()
        stack = ", for a stack of three" * (model == "hybrid")
        yield f"{model}: {on_cpu} on a CPU, and {on_gpu} on a GPU's path{stack}"
