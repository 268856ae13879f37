"""`bench score`: scoring an external prediction file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.data.dataset import Dataset
from harness.data.splitting.folds import Split
from harness.evaluation.bootstrap import aggregate_scores
from harness.evaluation.caveats import collect_label_caveats, format_caveats
from harness.evaluation.prediction_files import read_prediction_file
from harness.evaluation.ranking import EvaluationSet
from harness.evaluation.submissions import get_test_ids
from harness.registry.manager import Plugin, Registry
from harness.runs.migrations.stored_tasks import load_stored_task
from harness.runs.migrations.v1_ids import get_migrated_ids
from harness.runs.record import FORMAT_VERSION
from harness.runs.request import TaskLike, add_inline_specs, build_task_source, find_split
from harness.runs.run_directory import open_runs
from harness.runs.spec import cache_custom_task
from harness.utils.errors import InputError


@cache_custom_task()
def score(
    task: TaskLike,
    path: str | Path,
    *,
    split: str | None = None,
    ids_from: str | Path | None = None,
    plugins: Sequence[Plugin] = (),
) -> dict[str, Any]:
    """Score a file of `id,prediction` on a task's test set, or on the test ids of the run `ids_from`.

    Args:
        task: A registered task name, the path of a TOML task file, or a `TaskSpec`.
        path: A table of predictions for every fold's test rows, or a Matbench `results.json.gz`.
        split: The name of a split. The default is that of `ids_from`, or the task's first.
        ids_from: A run directory, or a directory of folds, whose test ids to score.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        A dictionary with `task`, `split`, `coverage`, `metrics` (the mean over folds or, if
        `pooled`, the scores of all folds together), `fold_deviations`, `folds` (each fold's
        metrics) and `caveats` (a list of sentences).

    Raises:
        InputError: An id is missing, unknown or repeated, or a prediction is not finite.
    """
    runs = open_runs([ids_from]) if ids_from else []
    spec, _ = load_stored_task(
        build_task_source(task, {}, Path()),
        runs[0].record.format if runs else FORMAT_VERSION,
        Registry(add_inline_specs(plugins, task)),
    )
    is_stored_split = runs and split in (None, runs[0].record.split)
    name = runs[0].record.split if is_stored_split else find_split(task, split, plugins).name
    for record in (run.record for run in runs):
        if (record.task, record.split) != (spec.name, name):
            raise InputError(
                f"--ids-from {ids_from} is a run on {record.task} with the split {record.split}; "
                f"expected {spec.name} with the split {name}"
            )
    task_split = Split(Dataset(spec), name)
    folds = {run.record.fold: get_migrated_ids(run)["test"] for run in runs} or {
        index: list(fold.test) for index, fold in task_split.folds.items()
    }
    ids, all_ids = [name for test in folds.values() for name in test], get_test_ids(task_split)
    if not ids:
        raise InputError(f"The split {name} has no test rows")
    predictions = read_prediction_file(Path(path), task_split, ids)
    scorer = EvaluationSet(task_split, folds).scorer
    outcomes = list(map(predictions.select_ids, folds.values()))
    scores = list(map(scorer.kind.compute_scores, outcomes, (f.labels for f in scorer.folds)))
    aggregates = aggregate_scores([scorer.compute_scores(outcomes)])
    return {
        "task": spec.name,
        "split": name,
        "coverage": {"test": {"used": len(ids), "total": len(all_ids)}},
        "metrics": {metric: aggregates.means.get(metric) for metric in scores[0]},
        "fold_deviations": aggregates.fold_stds,
        "folds": scores,
        "pooled": scorer.is_pooled,
        "caveats": format_caveats(collect_label_caveats(scorer)),
    }
