"""The model conformance check. Each failure message includes a suggested fix."""

import copy
import os
import sysconfig
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.transforms import TRANSFORMS, apply_equivalent_transform
from harness.kinds.kind import DataSubset, ModelFactory, create_kind
from harness.models.context import Context, ProblemShape
from harness.models.devices import check_device
from harness.models.model import DEFAULT_PRESET
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from harness.registry.manager import Plugin, Registry
from harness.registry.specs import Invariance, ModelSpec
from harness.runs.model_config import load_model_class
from harness.runs.request import add_inline_specs
from harness.utils.arrays import Array
from harness.utils.errors import InputError, RunError

TOLERANCE = 1e-4  # relative to the labels' mean absolute deviation
# Each applies only to a model that has the option.
_SHORT_TRAINING_OPTIONS = {"epochs": 2, "pretrain_epochs": 1, "rounds": 30}
_INVARIANCE_HINTS: dict[Invariance, str] = {
    "atom order": "Pool over sites with a sum or mean, and keep all equidistant neighbors.",
    "rotation": "Use distances and angles, not Cartesian components; round features for tree models.",
    "translation": "Use periodic differences between sites, not their coordinates.",
    "supercell": "Use means per atom and atomic fractions, not totals or the cell size.",
}


@dataclass(frozen=True)
class Finding:
    """The result of one conformance check.

    Attributes:
        check: The check's name, followed by the task kind if the model supports several.
        status: "ok", "FAILED", or "declared" for an invariance listed in `lacks_invariance`.
        detail: The failure message, or the declared reason.
    """

    check: str
    status: Literal["ok", "declared", "FAILED"]
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.status:8} {self.check}{': ' if self.detail else ''}{self.detail}"


