"""The tree learner: boosted trees, one for each inner fold."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness import Array, Context, ProblemShape
from harness.toolkit import BoostingOptions, trees_beside_torch
from harness_auto.columns import FeatureMatrix
from harness_auto.cross_validation import CrossValidationData, compute_logits

_LAST_LAYER_COLUMNS = slice(896, 1024)  # of the embeddings; earlier layers do not improve the trees
_TOTAL_SHRINKAGE = 30.0  # learning rate times round count
_MAX_SHRINKAGE = 0.15
_MAX_LEAF_COUNT = 48
_ROWS_PER_LEAF = 30


def get_leaf_count(row_count: int) -> int:
    return min(_MAX_LEAF_COUNT, max(4, row_count // _ROWS_PER_LEAF))


def _concatenate_features(features: FeatureMatrix) -> Array:
    groups = features.feature_groups.items()
    return np.hstack(
        [x[:, _LAST_LAYER_COLUMNS] if name == "embeddings" else x for name, x in groups]
    )


class TreeLearner:
    """Boosted trees. With a point mass, a hurdle classifier and a regressor on the other rows."""

    def __init__(self, context: Context, round_count: int) -> None:
        self.context, self.round_count = context, round_count
        self.ensembles: dict[str, Any] = {}

    def _fit_boosters(self, data: CrossValidationData, context: Context, booster_count: int) -> Any:
        options = BoostingOptions(
            boosters=booster_count,
            rounds=self.round_count,
            shrinkage=min(_MAX_SHRINKAGE, _TOTAL_SHRINKAGE / self.round_count),
            leaves=get_leaf_count(len(data.features)),
            bins=47,
            leaf_rows=4,
            feature_share=0.2,
        )
        table, examples = _concatenate_features(data.features), data.examples
        empty_val = table[:0], examples.take(np.arange(0))
        return trees_beside_torch().fit(
            table, examples, *empty_val, options, context, data.folds, stop_early=False
        )

    def fit(self, data: CrossValidationData) -> Array:
        count, remaining = max(2, data.fold_count), data
        if data.point_mass is not None:
            above = data.examples.labels > data.point_mass
            hurdle_data = replace(
                data, examples=replace(data.examples, labels=above.astype(np.int64))
            )
            problem = ProblemShape(2, self.context.problem.conditions)
            hurdle_context = replace(self.context, problem=problem)
            self.ensembles["spike"] = self._fit_boosters(hurdle_data, hurdle_context, count)
            remaining = data.take(np.flatnonzero(above))
        self.ensembles["labels"] = self._fit_boosters(remaining, self.context, count)
        return data.predict_out_of_fold(self._predict_members)

    def _predict_members(self, features: FeatureMatrix) -> Array:
        """Return (boosters, rows), plus a last axis for class logits or for (value, hurdle logit)."""
        inputs = _concatenate_features(features), features.crystals.conditions
        outputs = self.ensembles["labels"].predict_members(*inputs)
        if self.context.problem.classes:
            return compute_logits(outputs)
        if "spike" not in self.ensembles:
            return np.asarray(outputs)
        logits = compute_logits(self.ensembles["spike"].predict_members(*inputs))
        return np.stack([outputs, logits[..., 1] - logits[..., 0]], axis=-1)

    def predict(self, features: FeatureMatrix) -> Array:
        return np.asarray(self._predict_members(features).mean(axis=0))

    def save(self, directory: Path) -> None:
        for name, trees in self.ensembles.items():
            (directory / name).mkdir()
            trees.save(directory / name)

    def load(self, directory: Path) -> None:
        names = [name for name in ("spike", "labels") if (directory / name).is_dir()]
        self.ensembles = {name: trees_beside_torch().load(directory / name) for name in names}
