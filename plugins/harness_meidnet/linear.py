"""Linear layers that use oneDNN on a CPU.

torch multiplies float32 matrices with MKL, which does not use AVX-512 on AMD processors. There,
oneDNN, which torch also ships, is twice as fast at the same precision.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness_meidnet.pair_kernels import is_eager_on_cpu

_HAS_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_MIN_MULTIPLICATION_COUNT = 2_000_000  # below this, oneDNN's call overhead dominates


def _apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _apply_onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        grad_inputs = _apply_onednn_linear(grad_output, weight.T)
        grad_weight = _apply_onednn_linear(grad_output.T, inputs.T)
        return grad_inputs, grad_weight, grad_output.sum(dim=0)


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply `functional.linear` to (rows, features) `inputs`, through oneDNN if that is faster."""
    is_supported = _HAS_AVX512 and is_eager_on_cpu(inputs)
    use_onednn = is_supported and len(inputs) * weight.numel() >= _MIN_MULTIPLICATION_COUNT
    linear = _OneDnnLinear.apply if use_onednn else functional.linear
    result: Tensor = linear(inputs, weight, bias)
    return result


class FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)