class _ConformanceChecker:
    """Checks of one model on one kind's synthetic rows. Each returns an error message or None."""

    def __init__(
        self,
        registry: Registry,
        spec: ModelSpec,
        kind: str,
        preset: str,
        option_overrides: Mapping[str, Any],
        device: str,
    ) -> None:
        self.kind = create_kind(create_sample_schema(kind))
        self.model_class = load_model_class(spec, self.kind)
        fields = self.model_class.Options.model_fields
        values = {key: value for key, value in _SHORT_TRAINING_OPTIONS.items() if key in fields}
        values.update(option_overrides)
        self.options = self.model_class.resolve_options(preset, values, spec.name)
        self.spec = spec = spec.select_featurizers(self.options.chosen_featurizers(True))
        conditions = spec.reads_conditions
        problem = ProblemShape(conditions=int(conditions))
        self.context = Context(0, device, registry, spec.featurizers, problem=problem)
        self.subsets = [
            generate_sample_subset(self.kind.schema, count, seed, with_conditions=conditions)
            for seed, count in enumerate((60, 20, 24))
        ]
        input_types = registry.get_input_type(spec), self.kind.get_input_type(self.options)
        self.requires_structures = "structure" in input_types
        self.test_crystals = self.subsets[2].crystals
        self.inputs_mutated = False

    def _copy_crystals(self, crystals: Crystals) -> Crystals:
        return copy.deepcopy(crystals if self.requires_structures else crystals.drop_structures())

    def _copy_subsets(self) -> list[DataSubset]:
        return [
            replace(s, crystals=self._copy_crystals(s.crystals), labels=s.labels.copy())
            for s in self.subsets
        ]

    def _build_model(self, constructor: Any, **context_overrides: Any) -> Any:
        context = replace(self.context, curve=[], notes={}, **context_overrides)
        factory = ModelFactory(constructor, self.options, context, self.spec.joint_targets)
        return self.kind.build_model(factory)

    def _fit_model(self, **context_overrides: Any) -> Any:
        train, val, _ = self._copy_subsets()
        if not self.options.wants_validation():
            val = DataSubset(val.crystals.take([]), val.labels[:0], val.groups[:0], val.all_labels)
        snapshots: list[tuple[Any, Any]] = []

        def create_instrumented_model(options: Any, context: Context) -> Any:
            def record_and_fit(*subsets: Any) -> None:
                snapshots.extend((subset, copy.deepcopy(subset)) for subset in subsets)
                del model.fit
                model.fit(*subsets)

            model: Any = self.model_class(options, context)
            model.fit = record_and_fit
            return model

        pool = self._copy_crystals(train.crystals) if self.options.wants_pool() else None
        model = self._build_model(create_instrumented_model, pool=pool, **context_overrides)
        self.kind.fit(model, train, val)
        for subset, original in snapshots:
            self.inputs_mutated |= not (
                np.array_equal(subset.labels, original.labels)
                and np.array_equal(subset.weights, original.weights)
                and subset.crystals.compute_fingerprint() == original.crystals.compute_fingerprint()
            )
        return model

    def _compute_raw_outputs(self, model: Any, crystals: Crystals) -> Array:
        inputs, original = self._copy_crystals(crystals), self._copy_crystals(crystals)
        outputs = self.kind.compute_raw_outputs(model, inputs)
        self.inputs_mutated |= inputs.compute_fingerprint() != original.compute_fingerprint()
        return outputs

    def _measure_deviation(self, raw_outputs: Array) -> float:
        """Return the maximum deviation in the units of TOLERANCE, or 0 if it is within TOLERANCE."""
        labels = self.subsets[2].labels
        scale = np.abs(labels - labels.mean(axis=0)).mean()
        change = float(np.abs(raw_outputs - self.expected_outputs).max() / scale)
        return change if change > TOLERANCE else 0.0

    def check_outputs(self) -> None:
        self.model = self._fit_model()
        self.expected_outputs = self._compute_raw_outputs(self.model, self.test_crystals)
        self.kind.examine(lambda: self.model, self._copy_subsets()[2])

    def check_inputs_unchanged(self) -> str | None:
        return "the model mutated its inputs. Copy them first." if self.inputs_mutated else None

    def check_seeding(self) -> str | None:
        # The summation order on a GPU is nondeterministic, so both fits use the CPU.
        def compute_cpu_outputs() -> Array:
            model = self._fit_model(requested_device="cpu")
            return self._compute_raw_outputs(model, self.test_crystals)

        outputs, used_gpu = compute_cpu_outputs(), self.context.devices_used - {"cpu"}
        if np.array_equal(outputs, compute_cpu_outputs() if used_gpu else self.expected_outputs):
            return None
        return "two fits with one seed differ. Seed all random generators from `self.context.seed`."

    def check_batch_independence(self) -> str | None:
        order = np.arange(len(self.test_crystals))[::-1]
        batch_outputs = [
            self._compute_raw_outputs(self.model, self.test_crystals.take(rows))
            for rows in np.split(order, [1, 8])
        ]
        if not self._measure_deviation(np.vstack(batch_outputs)[::-1]):
            return None
        return (
            "a row's prediction depends on the other rows in its batch. Fit statistics only in `fit`, "
            "and disable dropout and batch statistics when predicting."
        )

    def check_conditions(self) -> str | None:
        crystals = self.test_crystals
        permuted = crystals.replace_conditions(crystals.conditions[::-1], crystals.condition_names)
        if np.array_equal(self._compute_raw_outputs(self.model, permuted), self.expected_outputs):
            return "the spec sets reads_conditions=True, but no prediction depends on `crystals.conditions`."
        return None

    def check_save_and_load(self) -> str | None:
        with tempfile.TemporaryDirectory() as directory:
            self.model.save(Path(directory))
            loaded = self._build_model(self.model_class)
            loaded.load(Path(directory))
            for path in Path(directory).rglob("*"):
                if path.is_file() and _is_pickle(path):
                    return f"{path.name} is a pickle, which runs code when loaded. Use safetensors, JSON or skops."
            outputs = self._compute_raw_outputs(loaded, self.test_crystals)
        if np.allclose(outputs, self.expected_outputs, rtol=1e-9, atol=1e-12):
            return None
        return "the loaded model predicts differently. Save and restore all state that `fit` sets, including scalers."

    def check_invariance(self, invariance: Invariance) -> str | None:
        transformed = apply_equivalent_transform(self.test_crystals, invariance)
        if change := self._measure_deviation(self._compute_raw_outputs(self.model, transformed)):
            return (
                f"predictions change by {change:.2g} times the labels' mean absolute deviation. "
                f"{_INVARIANCE_HINTS[invariance]} If the published method lacks this invariance, "
                "declare it in the ModelSpec's `lacks_invariance`."
            )
        return None

    def run_checks(self) -> Iterator[Finding]:
        yield (first := _run_check("shapes and finite outputs", self.check_outputs))
        if first.status == "FAILED":
            return
        yield _run_check("unchanged inputs", self.check_inputs_unchanged)
        yield _run_check("seeding", self.check_seeding)
        yield _run_check("batch order", self.check_batch_independence)
        yield _run_check("save and load", self.check_save_and_load)
        if self.spec.reads_conditions:
            yield _run_check("conditions", self.check_conditions)
        for invariance in TRANSFORMS:
            if invariance in self.spec.lacks_invariance:
                yield Finding(invariance, "declared", self.spec.lacks_invariance[invariance])
            else:
                yield _run_check(invariance, partial(self.check_invariance, invariance))


