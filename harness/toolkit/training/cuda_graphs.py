"""Replaying a training step as a CUDA graph.

A step launches hundreds of small kernels, so on a GPU the launches cost more than the arithmetic.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from harness.toolkit.graphs.batching import attach_device_copy, on_device
from harness.utils.arrays import Array

# (row indices, epoch, learning rate) to the named scalars of the loss.
StepFunction = Callable[[Array, int, float | Tensor], dict[str, Tensor]]
# (row indices, epoch) to every value that the host computes from them, such as padded sizes.
StepKeyFunction = Callable[[Array, int], Hashable]

_MAX_GRAPH_COUNT = 64


class _CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    row_indices: Tensor  # the graph's static input
    outputs: dict[str, Tensor]  # overwritten by the next replay of any graph in the memory pool


class GraphedStep:
    """A complete training step (gather, forward, backward, update), with one graph for each key.

    The first step with a key runs eagerly, which initializes the libraries that it calls. The
    second is captured. Each batch is trained on exactly once, so results equal those of eager training.
    """

    def __init__(self, step: StepFunction, get_key: StepKeyFunction) -> None:
        self._step, self._get_key = step, get_key
        self._learning_rate = torch.zeros((), device="cuda")
        self._stream, self._memory_pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._warm_keys: set[Hashable] = set()
        self._graphs: OrderedDict[Hashable, _CapturedStep] = OrderedDict()  # least recent first

    def __call__(self, rows: Array, epoch: int, learning_rate: float) -> dict[str, Tensor]:
        key = len(rows), self._get_key(rows, epoch)
        self._learning_rate.fill_(learning_rate)
        if key not in self._warm_keys:
            self._warm_keys.add(key)
            return self._run_eagerly(rows, epoch)
        if key not in self._graphs:
            self._graphs[key] = self._capture(rows, epoch)
            if len(self._graphs) > _MAX_GRAPH_COUNT:
                self._graphs.popitem(last=False)
        self._graphs.move_to_end(key)
        graph, row_indices, outputs = self._graphs[key]
        row_indices.copy_(on_device(rows, "cuda"))
        graph.replay()
        return {name: value.clone() for name, value in outputs.items()}

    def _run_eagerly(self, rows: Array, epoch: int) -> dict[str, Tensor]:
        """Run on the capture stream, since cuBLAS allocates one workspace for each stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._step(rows, epoch, self._learning_rate)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, rows: Array, epoch: int) -> _CapturedStep:
        graph, row_indices = torch.cuda.CUDAGraph(), on_device(rows, "cuda").clone()
        with torch.cuda.graph(graph, self._memory_pool, self._stream):
            outputs = self._step(attach_device_copy(rows, row_indices), epoch, self._learning_rate)
        return _CapturedStep(graph, row_indices, outputs)
