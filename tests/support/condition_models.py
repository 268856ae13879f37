"""A least-squares model of the conditions, which fits a linear target exactly."""

from custom_tables import write_file

METALS = ["Li", "Na", "K", "Mg", "Ca", "Sr", "Ti", "Fe", "Co", "Ni"]
FORMULAS = [f"{metal}{anion}" for metal in METALS for anion in ("O", "O2", "F2", "F3")]

_PLUGIN_SOURCE = """
import numpy as np
import harness

def build_design_matrix(crystals):
    return np.column_stack([{columns}, np.ones(len(crystals))])

class Linear(harness.RegressionModel):
    def fit(self, train, val):
        self.coefficients = np.linalg.lstsq(build_design_matrix(train.crystals), train.labels)[0]

    def predict(self, crystals):
        return build_design_matrix(crystals) @ self.coefficients

    def save(self, directory):
        np.save(directory / "coefficients.npy", self.coefficients)

    def load(self, directory):
        self.coefficients = np.load(directory / "coefficients.npy")

@harness.hookimpl
def bench_models():
    return [harness.ModelSpec("linear", Linear, needs="composition", reads_conditions=True)]
"""


def write_linear_plugin(*, use_oxygen_fraction=False):
    columns = "crystals.fraction_matrix()[:, 8], " * use_oxygen_fraction + "crystals.conditions"
    return [write_file(_PLUGIN_SOURCE.format(columns=columns), "linear.py")]
