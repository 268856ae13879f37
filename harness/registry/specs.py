"""Specs of models, tasks and featurizers. No heavy library is imported, so listing is fast."""

import importlib.util
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from harness.utils.errors import InputError, make_unknown_name_error

InputType = Literal["nothing", "composition", "structure"]  # each includes those before it
Basis = Literal["intensive", "cell", "formula-unit"]
Transform = Literal["log10"]
Bounds = tuple[float | None, float | None]
Invariance = Literal["atom order", "rotation", "translation", "supercell"]
LazyCallable = str | Callable[..., Any]  # a string is "package.module:name", imported on first use


def resolve_callable(target: LazyCallable) -> Any:
    return pkgutil.resolve_name(target) if isinstance(target, str) else target


def combine_input_types(*input_types: InputType) -> InputType:
    return max(input_types, key=get_args(InputType).index)


def _check_choice(category: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise make_unknown_name_error(category, value, get_args(choices))


class _OptionalDependenciesMixin:
    name: str
    requires: tuple[str, ...]
    install: str

    def find_missing_modules(self) -> list[str]:
        """List the optional dependencies that are not installed.

        Returns:
            The modules in `requires` that cannot be found.
        """
        return [module for module in self.requires if importlib.util.find_spec(module) is None]

    def check_installed(self) -> None:
        """Check that the modules in `requires` are installed.

        Raises:
            InputError: A module is missing. The message includes `install`.
        """
        if missing := self.find_missing_modules():
            raise InputError(f"{self.name} requires {', '.join(missing)}. Run: {self.install}")


@dataclass(frozen=True)
class ModelSpec(_OptionalDependenciesMixin):
    """The metadata under which a model is registered.

    Attributes:
        name: The name that `--model` accepts.
        load: The model class, or "package.module:Class" to import on first use.
        summary: A one-line description.
        kinds: The supported task kinds.
        needs: The required input type: "nothing", "composition" or "structure".
        featurizers: The featurizers that the model may request from `Context.features`.
        optional_featurizers: Additional featurizers, which `Options.chosen_featurizers` selects from.
        requires: The optional modules that must be installed.
        install: The shell command that installs them.
        lacks_invariance: The reason for each invariance that the model does not have: "atom order",
            "rotation", "translation" or "supercell".
        citation: References, separated by semicolons.
        reads_conditions: Whether the model uses `crystals.conditions`.
        joint_targets: Whether one instance fits all targets. Otherwise each target gets an instance.
        files: Files or directories that the model reads, such as weights. A change invalidates runs.
        outside_data: The names of its external training data.
        recipe: For a dynamically created class, a hash of the arguments that defined it.
        made_from: The classes and functions among those arguments.

    Raises:
        InputError: `needs` or a key of `lacks_invariance` is invalid.
    """

    name: str
    load: LazyCallable
    summary: str = ""
    kinds: tuple[str, ...] = ("regression",)
    needs: InputType = "structure"
    featurizers: tuple[str, ...] = ()
    optional_featurizers: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    install: str = ""
    lacks_invariance: Mapping[Invariance, str] = field(default_factory=dict)
    citation: str = ""
    reads_conditions: bool = False
    joint_targets: bool = False
    files: tuple[str | Path, ...] = ()
    outside_data: tuple[str, ...] = ()
    recipe: str | None = None
    made_from: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        _check_choice("`needs` value", self.needs, InputType)
        for invariance in self.lacks_invariance:
            _check_choice("invariance", invariance, Invariance)

    def select_featurizers(self, selected_names: Collection[str]) -> "ModelSpec":
        """Add the optional featurizers that one run uses.

        Args:
            selected_names: Featurizer names. Those not in `optional_featurizers` are ignored.

        Returns:
            A copy of this spec with the selected names appended to `featurizers`.
        """
        added = [name for name in self.optional_featurizers if name in selected_names]
        return replace(self, featurizers=tuple(dict.fromkeys([*self.featurizers, *added])))


@dataclass(frozen=True)
class FeaturizerSpec(_OptionalDependenciesMixin):
    """The metadata under which a featurizer is registered.

    Attributes:
        name: The name that `Context.features` and `--featurizer` accept.
        load: A class, or "package.module:Class". Its instances have column names in `labels`, and
            map `Crystals` to a (rows, columns) array.
        summary: A one-line description.
        needs: The required input type: "nothing", "composition" or "structure".
        takes_formulas: Whether it accepts rows without a structure, with NaN in structural columns.
        citation: References, separated by semicolons.
        files: Files or directories that it reads, such as weights. A change invalidates its cache.
        outside_data: The names of its external training data.
        on_demand: Whether to compute features only when a model requests them, not before `fit`.
        per_site: Whether it returns (sites, columns). A row's features are the mean over its sites.
        elements: The supported atomic numbers, or empty for all. Rows with other elements get NaN.
        takes_device: Whether its constructor takes the device, "cpu" or "cuda".
        sites_per_chunk: Approximate sites per call. It bounds memory, and the work lost on a kill.
        requires: The optional modules that must be installed.
        install: The shell command that installs them.

    Raises:
        InputError: `needs` is invalid, or `per_site` is set and structures are not required.
    """

    name: str
    load: LazyCallable
    summary: str = ""
    needs: InputType = "structure"
    takes_formulas: bool = False
    citation: str = ""
    files: tuple[str | Path, ...] = ()
    outside_data: tuple[str, ...] = ()
    on_demand: bool = False
    per_site: bool = False
    elements: tuple[int, ...] = ()
    takes_device: bool = False
    sites_per_chunk: int = 40_000
    requires: tuple[str, ...] = ()
    install: str = ""

    def __post_init__(self) -> None:
        _check_choice("`needs` value", self.needs, InputType)
        if self.per_site and (self.needs != "structure" or self.takes_formulas):
            raise InputError(
                f"Featurizer {self.name}: per_site requires needs='structure' and takes_formulas=False"
            )


@dataclass(frozen=True)
class RemoteFile:
    """A source file that is downloaded and verified on first use.

    Attributes:
        path: The path relative to BENCH_DATA, and to BENCH_MIRROR.
        url: The download URL.
        sha256: The expected hexadecimal checksum.
        check: A validator, used if `sha256` is unset or does not match. It takes the path, and
            raises ValueError if the content is invalid.
        other_urls: Fallback URLs, tried in order if `url` fails.
    """

    path: str
    url: str
    sha256: str | None = None
    check: LazyCallable | None = None
    other_urls: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """Source files and their parser, whose result is cached.

    Attributes:
        read: A function, or "package.module:name", called as `read(paths, *arguments)`.
        files: The remote or local files whose paths `read` receives.
        arguments: Additional arguments of `read`.
    """

    read: LazyCallable
    files: tuple[RemoteFile | Path, ...]
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class PublishedPredictions:
    """A published model's test predictions, which can be rescored on any subset of their ids.

    Attributes:
        name: The model's display name.
        file: A table of ids and predictions, or a Matbench `results.json.gz`.
        split: The name of the split whose test rows were predicted.
        citation: References, separated by semicolons.
        note: A remark to display with the result.
        outside_data: The names of the model's external training data.
    """

    name: str
    file: RemoteFile
    split: str
    citation: str = ""
    note: str = ""
    outside_data: tuple[str, ...] = ()


@dataclass(frozen=True)
class QuotedScore:
    """Scores reported in a paper, comparable only with runs on the split's complete test set.

    A table omits them if it contains `PublishedPredictions` with the same `name`.

    Attributes:
        name: The model's display name.
        split: The name of the split that the scores refer to.
        metrics: The score by metric name, in the metric's unit.
        citation: References, separated by semicolons.
        note: A remark to display with the result.
        curve: The published learning curve, as a (low, high) score range by epoch.
        fold_deviations: The standard deviation over folds, by metric name.
        outside_data: The names of the model's external training data.
    """

    name: str
    split: str
    metrics: Mapping[str, float]
    citation: str
    note: str = ""
    curve: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    fold_deviations: Mapping[str, float] = field(default_factory=dict)
    outside_data: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    """A regression or classification target.

    Attributes:
        name: The target's name.
        unit: The unit of its labels.
        basis: "intensive", or the amount that a label refers to: "cell" or "formula-unit".
        bounds: The physical (minimum, maximum) of the label per atom of the basis. None is unbounded.
        transform: "log10" to train and score on logarithms, or None.
        classes: The class names as they appear in the data; empty for regression. Of two classes,
            the second is the positive one.

    Raises:
        InputError: `basis` or `transform` is invalid, `bounds` is not increasing, or `classes` is
            combined with one of those three.
    """

    name: str
    unit: str = ""
    basis: Basis = "intensive"
    bounds: Bounds = (None, None)
    transform: Transform | None = None
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_choice("basis", self.basis, Basis)
        if self.transform:
            _check_choice("transform", self.transform, Transform)
        low, high = self.bounds
        if low is not None and high is not None and low >= high:
            raise InputError(f"{self.name}: minimum {low:g} is not below the maximum {high:g}")
        is_unscaled = self.basis == "intensive" and self.transform is None
        if self.classes and not (is_unscaled and self.bounds == (None, None)):
            raise InputError(f"{self.name}: classes cannot have a basis, bounds or transform")


@dataclass(frozen=True)
class TaskSpec:
    """The metadata and data sources under which a task is registered.

    Attributes:
        name: The name that `--task` accepts.
        crystals: The source whose parser returns a `Catalog`.
        labels: The source whose parser returns `Labels`.
        targets: `Target` objects, or a mapping from target name to unit.
        summary: A one-line description.
        kind: The task kind, such as "regression", "classification" or "alignment".
        basis: The `Target.basis` of every target, if `targets` is a mapping.
        bounds: The `Target.bounds` of every target, if `targets` is a mapping.
        splits: Split names. The first is the default.
        published: Published predictions to compare runs with.
        quoted: Scores from papers to compare runs with.
        scoring: Settings of the kind's metrics.
        export_names: The task's name in each export format.
        citation: References, separated by semicolons.
        independent_rows: Whether the source's splits sample rows independently. Otherwise rows with
            equal compositions form a group.
        collection: The benchmark suite, by which the leaderboard groups tasks.
        split_notes: A one-sentence description of each split that the source defines, by name.
        given_away_by: Substrings of the names of external training data that leaks this task's
            labels, in any letter case. The leaderboard and every export reject runs that use it.
        export_rejected_data: By export format, substrings of the names of external training data
            that the destination's rules forbid. Only that export rejects runs that use it.

    Raises:
        InputError: `targets` is empty.
    """

    name: str
    crystals: Source
    labels: Source
    targets: Sequence[Target] | Mapping[str, str]
    summary: str = ""
    kind: str = "regression"
    basis: Basis = "intensive"
    bounds: Bounds = (None, None)
    splits: tuple[str, ...] = ("composition",)
    published: tuple[PublishedPredictions, ...] = ()
    quoted: tuple[QuotedScore, ...] = ()
    scoring: Mapping[str, Any] = field(default_factory=dict)
    export_names: Mapping[str, str] = field(default_factory=dict)
    citation: str = ""
    independent_rows: bool = False
    collection: str = ""
    split_notes: Mapping[str, str] = field(default_factory=dict)
    given_away_by: tuple[str, ...] = ()
    export_rejected_data: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.target_list:
            raise InputError(f"Task {self.name}: targets must not be empty")

    @property
    def target_list(self) -> tuple[Target, ...]:
        """`targets` as `Target` objects."""
        if not isinstance(self.targets, Mapping):
            return tuple(self.targets)
        return tuple(Target(*item, self.basis, self.bounds) for item in self.targets.items())
