"""Summaries across rankings: each task's main ranking and best row, and overall model ranks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import fsum
from statistics import fmean

from harness.evaluation.ranking import Ranking, RankingRow
from harness.evaluation.ranking_cells import compute_seconds_per_seed, format_score
from harness.models.model import DEFAULT_PRESET
from harness.registry.specs import TaskSpec
from harness.runs.record import RunRecord


@dataclass(frozen=True, eq=False)
class ScoreMargin:
    """The score difference between `row` and `other_row` in one ranking."""

    ranking: Ranking
    row: RankingRow
    other_row: RankingRow

    @property
    def difference(self) -> float:
        """Positive if `row` has the better score."""
        metric = self.ranking.metric
        difference = self.row.means[metric.name] - self.other_row.means[metric.name]
        return difference if metric.higher_is_better else -difference

    @property
    def half_width(self) -> float | None:
        """The half-width of the paired 95% interval of `difference`, or None if untested."""
        if self.row.pairwise_half_widths is None or self.other_row.rank is None:
            return None
        return float(self.row.pairwise_half_widths[self.other_row.rank - 1])

    @property
    def conclusion(self) -> str:
        """The result as text. "ahead" and "behind" require a paired test and repeated training."""
        if self.other_row in self.row.tied_rows or not self.difference:
            return "tie"
        run_counts = [len(row.records) for row in (self.row, self.other_row) if row.records]
        is_untested = self.half_width is None
        # Published predictions come from one run each, so a pair of them counts as "one seed".
        is_single = 1 in run_counts or not (run_counts or is_untested)
        caveats = ["untested"] * is_untested + ["one seed"] * is_single
        if caveats:
            return f"{'better' if self.difference > 0 else 'worse'} score ({', '.join(caveats)})"
        return "ahead" if self.difference > 0 else "behind"

    def _format_value(self, value: float) -> str:
        metric = self.ranking.metric
        return format_score(value, self.row.means[metric.name], has_unit=metric.unit is not None)

    @property
    def difference_text(self) -> str:
        return self._format_value(self.difference)

    @property
    def interval_text(self) -> str:
        if self.half_width is None:
            return ""
        bounds = (self.difference - self.half_width, self.difference + self.half_width)
        return " to ".join(map(self._format_value, bounds))

    def describe(self) -> str:
        interval = f" ({self.interval_text})" if self.interval_text else ""
        return f"{self.difference_text}{interval}: {self.conclusion}"


def get_comparable_rows(ranking: Ranking) -> list[RankingRow]:
    """Return the rows with a held-out score and no external training data, best first."""
    if ranking.is_scored_on_training_data:
        return []
    return [r for r in ranking.rows if ranking.metric.name in r.means and not r.outside_data]


def get_best_row(ranking: Ranking, *, is_local: bool) -> RankingRow | None:
    return next((r for r in get_comparable_rows(ranking) if bool(r.records) == is_local), None)


def get_best_outside_data_row(ranking: Ranking) -> RankingRow | None:
    """Return the best local row with external training data, which is always reported separately."""
    rows = [] if ranking.is_scored_on_training_data else ranking.local_rows
    return next((r for r in rows if r.outside_data and ranking.metric.name in r.means), None)


def find_default_row(
    rows: Iterable[RankingRow], changed_options: dict[str, object] | None = None
) -> RankingRow | None:
    """Select the row with the default preset and exactly `changed_options`, regardless of score.

    If several match, prefer the row with the most runs, and then the latest.
    """

    def is_match(record: RunRecord) -> bool:
        is_default = record.preset == DEFAULT_PRESET and not (record.search or record.parent)
        return is_default and record.changed_options == (changed_options or {})

    return max(
        (row for row in rows if not row.records or is_match(row.records[0])),
        key=lambda row: (len(row.records), max((r.finished for r in row.records), default="")),
        default=None,
    )


@dataclass(frozen=True, eq=False)
class TaskRankings:
    """A task's rankings, with the main ranking first."""

    rankings: list[Ranking]

    @property
    def main_ranking(self) -> Ranking:
        return self.rankings[0]

    @property
    def spec(self) -> TaskSpec:
        return self.main_ranking.task

    @property
    def title(self) -> str:
        return self.spec.summary or ", ".join(target.name for target in self.spec.target_list)

    @cached_property
    def best_row(self) -> RankingRow | None:
        return next(iter(get_comparable_rows(self.main_ranking)), None)

    @cached_property
    def best_row_margin(self) -> ScoreMargin | None:
        """The margin of `best_row` over the best row of any other model."""
        best, rows = self.best_row, get_comparable_rows(self.main_ranking)
        others = [row for row in rows if best and row.model_key != best.model_key]
        return ScoreMargin(self.main_ranking, best, others[0]) if best and others else None

    @cached_property
    def rows_by_model(self) -> dict[tuple[bool, str], RankingRow]:
        """Each model's default row in the main ranking, or else its best row, best first."""
        rows = defaultdict(list)
        for row in [] if self.main_ranking.is_scored_on_training_data else self.main_ranking.rows:
            if self.main_ranking.metric.name in row.means:
                rows[row.model_key].append(row)
        selected = {find_default_row(model_rows) or model_rows[0] for model_rows in rows.values()}
        return {row.model_key: row for row in self.main_ranking.rows if row in selected}


