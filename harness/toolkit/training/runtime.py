"""Process-wide torch settings for training and inference."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def seed_torch(*entropy: int) -> None:
    """Seed torch's global random generators.

    Args:
        *entropy: Non-negative integers, such as a seed and an epoch, that are hashed into one seed.
    """
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def has_bf16(device: str) -> bool:
    """Return whether the hardware multiplies bf16 matrices natively. Emulation is slower than fp32.

    Args:
        device: "cpu" or "cuda".

    Returns:
        True for a CPU with AVX-512 bf16, or a GPU with native bf16 support.
    """
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_fixed_shapes(network: nn.Module) -> bool:
    """Return whether `network` declares that its batches have only a few distinct shapes."""
    return bool(getattr(network, "fixed_shapes", False))


def enable_mixed_precision(device: str, requested: bool) -> AbstractContextManager[Any]:
    """Return bf16 autocast on a GPU. On a CPU, casts and slower elementwise kernels cancel the gain."""
    enabled = requested and device == "cuda" and has_bf16(device)
    return torch.autocast(device, torch.bfloat16) if enabled else nullcontext()


@contextmanager
def enable_bf16_matmul(requested: bool) -> Iterator[None]:
    """Allow bf16 inside a CPU's fp32 matrix products, which also moves them from MKL to oneDNN.

    oneDNN rounds to bf16 only on AMX. On AMD's AVX-512 it stays in fp32, and is twice as fast. But it
    compiles a kernel for each new shape, which makes variable-size batches three times slower.
    """
    settings: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous = settings.fp32_precision
    if requested and has_bf16("cpu"):
        settings.fp32_precision = "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = previous


def is_out_of_memory(error: BaseException) -> bool:
    on_cpu = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return on_cpu or isinstance(error, torch.OutOfMemoryError | MemoryError)


def _configure_malloc() -> None:
    """Prevent glibc from releasing each step's memory, which causes page faults in the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


@contextmanager
def enable_determinism(deterministic: bool = True) -> Iterator[None]:
    """Flush denormals, and enable deterministic kernels if `deterministic`; else keep the caller's mode."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    _configure_malloc()
    was_flushing = sys.float_info.min / 2 == 0
    previous = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(max(previous, int(deterministic)))
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Saturated softmaxes and idle Adam moments decay into denormals, which a CPU handles slowly.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_deterministic_debug_mode(previous)


def _find_callable_modules(network: nn.Module) -> list[nn.Module]:
    """Return `network` or, if it is a container without `forward`, its submodules that have one."""
    if type(network).forward is not nn.Module.forward:
        return [network]
    return [module for child in network.children() for module in _find_callable_modules(child)]


@contextmanager
def compile_for_training(network: nn.Module, device: str) -> Iterator[None]:
    """Compile the network's training passes. Evaluation has many shapes, so it stays eager.

    With `network.fixed_shapes`, each shape gets a static graph, which a GPU replays.
    """
    fixed = has_fixed_shapes(network)
    mode = "reduce-overhead" if fixed and device == "cuda" else None

    def patch_forward(module: nn.Module) -> None:
        eager = module.forward
        compiled = torch.compile(eager, dynamic=not fixed, mode=mode)
        module.forward = lambda *a, **kw: (compiled if module.training else eager)(*a, **kw)

    modules = _find_callable_modules(network)
    for module in modules:
        patch_forward(module)
    try:
        with torch._dynamo.config.patch(recompile_limit=32):
            yield
    finally:
        for module in modules:
            del module.forward


@contextmanager
def enable_inference_mode(network: nn.Module) -> Iterator[None]:
    """Run a block in evaluation mode, without gradients and with deterministic kernels.

    Args:
        network: The module to put in evaluation mode. Its previous mode is restored on exit.

    Yields:
        None.
    """
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad(), enable_determinism():
            yield
    finally:
        network.train(was_training)
