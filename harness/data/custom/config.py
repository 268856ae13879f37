"""The configuration of a custom dataset, from CLI flags, a task file or `harness.run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import BeforeValidator, Field, field_serializer

from harness.readers.tables.cells import normalize_column_name
from harness.registry.specs import Basis, Transform
from harness.utils.validation import FrozenConfig

if TYPE_CHECKING:
    from pandas import DataFrame


def _ensure_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


StringTuple = Annotated[tuple[str, ...], BeforeValidator(_ensure_list)]  # accepts a single string


class TargetSettings(FrozenConfig):
    unit: str = ""
    basis: Basis = "intensive"
    minimum: float | None = None  # bounds apply to the label per atom of the basis
    maximum: float | None = None
    transform: Transform | None = None


class CustomDatasetConfig(TargetSettings):
    """A custom dataset. The `TargetSettings` fields are defaults that `targets` overrides."""

    data: StringTuple = Field(min_length=1)  # one table, in one or more files
    target: StringTuple = ()
    targets: dict[
        str, TargetSettings
    ] = {}  # by column name; these need not be repeated in `target`
    kind: str = "regression"
    formula: str | None = None
    id: str | None = None
    inputs: StringTuple = ()  # names of the condition columns
    group: str | None = None
    sheet: str | None = None
    test_data: StringTuple = ()
    censored: Literal["bound"] | None = None
    skip_bad_rows: bool = False

    @field_serializer("targets")
    def _serialize_targets(self, targets: dict[str, TargetSettings]) -> dict[str, Any]:
        """Omit unset fields: a serialized default would override the dataset's value on reload."""
        return {name: override.model_dump(exclude_unset=True) for name, override in targets.items()}

    def get_target_settings(self, column_name: str) -> TargetSettings:
        """Return the dataset's target settings, overridden by `targets[column_name]`."""
        settings = {name: getattr(self, name) for name in TargetSettings.model_fields}
        for name, override in self.targets.items():
            if normalize_column_name(name) == normalize_column_name(column_name):
                settings |= override.model_dump(exclude_unset=True)
        return TargetSettings(**settings)


class TableArguments(TypedDict, total=False):
    """The keyword arguments that locate the crystals and the ids in a table."""

    formula: str | None
    id: str | None
    sheet: str | None


class CustomDataArguments(TableArguments, total=False):
    """The fields of `CustomDatasetConfig` as keyword arguments. `harness.run` documents them."""

    data: "str | Path | DataFrame | Sequence[str | Path | DataFrame] | None"
    test_data: "str | Path | DataFrame | Sequence[str | Path | DataFrame] | None"
    target: str | Sequence[str] | None
    targets: Mapping[str, Mapping[str, Any]] | None
    kind: str | None
    inputs: str | Sequence[str] | None
    group: str | None
    unit: str | None
    basis: Basis | None
    minimum: float | None
    maximum: float | None
    transform: Transform | None
    censored: Literal["bound"] | None
    skip_bad_rows: bool
