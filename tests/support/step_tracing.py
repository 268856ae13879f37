"""Tracing of one complete training step: its operations and its host-to-device copies."""

import pkgutil
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import harness
from harness.toolkit.training import loop


@dataclass
class StepTrace:
    operation_counts: Counter = field(default_factory=Counter)  # all but views, by name
    host_copies: list = field(default_factory=list)


class _OperationRecorder(TorchDispatchMode):
    def __init__(self, trace):
        super().__init__()
        self.trace = trace

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            self.trace.operation_counts[function.__name__] += 1
        tensors = [x for x in tree_leaves((args, kwargs, result)) if torch.is_tensor(x) and x.dim()]
        if len({tensor.device for tensor in tensors}) > 1:
            self.trace.host_copies.append(function.__name__)
        return result


class _HostCopyRecorder(TorchFunctionMode):
    """Records conversions of arrays and lists to tensors, which happen above the dispatcher."""

    def __init__(self, trace):
        super().__init__()
        self.trace = trace

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        indices = args[1:2] if name in ("__getitem__", "__setitem__") else ()
        parts = [x for index in indices for x in (index if isinstance(index, tuple) else [index])]
        is_constructor = name in ("tensor", "as_tensor", "asarray", "new_tensor")
        if is_constructor or any(isinstance(part, np.ndarray | list) for part in parts):
            self.trace.host_copies.append(name)
        return function(*args, **(kwargs or {}))


class _TraceComplete(BaseException):
    pass


def record_training_step(fit):
    """Trace the second step of the first training loop that `fit()` starts, then abort it.

    It needs three batches per epoch. Under `create_meta_context`, reading a device value raises.
    """
    trace, calls, recorders = StepTrace(), [], ExitStack()
    run_epoch = loop._run_epoch

    def run_traced_epoch(take_step, *epoch_args):
        def run_traced_step(*args):
            calls.append(args)
            if len(calls) == 2:
                recorders.enter_context(_HostCopyRecorder(trace))
                recorders.enter_context(_OperationRecorder(trace))
            if len(calls) == 3:
                raise _TraceComplete
            return take_step(*args)

        return run_epoch(run_traced_step, *epoch_args)

    try:
        with recorders, mock.patch.object(loop, "_run_epoch", run_traced_epoch):
            fit()
    except _TraceComplete:
        return trace
    raise AssertionError("training took fewer than three steps")


def create_meta_context(**fields):
    """Return a context on torch's meta device, whose tensors have shapes and no values."""
    context = harness.Context(requested_device="meta", **fields)
    vars(context)["device"] = "meta"
    return context


def record_meta_step(model_name, class_count=0, condition_count=1, **option_overrides):
    """Trace a step of a built-in property model on the meta device, which takes the GPU code path."""
    spec, rng = harness.Registry().get_model(model_name), np.random.default_rng(0)
    conditions = rng.random((100, condition_count))
    crystals = generate_alloys(100).replace_conditions(conditions, ["T"] * condition_count)
    labels = rng.integers(class_count, size=100) if class_count else rng.random(100)
    bounds = (None, None) if class_count else (0, 1)
    train = harness.Examples(crystals, labels, np.ones(100), bounds)
    problem = harness.ProblemShape(classes=class_count, conditions=condition_count)
    context = create_meta_context(featurizers=spec.featurizers, pool=crystals, problem=problem)
    model_class = pkgutil.resolve_name(spec.load)
    batch_sizes = {
        key: 16 for key in model_class.Options.model_fields if key.endswith("batch_size")
    }
    options = model_class.resolve_options("fast", batch_sizes | option_overrides, model_name)
    model = model_class(options, context)
    return record_training_step(lambda: model.fit(train, train.take(np.arange(0))))


def generate_alloys(count, seed=0):
    """Generate synthetic fcc and bcc cells with a random metal on each site."""
    rng = np.random.default_rng(seed)
    fcc = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]]) / 2
    bcc = [[0, 0, 0], [0.5] * 3]
    return harness.Crystals.from_rows(
        harness.Crystal.from_sites(
            rng.integers(22, 31, len(coords)),
            coords,
            np.eye(3) * (len(coords) * rng.uniform(11, 19)) ** (1 / 3),
        )
        for coords in (fcc if rng.random() < 0.5 else bcc for _ in range(count))
    )
