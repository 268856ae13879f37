"""Device selection, and diagnosis of a GPU that torch cannot use."""

import functools
import shutil
import subprocess
from pathlib import Path

from harness.utils.errors import InputError, make_unknown_name_error
from harness.utils.logging import logger

DEVICES = ("auto", "cpu", "cuda")

_MIN_DRIVER_VERSIONS = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's, and WSL's
_REINSTALL_HINT = "Install a compatible torch build from pytorch.org/get-started."


def has_gpu_driver() -> bool:
    """Return whether a GPU driver may be present, without importing torch. False is definite."""
    return bool(shutil.which("nvidia-smi")) or any(Path(file).exists() for file in _DRIVER_FILES)


def _query_nvidia_gpu() -> tuple[str, str] | None:
    """Return the name and driver version of the first GPU."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    name, _, driver = result.stdout.partition("\n")[0].rpartition(", ")
    return (name, driver) if driver.partition(".")[0].isdecimal() else None


def diagnose_device() -> str | None:
    """Return the reason that torch cannot use the NVIDIA GPU, and a fix; None if there is no GPU."""
    import torch

    if (gpu := _query_nvidia_gpu()) is None:
        return None
    (name, driver), cuda_version = gpu, torch.version.cuda
    if not cuda_version:
        return f"This machine has an {name}, but torch {torch.__version__} is a CPU-only build. {_REINSTALL_HINT}"
    min_driver = _MIN_DRIVER_VERSIONS.get(int(cuda_version.partition(".")[0]), 0)
    if int(driver.partition(".")[0]) < min_driver:
        return (
            f"The {name} has driver {driver}, but torch {torch.__version__} is built for CUDA "
            f"{cuda_version}, which requires driver {min_driver} or later. {_REINSTALL_HINT}"
        )
    return (
        f"This machine has an {name}, but torch detects no GPU. Check CUDA_VISIBLE_DEVICES, and that "
        "your job requested a GPU."
    )


@functools.cache
def _warn_cpu_fallback_once() -> None:
    if diagnosis := diagnose_device():
        logger.warning(f"Using the CPU. {diagnosis}")


def select_device(requested: str) -> str:
    if requested != "auto":
        return requested
    if not has_gpu_driver():
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    _warn_cpu_fallback_once()
    return "cpu"


def check_device(requested: str) -> None:
    """Raise InputError for an unknown or unavailable device. Only "cuda" imports torch."""
    if requested not in DEVICES:
        raise make_unknown_name_error("device", requested, DEVICES)
    if requested == "cuda":
        import torch

        if not torch.cuda.is_available():
            diagnosis = diagnose_device() or "None was detected. Use --device cpu."
            raise InputError(f"--device cuda requires a GPU. {diagnosis}")
