"""The toolkit's batching, optimizers, training loop and workers."""

import contextlib
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import harness
from harness.toolkit import DeviceTables, RaggedTable, Team, compute_padded_size, on_device
from harness.toolkit.graphs.batching import split_on_device
from harness.toolkit.training import ensemble
from harness.toolkit.training.optimizers import make_optimizers
from harness.utils.parallel import run_jobs
from helpers import PROJECT_ROOT
from step_tracing import generate_alloys


@given(st.integers(0, 10**7), st.sampled_from([4, 16]))
def test_padding_overhead_is_bounded(count, buckets_per_octave):
    size = compute_padded_size(count, buckets_per_octave)
    assert max(count, 1) <= size <= count * (1 + 1 / buckets_per_octave) + 8


@given(st.integers(0, 1000), st.lists(st.integers(0, 5), min_size=1, max_size=9), st.booleans())
def test_take_gathers_row_items_and_pads_with_zeros(seed, rows, few_shapes):
    rng = np.random.default_rng(seed)
    site_counts, bond_counts = rng.integers(1, 5, 6), rng.integers(0, 7, 6)
    names = [100 * row + 1 + np.arange(count) for row, count in enumerate(site_counts)]
    ends = [rng.integers(sites, size=n) for sites, n in zip(site_counts, bond_counts, strict=True)]
    bond_columns = {"end": np.concatenate(ends), "weight": np.ones(bond_counts.sum())}
    tables = {
        "sites": RaggedTable(harness.compute_offsets(site_counts), {"name": np.concatenate(names)}),
        "bonds": RaggedTable(harness.compute_offsets(bond_counts), bond_columns),
    }
    device_tables = DeviceTables(tables, {"bonds": {"end": "sites"}}, "cpu", few_shapes)
    sites, bonds = device_tables.take(np.array(rows)).values()
    is_unpadded = sites["name"] > 0
    assert list(
        zip(sites["row"][is_unpadded].tolist(), sites["name"][is_unpadded].tolist(), strict=True)
    ) == [(index, name) for index, row in enumerate(rows) for name in names[row]]
    linked_names = sites["name"][bonds["end"]][bonds["weight"] > 0]
    assert linked_names.tolist() == [names[row][end] for row in rows for end in ends[row]]
    assert sites["row"].max() < len(rows)


def test_derived_indices_do_not_inherit_device_copy():
    _, batch = split_on_device(np.arange(10, 17), [3, 4], "cpu")
    for rows in (batch, batch[::-1], batch[:2], batch + 1):
        assert on_device(rows, "cpu").tolist() == rows.tolist()