def _get_main_ranking_priority(ranking: Ranking) -> tuple[int, ...]:
    """Return a sort key whose maximum is the largest table with a structure model trained here.

    Without such a model, it is the table with the most models that has at least half of the test set.
    """
    has_structure_model = any(row.entry and row.entry.requires_structures for row in ranking.rows)
    leaks = [row.entry and row.entry.split_leak for row in ranking.local_rows]
    return (
        ranking.is_overall,
        not ranking.is_scored_on_training_data,
        not any(leaks),
        not all(leaks),
        ranking.split_name == ranking.task.splits[0],
        len(ranking.records) == ranking.records[0].folds,
        ranking.evaluation_set.row_count if has_structure_model else 0,
        2 * ranking.evaluation_set.row_count >= ranking.split_row_count,
        len({row.name for row in ranking.local_rows}),
        ranking.evaluation_set.row_count,
    )


def group_rankings_by_task(rankings: Sequence[Ranking]) -> list[TaskRankings]:
    by_name = defaultdict(list)
    for ranking in rankings:
        by_name[ranking.task.name].append(ranking)
    tasks = []
    for tables in by_name.values():
        main = max(tables, key=_get_main_ranking_priority)
        tasks.append(TaskRankings([main, *(table for table in tables if table is not main)]))
    return tasks


def _compute_competition_ranks(sorted_values: Sequence[float]) -> list[int]:
    """Return ranks in which equal values share the lowest rank, as in 1, 2, 2, 4."""
    ranks: dict[float, int] = {}
    return [ranks.setdefault(value, rank) for rank, value in enumerate(sorted_values, start=1)]


@dataclass(eq=False)
class ModelStanding:
    """One model's rows in the main rankings of a collection. `ranks` ignore statistical ties."""

    rows: dict[TaskRankings, RankingRow] = field(default_factory=dict)
    ranks: dict[TaskRankings, int] = field(default_factory=dict)

    @property
    def first_row(self) -> RankingRow:
        return next(iter(self.rows.values()))

    @property
    def mean_rank(self) -> float:
        return fmean(self.ranks.values())

    @property
    def total_seconds(self) -> float | None:
        """The time per seed, summed over tasks, or None for a published model."""
        total = fsum(compute_seconds_per_seed(row) or 0 for row in self.rows.values())
        return total if self.first_row.records else None

    @property
    def outside_data(self) -> list[str]:
        return sorted({data for row in self.rows.values() for data in row.outside_data})


@dataclass(frozen=True, eq=False)
class TaskCollection:
    name: str
    tasks: list[TaskRankings]

    @cached_property
    def standings(self) -> list[ModelStanding]:
        """The models by task count and then mean rank, so that omitting a task is no advantage."""
        standings: dict[tuple[bool, str], ModelStanding] = defaultdict(ModelStanding)
        for task in self.tasks:
            rows, metric = task.rows_by_model.values(), task.main_ranking.metric
            ranks = _compute_competition_ranks([row.means[metric.name] for row in rows])
            for row, rank in zip(rows, ranks, strict=True):
                standing = standings[row.model_key]
                standing.rows[task], standing.ranks[task] = row, rank
        return sorted(standings.values(), key=lambda s: (-len(s.rows), s.mean_rank))

    @cached_property
    def overall_ranks(self) -> dict[ModelStanding, int]:
        """The competition ranks, by `mean_rank`, of the models with a result on every task."""
        complete = [s for s in self.standings if len(s.rows) == len(self.tasks)]
        ranks = _compute_competition_ranks([standing.mean_rank for standing in complete])
        return dict(zip(complete, ranks, strict=True))


def group_tasks_by_collection(tasks: Sequence[TaskRankings]) -> list[TaskCollection]:
    by_name = defaultdict(list)
    for task in tasks:
        by_name[task.spec.collection].append(task)
    names = sorted(by_name, key=lambda name: (not name, -len(by_name[name]), name))
    default_name = "Other tasks" if len(names) > 1 else "Tasks"
    return [TaskCollection(name or default_name, by_name[name]) for name in names]