def _is_pickle(path: Path) -> bool:
    content = path.read_bytes()
    if content.startswith(b"PK"):
        return b"/data.pkl" in content[:200]  # the zip format of `torch.save`
    return content[:1] == b"\x80" and content[1:2] in b"\x02\x03\x04\x05" and content.endswith(b".")


def _run_check(name: str, check: Callable[[], str | None]) -> Finding:
    try:
        message = check()
    except (InputError, RunError) as error:
        message = str(error)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        # Report the innermost frame of the plugin, not of the harness or a library.
        libraries = map(sysconfig.get_path, ("stdlib", "purelib"))
        ignored = (str(Path(__file__).parents[1]) + os.sep, *libraries, "<")
        frame = ([f for f in frames if not f.filename.startswith(ignored)] or frames)[-1]
        hint = " `load` must restore all state that `fit` sets." if name == "save and load" else ""
        message = f"{error!r} at {frame.filename}:{frame.lineno}.{hint}"
    return Finding(name, "FAILED", message) if message else Finding(name, "ok")


def check_model(
    model: str | ModelSpec,
    *,
    preset: str = DEFAULT_PRESET,
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    plugins: Sequence[Plugin] = (),
) -> list[Finding]:
    """Train a model briefly on synthetic crystals, and check that it follows the model protocol.

    The checks cover output shapes, input mutation, seeding, batch independence, saving and
    loading, the use of conditions, and invariance to equivalent descriptions of a crystal.

    Args:
        model: A registered model name, or a `ModelSpec`.
        preset: The name of one of the model's presets.
        options: Model options that override the preset.
        device: "auto", "cpu" or "cuda".
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        One finding per check and task kind. If a kind's first check fails, its others are skipped.

    Raises:
        InputError: An argument is invalid.
    """
    check_device(device)
    registry = Registry(add_inline_specs(plugins, model))
    spec = registry.get_model(model if isinstance(model, str) else model.name)
    checkers = [
        _ConformanceChecker(registry, spec, kind, preset, options or {}, device)
        for kind in spec.kinds
    ]
    return [
        replace(finding, check=f"{finding.check} ({kind})") if len(checkers) > 1 else finding
        for kind, checker in zip(spec.kinds, checkers, strict=True)
        for finding in checker.run_checks()
    ]


def assert_conforms(
    model: str | ModelSpec,
    *,
    preset: str = DEFAULT_PRESET,
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    plugins: Sequence[Plugin] = (),
) -> None:
    """Assert that a model passes every check of `check_model`, for use in a plugin's tests.

    Args:
        model: A registered model name, or a `ModelSpec`.
        preset: The name of one of the model's presets.
        options: Model options that override the preset.
        device: "auto", "cpu" or "cuda".
        plugins: Paths of plugin files, or specs, to register.

    Raises:
        AssertionError: A check failed. The message has one line per failed check.
        InputError: An argument is invalid.
    """
    findings = check_model(model, preset=preset, options=options, device=device, plugins=plugins)
    if failed := [str(finding) for finding in findings if finding.status == "FAILED"]:
        raise AssertionError("\n".join(failed))
