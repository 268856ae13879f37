import dataclasses
import gc
import json
import pickle
import re
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.kinds.kind import ModelFactory, TargetSchema, create_kind
from harness.plugin_tools.samples import generate_sample_subset
from harness.runs.run_directory import compute_checksums
from harness.utils import csv_io, storage
from helpers import PROJECT_ROOT, SMALL_MATINFORMER_OPTIONS, read_run_predictions, write_plugin

RIDGE_COMMAND = ("run", "--plugin", "plugin.py", "--model", "ridge", "--task", "demo-cv")


def run_ridge(**settings):
    return harness.run("ridge", "demo-cv", plugins=["plugin.py"], **settings)


def test_run_directory_matches_the_documented_format(bench, demo):
    write_plugin()
    first, second = json.loads(bench(*RIDGE_COMMAND, "--seeds", "0,1", "--json").stdout)
    assert (first["format"], first["seed"], second["seed"]) == (3, 0, 1)
    assert set(first["metrics"]) == {"mae", "rmse", "r2", "mad", "mae_over_mad"}
    run = harness.Run.open(first["path"])
    assert run.read_verified_text("predictions.csv").startswith("id,prediction\n")
    errors = read_run_predictions(run) - demo.labels.get_values(run.ids()["test"])[:, 0]
    assert first["metrics"]["mae"] == pytest.approx(np.abs(errors).mean())
    assert "±" in bench(*RIDGE_COMMAND, "--seeds", "0,1").stdout


def test_run_is_reused_only_if_nothing_changed():
    write_plugin()
    assert [run_ridge()[0].reused, run_ridge()[0].reused, run_ridge(force=True)[0].reused] == [
        False,
        True,
        False,
    ]
    for change in (
        {"seeds": [1]},
        {"options": {"per_atom": False}},
        {"split": "chemsys"},
        {"evaluate": "val"},
    ):
        assert not run_ridge(**change)[0].reused
    write_plugin(("np.eye", "2 * np.eye"))
    assert not run_ridge()[0].reused


def make_task_with_labels(demo, values):
    labels = harness.Labels(demo.labels.ids, values)
    return dataclasses.replace(
        demo.task,
        name="changed",
        labels=harness.Source(lambda paths: labels, ()),
        bounds=(None, None),
    )


def test_changed_training_label_prevents_reuse(demo):
    values = demo.labels.values.copy()
    (first,) = harness.run("mean", make_task_with_labels(demo, values))
    assert harness.run("mean", make_task_with_labels(demo, values))[0].reused
    values[demo.labels.ids.index(first.ids()["train"][0])] += 1
    (second,) = harness.run("mean", make_task_with_labels(demo, values))
    assert not second.reused and second.metrics != first.metrics


def test_metrics_use_the_task_unit_despite_label_standardization(demo):
    small, large = (
        harness.run(
            "matinformer",
            make_task_with_labels(demo, demo.labels.values * scale),
            options=SMALL_MATINFORMER_OPTIONS | {"epochs": 2, "spare_validation": True},
            out=str(scale),
        )[0]
        for scale in (1, 1024)
    )
    assert large.metrics["mae"] == pytest.approx(1024 * small.metrics["mae"], rel=1e-4)
    assert large.curve()[-1]["val_mae"] == pytest.approx(
        1024 * small.curve()[-1]["val_mae"], rel=1e-4
    )


def test_imputation_is_fitted_on_training_rows_saved_and_counted(demo):
    from sklearn.linear_model import LinearRegression

    class VolumeFeaturizer:
        """The volume per atom, or NaN for crystals that contain gold."""

        labels = ("volume per atom",)

        def __call__(self, crystals):
            has_value = crystals.fraction_matrix()[:, 79] == 0
            return np.where(has_value, crystals.volumes / crystals.site_counts, np.nan)[:, None]

    plugins = [
        harness.FeaturizerSpec("sizes", VolumeFeaturizer),
        harness.sklearn_model("line", LinearRegression(), "sizes"),
    ]
    (run,) = harness.run("line", "demo-cv", options={"per_atom": False}, plugins=plugins)
    train, test = (
        VolumeFeaturizer()(demo.get_crystals(run.ids()[subset]))[:, 0]
        for subset in ("train", "test")
    )
    assert run.record.notes["imputed_training_values"] == np.isnan(train).sum() > 0
    imputed = [np.nan_to_num(sizes, nan=np.nanmean(train)) for sizes in (train, test)]
    line = np.polyfit(imputed[0], demo.labels.get_values(run.ids()["train"])[:, 0], 1)
    model = harness.load_model(run, plugins=plugins)
    np.testing.assert_allclose(
        model.predict(demo.get_crystals(run.ids()["test"])), np.polyval(line, imputed[1]), rtol=1e-4
    )


