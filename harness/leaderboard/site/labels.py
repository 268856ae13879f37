"""The site's labels and descriptions of splits, test sets, sources and model variants."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from harness.evaluation.entries import describe_options
from harness.evaluation.ranking import Ranking, RankingRow
from harness.models.model import DEFAULT_PRESET
from harness.runs.spec import format_option_assignments

SOURCE_DESCRIPTIONS = {
    "run here": "Trained by the harness, and scored on exactly this table's test ids.",
    "run here, rescored": "Trained by the harness and tested on more ids. Its predictions are scored again on this table's.",
    "published, rescored": "Trained by others, who published every prediction. Those are scored here on this table's ids.",
    "quoted": "A published figure, with no predictions to check. It is shown only on the whole test set, and gets no rank.",
}

_GROUPED_SPLIT_DESCRIPTIONS = {
    "composition": "No composition is in both the training and the test rows, so a polymorph cannot give a label away.",
    "chemsys": "No chemical system, which is a set of elements such as Li-Fe-O, is in both the training and the test rows.",
    "group": "No group, as the data's own column names them, is in both the training and the test rows.",
}
_ELEMENT_SPLIT_DESCRIPTION = "Every test material holds an element that no training material has."
_OFFICIAL_SPLIT_DESCRIPTION = "The training and test rows are those that the data's source gives."


def format_table_name(ranking: Ranking) -> str:
    suffix = "" if ranking.is_overall else f", by {ranking.metric.display_name}"
    return f"{ranking.split_name} split, {ranking.test_set_description}{suffix}"


def describe_split(ranking: Ranking) -> str:
    split = ranking.evaluation_set.split
    if note := ranking.task.split_notes.get(split.name):
        return note
    if not split.is_derived:
        return _OFFICIAL_SPLIT_DESCRIPTION
    if split.name == "element":
        return _ELEMENT_SPLIT_DESCRIPTION
    return _GROUPED_SPLIT_DESCRIPTIONS[split.grouping]


def describe_coverage(ranking: Ranking) -> str:
    """Describe the rows and folds that `ranking` covers. Return "" for a complete, single test set."""
    size, total = ranking.evaluation_set.row_count, ranking.split_row_count
    folds = ranking.records[0].folds
    sentences = []
    if ranking.is_scored_on_training_data:
        sentences.append("The models were trained on these rows, so the scores earn no rank.")
    if size < total:
        sentences.append(
            f"Some models here could be tested on only {size:,} of the {total:,} test rows, as when "
            "the others lack a structure or a formula in the copy of the data used. Every entry is "
            f"scored on those same {size:,}, so the scores do not compare with figures for all {total:,}."
        )
    if len(ranking.records) < folds:
        sentences.append(f"This table covers {len(ranking.records)} of the {folds} folds.")
    elif folds > 1:
        sentences.append(
            f"Each model is trained {folds} times, and tested each time on another fold."
        )
        if not ranking.is_pooled:
            sentences.append("A score is the mean ± the standard deviation over the folds.")
    return " ".join(sentences)


def describe_better_quoted_rows(ranking: Ranking, row: RankingRow) -> str:
    """Describe how many quoted scores are better than `row`, since its rank excludes them."""
    count = sum(bool(other.quoted) for other in ranking.rows[: ranking.rows.index(row)])
    return f"behind {count} quoted" if count and row.rank else ""


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 1 else "under 1 s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def format_release(row: RankingRow) -> str:
    """Format the harness version and commit of a local row. Return "" for a published row."""
    releases = [(record.versions.get("matharness"), record.commit) for record in row.records]
    return " ".join(filter(None, releases[0])) if releases else ""


def _describe_configuration(row: RankingRow) -> str:
    if not row.records:
        return ""
    record = row.records[0]
    parts = [f"preset {record.preset}"] * (record.preset != DEFAULT_PRESET)
    if record.conditions or record.origin.own or record.parent:
        parts.append(describe_options(record))
    else:
        parts += format_option_assignments(record.changed_options)
    parts += [f"tuned in {record.trials:,} trials"] * bool(record.trials)
    return ", ".join(filter(None, parts))


_DISAMBIGUATORS: tuple[Callable[[RankingRow], str], ...] = (
    lambda row: f"{row.records[0].coverage.train.used:,} training rows",
    lambda row: f"version {format_release(row)}",
    lambda row: f"code {row.records[0].code[:4]}",
    lambda row: f"entry {row.entry.key.rpartition('_')[2] if row.entry else ''}",
)


def build_variant_labels(rows: Sequence[RankingRow]) -> dict[RankingRow, str]:
    """Label each row with its configuration, plus a disambiguator if that label is not unique."""
    labels, groups = {row: _describe_configuration(row) for row in rows}, defaultdict(list)
    for row in (row for row in rows if row.records):
        groups[row.name, labels[row]].append(row)
    for group in (group for group in groups.values() if len(group) > 1):
        describe = max(_DISAMBIGUATORS, key=lambda function: len(set(map(function, group))))
        labels |= {row: ", ".join(filter(None, [labels[row], describe(row)])) for row in group}
    return labels
