"""Write learning curves for TensorBoard during training.

The curves are polled from the context and the checkpoints. This covers ensemble members in worker
processes, and requires no code in the model.
"""

import importlib.util
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.models.context import Context
from harness.utils import storage
from harness.utils.errors import InputError

_POLL_INTERVAL_SECONDS = 1.0


def check_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError(
            '--tensorboard requires tensorboardX: pip install ".[tensorboard]" in a matharness clone'
        )


def _collect_curves(context: Context) -> dict[str, list[dict[str, Any]]]:
    """Return the curves by name, such as "train" or "network0/train"."""
    import safetensors

    assert context.scratch is not None
    curves, context_entries = {}, list(context.curve)
    for path in context.scratch.rglob("[!.]*.safetensors"):
        # The scratch directory may also contain files that are not checkpoints.
        with (
            suppress(safetensors.SafetensorError, OSError, KeyError, TypeError),
            safetensors.safe_open(path, "numpy") as stored,
        ):
            name = path.relative_to(context.scratch).with_suffix("").as_posix()
            curves[name] = json.loads(stored.metadata()["curve"])
    checkpointed = {entry["stage"] for curve in curves.values() for entry in curve}
    for entry in context_entries:
        if (stage := entry.get("stage", "train")) not in checkpointed:
            curves.setdefault(stage, []).append(entry)
    return curves


@contextmanager
def write_tensorboard_curves(context: Context, log_directory: Path | None) -> Iterator[None]:
    """Write the learning curves to `log_directory`, unless it is None, while the block runs."""
    if log_directory is None:
        yield
        return
    from tensorboardX import SummaryWriter

    storage.remove_path(log_directory)  # a resumed run's checkpoints hold its earlier epochs
    written_counts: dict[str, int] = {}
    finished = threading.Event()

    def write_new_entries() -> None:
        for name, curve in _collect_curves(context).items():
            for step, entry in list(enumerate(curve, start=1))[written_counts.get(name, 0) :]:
                for key, value in entry.items():
                    if key != "epoch" and isinstance(value, int | float):
                        writer.add_scalar(f"{name}/{key}", value, entry.get("epoch", step))
            written_counts[name] = len(curve)
        writer.flush()

    def write_periodically() -> None:
        while not finished.wait(_POLL_INTERVAL_SECONDS):
            write_new_entries()

    with SummaryWriter(str(log_directory), flush_secs=1) as writer:
        thread = threading.Thread(target=write_periodically, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            write_new_entries()
