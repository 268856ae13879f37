"""A model of negligible cost and a task in Matbench's format, for features.py."""

from pathlib import Path

import numpy as np

import harness
from harness import ModelSpec, Source, Target, TaskSpec, hookimpl


class Ridge(harness.PropertyModel):
    class Options(harness.PropertyOptions):
        penalty: float = 1.0

    search_space = {"penalty": harness.Range(0.01, 100.0, log=True)}

    def _featurize(self, crystals):
        features = self.context.features("element-pairs", crystals)
        return np.nan_to_num(
            np.column_stack([features, crystals.conditions, np.ones(len(features))])
        )

    def fit(self, train, val):
        table, classes = self._featurize(train.crystals), self.context.problem.classes
        targets = np.eye(classes)[train.labels] if classes else train.labels
        penalties = self.options.penalty * np.eye(table.shape[1])
        self.weights = np.linalg.solve(table.T @ table + penalties, table.T @ targets)

    def predict(self, crystals):
        scores = self._featurize(crystals) @ self.weights
        if self.context.problem.classes:
            scores = scores.clip(min=0.01)
            scores /= scores.sum(axis=1, keepdims=True)
        return scores

    def save(self, directory):
        np.save(directory / "weights.npy", self.weights)

    def load(self, directory):
        self.weights = np.load(directory / "weights.npy")


@hookimpl
def bench_models():
    return [
        ModelSpec(
            "ridge",
            Ridge,
            kinds=("regression", "classification"),
            needs="composition",
            featurizers=("element-pairs",),
            reads_conditions=True,
        )
    ]


@hookimpl
def bench_tasks():
    (file,) = Path().glob("matbench-*.json.gz")
    rows = file.name.removeprefix("matbench-").partition(".")[0]
    return [
        TaskSpec(
            "matbench-like",
            Source("harness_matbench.reader:read_crystals", (file,), ("expt_gap", rows)),
            Source("harness_matbench.reader:read_labels", (file,), ("expt_gap",)),
            (Target("energy", "eV"),),
            splits=("official",),
            export_names={"matbench": "matbench_expt_gap"},
        )
    ]
