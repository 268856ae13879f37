"""The 13 tasks of Matbench v0.1, with its ids, its five folds and its leaderboard's scores."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from harness import (
    PublishedPredictions,
    QuotedScore,
    RemoteFile,
    Source,
    Target,
    TaskSpec,
    hookimpl,
)

_PAPER = "Dunn et al., npj Comput. Mater. 6, 138 (2020)"
_LEADERBOARD_CITATION = f"Matbench leaderboard at commit 102cff4: {_PAPER}"
_REPOSITORY_URL = "https://raw.githubusercontent.com/materialsproject/matbench"
_OUTSIDE_DATA = {
    "AlchemBERT": ("the training text of BERT",),
    "Darwin": ("the training text of the DARWIN language model",),
    "gptchem": ("the training text of GPT-3",),
}
# Matbench's reviewers treat pretraining on a task's materials as leakage, and name MPtrj.
_REJECTED_PRETRAINING_DATA = ("MPtrj", "Materials Project")
_NOTES = {
    "TabPFN-MatSelect-HYD": "It uses a pretrained tabular transformer, which is not counted as outside data."
}

# By algorithm name and then by metric: the mean and the standard deviation over the folds.
LeaderboardScores = dict[str, dict[str, list[float]]]


def _check_content(expected_digest: str, path: Path) -> None:
    from harness_matbench.reader import compute_content_digest

    if compute_content_digest(path) != expected_digest:
        raise ValueError(f"the digest of its compositions and labels is not {expected_digest}")


def _create_quoted_scores(scores: LeaderboardScores) -> tuple[QuotedScore, ...]:
    return tuple(
        QuotedScore(
            name,
            "official",
            {metric: mean for metric, (mean, _) in metrics.items()},
            _LEADERBOARD_CITATION,
            fold_deviations={metric: deviation for metric, (_, deviation) in metrics.items()},
            outside_data=_OUTSIDE_DATA.get(name, ()),
        )
        for name, metrics in scores.items()
    )


def _create_published_predictions(name: str, submission: dict[str, str]) -> PublishedPredictions:
    """Return the spec of a submission's `results.json.gz`, which contains all of its tasks."""
    path = f"benchmarks/{submission['directory']}/results.json.gz"
    url = f"{_REPOSITORY_URL}/{submission['commit']}/{path}"
    return PublishedPredictions(
        name,
        RemoteFile(f"matbench/{path}", url, submission["sha256"]),
        "official",
        f"Matbench leaderboard: {_PAPER}",
        note=_NOTES.get(name, ""),
        outside_data=_OUTSIDE_DATA.get(name, ()),
    )


def _create_task(
    dataset_name: str,
    metadata: dict[str, Any],
    scores: LeaderboardScores,
    published: list[PublishedPredictions],
) -> TaskSpec:
    upstream, is_classification = f"matbench_{dataset_name}", metadata["unit"] == "boolean"
    file = RemoteFile(
        f"matbench/{upstream}.json.gz",
        f"https://ml.materialsproject.org/projects/{upstream}.json.gz",
        metadata["sha256"],
        partial(_check_content, metadata["content"]) if "content" in metadata else None,
    )
    target = (
        Target(metadata["target"], classes=("False", "True"))
        if is_classification
        else Target(metadata["target"], metadata["unit"], bounds=(metadata.get("minimum"), None))
    )
    reader_arguments = (dataset_name, str(metadata["rows"]))
    return TaskSpec(
        upstream.replace("_", "-"),
        Source("harness_matbench.reader:read_crystals", (file,), reader_arguments),
        Source("harness_matbench.reader:read_labels", (file,), (dataset_name,)),
        (target,),
        metadata["summary"],
        kind="classification" if is_classification else "regression",
        splits=("official",),
        published=tuple(entry for entry in published if entry.name in scores),
        quoted=_create_quoted_scores(scores),
        scoring={"rank_by": "rocauc"} if is_classification else {},
        export_names={"matbench": upstream},
        citation=f"{_PAPER}; data from {metadata['source']}",
        independent_rows=True,
        given_away_by=tuple(metadata.get("given_away_by", ())),
        export_rejected_data={"matbench": _REJECTED_PRETRAINING_DATA},
        collection="Matbench",
        split_notes={"official": "Matbench's own five folds, drawn at random."},
    )


@hookimpl
def bench_tasks() -> list[TaskSpec]:
    datasets, scores, submissions = (
        json.loads(Path(__file__).with_name(name).read_bytes())
        for name in ("datasets.json", "leaderboard.json", "submissions.json")
    )
    published = [_create_published_predictions(*item) for item in submissions.items()]
    return [_create_task(name, datasets[name], scores[name], published) for name in datasets]
