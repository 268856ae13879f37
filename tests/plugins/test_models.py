import ast
import csv
import io
import pkgutil

import numpy as np
import pytest
import torch

import harness
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from helpers import PROJECT_ROOT, sample_structures

MODELS = [entry.spec.name for entry in harness.Registry().list_entries("model")]
PLUGIN_DEPENDENCIES = {"harness_auto": ("harness_hybrid",)}
PACKAGES = sorted([*PROJECT_ROOT.glob("plugins/harness_*"), *PROJECT_ROOT.glob("tasks/harness_*")])


@pytest.mark.parametrize("model", MODELS)
def test_every_model_conforms(model):
    harness.assert_conforms(model, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
def test_every_model_conforms_on_a_gpu(model):
    for module in harness.Registry().get_model(model).requires:
        pytest.importorskip(module)
    harness.assert_conforms(model, device="cuda")


@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_built_in_plugins_use_only_the_public_api(package):
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                modules = [node.module]
                public_module = {"harness": harness, "harness.toolkit": harness.toolkit}.get(
                    node.module
                )
                assert not public_module or {a.name for a in node.names} <= set(
                    public_module.__all__
                ), path
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "harness":
                assert node.attr in harness.__all__, path
            for module in (m for m in modules if m.startswith("harness")):
                allowed = (package.name, *PLUGIN_DEPENDENCIES.get(package.name, ()))
                public = module in ("harness", "harness.toolkit")
                assert public or module.partition(".")[0] in allowed, path


def test_mean_predicts_the_unweighted_training_mean(demo):
    (run,) = harness.run("mean", "demo-cv")
    assert harness.load_model(run).predict("Au3Cu") == pytest.approx(
        demo.labels.get_values(run.ids()["train"]).mean()
    )


@pytest.mark.parametrize("model", ["composition-gbm", "matminer-rf", "matinformer", "alignn"])
def test_models_fit_the_demo_task(model):
    tree_options = {"composition-gbm": {"boosters": 1}, "matminer-rf": {"trees": 20}}
    options = tree_options.get(model, {"epochs": 25})
    (run,) = harness.run(model, "demo-cv", options=options, evaluate="val")
    assert run.record.val_metrics["mae_over_mad"] < 0.1


def test_hybrid_prints_intervals_within_the_tasks_bounds(bench, demo):
    (run,) = harness.run("hybrid", "demo-cv", options={"epochs": 4, "networks": 2, "rounds": 100})
    demo.catalog.crystals[0].to_pymatgen().to(filename="alloy.cif")
    (row,) = csv.DictReader(io.StringIO(bench("predict", run.path, "alloy.cif").stdout))
    limit = 24.95 * demo.catalog.crystals.count_basis_atoms("formula-unit")[0]
    assert 0 <= float(row["lower"]) < float(row["prediction"]) < float(row["upper"]) <= limit


def test_hybrid_predicts_labels_at_the_bound_exactly(demo):
    crystals = demo.catalog.crystals
    site_volumes = crystals.volumes / crystals.site_counts
    labels = harness.Labels(demo.catalog.ids, (site_volumes - np.median(site_volumes)).clip(0))
    source = harness.Source(lambda paths: labels, ())
    task = harness.TaskSpec("gap", demo.task.crystals, source, {"gap": ""}, bounds=(0, None))
    (run,) = harness.run(
        "hybrid", task, options={"epochs": 5, "networks": 1, "rounds": 1}, evaluate="val"
    )
    ids, columns = run.predictions()
    assert np.mean(columns["prediction"][labels.get_values(ids) == 0] < 1e-6) > 0.7
    assert run.record.val_metrics["mae_over_mad"] < 0.2


def test_alignn_matches_upstream_without_neighbor_ties():
    from alignn.torch_graph_builder import build_pure_torch_graph
    from jarvis.core.atoms import Atoms

    from harness_alignn.model import Alignn, _load_atom_features

    rng = np.random.default_rng(0)
    lattice, coords = 6 * np.eye(3) + rng.normal(0, 0.2, (3, 3)), rng.random((14, 3))
    atoms = Atoms(lattice_mat=lattice, coords=coords, elements=["Ti"] * 5 + ["O"] * 9)
    options = Alignn.resolve_options("fast", {"angle_cutoff": 3.5, "alignn_layers": 2}, "alignn")
    model = Alignn(options, harness.Context(0, "cpu"))
    network = model.build()
    network.atom_table.copy_(torch.from_numpy(_load_atom_features()))
    upstream_graph = build_pure_torch_graph(
        atoms, two_body_cutoff=8, three_body_cutoff=3.5, max_neighbors=12
    )
    actual = network(model.batches(harness.read_crystals([atoms])[1])(np.arange(1)))
    torch.testing.assert_close(
        actual.ravel(), network.alignn((*upstream_graph, None))["out"].ravel(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("source", ["samples", pytest.param("jarvis", marks=pytest.mark.data)])
@pytest.mark.parametrize(
    ("target", "changes"),
    [
        ("harness_hybrid.member:HybridMember", {}),
        ("harness_alignn.model:Alignn", {}),
        ("harness_alignn.model:Alignn", {"alignn_layers": 2, "angle_cutoff": 8}),
    ],
)
def test_reduced_graph_outputs_match_full_graph_outputs(target, changes, source, request):
    crystals = generate_sample_subset(create_sample_schema("regression"), 40, seed=0).crystals
    if source == "jarvis":
        crystals = sample_structures(request.getfixturevalue("jarvis"), 60, seed=5)
    crystals = harness.Crystals.concatenate(
        [crystals, harness.apply_equivalent_transform(crystals, "supercell")]
    )
    model_class, rows = pkgutil.resolve_name(target), np.arange(len(crystals))[::-1].copy()
    context = harness.Context(requested_device="cpu", featurizers=("symmetry", "ward"))
    model = model_class(model_class.resolve_options("fast", changes | {"epochs": 2}, ""), context)
    examples = harness.Examples(
        crystals, crystals.volumes / crystals.site_counts, np.ones(len(rows))
    )
    model.fit(examples, examples)
    full, reduced = model.batches(crystals)(rows), model.training_batches(crystals)(rows)
    assert reduced.sites["share"].count_nonzero() < 0.65 * full.sites["share"].count_nonzero()
    torch.testing.assert_close(model.network(reduced), model.network(full), atol=5e-3, rtol=0)


def test_alignn_is_listed_with_its_install_command_when_absent(bench, monkeypatch):
    monkeypatch.setattr(harness.ModelSpec, "find_missing_modules", lambda spec: list(spec.requires))
    assert 'pip install ".[alignn]"' in bench("list", "models").stdout
    assert "pip install" in bench("run", "--model", "alignn", "--task", "demo-cv", code=2).stderr


@pytest.mark.data
def test_neighbor_graphs_of_real_cells_match_pymatgen(jarvis):
    crystals = sample_structures(jarvis, 30, seed=3)
    graphs = harness.neighbour_graphs(crystals, 12)
    actual = np.split(np.linalg.norm(graphs.vectors, axis=1), graphs.edge_offsets[1:-1])
    sites = [neighbors for s in crystals.to_pymatgen() for neighbors in s.get_all_neighbors(8.0)]
    for lengths, neighbors in zip(actual, sites, strict=True):
        distances = np.sort([neighbor.nn_distance for neighbor in neighbors])
        np.testing.assert_allclose(
            lengths, distances[distances <= distances[:12][-1] + 1e-4], atol=1e-5
        )
