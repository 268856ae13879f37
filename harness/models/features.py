"""Featurization. Features are cached by row content, and shared by all models and tasks."""

import functools
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.elements import SYMBOLS
from harness.crystals.errors import CrystalError
from harness.crystals.geometry import find_geometry_errors
from harness.models.devices import select_device
from harness.provenance import cache
from harness.provenance.fingerprint import CodeDependencies
from harness.registry.manager import Registry
from harness.registry.specs import FeaturizerSpec, resolve_callable
from harness.utils import settings, storage
from harness.utils.arrays import Array, Arrays, gather_ragged, split_into_chunks
from harness.utils.errors import InputError, RunError
from harness.utils.logging import logger
from harness.utils.progress import track_progress

_MIN_CACHED_ROW_COUNT = 64  # below this, computing is faster than searching the cache

DeviceGetter = Callable[[], str]  # called only to construct a `takes_device` featurizer


class Featurizer(Protocol):
    labels: Sequence[str]

    def __call__(self, crystals: Crystals) -> Array:
        """Return (rows, columns) or (sites, columns) features. Raise CrystalError for invalid rows."""


class _FeatureBuffer:
    """Row or site features of a set of crystals, filled from shards in any order.

    A shard has row `keys` and `values`. For a per-site featurizer, `values` are means over sites,
    `distinct` has the unique site features, `site_places` indexes it, and `site_offsets` delimits rows.
    """

    def __init__(self, crystals: Crystals, by_site: bool) -> None:
        row_keys = _compute_row_keys(crystals)
        self.keys, self.first_rows, self._inverse = np.unique(row_keys, True, True)
        self.filled_mask = np.zeros(len(self.keys), bool)
        self.array_names = ["distinct", "site_places", "site_offsets"] if by_site else ["values"]
        self._site_offsets = crystals.site_offsets if by_site else None
        self.values = np.empty((0, 0))

    def allocate_values(self, column_count: int) -> None:
        if self.values.size:
            return
        if self._site_offsets is None:
            self.values = np.empty((len(self._inverse), column_count))
        else:
            self.values = np.empty((self._site_offsets[-1], column_count), np.float32)

    def get_missing_mask(self, keys: Array) -> Array:
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.asarray((self.keys[indices] == keys) & ~self.filled_mask[indices])

    def add_shard(self, shard: Arrays) -> None:
        new_rows = np.flatnonzero(self.get_missing_mask(shard["keys"]))
        sources = np.full(len(self.keys), -1)
        sources[np.searchsorted(self.keys, shard["keys"][new_rows])] = new_rows
        self.filled_mask |= sources >= 0
        rows = np.flatnonzero(sources[self._inverse] >= 0)
        sources, stored = sources[self._inverse[rows]], shard[self.array_names[0]]
        if self._site_offsets is not None:
            rows = gather_ragged(self._site_offsets, rows)[0]
            sources = shard["site_places"][gather_ragged(shard["site_offsets"], sources)[0]]
        self.allocate_values(stored.shape[1])
        self.values[rows] = stored[sources]


def compute_features(
    registry: Registry,
    name: str,
    crystals: Crystals,
    *,
    by_site: bool = False,
    get_device: DeviceGetter = lambda: select_device("auto"),
) -> Array:
    spec = registry.get_featurizer(name)
    if by_site and not spec.per_site:
        raise InputError(f"Site features require per_site=True, but featurizer {name} has False")
    spec.check_installed()
    if spec.needs != "structure":
        crystals = crystals.drop_structures()
    valid_mask = crystals.get_input_type_mask("composition" if spec.takes_formulas else spec.needs)
    if not valid_mask.all():
        message = f"the featurizer {name} requires a {spec.needs}"
        raise CrystalError(crystals, dict.fromkeys(np.flatnonzero(~valid_mask).tolist(), message))
    crystals = crystals.replace_conditions(np.zeros((len(crystals), 0)), ())
    unsupported = crystals.elements[_get_unsupported_element_mask(spec, crystals)]
    for number in np.unique(unsupported).tolist():
        _warn_unsupported_element(name, SYMBOLS[number])
    dependencies = registry.get_dependencies("featurizer", name)
    buffer = _FeatureBuffer(crystals, by_site)
    try:
        _load_or_compute_features(spec, dependencies, crystals, buffer, get_device)
    except ImportError:
        # A compute node may lack some libraries and have different versions of others.
        directory = _get_shard_directory(spec, dependencies)
        if not len(crystals) or not _load_cached_shards(
            directory, dependencies, buffer, ignore_library_versions=True
        ):
            raise
    return buffer.values


def _get_unsupported_element_mask(spec: FeaturizerSpec, crystals: Crystals) -> Array:
    """Return a mask of the entries of `crystals.elements` that are not in `spec.elements`."""
    return ~np.isin(crystals.elements, spec.elements or range(len(SYMBOLS)))


@functools.cache
def _warn_unsupported_element(featurizer: str, symbol: str) -> None:
    logger.warning(f"Featurizer {featurizer} does not support element {symbol}: its rows get NaN")


def _get_shard_directory(spec: FeaturizerSpec, dependencies: CodeDependencies) -> Path:
    name = f"{storage.make_slug(spec.name)}-{dependencies.signature}"
    return settings.get_cache_directory() / "features" / name


