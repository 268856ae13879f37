"""Convert `minutes` to a training budget with a fixed cost model, so that runs are reproducible."""

from typing import NamedTuple

from harness import Crystals
from harness.toolkit import scale_batch_size
from harness_auto.cross_validation import MIN_FOLD_COUNT
from harness_auto.options import AutoOptions

REFERENCE_CORE_COUNT = 2
_ROWS_PER_MINUTE = 4000  # sets the default `minutes`, which scales as a cube root on small data
_MAX_MINUTES = 8.0
_NETWORK_TIME_FRACTION = 0.8
_MAX_NETWORK_COUNT = 10
_MAX_EPOCH_MULTIPLIER = 2  # of `default_epochs`; longer training only overfits
_MAX_RESPONSE_TRIAL_ROW_COUNT = 600
_TRAIN_FRACTION = 0.9  # of the rows, as each network holds out one fold


class _NetworkCostModel(NamedTuple):
    """Training cost of a network architecture, in seconds on one core with AVX-512."""

    default_epochs: int
    batch_size: int
    step_seconds: float
    item_seconds: float  # for each site, or each element of a formula


_GRAPH_COST_MODEL = _NetworkCostModel(80, 192, 0.008, 1.2e-5)
_ATTENTION_COST_MODEL = _NetworkCostModel(25, 128, 0.005, 5e-6)


class TrainingBudget(NamedTuple):
    minutes: float
    networks: int  # per network learner
    epochs: int
    rounds: int
    kernel_rows: int
    rows: int | None = None  # size of the training subsample; None uses all rows
    folds: int = MIN_FOLD_COUNT  # maximum number of held-out inner folds
    selection_rows: int = 1500  # for fitting the kernel's weights and selecting the transform

    @property
    def max_fold_count(self) -> int:
        return min(self.folds, self.networks or self.folds)

    @property
    def baseline_rows(self) -> int:
        return self.selection_rows * 20 // 3

    @property
    def response_rows(self) -> int:
        return min(self.selection_rows, _MAX_RESPONSE_TRIAL_ROW_COUNT)


def get_max_batch_size(has_structures: bool) -> int:
    return (_GRAPH_COST_MODEL if has_structures else _ATTENTION_COST_MODEL).batch_size


def plan_budget(
    crystals: Crystals, has_structures: bool, network_learner_count: int, options: AutoOptions
) -> TrainingBudget:
    """Return the budget before `limit_budget`. The network learners divide their time equally."""
    row_count = len(crystals)
    size = row_count / _ROWS_PER_MINUTE
    minutes = options.minutes or min(_MAX_MINUTES, max(size ** (1 / 3), 0.6 * size))
    seconds = 60 * REFERENCE_CORE_COUNT * minutes
    costs = _GRAPH_COST_MODEL if has_structures else _ATTENTION_COST_MODEL
    item_count = int((crystals.site_counts if has_structures else crystals.element_counts).sum())
    steps = row_count / scale_batch_size(row_count, costs.batch_size)
    epoch_time = _TRAIN_FRACTION * (steps * costs.step_seconds + item_count * costs.item_seconds)
    total_epochs = _NETWORK_TIME_FRACTION * seconds / epoch_time / max(1, network_learner_count)
    # An even count, so that both reference cores are used.
    networks = min(_MAX_NETWORK_COUNT, 2 * max(1, round(total_epochs / costs.default_epochs / 2)))
    max_epochs = _MAX_EPOCH_MULTIPLIER * costs.default_epochs
    epochs = max(1, min(max_epochs, round(total_epochs / networks)))
    return TrainingBudget(
        round(minutes, 2),
        networks if network_learner_count else 0,
        epochs,
        int(min(1000, max(50, 60 * seconds**0.4))),
        int(min(12_000, 1050 * seconds ** (1 / 3))),  # the kernel's cost is cubic in its row count
    )
