"""Generate one small run, on synthetic data, for each feature that format 2 added.

`python tests/support/format2_runs.py` generated tests/fixtures/format-2. These fixtures must not
change once a release has written the format. A later format requires separate fixtures.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas

import harness
from harness.runs.run_directory import WORKING_DIRECTORY_FILE, find_runs

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format-2"
TABLE_NAME = "oxides.csv"
_TREE_OPTIONS = {"boosters": 1, "rounds": 4, "leaves": 3, "leaf_rows": 3}
_NETWORK_OPTIONS = {
    "pretrain": False,
    "epochs": 2,
    "layers": 1,
    "width": 4,
    "heads": 1,
    "feed_forward": 4,
}


def _generate_table():
    rng, metals = np.random.default_rng(0), ("Fe", "Ti", "Ni", "Cu")
    metal_indices, counts, temperatures = (
        np.arange(48) % 4,
        np.arange(48) // 4 + 1,
        rng.integers(3, 9, 48),
    )
    gaps = (1 + metal_indices) * counts / (counts + 1) + rng.uniform(0, 0.3, 48)
    routes = rng.choice(["sintered", "sol-gel"], 48)
    columns = {
        "formula": [
            f"{metals[index]}{count}O" for index, count in zip(metal_indices, counts, strict=True)
        ],
        "T": 100 * temperatures,
        "route": routes,
        "gap": gaps,
        "resistivity": np.where(counts == 3, np.nan, 10 ** (gaps - temperatures / 4)),
        "hardness": gaps - temperatures / 4 + (routes == "sintered"),
        "colour": np.array(["black", "brown", "red"])[np.digitize(gaps, [1.5, 2.7])],
    }
    return pandas.DataFrame(columns).round(4)


def generate_fixtures():
    _generate_table().to_csv(TABLE_NAME, index=False)
    tree_arguments = {"model": "composition-gbm", "data": TABLE_NAME, "options": _TREE_OPTIONS}
    harness.run(**tree_arguments, target="gap", folds=2, out="folds")
    harness.run(**tree_arguments, target="colour", kind="classification", out="classes")
    harness.run(**tree_arguments, target="hardness", inputs=["T", "route"], out="conditions")
    log_targets = {"resistivity": {"transform": "log10"}}
    harness.run(**tree_arguments, target="gap", targets=log_targets, out="several-targets")
    harness.tune(
        **tree_arguments, target="gap", folds=2, grid={"shrinkage": [0.1, 0.5]}, jobs=1, out="tuned"
    )
    auto_options = {"minutes": 0.001, "epochs": 1, "rounds": 3}
    harness.run("auto", data=TABLE_NAME, target="gap", options=auto_options, out="auto")
    (parent,) = harness.run("matinformer", "demo-class", options=_NETWORK_OPTIONS, out="parent")
    harness.run(
        "matinformer", "demo-cv", options=_NETWORK_OPTIONS, init_from=parent, out="fine-tuned"
    )
    harness.add_results(["tuned"], board="board")
    for directory in [*Path().glob("*/_*"), "parent"]:
        shutil.rmtree(directory)
    for path in filter(Path.exists, (run / WORKING_DIRECTORY_FILE for run in find_runs(Path()))):
        path.write_text(json.dumps(json.loads(path.read_text())[:1]))  # the other path is absolute


if __name__ == "__main__":
    shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
    FIXTURE_DIRECTORY.mkdir()
    os.chdir(FIXTURE_DIRECTORY)
    generate_fixtures()
