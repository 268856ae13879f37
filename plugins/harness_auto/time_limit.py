"""Reduce a training budget until its estimated time is within the limit that `minutes` sets."""

from collections.abc import Sequence

from harness_auto.budget import TrainingBudget
from harness_auto.cost_model import CostEstimator, Workload
from harness_auto.options import AutoOptions
from harness_auto.sampling import TRAIN_ROWS_PER_VALIDATION_ROW

_MAX_TIME_RATIO = (
    1.7  # of the estimate to `minutes`; the remainder to 2 covers the estimate's error
)
_MIN_MINUTES = 0.1  # imports take most of a shorter budget
_MAX_VALIDATED_ROW_COUNT = 45_000  # the largest training set of the default recipe's scores

# By stage: its relative weight in the total time, and the (field, minimum) reductions to apply, in
# order of their harm to accuracy. A minimum of None keeps 100 rows, and one of each class.
_REDUCTIONS: dict[str, tuple[int, Sequence[tuple[str, int | None]]]] = {
    "networks": (
        6,
        [("epochs", 25), ("networks", 2), ("epochs", 8), ("rows", 20_000), ("epochs", 4)]
        + [("rows", None), ("epochs", 1), ("rows", 20)],
    ),
    "trees": (
        3,
        [("folds", 4), ("rounds", 150), ("folds", 2), ("rounds", 100), ("rows", 20_000)]
        + [
            ("rounds", 30),
            ("rows", 3000),
            ("rounds", 10),
            ("rows", None),
            ("rounds", 1),
            ("rows", 100),
        ],
    ),
    "kernel": (
        3,
        [("selection_rows", 700), ("kernel_rows", 3000), ("folds", 2), ("kernel_rows", 100)],
    ),
    "selection": (1, [("selection_rows", 100)]),
    "blend": (1, [("rows", None)]),
}


def _reduce_costliest_stage(budget: TrainingBudget, workload: Workload) -> TrainingBudget | None:
    """Return `budget` with one field about 10% lower, or None if all are at their minimum."""
    seconds = CostEstimator(workload, budget).estimate_stage_seconds()
    for stage in sorted(seconds, key=lambda name: -seconds[name] / _REDUCTIONS[name][0]):
        for field, minimum in _REDUCTIONS[stage][1]:
            minimum = minimum or max(100, workload.class_count)
            if seconds[stage] and (value := getattr(budget, field)) > minimum:
                # An even count, so that networks and boosters use both cores.
                return budget._replace(**{field: max(minimum, 2 * int(0.45 * value))})
    return None


def limit_budget(
    budget: TrainingBudget, workload: Workload, options: AutoOptions
) -> TrainingBudget:
    """Return `budget` reduced to the time limit. `epochs` and `rounds` in `options` override it."""
    overrides = options.model_dump(include={"epochs", "rounds"}, exclude_none=True)
    is_validated = workload.class_count <= 2 and workload.row_count <= _MAX_VALIDATED_ROW_COUNT
    if options.minutes is None and is_validated:
        return budget._replace(**overrides)
    max_seconds = _MAX_TIME_RATIO * 60 * max(_MIN_MINUTES, budget.minutes)
    row_count = max(workload.row_count, TRAIN_ROWS_PER_VALIDATION_ROW * workload.val_row_count)
    # An override above the budget adds time, and does not reduce the other learners.
    lowered = {field: min(value, getattr(budget, field)) for field, value in overrides.items()}
    budget = budget._replace(rows=row_count, **lowered)
    while CostEstimator(workload, budget).estimate_total_seconds() > max_seconds:
        if (reduced := _reduce_costliest_stage(budget, workload)) is None:
            break
        budget = reduced
    return budget._replace(rows=None if budget.rows == row_count else budget.rows, **overrides)
