"""`--init-from`: weight transfer, and the count of rows that overlap with the parent's."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from safetensors.numpy import load_file

import harness
from harness import SYMBOLS
from harness.runs.fine_tuning import count_overlap
from helpers import sample_structures

PLUGIN_SOURCE = """
import numpy as np
from torch import nn
import harness

class Options(harness.TorchOptions):
    width: int = 8
    epochs: int = 1
    spare_validation: bool = False

class Network(nn.Module):
    def __init__(self, width, outputs, conditions):
        super().__init__()
        self.element, self.hidden = nn.Embedding(119, width), nn.Linear(width, width)
        self.conditions = harness.toolkit.ConditionEmbedding(conditions, width)
        self.out = nn.Linear(width, outputs)

    def forward(self, inputs):
        fractions, conditions, rows = inputs
        states = self.conditions(fractions @ self.element.weight, conditions, rows)
        return self.out(self.hidden(states).tanh())

class Bag(harness.TorchModel):
    Options = Options

    def build(self):
        return Network(self.options.width, self.outputs, self.context.problem.conditions)

    def batches(self, crystals):
        x, t = self.tensor(crystals.fraction_matrix()), self.tensor(crystals.conditions)
        return lambda rows: (x[rows], t[rows], self.tensor(np.arange(len(rows))))

@harness.hookimpl
def bench_models():
    kinds = ("regression", "classification")
    return [harness.ModelSpec("bag", Bag, kinds=kinds, needs="composition", reads_conditions=True)]
