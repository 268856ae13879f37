"""Assembly of a report's files in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from pandas import DataFrame, concat

from harness.evaluation.entries import to_file_name
from harness.leaderboard import plots as leaderboard_plots
from harness.rendering.axes import AxisSpec
from harness.rendering.figures import Chart, render_chart
from harness.report import charts, document, references, reproduction_script, table_formats
from harness.report.document import ReportSection
from harness.report.error_analysis import GROUPINGS, TargetErrors, iter_target_errors
from harness.report.importance import compute_permutation_importance
from harness.report.inputs import ReportEntry, ReportInputs
from harness.report.learning_curve import compute_scores_by_size
from harness.report.table import ResultsColumn, ResultsTable
from harness.runs.run_directory import MODEL_DIRECTORY
from harness.utils import csv_io
from harness.utils.errors import InputError, RunError
from harness.utils.progress import track_progress

ExplainMode = Literal["best", "all", "none"]

TEXT_FILE_NAMES = ["table.tex", "table.md", "table.csv", "report.tex", "report.md"]
TEXT_FILE_NAMES += ["references.bib", "repeat.sh"]
DEFAULT_WORST_ROW_COUNT = 20

_DISPLAYED_WORST_ROW_COUNT = 10
_MAX_RETRAINING_SECONDS = 120  # per seed; a slower model is retrained only with --explain all


def concatenate_frames(frames: Iterable[DataFrame]) -> DataFrame:
    nonempty = [frame for frame in frames if len(frame)]
    return concat(nonempty, ignore_index=True) if nonempty else DataFrame()


def _to_csv(frame: DataFrame) -> str:
    def round_cell(value: object) -> object:  # the last digits of a sum differ between processors
        return float(f"{value:.10g}") if isinstance(value, float) else value

    rows = (list(map(round_cell, row)) for row in frame.to_numpy(object))
    return csv_io.to_csv(list(frame), rows)


class Report:
    def __init__(
        self, inputs: ReportInputs, *, explain: ExplainMode, include_published: bool, device: str
    ) -> None:
        self._inputs, self._explain_mode, self._device = inputs, explain, device
        self._flags = ["--explain", explain] if explain != "best" else []
        self._flags += ["--published"] * include_published
        self.table = ResultsTable(inputs, include_published=include_published)
        self.notes: list[str] = []  # on skipped analyses
        self._skipped_explanations: dict[str, None] = {}
        self._frames: dict[str, list[DataFrame]] = defaultdict(list)
        self.sections = [self._build_section(c) for c in self.table.columns if c.ranking.is_overall]
        if self._skipped_explanations:
            self.notes.append(
                "Skipped permutation importance and error against training size, which require "
                f"--explain all for: {'; '.join(self._skipped_explanations)}."
            )

    def _build_section(self, column: ResultsColumn) -> ReportSection:
        """Build one test set's section, without the models that were only rescored on it."""
        section, ranking = ReportSection(column.test_set_name), column.ranking
        ids = ranking.evaluation_set.ids
        rows = [row for row in ranking.local_rows if row.entry and row.entry.ids == ids]
        entries = [entry for row in rows if (entry := self._inputs.get_report_entry(row.entry))]
        if cost := leaderboard_plots.build_cost_chart(ranking):
            key = "; ".join(f"{r.rank}: {self.table.get_model_name(r)}" for r in ranking.local_rows)
            self._add_figure(section, ["cost"], cost.extend_caption(section.title, f"{key}."))
        for index, (row, entry) in enumerate(zip(rows, entries, strict=True)):
            include_details = index == 0 or self._explain_mode == "all"
            for errors in iter_target_errors(entry):
                self._add_errors(section, errors, include_details=include_details)
            if curve := leaderboard_plots.build_learning_curve_chart(ranking, row):
                curve = curve.extend_caption(entry.name)
                self._add_figure(section, [entry.name, "learning-curve"], curve)
        candidates = entries[: {"none": 0, "best": 1, "all": None}[self._explain_mode]]
        self._add_explanations(section, list(filter(self._should_explain, candidates)))
        return section

    def _add_figure(self, section: ReportSection, name_parts: list[str], chart: Chart) -> None:
        name = "_".join(map(to_file_name, name_parts))
        section.figures[f"figures/{to_file_name(section.title)}/{name}"] = chart

    def _add_errors(
        self, section: ReportSection, errors: TargetErrors, *, include_details: bool
    ) -> None:
        entry, target = errors.report_entry, errors.target
        self._frames["worst-rows"].append(worst := errors.get_worst_rows(DEFAULT_WORST_ROW_COUNT))
        for grouping in GROUPINGS:
            self._frames[f"error-by-{grouping}"].append(errors.aggregate_by(grouping))
        named_charts = list(charts.build_prediction_charts(errors))
        if include_details:
            named_charts += charts.build_error_charts(errors)
        target_part = [target.name] * (len(errors.kind.targets) > 1)
        for name, chart in named_charts:
            self._add_figure(section, [entry.name, *target_part, name], chart)
        if include_details:
            unit = f", in {target.unit}" if target.unit else ""
            log_note = " The error is in log10." if target.transform else ""
            caption = f"{entry.name}. Largest errors in {target.name}{unit}.{log_note}"
            section.worst_row_frames[caption] = worst.head(_DISPLAYED_WORST_ROW_COUNT)

    def _should_explain(self, report_entry: ReportEntry) -> bool:
        """Return whether to explain the model. Without --explain all, it must be saved and fast."""
        if self._explain_mode == "all" or not report_entry.predicts_properties:
            return report_entry.predicts_properties
        runs = report_entry.first_seed_runs
        seconds = sum(sum(run.record.seconds.values()) for run in runs)
        if not all((run.path / MODEL_DIRECTORY).is_dir() for run in runs):
            reason = "has no saved model"
        elif seconds > _MAX_RETRAINING_SECONDS:
            reason = f"took {seconds:,.0f} s"
        else:
            return True
        description = f"{report_entry.name} on {report_entry.record.task} {reason}"
        self._skipped_explanations[description] = None
        return False

    def _try_analysis(
        self, name: str, entries: list[ReportEntry], analyze: Callable[[ReportEntry], DataFrame]
    ) -> list[DataFrame]:
        """Analyze each entry. A failure, such as a missing plugin or weights, becomes a note."""
        frames = []
        for entry in entries:
            try:
                frames.append(analyze(entry))
            except (InputError, RunError) as error:
                description = f"{entry.name} on {entry.record.task}"
                self.notes.append(f"No {name}.csv rows for {description}: {error}")
        self._frames[name] += frames
        return [frame for frame in frames if len(frame)]

    def _add_explanations(self, section: ReportSection, entries: list[ReportEntry]) -> None:
        registry, plugins, device = self._inputs.registry, self._inputs.plugins, self._device
        importance_frames = self._try_analysis(
            "importance", entries, lambda e: compute_permutation_importance(e, registry, device)
        )
        size_frames = self._try_analysis(
            "error-against-size", entries, lambda e: compute_scores_by_size(e, plugins, device)
        )
        metrics = entries[0].evaluation_set.kind.get_ranking_metrics() if entries else []
        for metric in metrics:
            metric_part = [metric.name] * (len(metrics) > 1)
            x = charts.make_importance_axis(metric)
            for frame in importance_frames:
                chart = charts.make_importance_chart(frame[frame.metric == metric.name], x)
                self._add_figure(section, [frame.model.iloc[0], *metric_part, "importance"], chart)
            lines = [frame[frame.metric == metric.name] for frame in size_frames]
            if lines := [line for line in lines if len(line) > 1]:
                y = AxisSpec(metric.display_name, metric.unit, log=not metric.higher_is_better)
                chart = charts.make_size_chart(concatenate_frames(lines), y)
                chart = chart.extend_caption(section.title)
                self._add_figure(section, [*metric_part, "error-against-size"], chart)

    def _render_text_files(self) -> Iterator[tuple[str, str]]:
        cells = [cell for column in self.table.columns for cell in column.cells.values()]
        citations = [(c.row.name, c.row.publication.citation) for c in cells if c.row.publication]
        bibtex = references.render_bibtex(self._inputs, citations)
        table = table_formats.to_markdown(self.table)
        yield "table.tex", table_formats.to_latex(self.table)
        yield "table.md", table
        yield "table.csv", _to_csv(self.table.to_frame())
        yield "report.tex", document.to_latex(self.sections, self.notes, bool(bibtex))
        yield "report.md", document.to_markdown(table, self.sections, self.notes)
        yield "references.bib", bibtex
        yield "repeat.sh", reproduction_script.render_script(self._inputs, self._flags)
        for name, frames in self._frames.items():
            if len(frame := concatenate_frames(frames)):
                yield f"analyses/{name}.csv", _to_csv(frame)

    def render_files(self) -> dict[str, bytes]:
        files = {name: text.encode() for name, text in self._render_text_files()}
        figures = {path: chart for s in self.sections for path, chart in s.figures.items()}
        with track_progress("Rendering figures", len(figures)) as report:
            for completed, (path, chart) in enumerate(figures.items(), start=1):
                files[f"{path}.pdf"] = render_chart(chart, "pdf")
                files[f"{path}.png"] = render_chart(chart, "png")
                report(completed, "")
        return files
