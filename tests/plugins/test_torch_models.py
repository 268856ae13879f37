"""Requirements on every built-in torch property model, and hybrid's intervals."""

import pkgutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import harness
from harness_hybrid.blend import MemberPredictions, calibrate_blend
from helpers import PROJECT_ROOT
from step_tracing import generate_alloys

_TRANSFORMER = {"pretrain": False, "width": 64, "feed_forward": 64, "batch_size": 16}
SMALL_OPTIONS = {
    "hybrid": {"networks": 2, "rounds": 10, "width": 16, "message_width": 16, "layers": 1},
    "alignn": {"width": 16, "gcn_layers": 1, "batch_size": 16, "learning_rate": 0.02},
    "matinformer": _TRANSFORMER,
    "de-matinformer": _TRANSFORMER | {"fused_width": 32},
}


def build_model(name, problem=None, **overrides):
    spec = harness.Registry().get_model(name)
    model_class = pkgutil.resolve_name(spec.load)
    context = harness.Context(
        0, "cpu", featurizers=spec.featurizers, problem=problem or harness.ProblemShape()
    )
    overrides = SMALL_OPTIONS[name] | {"epochs": 6} | overrides
    return model_class(model_class.resolve_options("fast", overrides, name), context)


def fit_model(model, crystals, labels, groups=None):
    train = harness.Examples(crystals, labels, np.ones(len(labels)), groups=groups)
    assert not model.options.wants_validation()
    model.fit(train, train.take(np.arange(0)))
    return model


def get_point_predictions(predictions):
    return getattr(predictions, "prediction", predictions)


def compute_mean_z(crystals):
    return crystals.fraction_matrix() @ np.arange(119)


def add_temperatures(crystals, seed):
    kelvin = np.random.default_rng(seed).uniform(100, 1000, (len(crystals), 1))
    return crystals.replace_conditions(kelvin, ["T"]), kelvin[:, 0]


@pytest.mark.parametrize("name", SMALL_OPTIONS)
def test_classifier_uses_crystals_and_conditions(name, tmp_path):
    def generate_rows(count, seed):
        crystals, kelvin = add_temperatures(generate_alloys(count, seed), seed)
        return crystals, np.where(kelvin > 700, 3, (compute_mean_z(crystals) > 26).astype(np.int64))

    problem = harness.ProblemShape(classes=4, conditions=1)  # class 2 is absent
    fit_model(build_model(name, problem, epochs=12), *generate_rows(300, 0)).save(tmp_path)
    (loaded := build_model(name, problem)).load(tmp_path)
    crystals, labels = generate_rows(100, 1)
    probabilities = loaded.predict(crystals)
    np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(100))
    assert np.mean(probabilities.argmax(axis=1) == labels) > 0.8  # either input alone gives 0.67


@pytest.mark.parametrize("name", SMALL_OPTIONS)
def test_error_is_invariant_to_label_unit(name):
    train, test = generate_alloys(100, 0), generate_alloys(100, 1)
    errors = []
    for unit in (1, 1e-12, 1e12):
        model = fit_model(build_model(name, epochs=3), train, unit * compute_mean_z(train))
        predictions = get_point_predictions(model.predict(test))
        errors.append(np.abs(predictions / unit - compute_mean_z(test)).mean())
    np.testing.assert_allclose(errors, errors[0], rtol=0.05)


def test_hybrid_interval_covers_test_rows():
    def generate_rows(count, seed):
        crystals = generate_alloys(count, seed)
        noise = np.random.default_rng(seed).normal(0, 0.5, count)
        return crystals, compute_mean_z(crystals) + noise

    model = fit_model(build_model("hybrid", epochs=3, networks=4), *generate_rows(1000, 0))
    crystals, labels = generate_rows(1000, 1)
    _, lower, upper = model.predict(crystals)
    assert 0.86 < np.mean((lower <= labels) & (labels <= upper)) < 0.96


def test_hybrid_holdouts_are_disjoint_and_keep_groups_intact(monkeypatch):
    member_groups, fit_teams = [], harness.toolkit.fit_teams
    monkeypatch.setattr(
        harness.toolkit,
        "fit_teams",
        lambda *args: member_groups.extend(args[0]) or fit_teams(*args),
    )
    crystals, groups = generate_alloys(150), np.arange(150) % 50
    fit_model(build_model("hybrid", epochs=1), crystals, compute_mean_z(crystals), groups)
    assert len(np.union1d(*(member_group.rows for member_group in member_groups))) == 150
    for member_group in member_groups:
        group_sizes = np.bincount(groups[member_group.rows], minlength=50)
        assert np.bincount(group_sizes).tolist() == [5, 0, 0, 45]


@pytest.mark.parametrize("groups", [np.arange(40), np.arange(120) % 8, np.zeros(20, int)])
def test_hybrid_returns_no_interval_below_nine_calibration_groups(groups):
    crystals = generate_alloys(len(groups))
    model = fit_model(build_model("hybrid", epochs=1), crystals, compute_mean_z(crystals), groups)
    assert not isinstance(model.predict(crystals), harness.Interval)


@pytest.mark.parametrize(("groups", "copies"), [(9, 1), (9, 20), (25, 20)])
def test_calibration_reaches_90_percent_coverage_with_few_groups(groups, copies):
    """Coverage is averaged over many calibration sets. Errors within a group are nearly equal."""
    rng, covered = np.random.default_rng(0), []
    rows = np.repeat(np.arange(groups), copies)
    holdout = harness.Examples(generate_alloys(len(rows)), np.zeros(len(rows)), np.ones(len(rows)))
    for _ in range(1000):
        errors = rng.normal(size=(2, groups))[:, rows] + rng.normal(0, 0.01, (2, len(rows)))
        blend = calibrate_blend(
            MemberPredictions(*errors, np.ones(len(rows))), replace(holdout, groups=rows)
        )
        test_errors = MemberPredictions(*rng.normal(size=(2, 20)), np.ones(20)).blend(
            blend["tree_share"], (None, None)
        )
        covered.append(np.abs(test_errors) <= blend["multiplier"] * (1 + blend["floor"]))
    assert 0.885 < np.mean(covered) < 0.94


