"""The `auto` model: select a target transform, fit each learner, and blend their predictions."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import harness
from harness import Array, Arrays, Crystals, Examples, Interval
from harness_auto.blend import HURDLE_LOGIT_KEY, Blender, ClassificationBlender, RegressionBlender
from harness_auto.budget import TrainingBudget, plan_budget
from harness_auto.columns import FeatureLoader, FeatureMatrix
from harness_auto.cost_model import Workload
from harness_auto.cross_validation import CrossValidationData, Learner, split_holdout
from harness_auto.decision import compute_class_weights
from harness_auto.kernel import KernelLearner
from harness_auto.model_selection import select_target_transform, should_use_responses
from harness_auto.options import AutoOptions
from harness_auto.report import build_notes, format_summary
from harness_auto.sampling import sample_rows
from harness_auto.target_transform import TargetTransform, find_point_mass
from harness_auto.time_limit import limit_budget
from harness_auto.trees import TreeLearner

_STATE_FILENAME = "auto.json"


class Auto(harness.PropertyModel):
    Options = AutoOptions
    presets = {"pretrained": {"potential": True}}
    feature_loader: FeatureLoader
    budget: TrainingBudget

    def _create_learner(self, name: str) -> Learner:
        if name == "trees":
            return TreeLearner(self.context, self.budget.rounds)
        if name == "kernel":
            return KernelLearner(self.context, self.budget.kernel_rows, self.budget.selection_rows)
        from harness_auto.networks import (
            NetworkLearner,
        )  # imported lazily: only this learner needs torch

        budget, use_potential = self.budget, name != "networks"
        return NetworkLearner(self.feature_loader, budget.networks, budget.epochs, use_potential)

    def _select_learner_names(self) -> list[str]:
        has_embeddings = self.feature_loader.has_potential_features("embeddings")
        if "informed networks" in self.options.learners and not has_embeddings:
            raise harness.InputError(
                "learners includes 'informed networks', which requires the embeddings of "
                "--preset pretrained; 'embeddings' must not be in the option `without`"
            )
        # In classification from formulas, the attention network does not improve the blend.
        use_networks = self.feature_loader.has_structures or not self.context.problem.classes
        networks = ["networks"] * use_networks + ["informed networks"] * has_embeddings
        return list(dict.fromkeys(self.options.learners or [*networks, "trees", "kernel"]))

    def _load_features(self, crystals: Crystals) -> FeatureMatrix:
        return FeatureMatrix(crystals, self.feature_loader(crystals))

    def prepare(self, crystals: Crystals) -> None:
        loader = FeatureLoader(self.context, self.options.without, use_responses=True)
        loader(crystals)
        harness.element_properties(["AtomicWeight"])
        if loader.has_structures:
            from harness_auto.networks import prepare_graphs

            prepare_graphs(loader, crystals)

    def _find_point_mass(self, train: Examples) -> float | None:
        return None if self.context.problem.classes else find_point_mass(train.labels)

    def _plan_budget(self, train: Examples, val: Examples, names: list[str]) -> TrainingBudget:
        loader, has_point_mass = self.feature_loader, self._find_point_mass(train) is not None
        network_learner_count = sum(name.endswith("networks") for name in names)
        budget = plan_budget(
            train.crystals, loader.has_structures, network_learner_count, self.options
        )
        workload = Workload.from_examples(train, val, names, loader, has_point_mass)
        return limit_budget(budget, workload, self.options)

    def _prepare_cross_validation(self, train: Examples, val: Examples) -> CrossValidationData:
        """Select the features to load, and assign the inner folds."""
        point_mass = self._find_point_mass(train)
        if point_mass is not None:
            train = replace(train, bounds=(point_mass, train.bounds[1]))
        has_physics = self.feature_loader.has_potential_features("physics")
        if has_physics and should_use_responses(
            train, self.feature_loader, point_mass, self.budget.response_rows
        ):
            self.feature_loader = replace(self.feature_loader, use_responses=True)
        examples, folds = split_holdout(train, val, self.budget.max_fold_count, self.context.seed)
        features = self._load_features(examples.crystals)
        return CrossValidationData(
            examples, features, folds, len(examples) > len(train), point_mass
        )

    def fit(self, train: Examples, val: Examples) -> None:
        context, classes = self.context, self.context.problem.classes
        self.feature_loader = FeatureLoader(context, self.options.without)
        names = self._select_learner_names()
        self.budget = self._plan_budget(train, val, names)
        if self.budget.rows:
            train, val = sample_rows(train, val, self.budget.rows, bool(classes), context.seed)
        data = self._prepare_cross_validation(train, val)
        transform = select_target_transform(data, self.budget, context)
        self.target_transforms = {n: transform.select_for_learner(n, train.labels) for n in names}
        self.learners = {name: self._create_learner(name) for name in names}
        outputs = {
            name: self.learners[name].fit(self.target_transforms[name].transform(data))
            for name in names
        }
        holdout = data.take(data.holdout_indices)
        predictions = self._to_predictions(outputs, holdout.features)
        self.blender = self._blender_class.fit(predictions, holdout.examples)
        if classes and self.options.decision == "balanced":
            probabilities, labels = np.asarray(self.blender(predictions)), holdout.examples.labels
            self.class_weights = compute_class_weights(train.labels, probabilities, labels)
        context.notes["auto"] = build_notes(
            self.feature_loader, transform, self.budget, self.blender, predictions, holdout
        )
        harness.logger.info(format_summary(context.notes["auto"]))

    @property
    def _blender_class(self) -> type[Blender]:
        return ClassificationBlender if self.context.problem.classes else RegressionBlender

    def _to_predictions(self, outputs: Arrays, features: FeatureMatrix) -> Arrays:
        """Invert each learner's target transform, and split off the hurdle logit."""
        if self.context.problem.classes:
            return outputs
        predictions = {}
        for name, values in outputs.items():
            if values.ndim == 2:
                values, predictions[HURDLE_LOGIT_KEY] = values.T
            predictions[name] = self.target_transforms[name].inverse_transform(values, features)
        return predictions

    def predict(self, crystals: Crystals) -> Array | Interval:
        features = self._load_features(crystals)
        outputs = {name: learner.predict(features) for name, learner in self.learners.items()}
        return self.blender(self._to_predictions(outputs, features))

    def save(self, directory: Path) -> None:
        state = {
            "responses": self.feature_loader.use_responses,
            "budget": self.budget._asdict(),
            "codings": {name: asdict(value) for name, value in self.target_transforms.items()},
            "blend": asdict(self.blender),
            "class_weights": None if self.class_weights is None else self.class_weights.tolist(),
        }
        (directory / _STATE_FILENAME).write_text(json.dumps(state))
        for name, learner in self.learners.items():
            (directory / name).mkdir()
            learner.save(directory / name)

    def load(self, directory: Path) -> None:
        state: dict[str, Any] = json.loads((directory / _STATE_FILENAME).read_bytes())
        self.feature_loader = FeatureLoader(self.context, self.options.without, state["responses"])
        self.budget = TrainingBudget(**state["budget"])
        self.blender = self._blender_class(**state["blend"])
        self.target_transforms = {
            name: TargetTransform.from_json(fields) for name, fields in state["codings"].items()
        }
        self.class_weights = state["class_weights"] and np.array(state["class_weights"])
        self.learners = {name: self._create_learner(name) for name in self.blender.shares}
        for name, learner in self.learners.items():
            learner.load(directory / name)
