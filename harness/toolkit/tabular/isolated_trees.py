"""Boosted trees for a process that also uses torch.

On macOS, torch and LightGBM load separate OpenMP runtimes, and a process that loads both crashes,
in either import order (pytorch#191933, LightGBM#4897). There, LightGBM is loaded only in a helper
process that does not import torch.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.models.context import Context, ProblemShape
from harness.models.model import Examples
from harness.toolkit.tabular.boosting import BoostedTrees, BoostingOptions
from harness.utils.arrays import Array
from harness.utils.parallel import run_in_helper_process

_TREES_FILENAME = "trees.json"  # the only file that `BoostedTrees.save` writes


@dataclass
class IsolatedTrees:
    """A serialized `BoostedTrees` that is fitted and evaluated in a helper process."""

    serialized: bytes

    @classmethod
    def fit(
        cls,
        features: Array,
        train: Examples,
        val_features: Array,
        val: Examples,
        options: BoostingOptions,
        context: Context,
        folds: Array | None = None,
        stop_early: bool = True,
    ) -> Self:
        # Unpickling a model's options subclass would import its module, and therefore torch.
        base_options = BoostingOptions(
            **options.model_dump(include=set(BoostingOptions.model_fields))
        )
        arguments = (features, train, val_features, val, base_options)
        serialized, curve = run_in_helper_process(
            _fit_serialized, arguments, context.seed, context.problem, folds, stop_early
        )
        context.curve += curve
        return cls(serialized)

    def predict_members(self, features: Array, conditions: Array | None = None) -> Array:
        return run_in_helper_process(_predict_members, self, features, conditions)

    def predict(self, features: Array, conditions: Array | None = None) -> Array:
        return np.asarray(self.predict_members(features, conditions).mean(axis=0))

    def save(self, directory: Path) -> None:
        (directory / _TREES_FILENAME).write_bytes(self.serialized)

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls((directory / _TREES_FILENAME).read_bytes())


def trees_beside_torch() -> type[BoostedTrees] | type[IsolatedTrees]:
    """Return the boosted-tree class that is safe to use in a process that imports torch.

    Returns:
        `BoostedTrees` or, on macOS, a class with the same methods and file format that loads
        LightGBM only in a helper process.
    """
    return IsolatedTrees if sys.platform == "darwin" else BoostedTrees


def _fit_serialized(
    arguments: tuple[Array, Examples, Array, Examples, BoostingOptions],
    seed: int,
    problem: ProblemShape,
    folds: Array | None,
    stop_early: bool,
) -> tuple[bytes, list[dict[str, Any]]]:
    context = Context(seed, "cpu", problem=problem)
    with tempfile.TemporaryDirectory() as directory:
        BoostedTrees.fit(*arguments, context, folds, stop_early).save(Path(directory))
        return IsolatedTrees.load(Path(directory)).serialized, context.curve


def _predict_members(trees: IsolatedTrees, features: Array, conditions: Array | None) -> Array:
    with tempfile.TemporaryDirectory() as directory:
        trees.save(Path(directory))
        return BoostedTrees.load(Path(directory)).predict_members(features, conditions)
