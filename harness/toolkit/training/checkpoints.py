"""Weights and checkpoints on disk, as safetensors."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from harness.toolkit.training.optimizers import Optimizer
from harness.utils import storage
from harness.utils.logging import logger

_WEIGHTS_FILENAME = "weights.safetensors"


def clone_state_dict(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.detach().clone() for name, value in network.state_dict().items()}


def _write_safetensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    cpu_tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    content = safetensors.torch.save(cpu_tensors, metadata)
    with storage.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def save_weights(network: nn.Module, directory: Path) -> None:
    """Write the state dict of `network` atomically to `weights.safetensors`.

    Args:
        network: The module whose parameters and buffers are saved.
        directory: The output directory.
    """
    _write_safetensors(directory / _WEIGHTS_FILENAME, clone_state_dict(network))


def load_weights(network: nn.Module, directory: Path) -> None:
    """Load a state dict that `save_weights` wrote.

    Args:
        network: A module with the saved architecture. It is modified in place.
        directory: The directory that contains `weights.safetensors`.
    """
    network.load_state_dict(safetensors.torch.load_file(directory / _WEIGHTS_FILENAME))


@dataclass
class TrainingState:
    """The contents of a checkpoint. Random generators are omitted, since each epoch reseeds them."""

    network: nn.Module
    optimizers: Sequence[Optimizer]
    curve: list[dict[str, Any]] = field(default_factory=list)  # one entry per finished epoch
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def weights(self) -> list[Tensor]:
        return list(self.network.parameters())

    def _get_optimizer_state(self) -> dict[str, Tensor]:
        """Return the state by parameter name, since the grouping into optimizers depends on the device."""
        return {
            f"{name}/{key}": value
            for name, weight in self.network.named_parameters()
            for optimizer in self.optimizers
            for key, value in optimizer.state.get(weight, {}).items()
        }

    def save(self, path: Path) -> None:
        tensors = {f"network/{k}": v for k, v in clone_state_dict(self.network).items()}
        tensors |= {f"best/{k}": v for k, v in self.best_weights.items()}
        tensors |= {f"optimisers/{k}": v.clone() for k, v in self._get_optimizer_state().items()}
        _write_safetensors(path, tensors, {"curve": json.dumps(self.curve)})

    def restore(self, path: Path) -> None:
        """Load the checkpoint at `path`, unless it is missing or corrupt."""
        if not path.exists():
            return
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safetensors.safe_open(path, "pt") as stored:
                curve = json.loads(stored.metadata()["curve"])
                for key in stored.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    groups[group][name] = stored.get_tensor(key).clone()
        except safetensors.SafetensorError:
            logger.warning(f"Checkpoint {path} is corrupt; training restarts from epoch 1")
            return
        self.network.load_state_dict(groups["network"])
        self.curve, self.best_weights = curve, groups["best"]
        for name, value in self._get_optimizer_state().items():
            value.copy_(groups["optimisers"][name])
        logger.info(f"Resuming after epoch {len(curve)}")
