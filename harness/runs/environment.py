"""Detect the hardware and the library versions that a run uses."""

import functools
import importlib.metadata
import json
import platform
import re
import resource
import subprocess
import sys
from pathlib import Path

from harness.models.context import Context
from harness.runs.record import Hardware

_LIBRARIES = {  # module: distribution
    "harness": "matharness",
    "sklearn": "scikit-learn",
    **{name: name for name in ("numpy", "torch", "lightgbm", "numba", "moyopy")},
    **{name: name for name in ("pymatgen", "matminer", "alignn", "transformers")},
}


def _read_proc_field(name: str, pattern: str) -> str | None:
    path = Path("/proc", name)
    match = re.search(pattern, path.read_text()) if path.exists() else None
    return match[1] if match else None


def detect_hardware(context: Context) -> Hardware:
    cpu = _read_proc_field("cpuinfo", r"model name\s*: (.+)") or platform.machine()
    gpu = sys.modules["torch"].cuda.get_device_name() if "cuda" in context.devices_used else None
    return Hardware(cpu=cpu, cores=context.cores, gpu=gpu)


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the imported libraries in `_LIBRARIES`."""
    imported = [name for module, name in _LIBRARIES.items() if sys.modules.get(module)]
    return {"python": platform.python_version()} | {
        name: distribution.version
        for name in imported
        for distribution in list(importlib.metadata.distributions(name=name))[:1]
    }


@functools.cache
def get_harness_commit() -> str | None:
    """Return the commit of the checkout (suffixed "+" if dirty) or of the installed git URL."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        distributions = importlib.metadata.distributions(name="matharness")
        texts = filter(None, (d.read_text("direct_url.json") for d in distributions))
        return json.loads(next(texts, "{}")).get("vcs_info", {}).get("commit_id", "")[:7] or None
    try:
        command = ["git", "-C", str(root), "describe", "--always", "--dirty=+", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


def get_peak_memory_mb() -> int:
    # On Linux, getrusage includes the peak of the parent process, such as a sweep or a notebook.
    if peak := _read_proc_field("self/status", r"VmHWM:\s*(\d+) kB"):
        return int(peak) >> 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 20  # bytes on macOS