def find_reachable_objects(*roots):
    visited, stack = {}, list(roots)
    while stack:
        item = stack.pop()
        if id(item) in visited or isinstance(item, type | types.ModuleType):
            continue
        visited[id(item)] = item
        if isinstance(item, types.FunctionType):
            stack += [cell.cell_contents for cell in item.__closure__ or ()]
        else:
            stack += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return visited.values()


def test_model_cannot_access_test_labels_or_ids(demo):
    numbers, texts, predicted = [], set(), []

    class SpyModel(harness.RegressionModel):
        class Options(harness.PropertyOptions):
            def wants_pool(self):
                return True

        def collect_values(self, *received):
            for item in find_reachable_objects(self, *received):
                if isinstance(item, float) or (
                    isinstance(item, np.ndarray) and item.dtype.kind == "f"
                ):
                    numbers.extend(np.ravel(item).tolist())
                texts.update(map(str, np.ravel(item)) if isinstance(item, str | np.ndarray) else [])
            texts.update(str(path) for path in Path("runs").rglob("*.csv"))

        fit = save = load = collect_values

        def predict(self, crystals):
            self.collect_values(crystals)
            predicted.append(len(crystals))
            return np.zeros(len(crystals))

    spec = harness.ModelSpec("spy", SpyModel)
    ids = harness.run(spec, "demo-cv", options={"per_atom": False})[0].ids()
    labels = {
        subset: set(demo.labels.get_values(ids[subset]).ravel())
        for subset in ("train", "val", "test")
    }
    assert labels["train"] <= set(numbers)  # positive control
    assert not (labels["test"] - labels["train"] - labels["val"]) & set(numbers)
    assert not texts & set(ids["test"])
    predicted.clear()
    (validation_run,) = harness.run(spec, "demo-cv", evaluate="val")
    assert (predicted, validation_run.metrics) == ([len(ids["val"])], {})
    with pytest.raises(harness.InputError, match="--eval val"):
        harness.add_results([validation_run])


@given(st.sampled_from(["intensive", "cell", "formula-unit"]), st.booleans(), st.integers(0, 1000))
def test_per_atom_scaling_round_trips(basis, per_atom, seed):
    received = []

    class EchoModel(harness.PropertyModel):
        def fit(self, train, val):
            received.append(train)

        def predict(self, crystals):
            return received[0].labels

        save = load = None

    kind = create_kind(TargetSchema(kind="regression", targets=(harness.Target("y", basis=basis),)))
    subset = generate_sample_subset(kind.schema, 8, seed)
    model = kind.build_model(
        ModelFactory(EchoModel, harness.PropertyOptions(per_atom=per_atom), harness.Context())
    )
    kind.fit(model, subset, subset)
    np.testing.assert_allclose(
        kind.predict(model, subset.crystals)["prediction"], subset.labels[:, 0]
    )
    assert np.array_equal(
        received[0].weights, subset.crystals.count_basis_atoms(basis if per_atom else "intensive")
    )


@pytest.mark.parametrize("output", ["np.nan * crystals.atom_counts", "crystals.atom_counts[1:]"])
def test_missing_or_non_finite_prediction_fails_the_run(bench, output):
    write_plugin(("crystals.fraction_matrix() @ self.slopes", output))
    assert re.search(r"Error: .*\bpredict\b", bench(*RIDGE_COMMAND, code=1).stderr)
    assert not list(Path("runs").rglob("record.json"))


def test_unscored_run_finishes_after_a_move_without_retraining(bench):
    write_plugin(("        x = ", "        open('fits', 'a').write('x')\n        x = "))
    assert bench(*RIDGE_COMMAND, "--no-score", "--json").stdout.strip() == "[]"
    shutil.move("runs", "moved")
    (finished,) = run_ridge(out="moved")
    assert Path("fits").read_text() == "x"
    assert finished.metrics == run_ridge(out="uninterrupted")[0].metrics


def test_ids_from_reproduces_a_partial_run_on_more_complete_data(demo):
    def write_records(structure_count):
        records = [
            {
                "id": f"r{i}",
                "y": i,
                "formula": row.formula,
                "structure": row.to_pymatgen().as_dict() if i < structure_count else "",
            }
            for i, row in enumerate(demo.catalog.crystals.take(np.arange(60)))
        ]
        Path("custom.json").write_text(json.dumps(records))

    request = {"data": "custom.json", "target": "y", "options": {"trees": 3}}
    write_records(45)
    (partial,) = harness.run("matminer-rf", partial=True, **request)
    write_records(60)
    (repeated,) = harness.run("matminer-rf", ids_from=partial.path, out="again", **request)
    assert partial.record.coverage.is_partial
    assert (repeated.ids(), repeated.metrics) == (partial.ids(), partial.metrics)


