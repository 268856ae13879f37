"""The run context that a model receives with its options."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.crystals.container import Crystals
from harness.models.devices import select_device
from harness.models.features import compute_features
from harness.models.rounding import round_features
from harness.registry.manager import Registry
from harness.utils import settings
from harness.utils.arrays import Array
from harness.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class ProblemShape:
    """The dimensions of the learning problem, available before `fit` and `load`.

    Attributes:
        classes: The number of classes; 0 for regression.
        conditions: The number of columns of `crystals.conditions`.
        targets: The number of targets. It exceeds 1 only for a model that fits them jointly.
    """

    classes: int = 0
    conditions: int = 0
    targets: int = 1


@dataclass
class Context:
    """The seed, device, features and run records that a model accesses as `self.context`.

    Attributes:
        seed: The seed for every random generator of the model.
        requested_device: "auto", "cpu" or "cuda". `device` is the resolved value.
        registry: The registry in which featurizers are looked up.
        featurizers: The names of the featurizers that the model may request.
        pool: Unlabeled crystals, if `Options.wants_pool` returns True.
        scratch: A directory that survives a killed run, and is deleted when the run finishes.
        curve: The learning curve, with one entry per epoch.
        notes: JSON values to store in the run's record.
        seconds: The wall time by phase.
        problem: The numbers of classes, conditions and targets.
        devices_used: The devices that `device` has returned. Copies of this context share the set.
    """

    seed: int = 0
    requested_device: str = "auto"
    registry: Registry = field(default_factory=Registry)
    featurizers: tuple[str, ...] = ()
    pool: Crystals | None = None
    scratch: Path | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    problem: ProblemShape = ProblemShape()
    devices_used: set[str] = field(default_factory=set)

    @property
    def cores(self) -> int:
        """The number of CPU cores that the model should use."""
        return settings.get_cpu_count()

    @cached_property
    def device(self) -> str:
        """Either "cpu" or "cuda". It is resolved lazily, so that only models that use it import torch."""
        self.devices_used.add(device := select_device(self.requested_device))
        return device

    def tensor(self, values: Array) -> "Tensor":
        """Copy an array to the run's device.

        Args:
            values: A numeric array of any shape.

        Returns:
            A tensor of the same shape. Floats become float32, and other dtypes are preserved.
        """
        import torch

        dtype = torch.float32 if values.dtype.kind == "f" else None
        return torch.tensor(values, dtype=dtype, device=self.device)

    def features(self, featurizer: str, crystals: Crystals) -> Array:
        """Compute a featurizer's features, or load them from the cache.

        Args:
            featurizer: A name in `featurizers`.
            crystals: The rows to featurize.

        Returns:
            (rows, columns) float64 features.

        Raises:
            InputError: `featurizer` is not in `featurizers`, or a row cannot be featurized.
        """
        return self._featurize(featurizer, crystals, by_site=False)

    def site_features(self, featurizer: str, crystals: Crystals) -> Array:
        """Compute a `per_site` featurizer's features for each site, or load them from the cache.

        Args:
            featurizer: A name in `featurizers`.
            crystals: The rows to featurize.

        Returns:
            (sites, columns) float32 features, for the concatenated sites of all rows.

        Raises:
            InputError: `featurizer` is not in `featurizers` or not `per_site`, or a row cannot be
                featurized.
        """
        return self._featurize(featurizer, crystals, by_site=True)

    def _featurize(self, featurizer: str, crystals: Crystals, by_site: bool) -> Array:
        if featurizer not in self.featurizers:
            raise InputError(
                f"Add {featurizer!r} to `featurizers` in the model's ModelSpec, so that the harness "
                "can prepare its features and track changes to its code."
            )
        with self.phase("featurise"):
            return compute_features(
                self.registry, featurizer, crystals, by_site=by_site, get_device=lambda: self.device
            )

    def rounded_features(self, featurizer: str, crystals: Crystals) -> Array:
        """Return `features` without floating-point noise, which scaling or a tree would amplify.

        Args:
            featurizer: A name in `featurizers`.
            crystals: The rows to featurize.

        Returns:
            (rows, columns) features, rounded to the finer of 6 decimals and 4 significant digits.
        """
        return round_features(self.features(featurizer, crystals))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Add the wall time of a `with` block, excluding nested phases, to `seconds`.

        Args:
            name: The key in `seconds`.

        Yields:
            None.
        """
        start_time, previous_total = time.perf_counter(), sum(self.seconds.values())
        try:
            yield
        finally:
            nested = sum(self.seconds.values()) - previous_total
            self.seconds[name] += time.perf_counter() - start_time - nested
