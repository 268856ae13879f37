"""composition-gbm: LightGBM on composition features."""

from pathlib import Path

import numpy as np

import harness
from harness import Array, Crystals, Examples
from harness.toolkit import trees_beside_torch


class CompositionBoostingOptions(harness.toolkit.BoostingOptions, harness.PropertyOptions):
    def wants_validation(self) -> bool:
        return False


class CompositionBoosting(harness.PropertyModel):
    Options = CompositionBoostingOptions
    search_space = {
        "leaves": harness.Range(4, 128, log=True),
        "leaf_rows": harness.Range(2, 40, log=True),
        "feature_share": harness.Range(0.05, 0.8, log=True),
        "shrinkage": harness.Range(0.015, 0.1, log=True),
        "robustness": harness.Range(0.05, 2.0, log=True),
    }

    def _compute_features(self, crystals: Crystals) -> Array:
        names = self.context.featurizers
        return np.hstack([self.context.features(name, crystals) for name in names])

    def fit(self, train: Examples, val: Examples) -> None:
        features = self._compute_features(train.crystals)
        val_features = self._compute_features(val.crystals)
        self.trees = trees_beside_torch().fit(
            features, train, val_features, val, self.options, self.context
        )

    def predict(self, crystals: Crystals) -> Array:
        return self.trees.predict(self._compute_features(crystals), crystals.conditions)

    def save(self, directory: Path) -> None:
        self.trees.save(directory)

    def load(self, directory: Path) -> None:
        self.trees = trees_beside_torch().load(directory)
