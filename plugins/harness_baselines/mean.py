"""The constant baseline: the mean training label, or the class frequencies."""

import json
from pathlib import Path
from typing import Literal

import numpy as np

import harness


class MeanBaselineOptions(harness.toolkit.EstimatorOptions):
    per_atom: Literal[False] = False


class MeanBaseline(harness.PropertyModel):
    Options = MeanBaselineOptions

    def fit(self, train: harness.Examples, val: harness.Examples) -> None:
        classes = self.context.problem.classes
        targets = np.eye(classes)[train.labels] if classes else train.labels
        self.mean = targets.mean(axis=0).tolist()

    def predict(self, crystals: harness.Crystals) -> harness.Array:
        return np.full((len(crystals), *np.shape(self.mean)), self.mean)

    def save(self, directory: Path) -> None:
        (directory / "mean.json").write_text(json.dumps(self.mean))

    def load(self, directory: Path) -> None:
        self.mean = json.loads((directory / "mean.json").read_bytes())
