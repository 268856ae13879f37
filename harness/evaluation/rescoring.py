"""`bench leaderboard rescore`: scoring an entry's stored predictions on the ids of a ranking."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.evaluation.caveats import collect_entry_caveats, format_caveats
from harness.evaluation.entries import Entry, group_runs, load_published_entries
from harness.evaluation.ranking import EvaluationSet, Ranking
from harness.evaluation.ranking_cells import format_mean_and_std
from harness.evaluation.verification import RunVerifier
from harness.registry.manager import Plugin
from harness.runs.run_directory import Run, resolve_run_directories
from harness.utils.errors import InputError, make_unknown_name_error


def _load_single_entry(paths: Sequence[str | Path | Run], verifier: RunVerifier) -> Entry:
    entries = group_runs(verifier.verify_all(resolve_run_directories(paths)))
    if len(entries) > 1:
        first, second = (entry.runs[0].path for entry in entries[:2])
        raise InputError(f"{first} and {second} are not seeds or folds of one entry")
    return entries[0]


def rescore(
    runs: Sequence[str | Path | Run] = (),
    *,
    published: str | None = None,
    ids_from: str | Path | Run | None = None,
    plugins: Sequence[Plugin] = (),
) -> dict[str, Any]:
    """Score stored or published predictions as the leaderboard does.

    Args:
        runs: The runs of one entry, or directories that contain them. Mutually exclusive with
            `published`.
        published: The name of a published model. Requires `ids_from`.
        ids_from: A run, or a directory of folds, whose ids to score. The default is all ids of
            `runs`.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        A dictionary with `model`, `task`, `split` and `rows` (the number of ids), and, by metric
        name, `metrics` (the mean over seeds and folds), `units`, `seed_deviations` and
        `fold_deviations` (standard deviations, if there are several seeds or folds).
        `pooled` is true if the folds were pooled, and `caveats` is a list of sentences.

    Raises:
        InputError: The arguments do not select exactly one entry, or it does not cover the ids
            and labels of `ids_from`.
        RunError: A run fails verification, or published predictions cannot be downloaded.
    """
    if bool(runs) == bool(published) or (published and not ids_from):
        raise InputError("Pass either the runs of one entry, or --published with --ids-from")
    verifier = RunVerifier(plugins)
    reference = _load_single_entry([ids_from] if ids_from else runs, verifier)
    if published:
        entries = {e.name: e for e in load_published_entries(reference.split, required=True)}
        if published not in entries:
            raise make_unknown_name_error("published model", published, entries)
        entry = entries[published]
    else:
        entry = _load_single_entry(runs, verifier) if ids_from else reference
    evaluation_set = EvaluationSet(reference.split, reference.ids)
    if not evaluation_set.can_score(entry):
        raise InputError(
            f"{entry.name} was not scored on all the ids and labels of --ids-from {ids_from}"
        )
    scores = evaluation_set.score_entry(entry)
    return {
        "model": entry.name,
        "task": reference.split.dataset.task.name,
        "split": reference.split.name,
        "rows": evaluation_set.row_count,
        "metrics": scores.means,
        "units": {name: evaluation_set.kind.metrics[name].unit for name in scores.means},
        "seed_deviations": scores.seed_stds,
        "fold_deviations": scores.fold_stds,
        "pooled": evaluation_set.scorer.is_pooled,
        "caveats": format_caveats(collect_entry_caveats(entry, evaluation_set)),
    }


def format_rescore_result(result: dict[str, Any]) -> str:
    lines = ["{model} on {task}, {split} split, {rows:,} rows".format_map(result)]
    stds = result["seed_deviations"] | result["fold_deviations"]
    for name, mean in result["metrics"].items():
        unit = result["units"][name]
        text = format_mean_and_std(mean, stds.get(name), has_unit=unit is not None)
        lines.append(f"{name} {text} {unit or ''}".rstrip())
    return "\n".join([*lines, *result["caveats"]])


def to_relative_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _get_seed_directories(entry: Entry) -> list[str]:
    """Return one directory per seed, or one per run if a seed's folds are not siblings."""
    directories = [run.path for run in entry.runs]
    parents = list(dict.fromkeys(directory.parent for directory in directories))
    if len(entry.ids) > 1 and len(parents) == len(entry.predictions_by_seed):
        directories = parents
    return [to_relative_path(directory).as_posix() for directory in directories]


def build_rescore_command(ranking: Ranking, entry: Entry) -> list[str]:
    arguments = _get_seed_directories(entry) if entry.runs else ["--published", entry.name]
    if not entry.runs or entry.ids != ranking.evaluation_set.ids:
        arguments += ["--ids-from", _get_seed_directories(ranking.reference_entry)[0]]
    return ["bench", "leaderboard", "rescore", *arguments]