def test_optimizers_match_torch():
    """Cover wide, tall and padded matrices for Muon, whose reference uses bf16, and biases for AdamW."""
    torch.manual_seed(0)
    network, torch_network = (
        nn.Sequential(nn.Linear(40, 24), nn.Linear(24, 40), nn.Linear(16, 20)) for _ in range(2)
    )
    torch_network.load_state_dict(network.state_dict())
    start = [weight.detach().clone() for weight in network.parameters()]
    optimizers = make_optimizers(
        network, harness.TrainingOptions(optimiser="muon", weight_decay=0.5)
    )
    assert len(optimizers) == 2
    references = (
        torch.optim.Muon(
            [m.weight for m in torch_network], 0.01, 0.5, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW([m.bias for m in torch_network], 0.01, weight_decay=0.5),
    )
    for _ in range(3):
        for actual, expected in zip(network.parameters(), torch_network.parameters(), strict=True):
            actual.grad = expected.grad = torch.randn_like(actual)
        with torch.no_grad():
            for optimizer, reference in zip(optimizers, references, strict=True):
                optimizer.step(0.01)
                reference.step()
    for actual, expected, initial in zip(
        network.parameters(), torch_network.parameters(), start, strict=True
    ):
        assert (actual - expected).norm() < (0.05 if actual.dim() == 2 else 1e-4) * (
            expected - initial
        ).norm()


class SmallModel(harness.TorchModel):
    def build(self):
        return nn.Sequential(nn.Linear(119, 16), nn.Tanh(), nn.Linear(16, self.outputs))

    def batches(self, crystals):
        fractions = self.tensor(crystals.fraction_matrix())
        return lambda rows: fractions[on_device(rows, fractions.device)]


def create_model(seed=0, scratch=None, **overrides):
    options = {"epochs": 4, "batch_size": 16, "optimiser": "muon", "mixed_precision": False}
    return SmallModel(
        harness.TorchOptions(**options | overrides), harness.Context(seed, "cpu", scratch=scratch)
    )


@pytest.fixture(scope="module")
def train():
    crystals = generate_alloys(64)
    return harness.Examples(crystals, crystals.fraction_matrix() @ np.arange(119), np.ones(64))


def fit_model(train, model=None):
    model = model or create_model()
    model.fit(train, train.take(np.arange(0)))
    return model


def test_stacked_training_matches_individual_training(train):
    members, single = [create_model(seed) for seed in range(3)], create_model(2)
    for model in (*members, single):
        model.initialize(train)
    inputs = single.batches(train.crystals)
    ensemble.fit_as_stack(Team(members, np.arange(64)), inputs, train)
    loss = single.make_loss_function(single.network, inputs, train)
    harness.train(single.network, loss, 64, single.options, single.context, seed=0)
    first, _, last = harness.toolkit.predict_together(members, train.crystals)
    np.testing.assert_allclose(last, single.predict(train.crystals), atol=2e-3)
    assert np.abs(first - last).max() > 0.02


def test_parallel_training_matches_sequential_and_resumes(train, monkeypatch, tmp_path):
    def fit(cores, scratch=None):
        monkeypatch.setattr(harness.Context, "cores", cores)
        members = [create_model(seed, scratch and scratch / str(seed)) for seed in range(2)]
        context = harness.Context(0, "cpu")
        groups = [Team([member], np.arange(i, 64, 2)) for i, member in enumerate(members)]
        harness.toolkit.fit_teams(groups, train, context)
        return harness.toolkit.predict_together(members, train.crystals), context.curve

    monkeypatch.setattr(ensemble, "MIN_PARALLEL_STEP_COUNT", 0)
    sequential, (parallel, curve) = fit(1)[0], fit(2, tmp_path)
    assert len(curve) == 8
    np.testing.assert_allclose(parallel, sequential, rtol=1e-6)
    monkeypatch.setattr(
        "harness.toolkit.training.loop.run_training_step",
        lambda *_, **__: pytest.fail("A finished member stepped"),
    )
    np.testing.assert_array_equal(fit(1, tmp_path)[0], parallel)


def test_resumed_training_matches_uninterrupted_training(train, tmp_path, monkeypatch):
    uninterrupted, take_step = fit_model(train), harness.toolkit.training.loop.run_training_step

    def run_interrupted_step(state, loss, rows, epoch, *args, **kwargs):
        if epoch == 2:
            raise KeyboardInterrupt
        return take_step(state, loss, rows, epoch, *args, **kwargs)

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr("harness.toolkit.training.loop.run_training_step", run_interrupted_step)
        fit_model(train, create_model(scratch=tmp_path))
    assert (tmp_path / "train.safetensors").exists()
    resumed = fit_model(train, create_model(scratch=tmp_path))
    np.testing.assert_array_equal(
        resumed.predict(train.crystals), uninterrupted.predict(train.crystals)
    )


@pytest.mark.parametrize(
    ("fail", "message"),
    [(lambda: int("x"), "invalid literal"), (lambda: os._exit(9), "worker")],
)
def test_failed_job_terminates_other_jobs(fail, message):
    with pytest.raises((ValueError, harness.RunError), match=message):
        run_jobs(lambda index, report: fail() if index else time.sleep(600), 2, 2, "Job", 1)


def make_memory_limit_hook(max_rows):
    def check_batch_size(module, inputs):
        if len(inputs[0]) > max_rows:
            torch.empty(1 << 60, dtype=torch.uint8)

    return check_batch_size


def test_prediction_reduces_batch_size_when_out_of_memory(train):
    model = fit_model(train)
    expected = model.predict(train.crystals)
    model.network.register_forward_pre_hook(make_memory_limit_hook(3))
    np.testing.assert_allclose(model.predict(train.crystals), expected, rtol=1e-6)
    model.network.register_forward_pre_hook(make_memory_limit_hook(0))
    with pytest.raises(harness.RunError, match=r"memory.* batch size 1\b.* 4 sites"):
        model.predict(train.crystals)


def test_out_of_memory_error_suggests_smaller_batch_size(train):
    model = create_model()
    model.before_training = lambda _: model.network.register_forward_pre_hook(
        make_memory_limit_hook(8)
    )
    with pytest.raises(harness.RunError, match=r"memory.* 16\b.* 8\b"):
        fit_model(train, model)


def test_compile_applies_to_container_children_only_in_training(monkeypatch):
    calls, container = [], nn.ModuleDict({"part": nn.Linear(2, 1)})
    monkeypatch.setattr(torch, "compile", lambda eager, **_: lambda x: calls.append(x) or eager(x))

    def validate():
        with harness.toolkit.enable_inference_mode(container):
            return {"score": float(container["part"](torch.ones(2)))}

    def compute_loss(rows, epoch):
        return container["part"](torch.ones(2)).sum()

    options = harness.TrainingOptions(epochs=3, compile=True)
    harness.train(container, compute_loss, 1, options, harness.Context(0, "cpu"), validate=validate)
    container.train()["part"](torch.ones(2))
    assert len(calls) == 3


def test_constant_condition_is_ignored():
    embedding = harness.toolkit.ConditionEmbedding(2, 4)
    embedding.fit(np.array([[300.0, 1], [300, 2]]))
    conditions = torch.tensor([[300.0, 1], [900, 1], [300, 2]])
    baseline, constant_changed, variable_changed = embedding(
        torch.zeros(3, 4), conditions, torch.arange(3)
    )
    assert torch.equal(baseline, constant_changed) and not torch.equal(baseline, variable_changed)


@given(st.floats(-1e17, 1e17))
def test_apply_asinh_matches_torch(value):
    values = torch.tensor([value])
    torch.testing.assert_close(harness.toolkit.apply_asinh(values), values.asinh())


def test_documented_example_model_conforms():
    page = (PROJECT_ROOT / "docs/training.md").read_text()
    ((name, code),) = re.findall(r"```python\n# (\S+\.py)\n(.*?)```", page, re.DOTALL)
    Path(name).write_text(code)
    harness.assert_conforms("shares", plugins=[name], device="cpu")


def test_inner_validation_limits_classifier_overfitting(train):
    noise = np.random.default_rng(0).integers(2, size=64)
    losses = []
    for keep in ("best", "last"):
        model = create_model(epochs=60, learning_rate=0.1, keep=keep)
        model.context.problem = harness.ProblemShape(classes=2)
        fit_model(harness.Examples(train.crystals, noise, train.weights), model)
        probabilities = model.predict(generate_alloys(64, 1))
        losses.append(harness.toolkit.compute_log_loss(probabilities, noise).mean())
    assert losses[0] < 0.6 * losses[1]
