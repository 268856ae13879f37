"""The alignment models' training steps avoid host synchronization and graph breaks."""

import numpy as np
import pytest
import torch

import harness
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from harness_crystal_clip.lookup import Lookup
from harness_crystal_clip.model import CrystalClip
from harness_meidnet.model import Meidnet
from step_tracing import create_meta_context, record_training_step

SAMPLE = generate_sample_subset(create_sample_schema("alignment"), 48, seed=0)
TRAIN = harness.Examples(SAMPLE.crystals, SAMPLE.labels, np.ones(48))


def record_meta_step(model_class, **options):
    model = model_class(model_class.Options(batch_size=16, **options), create_meta_context())
    return record_training_step(lambda: model.fit(TRAIN, TRAIN.take(np.arange(0))))


@pytest.mark.parametrize("model", [CrystalClip, Lookup, Meidnet])
def test_step_has_no_host_synchronization_or_copies(model):
    assert record_meta_step(model).host_copies == []


def test_candidate_sampling_has_no_host_synchronization(monkeypatch):
    monkeypatch.setattr("harness_crystal_clip.model._MAX_CANDIDATE_COUNT", 8)
    assert record_meta_step(CrystalClip).host_copies == []


def test_operation_count_is_independent_of_branch_count():
    two, six = (
        record_meta_step(CrystalClip, branches=count).operation_counts.total() for count in (2, 6)
    )
    assert two == six


@pytest.mark.parametrize(
    ("model", "operation"), [(CrystalClip, "cross_entropy("), (Lookup, "abs("), (Meidnet, "relu")]
)
def test_compile_captures_a_single_graph(model, operation, monkeypatch):
    graphs, torch_compile = [], torch.compile

    def record_graph(graph, inputs):
        graphs.append(graph.code)
        return graph.forward

    monkeypatch.setattr(
        "torch.compile",
        lambda function, **_: torch_compile(function, backend=record_graph, fullgraph=True),
    )
    options = model.Options(compile=True, epochs=1)
    model(options, harness.Context(0, "cpu")).fit(TRAIN, TRAIN.take(np.arange(0)))
    assert len(graphs) == 1 and operation in graphs[0]
