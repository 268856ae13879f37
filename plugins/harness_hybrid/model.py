"""The ensemble: member groups of graph networks and boosted trees.

Each member group holds out a different fold, on which the blend and the interval are calibrated.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

import harness
from harness import Array, Crystals, Examples, Interval
from harness.toolkit import Team, can_calibrate, interval_around, member_context, trees_beside_torch
from harness_hybrid.batch_size import scale_hyperparameters
from harness_hybrid.blend import MemberPredictions, calibrate_blend, scale_temperature
from harness_hybrid.member import HybridMember, MemberOptions

_MEMBER_GROUP_COUNT = 2
_MIN_FOLD_COUNT = 10
_ROWS_PER_FOLD = 1000  # sufficient for calibration, so larger data holds out a smaller fraction
_LARGE_ENSEMBLE_SIZE = 5
_LARGE_ENSEMBLE_BUDGET_FRACTION = 0.7  # of the row budget; averaging compensates


class HybridOptions(MemberOptions, harness.toolkit.BoostingOptions):
    networks: PositiveInt = 6
    boosters: PositiveInt = 2
    rounds: PositiveInt = 1000
    shrinkage: PositiveFloat = 0.05
    spare_validation: bool = False  # each member group holds out a separate fold
    keep: Literal["best", "last"] = Field(
        default="last", description="Always last: calibration rows must not select the epoch."
    )
    row_budget: PositiveInt = Field(
        default=1_750_000,
        description="Limit on rows × epochs × networks. Reduces networks first, then epochs.",
    )


class Hybrid(harness.PropertyModel):
    Options = HybridOptions
    search_space = {
        "learning_rate": harness.Range(1.5e-3, 1.5e-2, log=True),
        "weight_decay": harness.Range(0.02, 0.6, log=True),
        "descriptor_dropout": harness.Range(0.0, 0.6),
        "width": [64, 96, 128],
        "layers": [2, 3, 4],
    }
    fine_tunes = True

    def _create_members(self, member_count: int, **overrides: float) -> list[HybridMember]:
        options = self.options.model_copy(update=overrides)
        contexts = [member_context(self.context, index) for index in range(member_count)]
        members = [HybridMember(options, context) for context in contexts]
        for index, member in enumerate(members):
            member.parent = self.parent and self.parent.get_member("network", index)
        return members

    def _compute_features(self, crystals: Crystals) -> Array:
        ward, pairs, symmetry = (
            self.context.features(name, crystals) for name in ("ward", "element-pairs", "symmetry")
        )
        volume_per_site = crystals.volumes / crystals.site_counts
        return np.column_stack([ward, pairs, symmetry[:, 0], volume_per_site])

    def prepare(self, crystals: Crystals) -> None:
        harness.element_properties(["AtomicWeight"])
        harness.neighbour_graphs(crystals, self.options.neighbours)

    def _create_members_within_budget(self, row_count: int) -> list[HybridMember]:
        options = self.options
        epoch_budget = max(1, options.row_budget // row_count)  # epochs, over all networks
        network_count = min(options.networks, max(1, epoch_budget // options.epochs))
        if network_count >= _LARGE_ENSEMBLE_SIZE:
            epoch_budget = int(_LARGE_ENSEMBLE_BUDGET_FRACTION * epoch_budget / network_count)
        epochs = max(1, min(options.epochs, epoch_budget))
        hyperparameters = scale_hyperparameters(row_count, options)
        return self._create_members(network_count, epochs=epochs, **hyperparameters)

    def _make_holdout_masks(self, train: Examples, val: Examples) -> list[Array]:
        """Return, for each member group, a mask of the training rows that it holds out."""
        if not can_calibrate(val):
            fold_count = max(_MIN_FOLD_COUNT, len(train) // _ROWS_PER_FOLD)
            folds = train.inner_folds(fold_count, self.context.seed)
            group_count = min(_MEMBER_GROUP_COUNT, len(self.members))
            if can_calibrate(train.take(np.flatnonzero(folds < group_count))):
                return [folds == fold for fold in range(group_count)]
        return [np.zeros(len(train), bool)]

    def fit(self, train: Examples, val: Examples) -> None:
        self.members = self._create_members_within_budget(len(train))
        masks = self._make_holdout_masks(train, val)
        groups = [
            Team(self.members[index :: len(masks)], np.flatnonzero(~mask))
            for index, mask in enumerate(masks)
        ]
        harness.toolkit.fit_teams(groups, train, self.context)
        features = self._compute_features(train.crystals)
        self.trees = [self._fit_trees(features[g.rows], train.take(g.rows)) for g in groups]
        self.blend: dict[str, Any] = {
            "networks": len(self.members),
            "teams": len(groups),
            "bounds": list(train.bounds),
            "clamped": True,
            "tree_share": 0.5,
        }
        if masks[0].any():
            holdout_indices = [np.flatnonzero(mask) for mask in masks]
            holdout = train.take(np.concatenate(holdout_indices))
            predictions = [
                self._predict_members(train.crystals.take(rows), [i])[0]
                for i, rows in enumerate(holdout_indices)
            ]
            columns = map(np.concatenate, zip(*predictions, strict=True))
            self.blend |= calibrate_blend(MemberPredictions._make(columns), holdout)
        elif can_calibrate(val):
            self.blend |= calibrate_blend(self._predict_members(val.crystals, [0])[0], val)
        self.context.notes["blend"] = self.blend

    def _fit_trees(self, features: Array, train: Examples) -> Any:
        """Fit trees that stop early on inner folds of `train`, and never on the calibration rows."""
        folds = train.inner_folds(_MIN_FOLD_COUNT, self.context.seed)
        empty_val = train.take(np.arange(0))
        return trees_beside_torch().fit(
            features, train, features[:0], empty_val, self.options, self.context, folds
        )

    def _predict_members(
        self, crystals: Crystals, member_group_indices: Sequence[int]
    ) -> list[MemberPredictions]:
        features, group_count = self._compute_features(crystals), len(self.trees)
        members = [m for group in member_group_indices for m in self.members[group::group_count]]
        predictions = harness.toolkit.predict_together(members, crystals)
        outputs = dict(zip(members, predictions, strict=True))
        return [
            MemberPredictions.from_members(
                [outputs[member] for member in self.members[group::group_count]],
                self.trees[group].predict(features, crystals.conditions),
            )
            for group in member_group_indices
        ]

    def predict(self, crystals: Crystals) -> Array | Interval:
        group_predictions = self._predict_members(crystals, range(len(self.trees)))
        predictions = MemberPredictions._make(np.mean(group_predictions, axis=0))
        blend, bounds = self.blend, self.blend["bounds"]
        center = predictions.blend(blend["tree_share"], bounds)
        if "power" in blend:
            return scale_temperature(center, blend["power"])
        if "multiplier" not in blend:
            return center
        return interval_around(center, predictions.std, blend["floor"], blend["multiplier"], bounds)

    def save(self, directory: Path) -> None:
        (directory / "blend.json").write_text(json.dumps(self.blend))
        for index, member in enumerate(self.members):
            member.save(directory / f"network{index}")
        for group, trees in enumerate(self.trees):
            trees.save(_get_trees_directory(directory, group))

    def load(self, directory: Path) -> None:
        self.blend = json.loads((directory / "blend.json").read_bytes())
        self.members = self._create_members(min(self.blend["networks"], self.options.networks))
        group_count = min(self.blend.get("teams", 1), len(self.members))
        tree_directories = [_get_trees_directory(directory, group) for group in range(group_count)]
        self.trees = [trees_beside_torch().load(path) for path in tree_directories]
        for index, member in enumerate(self.members):
            member.load(directory / f"network{index}")
            # A stored blend without this key was calibrated on unclamped outputs.
            member.network.clamp_outputs = self.blend.get("clamped", False)


def _get_trees_directory(directory: Path, member_group_index: int) -> Path:
    """Return `directory` for the first member group, else the directory of the group's first network."""
    return directory / f"network{member_group_index}" if member_group_index else directory