"""
FROZEN_OPTIONS = {"learning_rate": 1e-12}


def write_compound_table(name, metals, anion="O"):
    formulas = [f"{metal}{count}{anion}7" for metal in metals.split() for count in range(1, 7)]
    rows = np.arange(len(formulas))
    columns = {"y": rows / 10, "z": rows % 5, "category": np.array(["a", "b", "c"])[rows % 3]}
    pandas.DataFrame({"formula": formulas, "T": 300 + rows, **columns}).to_csv(name, index=False)
    return name


def run_bag_model(data, target="y", **request):
    Path("bag.py").write_text(PLUGIN_SOURCE)
    return harness.run("bag", data=data, target=target, plugins=["bag.py"], **request)[0]


def load_weights(run, directory=""):
    return load_file(run.path / "model" / directory / "weights.safetensors")


@pytest.fixture
def parent():
    return run_bag_model(
        write_compound_table("old.csv", "Li Na K Fe Co Ni"), fit_all=True, seeds=[7]
    )


def test_classifier_inherits_all_regressor_layers_except_the_output(parent):
    arguments = {"kind": "classification", "inputs": ["T"], "options": FROZEN_OPTIONS}
    child = run_bag_model(
        write_compound_table("new.csv", "Rb Fe Co Ni Li Na", "S"),
        "category",
        init_from=parent,
        **arguments,
    )
    parent_weights, child_weights = load_weights(parent), load_weights(child)
    assert np.allclose(
        child_weights["network.hidden.weight"], parent_weights["network.hidden.weight"]
    )
    assert child_weights["network.out.weight"].shape == (3, 8)
    assert np.allclose(child_weights["network.conditions.layers.2.weight"], 0, atol=1e-9)
    parent_embedding, child_embedding = (
        w["network.element.weight"] for w in (parent_weights, child_weights)
    )
    assert np.allclose(child_embedding[26], parent_embedding[26])
    assert np.allclose(
        child_embedding[SYMBOLS.index("Rb")], parent_embedding[[3, 11, 19]].mean(axis=0)
    )  # Li, Na and K
    assert child.record.outside_data == [parent.record.task]
    assert (child.record.parent.path, child.record.parent.overlap) == (str(parent.path), 0)
    assert harness.add_results([child])


def test_each_target_is_initialized_from_the_parent_target_of_the_same_name():
    parent = run_bag_model(
        write_compound_table("old.csv", "Li Na K"), ["y", "z"], options={"epochs": 5}
    )
    child = run_bag_model(
        write_compound_table("new.csv", "Fe Co Ni"), "z", init_from=parent, options=FROZEN_OPTIONS
    )
    child_weights, parent_weights = (
        load_weights(child)["network.out.weight"],
        load_weights(parent, "z")["network.out.weight"],
    )
    assert np.allclose(child_weights, parent_weights)
    assert not np.allclose(child_weights, load_weights(parent, "y")["network.out.weight"])


def test_parent_weights_are_part_of_the_run_key(parent, bench):
    data = write_compound_table("new.csv", "Rb Cs Cu")
    baseline, child = run_bag_model(data), run_bag_model(data, init_from=parent)
    assert not child.reused and child.metrics != baseline.metrics
    shutil.copytree(parent.path, "copy")
    assert run_bag_model(data, init_from="copy").reused
    assert (
        "reused"
        in bench(*shlex.split(child.record.spec.format_command([child.record.seed]))[1:]).stdout
    )
    assert not run_bag_model(
        data, init_from=run_bag_model("old.csv", fit_all=True, seeds=[8])
    ).reused


def test_overlap_is_reported_and_rejected_by_the_leaderboard(parent, bench):
    # The same compositions under other ids, and an intermediate run that has none of them.
    Path("test.csv").write_text("formula,y\nO14Li2,1\nFe4O14,2\nCuO,3\n")
    intermediate = run_bag_model(
        write_compound_table("between.csv", "Mg Ca"), init_from=parent, fit_all=True
    )
    child = run_bag_model(
        write_compound_table("new.csv", "Rb Cs"), test_data="test.csv", init_from=intermediate
    )
    assert child.record.parent.overlap == 2 and "Li" in child.record.parent.elements
    assert child.record.outside_data == [intermediate.record.task, parent.record.task]
    output = bench(*shlex.split(child.record.spec.format_command([child.record.seed]))[1:]).stdout
    assert "trained on 2 of the scored crystals" in output
    with pytest.raises(harness.RunError, match="trained on 2 of"):
        harness.add_results([child])


@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: write_compound_table(path, "Mg Ca Sr Ba Ti V")]
)
def test_unknown_overlap_is_not_treated_as_zero(change):
    parent = run_bag_model(
        write_compound_table("old.csv", "Li Na K Fe Co Ni"), id="T", fit_all=True
    )
    change(Path("old.csv"))
    child = run_bag_model(write_compound_table("new.csv", "Rb Cs Cu"), init_from=parent)
    assert child.record.parent.overlap is None and not child.record.is_free_of_parent_overlap


def test_overlap_compares_structures_if_both_rows_have_one(demo):
    train_crystals = sample_structures(demo, 1, 0)
    structure = train_crystals[0].to_pymatgen()
    expanded = structure.copy().scale_lattice(1.2 * structure.volume)
    scored = harness.read_crystals([structure * (2, 1, 1), expanded, structure.composition, "UO2"])[
        1
    ]
    assert count_overlap(train_crystals, scored) == (2, 3)
    assert count_overlap(train_crystals.drop_structures(), scored) == (3, 3)


def test_incompatible_parent_is_rejected(parent):
    with pytest.raises(harness.InputError, match="width=8"):
        run_bag_model("old.csv", init_from=parent, options={"width": 16})
    with pytest.raises(harness.InputError, match="mean .*--init-from"):
        harness.run("mean", "demo-cv", init_from=parent)
    with pytest.raises(harness.InputError, match="is a run of mean"):
        run_bag_model("old.csv", init_from=harness.run("mean", "demo-cv")[0])


_TRANSFORMER_OPTIONS = {"width": 8, "feed_forward": 8, "pretrain": False}
SMALL_OPTIONS = {
    "hybrid": {"networks": 1, "width": 8, "layers": 1, "boosters": 1, "rounds": 2},
    "alignn": {"width": 8, "embedding_width": 8, "gcn_layers": 1},
    "matinformer": _TRANSFORMER_OPTIONS,
    "de-matinformer": {**_TRANSFORMER_OPTIONS, "fused_width": 8},
    "crystal-clip": {"width": 8, "layers": 1, "code_width": 8},
    "lookup": {"width": 8, "layers": 1},
    "meidnet": {},
}


@pytest.mark.parametrize("name", SMALL_OPTIONS)
def test_every_built_in_network_loads_parent_weights(name, tmp_path):
    from harness.kinds.kind import ModelFactory, create_kind
    from harness.models.parent import ParentModel
    from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
    from harness.runs.model_config import load_model_class

    spec = harness.Registry().get_model(name)

    def train_and_save(kind_name, seed, options, parent=None):
        kind, model_class = create_kind(create_sample_schema(kind_name)), load_model_class(spec)
        context = harness.Context(seed, "cpu", featurizers=spec.featurizers)
        options = model_class.resolve_options(
            "fast", {**SMALL_OPTIONS[name], "epochs": 1, **options}, name
        )
        model, subset = (
            kind.build_model(ModelFactory(model_class, options, context)),
            generate_sample_subset(kind.schema, 12, 0),
        )
        member = model.members[0].model if kind_name != "alignment" else model
        outputs = len(kind.targets[0].classes) or 1
        member.parent = parent and ParentModel(parent, tuple(range(1, 119)), (1, outputs), True)
        kind.fit(model, subset, subset)
        (directory := tmp_path / f"seed{seed}").mkdir()
        model.save(directory)
        return directory, load_file(next(directory.rglob("weights.safetensors")))

    directory, parent_weights = train_and_save(spec.kinds[0], 1, {})
    _, child_weights = train_and_save(spec.kinds[-1], 2, FROZEN_OPTIONS, directory)
    matrices = [key for key, value in child_weights.items() if value.ndim > 1]
    resized = [k for k in matrices if child_weights[k].shape != parent_weights[k].shape]
    assert len(resized) == len(spec.kinds) - 1 and len(matrices) > 5
    for key in set(matrices) - set(resized):
        assert np.allclose(child_weights[key], parent_weights[key], atol=1e-6), key
