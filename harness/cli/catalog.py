"""`bench list` and `bench info`."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import click

from harness.cli import options
from harness.models.search_space import Range
from harness.registry.manager import CATEGORIES, Registry
from harness.registry.specs import ModelSpec, TaskSpec
from harness.utils.errors import make_unknown_name_error


def _format_table(rows: Sequence[Sequence[Any]], headers: Sequence[str] = ()) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers, "simple" if headers else "plain", disable_numparse=True)


def _format_spec_row(spec: Any) -> list[str]:
    if isinstance(spec, ModelSpec):
        install_hint = f" (not installed: {spec.install})" if spec.find_missing_modules() else ""
        return [spec.name, ", ".join(spec.kinds), spec.summary + install_hint]
    return [spec.name, spec.kind if isinstance(spec, TaskSpec) else spec.needs, spec.summary]


@click.command("list", cls=options.StrictCommand)
@click.argument("section", required=False, type=click.Choice([f"{c}s" for c in CATEGORIES]))
@options.plugins_option
def list_command(section: str | None, plugins: tuple[Path, ...]) -> None:
    """List the models, tasks and featurizers."""
    registry = Registry(plugins)
    sections = [
        _format_table(
            [_format_spec_row(entry.spec) for entry in registry.list_entries(category)],
            [category.capitalize(), "Needs" if category == "featurizer" else "Kind", "Summary"],
        )
        for category in CATEGORIES
        if section in (None, f"{category}s")
    ]
    sections += [
        f"Plugin {name} is broken: {error}" for name, error in registry.load_errors.items()
    ]
    click.echo("\n\n".join([*sections, *registry.find_name_conflicts().values()]))


def _get_model_details(registry: Registry, spec: ModelSpec) -> dict[str, Any]:
    missing_invariances = [
        f"{transform}: {reason}" for transform, reason in spec.lacks_invariance.items()
    ]
    return {
        "Kinds": ", ".join(spec.kinds),
        "Needs": registry.get_input_type(spec),
        "Reads conditions": "yes" if spec.reads_conditions else "no",
        "External training data": "; ".join(registry.list_outside_data(spec)),
        "Featurizers": ", ".join(spec.featurizers),
        "Optional featurizers": ", ".join(spec.optional_featurizers),
        "Not invariant to": "\n".join(missing_invariances),
        "Install": spec.install if spec.find_missing_modules() else "",
    }


def _format_search_range(values: Range | Sequence[Any] | None) -> str:
    if isinstance(values, Range):
        return f"{values.low:g} to {values.high:g}"
    return ", ".join(map(str, values or ()))


def _format_model_options(spec: ModelSpec) -> str:
    import json

    from harness.runs.model_config import load_model_class

    model_class = load_model_class(spec)
    presets = {
        name: model_class.resolve_options(name, {}, spec.name).model_dump(mode="json")
        for name in model_class.list_presets()
    }
    rows = [
        [
            key,
            *(json.dumps(values[key]).strip('"') for values in presets.values()),
            _format_search_range(model_class.search_space.get(key)),
            field.description or "",
        ]
        for key, field in model_class.Options.model_fields.items()
    ]
    return _format_table(
        rows, ["Option", *presets, "Tuned over" if model_class.search_space else "", ""]
    )


def _get_task_details(spec: TaskSpec) -> dict[str, Any]:
    from harness.data.splitting.folds import list_split_names

    targets = (f"{t.name} [{', '.join(t.classes) or t.unit}]" for t in spec.target_list)
    return {
        "Kind": spec.kind,
        "Targets": ", ".join(targets),
        "Basis": ", ".join(dict.fromkeys(target.basis for target in spec.target_list)),
        "Splits": ", ".join(list_split_names(spec)),
        "Published predictions": "\n".join(entry.name for entry in spec.published),
        "Quoted scores": "\n".join(f"{q.name} ({q.split}): {dict(q.metrics)}" for q in spec.quoted),
    }


@click.command(cls=options.StrictCommand)
@click.argument("name")
@options.plugins_option
def info(name: str, plugins: tuple[Path, ...]) -> None:
    """Describe a model with its options, a task, or a featurizer."""
    registry = Registry(plugins)
    names = {c: [entry.spec.name for entry in registry.list_entries(c)] for c in CATEGORIES}
    entries = [registry.get_entry(c, name) for c in CATEGORIES if name in names[c]]
    if not entries:
        raise make_unknown_name_error("name", name, chain.from_iterable(names.values()))
    for entry in entries:
        spec = entry.spec
        if isinstance(spec, ModelSpec):
            details = _get_model_details(registry, spec)
        else:
            details = (
                _get_task_details(spec) if isinstance(spec, TaskSpec) else {"Needs": spec.needs}
            )
        details |= {"Plugin": entry.plugin, "Citation": spec.citation}
        table = _format_table([(name, value) for name, value in details.items() if value])
        click.echo(f"{spec.name}: {spec.summary}\n\n{table}")
        if isinstance(spec, ModelSpec) and not spec.find_missing_modules():
            click.echo(f"\n{_format_model_options(spec)}")
