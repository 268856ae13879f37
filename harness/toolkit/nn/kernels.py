"""Support for fused CPU kernels, which replace dozens of torch's passes over the edges with one."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import numpy as np
from torch import Tensor

_ONE = np.float32(1)
_MAX_LOGIT = np.float32(20)
_TAYLOR_COEFFICIENTS = tuple(np.float32(1 / n) for n in range(6, 0, -1))


@numba.njit(fastmath=True, error_model="numpy")  # type: ignore[untyped-decorator]
def sigmoid(logit: Any) -> Any:
    """Approximate the logistic function inside a `cpu_kernel`.

    It uses a Taylor series, since a call to `exp` would prevent the loop from being vectorized.

    Args:
        logit: A float32 scalar.

    Returns:
        `1 / (1 + exp(-logit))`, to about 1e-6.
    """
    exponent = min(max(-logit, -_MAX_LOGIT), _MAX_LOGIT) * np.float32(1 / 16)
    power = _ONE
    for coefficient in _TAYLOR_COEFFICIENTS:
        power = _ONE + exponent * coefficient * power
    for _ in range(4):
        power *= power
    return _ONE / (_ONE + power)


def cpu_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function of NumPy arrays with numba, and wrap it to accept CPU tensors.

    Args:
        function: A function that writes its results into some of its arguments. Sizes in its
            closure become compile-time constants, so the compiler can unroll loops over them.

    Returns:
        A function of tensors that autograd does not track. Output tensors must be contiguous.
    """
    # Each set of sizes gets its own cache file: concurrent writers can corrupt a shared one.
    for cell in function.__closure__ or ():
        function.__qualname__ += f"_{cell.cell_contents}"
    compiled = numba.njit(cache=True, fastmath=True, error_model="numpy")(function)

    @wraps(function)
    def call_kernel(*tensors: Tensor) -> None:
        compiled(*(tensor.detach().contiguous().numpy() for tensor in tensors))

    return call_kernel
