"""Replaying a step as a CUDA graph must train exactly as launching its kernels does."""

import pkgutil
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import harness
from harness.kinds.kind import ModelFactory, create_kind
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from harness.toolkit.training import cuda_graphs, loop

SMALL_BATCHES = {"epochs": 3, "batch_size": 16}
MATINFORMER = SMALL_BATCHES | {"dropout": 0.1, "pretrain": False}
CASES = [
    ("matinformer", "regression", MATINFORMER | {"optimiser": "adamw", "clip_norm": 1.0}),
    ("de-matinformer", "classification", MATINFORMER | {"fusion": "residual"}),
    ("alignn", "regression", SMALL_BATCHES),
    ("hybrid", "regression", SMALL_BATCHES | {"networks": 4, "rounds": 2}),
    ("auto", "regression", {"learners": ["networks"], "epochs": 3}),
    ("meidnet", "alignment", SMALL_BATCHES | {"ramp_epochs": 2}),
    ("crystal-clip", "alignment", SMALL_BATCHES),
    ("lookup", "alignment", SMALL_BATCHES),
]
each_model = pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])


def train_model(case, device, **overrides):
    """Return the loss of each epoch, on synthetic crystals."""
    name, kind_name, options = case
    spec, schema = harness.Registry().get_model(name), create_sample_schema(kind_name)
    model_class, kind = pkgutil.resolve_name(spec.load), create_kind(schema)
    supported = {k: v for k, v in overrides.items() if k in model_class.Options.model_fields}
    options = model_class.resolve_options("fast", options | supported, name)
    spec = spec.select_featurizers(options.chosen_featurizers(True))
    context = harness.Context(0, device, featurizers=spec.featurizers)
    model = kind.build_model(ModelFactory(model_class, options, context, spec.joint_targets))
    kind.fit(model, generate_sample_subset(schema, 150, 0), generate_sample_subset(schema, 20, 1))
    return [entry["loss"] for entry in context.curve if "loss" in entry]


@pytest.fixture
def deterministic_kernels():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
@pytest.mark.parametrize("mixed_precision", [False, True])
@each_model
def test_replayed_steps_equal_eager_steps(
    case, mixed_precision, deterministic_kernels, monkeypatch
):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    monkeypatch.setattr(cuda_graphs, "_MAX_GRAPH_COUNT", 2)  # so that graphs are evicted too
    train = loop.train

    def train_with_graphs(
        network, loss, rows, options, *args, **kwargs
    ):  # `auto` has no such option
        train(
            network, loss, rows, options.model_copy(update={"cuda_graphs": True}), *args, **kwargs
        )

    for module in (harness, loop):
        monkeypatch.setattr(module, "train", train_with_graphs)
    overrides = {"mixed_precision": mixed_precision, "cuda_graphs": True}
    replayed = train_model(case, "cuda", **overrides)
    assert len(replays) > 5

    def skip_capture(step, get_key):
        return lambda rows, epoch, rate: step(rows, epoch, torch.tensor(rate, device="cuda"))

    monkeypatch.setattr(loop, "GraphedStep", skip_capture)
    np.testing.assert_array_equal(replayed, train_model(case, "cuda", **overrides))


class OperationTrace(TorchDispatchMode):
    """Records each operation with its tensors' shapes and its host arguments."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        arguments = tree_map(lambda x: x.shape if torch.is_tensor(x) else x, (args, kwargs))
        self.operations.append(f"{function}{arguments}")
        return function(*args, **(kwargs or {}))


@each_model
def test_steps_with_one_key_run_the_same_operations(case, monkeypatch):
    """A replay repeats the captured operations, so the key must cover every host-side value."""
    traces, train = defaultdict(list), loop.train

    def train_with_trace(network, loss, *args, step_key, **kwargs):
        def compute_traced_loss(rows, epoch):
            with OperationTrace() as trace:
                result = loss(rows, epoch)
            traces[network, len(rows), step_key(rows, epoch)].append(tuple(trace.operations))
            return result

        train(network, compute_traced_loss, *args, **kwargs)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that no member trains in another process
    for module in (harness, loop):
        monkeypatch.setattr(module, "train", train_with_trace)
    train_model(case, "cpu")
    assert max(map(len, traces.values())) > 1
    assert all(len(set(same_key)) == 1 for same_key in traces.values())


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_tensor_and_float_learning_rates_give_equal_updates(optimiser):
    def train_once(learning_rate):
        torch.manual_seed(0)
        network, inputs = torch.nn.Linear(20, 20), torch.randn(8, 20)
        options = harness.TrainingOptions(optimiser=optimiser, weight_decay=0.5)
        state = loop.create_training_state(network, options, "cpu")

        def compute_loss(rows, epoch):
            return network(inputs).square().mean()

        loop.run_training_step(state, compute_loss, None, 1, learning_rate, options, "cpu")
        return network.state_dict()

    torch.testing.assert_close(train_once(torch.tensor(0.1)), train_once(0.1))
