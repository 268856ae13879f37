"""Generate runs on tables that release 0.2.0 misread, and runs whose split leaked.

This script generated tests/fixtures/format-2-tables, with release 0.2.0 on `PYTHONPATH`.
"""

import json
import os
import shutil
from pathlib import Path

import pandas

import harness

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format-2-tables"
REQUESTS = {
    "grades": {"data": "grades.csv"},
    "grades-skipped": {"data": "grades.csv", "skip_bad_rows": True},
    "detected-column": {"data": "alloys.csv"},
    "now-readable": {"task": "readable.toml", "target": None},
    "classes": {"data": "oxides.csv", "target": "phase", "kind": "classification"},
    "categories": {"data": "oxides.csv", "inputs": "gas"},
    "groups": {"data": "oxides.csv", "group": "site"},
    "leaked-group": {"data": "oxides.csv", "group": "paper", "split": "chemsys"},
    "leaked-test-data": {"data": "train.csv", "test_data": "test.csv", "split": "chemsys"},
    "leaked-given": {"data": "train.csv", "test_data": "test.csv", "group": "paper"},
}


def _write_tables():
    metals = ("Fe", "Ti", "Ni", "Cu", "Zn", "Mg", "Ca", "Sr", "Ba", "Mn", "Cr", "Zr")
    table = pandas.DataFrame(
        {
            "formula": [f"{metals[row // 2]}{1 + row % 2}O2" for row in range(24)],
            "gap": [row * 7 % 24 / 8 for row in range(24)],
            "phase": ["F", "N", "T"] * 8,
            "gas": ["CO", "Co", "co", "Ar"] * 6,
            "site": ["CO", "Co", "a1", "a2", "a3", "a4"] * 4,
        }
    )
    # Each paper has two chemical systems.
    table["paper"] = [f"p{row // 4}" for row in range(24)]
    table.to_csv("oxides.csv", index=False)
    table[:18].to_csv("train.csv", index=False)
    table[18:].to_csv("test.csv", index=False)
    gaps = table[["formula", "gap"]]
    gaps.replace({"Ti1O2": "Al6061", "Ni1O2": "ITO"}).to_csv("grades.csv", index=False)
    readable = gaps.replace({"Zr1O2": "MAPbI3"}).assign(split=["train"] * 18 + ["test"] * 6)
    readable.to_csv("readable.csv", index=False)
    task_text = 'data = "readable.csv"\ntarget = "gap"\nskip_bad_rows = true\n'
    Path("readable.toml").write_text(task_text)
    names = ["ITO", "YBCO", "BSCCO", "IN718", "IN625", "SS316", "SS304", "Fe2O3"]
    pandas.DataFrame({"sample": names, "gap": gaps.gap[:8]}).to_csv("alloys.csv", index=False)


def generate_fixtures():
    _write_tables()
    for name, request in REQUESTS.items():
        harness.run("mean", **{"target": "gap"} | request, out=f"runs/{name}")
        harness.add_results([f"runs/{name}"], board=name)
    shutil.rmtree("runs")
    for path in Path().rglob("workdir.json"):
        path.write_text(json.dumps(json.loads(path.read_text())[:1]))


if __name__ == "__main__":
    shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
    FIXTURE_DIRECTORY.mkdir()
    os.chdir(FIXTURE_DIRECTORY)
    generate_fixtures()