MACOS_SCRIPT = """
import pathlib, sys, types
import numpy as np
from harness.toolkit.tabular import isolated_trees
from harness.utils import parallel
from test_torch_models import build_model, compute_mean_z, fit_model, generate_alloys

isolated_trees.sys = types.SimpleNamespace(platform="darwin")
crystals, directory = generate_alloys(60), pathlib.Path()
fit_model(build_model("hybrid", epochs=1), crystals, compute_mean_z(crystals)).save(directory)
(model := build_model("hybrid")).load(directory)
np.save("predicted.npy", model.predict(crystals))
assert "lightgbm" not in sys.modules
assert parallel.run_in_helper_process(lambda: {"torch", "lightgbm"} & set(sys.modules)) == {"lightgbm"}
"""


def test_hybrid_loads_torch_and_lightgbm_in_separate_processes_on_macos(tmp_path):
    paths = [str(PROJECT_ROOT / "tests/support"), str(PROJECT_ROOT / "tests/plugins")]
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path += {paths}\n{MACOS_SCRIPT}"], check=True
    )
    (model := build_model("hybrid")).load(tmp_path)
    np.testing.assert_allclose(
        model.predict(generate_alloys(60)), np.load("predicted.npy"), rtol=1e-6
    )


def test_pretraining_skips_unsupported_pool_rows(monkeypatch):
    rows, train = [], harness.train
    monkeypatch.setattr(harness, "train", lambda *a, **k: rows.append(a[2]) or train(*a, **k))
    crystals = generate_alloys(40)
    oganesson = harness.Crystal.from_sites([118], [[0, 0, 0]], 4 * np.eye(3))
    overlapping = harness.Crystal.from_sites([26, 27], np.zeros((2, 3)), 4 * np.eye(3))
    model = build_model("matinformer", pretrain=True, pretrain_epochs=1, epochs=1)
    model.context.pool = harness.Crystals.from_rows([oganesson, *crystals, overlapping])
    assert np.isfinite(fit_model(model, crystals, compute_mean_z(crystals)).predict(crystals)).all()
    assert rows == [40]


@pytest.mark.parametrize("name", ["hybrid", "alignn"])
def test_cpu_kernels_match_torch_outputs_and_gradients(name, monkeypatch):
    crystals = generate_alloys(30)
    model = (
        build_model(name, layers=2)._create_members(1)[0] if name == "hybrid" else build_model(name)
    )
    model.initialize(harness.Examples(crystals, compute_mean_z(crystals), np.ones(30)))
    network, batch = model.network.eval(), model.training_batches(crystals)(np.arange(30))
    for weight in network.parameters():
        weight.data += 0.2 * torch.randn_like(weight)

    def run_forward_backward():
        outputs = network(batch)
        gradients = torch.autograd.grad(
            outputs.square().sum(), list(network.parameters()), allow_unused=True
        )
        return [outputs, *(gradient for gradient in gradients if gradient is not None)]

    fused = run_forward_backward()
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    reference = run_forward_backward()
    assert not all(map(torch.equal, fused, reference))
    for actual, expected in zip(fused, reference, strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm() + 1e-6


@pytest.mark.parametrize("alignn_layers", [1, 2])
def test_alignn_cosine_grid_approximates_exact_outputs(alignn_layers):
    crystals = harness.Crystals.from_rows(
        harness.Crystal.from_sites(
            c.numbers, c.frac_coords + rng.normal(0, 0.03, c.frac_coords.shape), c.lattice
        )
        for rng in [np.random.default_rng(0)]
        for c in generate_alloys(40)
    )
    model = fit_model(
        build_model("alignn", alignn_layers=alignn_layers, epochs=2), crystals, crystals.volumes
    )
    batch = model.batches(crystals)(np.arange(40))
    on_grid, exact = (model.network.train(mode)(batch) for mode in (True, False))
    assert 0 < (on_grid - exact).abs().max() < 2e-3


def test_temperature_scaling_corrects_overconfidence():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(3), 2000)
    holdout = harness.Examples(
        generate_alloys(2000), rng.multinomial(1, probabilities).argmax(axis=1), np.ones(2000)
    )
    overconfident = probabilities**2 / np.sum(probabilities**2, axis=1, keepdims=True)
    parameters = calibrate_blend(
        MemberPredictions(overconfident, overconfident, overconfident), holdout
    )
    assert parameters["power"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("name", ["hybrid", "alignn", "de-matinformer"])
def test_network_compiles_without_graph_breaks(name, monkeypatch):
    graphs, compile_ = [], torch.compile

    def compile_with_trace(function, dynamic, mode):
        backend = lambda graph, inputs: graphs.append(graph) or graph.forward  # noqa: E731
        return compile_(function, dynamic=dynamic, fullgraph=True, backend=backend)

    monkeypatch.setattr(torch, "compile", compile_with_trace)
    crystals = generate_alloys(32)
    model = build_model(name, compile=True, epochs=8, batch_size=16)
    fit_model(model, crystals, compute_mean_z(crystals))
    assert 0 < len(graphs) <= 8  # in at least 16 steps
