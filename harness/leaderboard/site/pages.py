"""Rendering the site: the index, the model overview, the guide, and task, model and entry pages."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from harness.evaluation import ranking_cells
from harness.evaluation.bootstrap import MIN_BOOTSTRAP_GROUP_COUNT, RESAMPLE_COUNT
from harness.evaluation.entries import build_reproduction_command, to_file_name
from harness.evaluation.ranking import Ranking, RankingRow
from harness.evaluation.rescoring import build_rescore_command, to_relative_path
from harness.kinds.metric import Metric
from harness.leaderboard import formats, overview, plots
from harness.leaderboard.formats import FormattedRanking
from harness.leaderboard.overview import TaskRankings
from harness.leaderboard.site import labels
from harness.registry.manager import Registry
from harness.registry.specs import ModelSpec
from harness.rendering.svg import render_svg
from harness.utils.errors import InputError

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_ASSETS = ("site.css", "site.js")


@dataclass(frozen=True, eq=False)
class RowView:
    """A row with its task, ranking, formatted cells, variant label and caveats."""

    task: TaskRankings
    ranking: Ranking
    row: RankingRow
    cells: Mapping[str, str]
    variant: str
    caveats: Sequence[str]


def get_task_page_path(task: TaskRankings) -> str:
    return f"tasks/{to_file_name(task.spec.name)}.html"


def get_model_page_path(row: RankingRow) -> str:
    return f"{'models' if row.records else 'published'}/{to_file_name(row.name)}.html"


def get_row_page_path(row: RankingRow) -> str:
    """Return the entry's page, or the model's page for a quoted score, which has no entry."""
    return f"entries/{row.entry.key}.html" if row.entry else get_model_page_path(row)


def _compile_templates() -> dict[str, jinja2.Template]:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = (get_task_page_path, get_model_page_path, get_row_page_path, render_svg)
    environment.globals.update({function.__name__: function for function in functions})
    environment.globals.update(cells=ranking_cells, labels=labels, plots=plots, overview=overview)
    return {name: environment.get_template(name) for name in environment.list_templates(["html"])}


_TEMPLATES = _compile_templates()


class SiteRenderer:
    def __init__(
        self,
        tasks: Sequence[TaskRankings],
        formatted_rankings: Sequence[FormattedRanking],
        registry: Registry,
        plugins: Sequence[str],
        project_url: str,
    ) -> None:
        """Index the rows. `plugins` are the paths to pass as `--plugin` in displayed commands."""
        self.tasks, self.registry = tasks, registry
        self.plugin_flags = [argument for plugin in plugins for argument in ("--plugin", plugin)]
        self.formatted_rankings = {table.ranking: table for table in formatted_rankings}
        self.row_views = {view.row: view for task in tasks for view in self._iter_row_views(task)}
        collections = overview.group_tasks_by_collection(tasks)
        self.context = {"site": self, "project_url": project_url, "collections": collections}

    def _iter_row_views(self, task: TaskRankings) -> Iterator[RowView]:
        for ranking in task.rankings:
            table = self.formatted_rankings[ranking]
            variants = labels.build_variant_labels(ranking.rows)
            for row, text in zip(ranking.rows, table.cells, strict=True):
                yield RowView(task, ranking, row, text, variants[row], table.caveats[row])

    def find_model_spec(self, row: RankingRow) -> ModelSpec | None:
        """Return the model's spec, or None if `row` is published or its plugin is not loaded."""
        try:
            return self.registry.get_model(row.name) if row.records else None
        except InputError:
            return None

    def filter_row_views(self, views: Sequence[RowView], is_main: bool) -> list[RowView]:
        return [view for view in views if (view.ranking is view.task.main_ranking) == is_main]

    def format_info_command(self, model: ModelSpec) -> str:
        return shlex.join(["bench", "info", model.name, *self.plugin_flags])

    def format_training_command(self, row: RankingRow) -> str:
        runs = row.entry.runs if row.entry else []
        return build_reproduction_command(runs, to_relative_path(runs[0].path))

    def format_scoring_command(self, row_view: RowView) -> str:
        if (entry := row_view.row.entry) is None:
            return ""
        return shlex.join([*build_rescore_command(row_view.ranking, entry), *self.plugin_flags])

    def _render_page(self, page_path: str, template_name: str, **variables: Any) -> tuple[str, str]:
        variables |= {"root": "../" * page_path.count("/"), "page_path": page_path}
        return page_path, _TEMPLATES[template_name].render(self.context, **variables)

    def _render_guide(self) -> tuple[str, str]:
        splits: dict[tuple[str, str], list[TaskRankings]] = defaultdict(list)
        metrics: dict[str, Metric] = {}
        for task in self.tasks:
            for ranking in task.rankings:
                split_tasks = splits[ranking.split_name, labels.describe_split(ranking)]
                split_tasks += [task] * (task not in split_tasks)
                named_metrics = (m for m in ranking.kind.metrics.values() if m.display_name)
                metrics |= {m.display_name: m for m in named_metrics if m.description}
        limits = {"resample_count": RESAMPLE_COUNT, "min_group_count": MIN_BOOTSTRAP_GROUP_COUNT}
        return self._render_page(
            "guide.html", "guide.html", splits=splits, metrics=metrics, **limits
        )

    def render_files(self, leaderboard_files: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Yield (relative path, text) for each file, from assets and downloads up to `index.html`."""
        for name in _ASSETS:
            yield name, (_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8")
        yield from ((f"downloads/{name}", text) for name, text in leaderboard_files.items())
        for ranking, table in self.formatted_rankings.items():
            yield from formats.render_downloads(f"downloads/{ranking.key}", [table]).items()
        by_entry, by_model = defaultdict(list), defaultdict(list)
        for row, view in self.row_views.items():
            by_model[get_model_page_path(row)].append(view)
            if row.entry:
                by_entry[get_row_page_path(row)].append(view)
        for name, views in by_entry.items():
            largest = max(views, key=lambda view: view.ranking.evaluation_set.row_count)
            yield self._render_page(name, "entry.html", views=views, largest=largest)
        for name, views in by_model.items():
            yield self._render_page(name, "model.html", views=views)
        for task in self.tasks:
            yield self._render_page(get_task_page_path(task), "task.html", task=task)
        yield self._render_guide()
        yield self._render_page("models.html", "models.html")
        models = [views[0].row for views in by_model.values()]
        yield self._render_page("index.html", "index.html", models=models, entries=len(by_entry))
