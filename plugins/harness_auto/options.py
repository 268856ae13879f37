"""The options of `auto`."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

import harness
from harness_auto import POTENTIAL_FEATURIZERS, STRUCTURE_FEATURIZERS

LearnerName = Literal["networks", "informed networks", "trees", "kernel"]
FeatureGroup = Literal["composition", "rules", "geometry", "embeddings", "physics"]


class AutoOptions(harness.PropertyOptions):
    minutes: PositiveFloat | None = Field(
        default=None,
        description="Training budget on two CPU cores, without featurization. "
        "The default grows with the row count.",
    )
    structures: bool = Field(default=True, description="Read structures, if the task has them.")
    potential: bool = Field(
        default=False,
        description="Add a pretrained potential's features, which use external training data.",
    )
    decision: Literal["balanced", "likeliest"] = Field(
        default="balanced",
        description="balanced: maximize balanced accuracy. likeliest: maximize accuracy.",
    )
    learners: list[LearnerName] = Field(default=[], description="Default: all applicable learners.")
    without: list[FeatureGroup] = Field(
        default=[], description="Feature groups to exclude from the trees and the kernel."
    )
    epochs: PositiveInt | None = Field(default=None, description="Overrides the budget.")
    rounds: PositiveInt | None = Field(default=None, description="Overrides the budget.")

    def wants_validation(self) -> bool:
        return False

    def chosen_featurizers(self, has_structures: bool) -> tuple[str, ...]:
        if self.potential:
            return (*STRUCTURE_FEATURIZERS, *POTENTIAL_FEATURIZERS)
        return STRUCTURE_FEATURIZERS if has_structures and self.structures else ()
