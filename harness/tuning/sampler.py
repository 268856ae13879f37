"""The options of each trial: a grid point, or a sample from the model's search space."""

import itertools
import json
import math
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from harness.runs.model_config import load_model_class
from harness.runs.plan import Plan
from harness.toolkit.training.options import TrainingOptions
from harness.utils.errors import InputError

if TYPE_CHECKING:
    from optuna import Trial

MAX_TRIAL_COUNT = 10_000


def expand_grid(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Return all combinations of values, in a seeded order so that any prefix is a random sample."""
    for key, values in grid.items():
        if not values or len(set(map(json.dumps, values))) < len(values):
            raise InputError(f"--grid {key} requires one or more distinct values, got {values}")
    if (size := math.prod(map(len, grid.values()))) > MAX_TRIAL_COUNT:
        raise InputError(f"--grid must have at most {MAX_TRIAL_COUNT:,} points, got {size:,}")
    keys, axes = zip(*sorted(grid.items()), strict=True)
    points = [dict(zip(keys, point, strict=True)) for point in itertools.product(*axes)]
    random.Random(0).shuffle(points)
    return points


class SearchSpaceSampler:
    def __init__(self, plan: Plan) -> None:
        assert plan.spec.search is not None
        self.plan, grid, fixed = plan, plan.spec.search.grid, plan.spec.options
        if conflicts := grid.keys() & fixed.keys():
            raise InputError(f"{min(conflicts)} cannot be in both --set and --grid")
        self.grid_points = expand_grid(grid) if grid else []
        self.distributions = {
            key: axis
            for key, axis in ({} if grid else plan.model_config.search_space).items()
            # Fine-tuning must keep the parent's architecture, so only training options vary.
            if key not in fixed and (not plan.parent_run or key in TrainingOptions.model_fields)
        }
        if unknown := self.distributions.keys() - plan.model_config.options.keys():
            raise InputError(
                f"The search_space of {plan.model.name} contains the unknown option {min(unknown)}"
            )
        if not self.grid_points and not self.distributions:
            raise InputError(
                f"{plan.model.name} has no search_space, or all of its options are fixed. "
                f"Pass --grid KEY=V1,V2 with any of: {', '.join(plan.model_config.options)}."
            )

    def check_grid(self) -> None:
        """Reject a value that is invalid at every grid point. An invalid combination fails only its trial."""
        plan, accepted, rejected = self.plan, set[tuple[str, str]](), []
        model_class = load_model_class(plan.model, plan.kind)
        for point in self.grid_points:
            values = {(key, json.dumps(value)) for key, value in point.items()}
            try:
                model_class.resolve_options(
                    plan.spec.preset, plan.spec.options | point, plan.model.name
                )
                accepted |= values
            except InputError as error:
                rejected.append((values, error))
        for values, rejection in rejected:
            if values - accepted:
                raise rejection

    def sample_options(self, trial: "Trial") -> dict[str, Any]:
        """Return the options of `trial`. Without a grid, trial 0 uses the preset's as a baseline."""
        if self.grid_points:
            return self.grid_points[trial.number]
        if trial.number == 0:
            return {key: self.plan.model_config.options[key] for key in self.distributions}
        return {key: _suggest_value(trial, key, axis) for key, axis in self.distributions.items()}


def _suggest_value(trial: "Trial", key: str, distribution: Any) -> Any:
    if isinstance(distribution, list):
        # Encode choices as JSON, since Optuna cannot store lists or distinguish 1 from True.
        return json.loads(trial.suggest_categorical(key, list(map(json.dumps, distribution))))
    low, high, log = distribution["low"], distribution["high"], distribution["log"]
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=log)
    # Round before the trial, so that the printed command reproduces the scored value exactly.
    return min(high, max(low, float(f"{trial.suggest_float(key, low, high, log=log):.3g}")))
