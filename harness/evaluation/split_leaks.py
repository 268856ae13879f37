"""Detection of stored runs whose rows violate a constraint of their own request."""

from collections.abc import Mapping, Sequence

from harness.data.custom.config import CustomDatasetConfig
from harness.data.splitting.folds import PREDEFINED, Split


def find_split_leak(
    split: Split,
    ids: Mapping[str, Sequence[str]],
    scored_subset: str,
    config: CustomDatasetConfig | None,
) -> str | None:
    """Return the cause and the remedy if the run trained on held-out rows or on scored groups.

    `ids` are the run's ids by subset. `config` is None for a registered task.
    """
    labels = split.dataset.labels
    if not (config or split.is_derived):
        return None  # a registered task's official splits are used as published
    if config and split.is_derived and PREDEFINED in labels.splits:
        (predefined,) = labels.get_folds(PREDEFINED)
        if not {*predefined["test"], *predefined["val"]}.isdisjoint([*ids["train"], *ids["val"]]):
            source = "--test-data" if config.test_data else "the split column"
            return (
                f"The split {split.name} trained on rows that {source} holds out. "
                "Repeat the run without --split and --folds."
            )
    if not labels.groups:
        return None
    training_ids = [*ids["train"], *(ids["val"] if scored_subset == "test" else ())]
    if set(labels.get_groups(training_ids)).isdisjoint(labels.get_groups(ids[scored_subset])):
        return None
    remedy = "Repeat the run with this release, which keeps each group in one subset"
    if not split.is_derived:
        remedy = "Move each group's rows to one subset, or omit --group, and repeat the run"
    elif split.name == "element":
        remedy = "Repeat the run with --split chemsys"
    source = f"--group {config.group}" if config else "the task"
    return (
        f"The split {split.name} put groups of {source} in both the training and the "
        f"{scored_subset} rows, so the score may be too good. {remedy}."
    )
