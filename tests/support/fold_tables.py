"""Synthetic tables whose folds are degenerate, and a classifier to run on them."""

from pathlib import Path

import numpy as np

from helpers import write_plugin

RARE_LABELS = ["yes" if row in (2, 13) else "no" for row in range(72)]


def write_labels(labels, **columns):
    """Write one distinct composition per label, and return the arguments of `harness.run`."""
    metals = ("Fe", "Ti", "Ni", "Cu")
    formulas = [f"{metals[row % 4]}{row // 4 + 2}O" for row in range(len(labels))]
    columns = {"id": [f"r{row}" for row in range(len(labels))], "formula": formulas} | columns
    rows = zip(*columns.values(), labels, strict=True)
    lines = [",".join(map(str, row)) for row in [[*columns, "label"], *rows]]
    Path("table.csv").write_text("\n".join(lines))
    kind = "classification" if isinstance(labels[0], str) else "regression"
    return {"data": "table.csv", "target": "label", "kind": kind}


def write_classifier(logits="crystals.fraction_matrix() @ self.slopes * 9"):
    """Write the plugin `ridge`, whose probabilities are the softmax of the expression `logits`."""
    return write_plugin(
        ("self.mean = train.labels.mean()", "self.mean = 0"),
        ("(train.labels - self.mean)", "np.eye(self.context.problem.classes)[train.labels]"),
        (
            "return crystals.fraction_matrix() @ self.slopes + self.mean",
            f"odds = np.exp({logits})\n        return odds / odds.sum(axis=1, keepdims=True)",
        ),
        ("needs=", 'kinds=("classification",), needs='),
    )


def read_pooled_predictions(runs, labels):
    """Return the labels and the prediction columns of all test rows of `runs`."""
    fold_ids, folds = zip(*(run.predictions() for run in runs), strict=True)
    ids = np.concatenate(fold_ids)
    columns = {name: np.concatenate([fold[name] for fold in folds]) for name in folds[0]}
    return np.array([labels[int(row_id[1:])] for row_id in ids]), columns