def test_seed_determines_predictions_and_best_epoch_is_restored():
    options = SMALL_MATINFORMER_OPTIONS | {
        "schedule": "constant",
        "learning_rate": 0.05,
        "spare_validation": True,
        "keep": "best",
    }
    first, other = harness.run("matinformer", "demo-cv", options=options, seeds=[0, 1])
    (rerun,) = harness.run("matinformer", "demo-cv", options=options, out="again")
    assert np.array_equal(read_run_predictions(first), read_run_predictions(rerun))
    assert not np.array_equal(read_run_predictions(first), read_run_predictions(other))
    for run in (first, other):
        assert run.record.val_metrics["mae"] == pytest.approx(
            min(point["val_mae"] for point in run.curve())
        )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_compiled_training_matches_eager_training(device):
    import torch

    class Network(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs).tanh(), torch.compiler.is_compiling()

    def train_network(compiled):
        harness.toolkit.seed_torch(0)
        network, inputs = Network(2, 1), torch.randn(8, 2, device=device)
        options = harness.TrainingOptions(epochs=3, compile=compiled, mixed_precision=False)
        context = harness.Context(requested_device=device)

        def compute_loss(rows, epoch):
            outputs, is_compiled = network(inputs[rows])
            assert is_compiled == compiled
            return outputs.square().mean()

        harness.train(network, compute_loss, 8, options, context)
        return network.state_dict()

    torch.testing.assert_close(train_network(True), train_network(False))


@pytest.mark.parametrize(
    "directory", sorted(PROJECT_ROOT.glob("tests/fixtures/format-1/*")), ids=lambda path: path.name
)
def test_format_1_runs_open_and_predict(directory, demo):
    ids, stored = harness.Run.open(directory).predictions()
    np.testing.assert_allclose(
        harness.load_model(directory).predict(demo.get_crystals(ids)),
        stored["prediction"],
        rtol=1e-4,
    )
    assert harness.add_results([directory]) == harness.add_results([directory])


def test_format_1_run_warns_only_if_its_plugin_changed(bench):
    shutil.copytree(PROJECT_ROOT / "tests/fixtures/format-1-own-data", ".", dirs_exist_ok=True)
    plugin = Path("plugin.txt").rename("plugin.py")
    arguments = ("predict", "plugin-run", "AuCu", "--plugin", plugin)
    assert "plugin" not in bench(*arguments).stderr
    plugin.write_text(plugin.read_text().replace("+ self.mean", "- self.mean"))
    assert "changed" in bench(*arguments).stderr


def test_loading_a_run_does_not_import_its_plugin(bench):
    write_plugin(("import harness", "import harness\nopen('imported', 'w')"))
    (run,) = run_ridge()
    Path("imported").unlink()
    assert "--plugin" in bench("predict", run.path, "AuCu", code=2).stderr
    assert not Path("imported").exists()


class PicklePayload:
    def __reduce__(self):
        return open, ("executed", "w")


@pytest.mark.parametrize(
    "stored",
    sorted(
        path for path in PROJECT_ROOT.glob("tests/fixtures/format-1/*/model/**/*") if path.is_file()
    ),
    ids=lambda path: "-".join(path.parts[path.parts.index("format-1") + 1 :]),
)
def test_pickled_model_file_is_rejected_without_unpickling(stored, bench):
    source = next(directory for directory in stored.parents if directory.parent.name == "format-1")
    run = shutil.copytree(source, Path("run"))
    (run / stored.relative_to(source)).write_bytes(pickle.dumps(PicklePayload()))
    record = json.loads((run / "record.json").read_text()) | {"files": compute_checksums(run)}
    (run / "record.json").write_text(json.dumps(record))
    assert re.search("Error: .*load.*run/model", bench("predict", run, "AuCu", code=2).stderr)
    assert not Path("executed").exists()


def test_estimator_file_with_an_untrusted_function_is_rejected():
    import skops.io
    from sklearn.preprocessing import FunctionTransformer

    adapted = harness.sklearn_model("any", FunctionTransformer(), "ward").load
    skops.io.dump(FunctionTransformer(json.dumps), "estimator.skops")
    with pytest.raises(harness.InputError, match="json.dumps"):
        adapted(adapted.Options(), harness.Context()).load(Path())


@given(st.text())
def test_slugs_and_escaped_cells_are_safe_for_any_text(text):
    slug = storage.make_slug(text)
    assert Path("out", slug).parent == Path("out") and "." not in slug
    assert csv_io.unescape_cell(csv_io.escape_cell(text)) == text
    assert not csv_io.escape_cell(text).startswith(tuple("=+-@"))
