"""Featurizers that are per-site, take a device, or support only some elements."""

import re

import numpy as np
import pytest

from harness import Context, FeaturizerSpec, InputError, Registry, RunError
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset

CRYSTALS = generate_sample_subset(create_sample_schema("regression"), 150, 0).crystals


def compute_site_features(crystals):
    return np.column_stack([crystals.numbers, crystals.volumes[crystals.site_rows]]).astype("f4")


class SiteFeaturizer:
    labels = ("number", "cell volume")
    batches, max_calls = [], None

    def __init__(self, device=None):
        SiteFeaturizer.device = device

    def __call__(self, crystals):
        if len(SiteFeaturizer.batches) == SiteFeaturizer.max_calls:
            raise KeyboardInterrupt
        SiteFeaturizer.batches.append(crystals)
        return compute_site_features(crystals)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    SiteFeaturizer.batches, SiteFeaturizer.max_calls = [], None


def create_context(name="sites", **settings):
    spec = FeaturizerSpec(
        name, SiteFeaturizer, **{"per_site": True, "sites_per_chunk": 100, **settings}
    )
    return Context(0, "cpu", Registry([spec]), (name,))


@pytest.mark.parametrize("count", [0, 5, 70, 400])
def test_site_features_preserve_input_order_with_a_partial_cache(count):
    context = create_context()
    context.site_features("sites", CRYSTALS.take(range(0, 150, 2)))
    requested = CRYSTALS.take(np.random.default_rng(count).integers(150, size=count))
    for _ in range(2):
        actual = context.site_features("sites", requested)
        np.testing.assert_array_equal(actual, compute_site_features(requested), strict=True)


def test_row_features_are_site_means_from_the_same_cache():
    context = create_context()
    means = context.features("sites", CRYSTALS)
    np.testing.assert_allclose(means[:, 0], [row.numbers.mean() for row in CRYSTALS], rtol=1e-6)
    context.site_features("sites", CRYSTALS)
    assert sum(map(len, SiteFeaturizer.batches)) == len(CRYSTALS)


def test_interrupted_featurization_resumes_from_the_last_chunk():
    SiteFeaturizer.max_calls = 2
    with pytest.raises(KeyboardInterrupt):
        create_context().site_features("sites", CRYSTALS)
    SiteFeaturizer.max_calls = None
    np.testing.assert_array_equal(
        create_context().site_features("sites", CRYSTALS), compute_site_features(CRYSTALS)
    )
    assert sum(map(len, SiteFeaturizer.batches)) == len(CRYSTALS)


def test_identical_sites_are_deduplicated(tmp_path):
    create_context().site_features("sites", CRYSTALS)
    stored = sum(len(np.load(shard)["distinct"]) for shard in tmp_path.rglob("*.npz"))
    assert stored == len(np.unique(compute_site_features(CRYSTALS), axis=0)) < len(CRYSTALS.numbers)


def test_unsupported_element_gives_nan_rows_and_one_warning(capsys):
    context = create_context("no-oxygen", elements=tuple(z for z in range(1, 100) if z != 8))
    expected = compute_site_features(CRYSTALS)
    expected[np.array([8 in row.numbers for row in CRYSTALS])[CRYSTALS.site_rows]] = np.nan
    for _ in range(2):
        np.testing.assert_array_equal(context.site_features("no-oxygen", CRYSTALS), expected)
    assert not any(8 in batch.numbers for batch in SiteFeaturizer.batches)
    assert len(re.findall(r"no-oxygen.*\bO\b", capsys.readouterr().err)) == 1


@pytest.mark.parametrize("takes_device", [False, True])
def test_device_is_passed_only_if_takes_device(takes_device):
    context = create_context(takes_device=takes_device)
    context.features("sites", CRYSTALS)
    assert (SiteFeaturizer.device, context.devices_used) == (
        ("cpu", {"cpu"}) if takes_device else (None, set())
    )


def test_per_site_mismatch_raises():
    with pytest.raises(InputError, match="per_site=True.*sites"):
        create_context(per_site=False).site_features("sites", CRYSTALS)
    with pytest.raises(RunError, match=r"sites.*shape.*\(\d+, 2\)"):
        create_context(per_site=False).features("sites", CRYSTALS)
    with pytest.raises(InputError, match="per_site.*needs='structure'"):
        create_context(needs="composition")