def _compute_row_keys(crystals: Crystals) -> Array:
    return np.array(crystals.compute_row_keys(), "S")


def _load_or_compute_features(
    spec: FeaturizerSpec,
    dependencies: CodeDependencies,
    crystals: Crystals,
    buffer: _FeatureBuffer,
    get_device: DeviceGetter,
) -> None:
    if len(crystals) < _MIN_CACHED_ROW_COUNT or dependencies.signature is None:
        _compute_shards(spec, crystals, buffer, get_device, lambda shard: None)
        return
    directory = _get_shard_directory(spec, dependencies)

    def save_shard(shard: Arrays) -> None:
        cache.save_entry(directory / f"{uuid.uuid4().hex}.npz", shard, dependencies)

    if _load_cached_shards(directory, dependencies, buffer):
        return
    with cache.acquire_lock(directory / ".lock", f"computing {spec.name} features"):
        if _load_cached_shards(directory, dependencies, buffer):
            return
        with cache.suppress_write_errors():
            storage.remove_partial_files(directory)
        # Preserve the input order, so that a later slice of these rows reads only a few shards.
        missing = crystals.take(np.sort(buffer.first_rows[~buffer.filled_mask]))
        with dependencies.track_imports():
            _compute_shards(spec, missing, buffer, get_device, save_shard)


def _load_cached_shards(
    directory: Path,
    dependencies: CodeDependencies,
    buffer: _FeatureBuffer,
    ignore_library_versions: bool = False,
) -> bool:
    """Add the valid cached shards to `buffer`, and return whether it is complete."""
    validity = dict[bytes, bool]()
    for shard in sorted(directory.glob("*.npz")):
        if (index := cache.read_arrays(shard, ["keys", cache.PROVENANCE_KEY])) is None:
            continue
        if (provenance := index[cache.PROVENANCE_KEY].tobytes()) not in validity:
            validity[provenance] = cache.is_entry_valid(
                index, dependencies, ignore_library_versions=ignore_library_versions
            )
        is_needed = validity[provenance] and buffer.get_missing_mask(index["keys"]).any()
        if is_needed and (stored := cache.read_arrays(shard, buffer.array_names)) is not None:
            buffer.add_shard(index | stored)
            cache.record_entry_use(shard)
    return bool(buffer.filled_mask.all())


def _compute_shards(
    spec: FeaturizerSpec,
    crystals: Crystals,
    buffer: _FeatureBuffer,
    get_device: DeviceGetter,
    save_shard: Callable[[Arrays], None],
) -> None:
    """Compute and save the valid chunks, then raise one CrystalError for all invalid rows."""
    arguments = [get_device()] if spec.takes_device else []
    featurizer: Featurizer = resolve_callable(spec.load)(*arguments)
    buffer.allocate_values(len(featurizer.labels))
    errors = find_geometry_errors(crystals)
    with track_progress(f"Featurizing ({spec.name})", len(crystals)) as report:
        for chunk in split_into_chunks(crystals.site_offsets, spec.sites_per_chunk):
            rows = np.setdiff1d(chunk, list(errors)).astype(np.int64)
            if not len(rows):
                continue
            batch = crystals.take(rows)
            try:
                shard = _build_shard(spec, batch, _apply_featurizer(spec, featurizer, batch))
            except CrystalError as error:
                for row, message in error.locate_row_errors(batch).items():
                    errors[int(rows[row])] = message
                continue
            buffer.add_shard(shard)
            save_shard(shard)
            report(chunk[-1] + 1, "")
    if errors:
        raise CrystalError(crystals, errors)


def _apply_featurizer(spec: FeaturizerSpec, featurizer: Featurizer, crystals: Crystals) -> Array:
    """Featurize the rows whose elements are supported, and fill the other rows with NaN."""
    supported = np.ones(len(crystals), bool)
    supported[crystals.element_rows[_get_unsupported_element_mask(spec, crystals)]] = False
    output_mask = supported[crystals.site_rows] if spec.per_site else supported
    dtype = np.float32 if spec.per_site else np.float64
    values = np.full((len(output_mask), len(featurizer.labels)), np.nan, dtype)
    if supported.any():
        inputs = crystals if supported.all() else crystals.take(supported)
        output = np.asarray(featurizer(inputs), dtype)
        if output.shape != (expected := (int(output_mask.sum()), values.shape[1])):
            raise RunError(f"Featurizer {spec.name} returned shape {output.shape}, not {expected}")
        values[output_mask] = output
    return values


def _build_shard(spec: FeaturizerSpec, crystals: Crystals, values: Array) -> Arrays:
    if not spec.per_site:
        return {"keys": _compute_row_keys(crystals), "values": values}
    # Sites with identical features, such as symmetry-equivalent ones, are stored once.
    site_ids = dict[bytes, int]()
    indices = np.array([site_ids.setdefault(site.tobytes(), len(site_ids)) for site in values])
    by_row = np.split(values, crystals.site_offsets[1:-1])
    return {
        "keys": _compute_row_keys(crystals),
        "values": np.array([sites.mean(axis=0, dtype=float) for sites in by_row], np.float32),
        "distinct": values[np.unique(indices, return_index=True)[1]],
        "site_places": indices,
        "site_offsets": crystals.site_offsets,
    }
