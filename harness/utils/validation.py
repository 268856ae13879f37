"""Validation of user settings and files against pydantic models."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from harness.utils.errors import InputError, make_unknown_name_error, raise_for_errors


class FrozenConfig(BaseModel):
    """Immutable settings in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validate_config[Schema: BaseModel](
    schema: type[Schema], values: Mapping[str, Any], location: str
) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        errors = []
        for detail in error.errors():
            key, message = ".".join(map(str, detail["loc"])), detail["msg"]
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                key, message = "", str(make_unknown_name_error("key", key, schema.model_fields))
            errors.append(": ".join(filter(None, [location, key, message])))
    raise_for_errors(errors)
    raise AssertionError("ValidationError.errors() is empty")


def read_toml[Schema: BaseModel](schema: type[Schema], path: Path) -> Schema:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    return validate_config(schema, values, str(path))
