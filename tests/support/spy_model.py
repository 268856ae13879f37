"""A model that logs the rows that it receives, and a table whose rows it can identify."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from harness import SYMBOLS

SPY_PLUGIN_SOURCE = """
import json
import numpy as np
import harness

def get_rows(crystals):
    return (np.rint(crystals.atom_counts).astype(int) // 4 - 1).tolist()

class Spy(harness.RegressionModel):
    class Options(harness.RegressionOptions):
        offset: float = 0.0
        validation: bool = True

        def wants_validation(self):
            return self.validation

        def wants_pool(self):
            return True

    def fit(self, train, val):
        self.entry = {"train": get_rows(train.crystals), "val": get_rows(val.crystals)}
        self.entry |= {"pool": get_rows(self.context.pool), "groups": train.groups.tolist()}
        self.entry["inner_folds"] = train.inner_folds(3).tolist()
        with open("spy.jsonl", "a") as stream:
            print(json.dumps(self.entry), file=stream)

    def predict(self, crystals):
        if hasattr(self, "entry"):  # only a tuning trial predicts without saving and loading
            with open("spy.jsonl", "a") as stream:
                print(json.dumps(self.entry | {"scored": get_rows(crystals)}), file=stream)
        return np.full(len(crystals), self.options.offset)

    def save(self, directory): ...

    def load(self, directory): ...

@harness.hookimpl
def bench_models():
    return [harness.ModelSpec("spy", Spy, needs="composition")]
"""
CATIONS = [*SYMBOLS[19:32], *SYMBOLS[37:43], *SYMBOLS[44:50]]
ANIONS = ["O", "S", "Se", "Te", "F", "Cl", "Br", "I"]


def write_spy_plugin():
    Path("spy.py").write_text(SPY_PLUGIN_SOURCE)
    return "spy.py"


def read_and_clear_spy_log():
    """Return and delete the logged entries. Row `i` of the table has `4 * (i + 1)` atoms."""
    path = Path("spy.jsonl")
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return list(map(json.loads, lines))


def make_spy_table(seed, row_count=120):
    """Build binary compounds, three to a paper. Some systems and compositions span papers."""
    rng, rows = np.random.default_rng(seed), []
    systems = rng.permutation([(cation, anion) for cation in CATIONS for anion in ANIONS]).tolist()
    for row in range(row_count):
        is_repeated = row and rng.random() < 0.2
        cation, anion = systems[row] = systems[rng.integers(row) if is_repeated else row]
        ratio = int(rng.integers(1, 3))
        rows.append(
            {
                "id": str(row),
                "formula": f"{cation}{ratio * (row + 1)}{anion}{(4 - ratio) * (row + 1)}",
                "y": rng.normal(),
                "paper": f"p{row // 3}",
                "chemsys": f"{cation}-{anion}",
                "composition": f"{cation}-{anion}-{ratio}",
            }
        )
    return pd.DataFrame(rows)
