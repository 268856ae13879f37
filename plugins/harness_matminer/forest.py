"""The random forest of the JARVIS-Leaderboard's matminer entry.

It is fitted with scikit-learn and stored as NumPy arrays. Unlike an estimator file, these load under
any version of scikit-learn, and without the three seconds that importing skops takes.
"""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import Field, PositiveInt

import harness
from harness import Array, Arrays, Crystals, Examples

_FOREST_FILENAME = "forest.safetensors"
_LEAF = -1


class RandomForestOptions(harness.toolkit.EstimatorOptions):
    trees: PositiveInt = 100
    max_features: float = Field(
        default=1 / 3, gt=0, le=1, description="Fraction of the features considered per split."
    )
    min_samples_leaf: PositiveInt = 1
    bootstrap: bool = False


class RandomForest(harness.toolkit.SklearnModel):
    Options = RandomForestOptions
    presets = {"paper": {"per_atom": False, "max_features": 1 / 3, "trees": 100}}
    search_space = {
        "max_features": harness.Range(0.05, 1.0, log=True),
        "min_samples_leaf": harness.Range(1, 10, log=True),
        "bootstrap": [False, True],
    }
    featurizer = "ward"

    def build_estimator(self) -> Any:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        forest = RandomForestClassifier if self.context.problem.classes else RandomForestRegressor
        settings = self.options.model_dump(exclude={"per_atom", "trees"})
        return forest(self.options.trees, n_jobs=self.context.cores, **settings)

    def fit(self, train: Examples, val: Examples) -> None:
        super().fit(train, val)
        self.arrays = _flatten_forest(self.pipeline, self.label_scale, self.context.problem.classes)
        self.arrays |= {f"units of {k}": np.array(v) for k, v in vars(self.units).items()}

    def predict(self, crystals: Crystals) -> Array:
        arrays, raw = self.arrays, self.build_feature_matrix(crystals)
        imputed = np.where(np.isnan(raw), arrays["fill"], raw)
        # scikit-learn's trees also cast features to float32.
        features = ((imputed - arrays["mean"]) / arrays["scale"]).astype(np.float32)
        leaf_values = arrays.get("class_shares", arrays["number"])
        total = np.zeros((len(features), *leaf_values.shape[1:]))
        for root in arrays["roots"]:
            nodes, rows = np.full(len(features), root), np.arange(len(features))
            while len(rows := rows[arrays["children"][nodes[rows], 0] != _LEAF]):
                current = nodes[rows]
                right = features[rows, arrays["feature"][current]] > arrays["number"][current]
                nodes[rows] = arrays["children"][current, right.astype(np.intp)]
            total += leaf_values[nodes]
        return total / len(arrays["roots"])

    def save(self, directory: Path) -> None:
        (directory / _FOREST_FILENAME).write_bytes(safetensors.numpy.save(self.arrays))

    def load(self, directory: Path) -> None:
        path = directory / _FOREST_FILENAME
        self.arrays = safetensors.numpy.load_file(path)
        if "units of features" in self.arrays:  # format 1 has none
            self.units = harness.toolkit.ColumnUnits(
                *(self.arrays[f"units of {name}"].tolist() for name in ("features", "conditions"))
            )
        children = self.arrays["children"]
        is_ordered = (children > np.arange(len(children))[:, None]).all(axis=1)
        if not (is_ordered | (children[:, 0] == _LEAF)).all():
            raise harness.InputError(f"{path} is not a valid forest: its nodes form a cycle")


def _flatten_forest(pipeline: Any, label_scale: float, class_count: int) -> Arrays:
    """Concatenate the nodes of all trees. `number` holds a split's threshold or a leaf's value."""
    trees = [estimator.tree_ for estimator in pipeline["model"].estimators_]
    offsets = harness.compute_offsets([tree.node_count for tree in trees])
    children = np.vstack([np.column_stack([t.children_left, t.children_right]) for t in trees])
    leaves, first_nodes = children[:, 0] == _LEAF, np.repeat(offsets[:-1], np.diff(offsets))
    children = np.where(leaves[:, None], _LEAF, children + first_nodes[:, None])
    values = np.concatenate([tree.value[:, 0] for tree in trees])
    thresholds = np.concatenate([tree.threshold for tree in trees])
    arrays = {
        "fill": pipeline["impute"].statistics_,
        "mean": pipeline["scale"].mean_,
        "scale": pipeline["scale"].scale_,
        "roots": offsets[:-1],
        "children": children.astype(np.int32),
        "feature": np.concatenate([tree.feature for tree in trees]).astype(np.int16),
        "number": np.where(leaves, label_scale * values[:, 0], thresholds),
    }
    if class_count:
        arrays["class_shares"] = np.zeros((len(values), class_count))
        arrays["class_shares"][:, pipeline.classes_] = values
    return arrays
