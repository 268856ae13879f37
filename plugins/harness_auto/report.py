"""Summarize the selections of `auto` for the run record and the log."""

from typing import Any

from harness import Arrays
from harness_auto.blend import HURDLE_LOGIT_KEY, Blender
from harness_auto.budget import TrainingBudget
from harness_auto.columns import FeatureLoader
from harness_auto.cross_validation import CrossValidationData
from harness_auto.target_transform import TargetTransform


def build_notes(
    feature_loader: FeatureLoader,
    target_transform: TargetTransform,
    budget: TrainingBudget,
    blender: Blender,
    predictions: Arrays,
    holdout: CrossValidationData,
) -> dict[str, Any]:
    names = list(blender.shares)

    def compute_error(learners: list[str]) -> float:
        """Return the holdout error of a blend of `learners`. The hurdle gate requires "trees"."""
        keys = {*learners, HURDLE_LOGIT_KEY if "trees" in learners else ""}
        subset = {name: values for name, values in predictions.items() if name in keys}
        return blender.fit(subset, holdout.examples).compute_error(subset, holdout.examples)

    notes = {
        "reads": "structures" if feature_loader.has_structures else "formulas",
        "responses": feature_loader.use_responses,
        "logarithm": target_transform.logarithm,
        "estimate": target_transform.estimate
        and feature_loader.get_physics_label(target_transform.estimate.column),
        "spike": holdout.point_mass,
        "budget": budget._asdict(),
        "shares": blender.shares,
        "held_rows": len(holdout.features),
    }
    if not len(holdout.features):
        return notes
    others = {name: [other for other in names if other != name] for name in names}
    return notes | {
        "measure": "log loss" if feature_loader.context.problem.classes else "MAE",
        "error": compute_error(names),
        "error_alone": {name: compute_error([name]) for name in names},
        "error_without": {name: compute_error(rest) for name, rest in others.items() if rest},
    }


def format_summary(notes: dict[str, Any]) -> str:
    total = sum(notes["shares"].values()) or 1
    weights = (f"{name} {weight / total:.0%}" for name, weight in notes["shares"].items())
    transform = "log" if notes["logarithm"] else "none"
    text = f"auto: inputs={notes['reads']}, target_transform={transform}"
    if notes["estimate"]:
        text += f", baseline={notes['estimate']!r}"
    if notes["spike"] is not None:
        text += f", point_mass={notes['spike']:g}"
    if notes["budget"]["rows"]:
        text += f", max_rows={notes['budget']['rows']} (a larger `minutes` uses more)"
    text += f". Blend weights: {', '.join(weights)}."
    if "error" not in notes:
        return text
    return f"{text} Holdout {notes['measure']}: {notes['error']:.4g} ({notes['held_rows']:,} rows)."
