"""Synthetic data for the report tests."""

import numpy as np
import pandas as pd

PLUGINS = ["plugin.py"]
METALS = ["Li", "Na", "K", "Mg", "Ca", "Al", "Ti", "Fe", "Cu", "Zn", "Ba"]


def make_compound_table(count=120):
    """Return unique formulas. `Cp` depends on the oxygen fraction and `T`, and not on `noise`."""
    random = np.random.default_rng(0)
    choices = [(m, a, x, b) for m in METALS for a in (1, 2, 3) for x in "OFS" for b in (4, 5, 7)]
    rows = [choices[index] for index in random.permutation(len(choices))[:count]]
    table = pd.DataFrame({"formula": [f"{m}{a}{x}{b}" for m, a, x, b in rows]})
    table["T"], table["noise"] = random.integers(300, 900, count), random.random(count)
    oxygen = np.array([b / (a + b) * (x == "O") for _, a, x, b in rows])
    return table.assign(Cp=20 + 30 * oxygen + table["T"] / 100 + random.normal(0, 0.5, count))
