"""Training steps of the alignment models: MEIDNet's time against upstream, and operation counts."""

from functools import partial

import numpy as np
import torch

import harness
from harness.registry.specs import resolve_callable
from harness.toolkit.training.loop import create_training_state, run_training_step
from harness.toolkit.training.runtime import enable_determinism
from helpers import build_meidnet_reference
from step_tracing import create_meta_context, record_training_step
from timing import load_dataset, time_interleaved


def time_meidnet_step():
    """Time both networks with the `paper` optimizer and precision, and the same loss and allocator."""
    from harness_meidnet.inputs import pad_crystals
    from harness_meidnet.model import Meidnet, _load_electronegativity
    from harness_meidnet.network import MeidnetNetwork, compute_loss

    data = load_dataset("perov5-alignment")
    options = Meidnet.resolve_options("paper", {}, "meidnet")
    ids = data.labels.ids[5000::500][:16]
    slots = pad_crystals(data.get_crystals(ids), _load_electronegativity(), "cpu")
    labels = torch.tensor(data.labels.get_values(ids)).float()
    network = MeidnetNetwork(2)
    reference, reference_forward = build_meidnet_reference(network, slots)

    def make_step_runner(layers, forward):
        state = create_training_state(layers, options, "cpu")

        def compute_batch_loss(rows, epoch):
            return compute_loss(forward(labels), slots, labels, 1, 0.01)

        return lambda: [
            run_training_step(state, compute_batch_loss, None, 1, 1e-5, options, "cpu")
            for _ in range(10)
        ]

    runners = [
        make_step_runner(network, lambda y: network(slots, y)),
        make_step_runner(reference, reference_forward),
    ]
    # The upstream package's larger matrix products gain more from a second thread.
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        with enable_determinism():
            seconds, reference_seconds = time_interleaved(runners, repeat_count=7)
        times = f"{100 * seconds:.1f} ms against {100 * reference_seconds:.1f} ms, {reference_seconds / seconds:.1f} times"
        yield f"batch 16, threads {threads}: {times}"


def count_operations():
    data = load_dataset("perov5-alignment")
    ids = data.labels.ids[::40]
    train = harness.Examples(data.get_crystals(ids), data.labels.get_values(ids), np.ones(len(ids)))
    for name in ("crystal-clip", "lookup", "meidnet"):
        model_class = resolve_callable(harness.Registry().get_model(name).load)
        for context in (harness.Context(0, "cpu"), create_meta_context()):
            fit = partial(
                model_class(model_class.Options(), context).fit, train, train.take(np.arange(0))
            )
            yield f"{name} on {context.device}: {record_training_step(fit).operation_counts.total()} operations"
