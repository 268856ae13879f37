"""A training step must not synchronize with the host or copy from it, which would stall a GPU."""

import pytest
import torch

import harness
from step_tracing import create_meta_context, record_meta_step, record_training_step


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("name", ["hybrid", "alignn", "matinformer", "de-matinformer"])
def test_step_has_no_host_syncs_or_copies(name, classes):
    # For `matinformer`, the traced step is a pretraining step.
    overrides = {"pretrain": False} if name == "de-matinformer" else {}
    step = record_meta_step(name, classes, **overrides)
    assert step.operation_counts["_fused_adamw_.default"] == 1
    assert step.host_copies == []


def test_auto_attention_step_has_no_host_syncs_or_copies():
    step = record_meta_step("auto", learners=["networks"])
    assert step.operation_counts["_fused_adamw_.default"] == 1
    assert step.host_copies == []


def test_stacking_members_adds_few_operations():
    single_count, stacked_count = (
        record_meta_step("hybrid", networks=2 * count).operation_counts.total() for count in (1, 3)
    )
    assert stacked_count < 1.1 * single_count


@pytest.mark.parametrize(
    "select",
    [
        lambda values, rows: values[rows],
        lambda values, rows: values[torch.from_numpy(rows.copy()).to("meta")],
        lambda values, rows: values[torch.tensor(rows, device="meta")],
    ],
)
def test_trace_detects_host_copy(select):
    network, values = torch.nn.Linear(2, 1), torch.zeros(9, 2, device="meta")

    def compute_loss(rows, epoch):
        return network(select(values, rows)).mean()

    options = harness.TrainingOptions(batch_size=3)
    assert record_training_step(
        lambda: harness.train(network, compute_loss, 9, options, create_meta_context())
    ).host_copies
