import pytest

import harness
from harness.runs.model_config import load_model_class

UNTUNED = ("mean", "auto")  # mean has no hyperparameters, and auto selects them itself
SPECS = [e.spec for e in harness.Registry().list_entries("model") if e.spec.name not in UNTUNED]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_search_space_values_are_valid_options(spec):
    model_class = load_model_class(spec)
    assert model_class.search_space
    for key, axis in model_class.search_space.items():
        for value in (axis.low, axis.high) if isinstance(axis, harness.Range) else axis:
            assert (
                getattr(model_class.resolve_options("fast", {key: value}, spec.name), key) == value
            )


def test_info_shows_search_ranges_and_optional_featurizers(bench):
    lines = {
        line.split()[0]: line for line in bench("info", "matminer-rf").stdout.splitlines() if line
    }
    assert "0.05 to 1" in lines["max_features"] and "False, True" in lines["bootstrap"]
    assert "sevennet-response" in bench("info", "auto").stdout
