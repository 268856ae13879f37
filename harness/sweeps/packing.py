"""Archiving cached data for a machine without network access or the crystal libraries."""

import tarfile
from collections.abc import Sequence
from pathlib import Path

from harness.provenance import cache
from harness.registry.specs import resolve_callable
from harness.runs.plan import Plan
from harness.runs.training import prepare_run
from harness.sweeps.suite import iter_run_specs, read_suite
from harness.utils import settings, storage
from harness.utils.errors import InputError
from harness.utils.paths import parse_path

_ARCHIVE_ROOT = "bench-cache"
_OMITTED_NAMESPACE = "graphs"  # the largest namespace, and recomputable in seconds on any machine


def pack_suite(
    suites: str | Path | Sequence[str | Path],
    out: str | Path = "bench-cache.tar.gz",
    *,
    features: bool = True,
) -> Path:
    """Prepare the data of the suites' runs, and archive the cache entries that they use.

    Args:
        suites: The path of a TOML suite, or several paths.
        out: The path of the gzipped tar archive. A previous archive there is replaced.
        features: Include the featurizers' outputs. If False, the node must compute them.

    Returns:
        The path of the archive, which contains one directory, `bench-cache`.

    Raises:
        InputError: `out` exists and is not a cache archive, or a suite is invalid.
    """
    out = parse_path(out, "out")
    if out.exists() and not (out.is_file() and _is_cache_archive(out)):
        raise InputError(f"{out} exists and is not a cache archive. Pass another path to --out.")
    with cache.track_entries() as used_paths:
        for suite in [suites] if isinstance(suites, str | Path) else suites:
            for spec, _ in iter_run_specs(read_suite(Path(suite))):
                for planned in (plan := Plan(spec)).create_runs([0]):
                    prepare_run(planned)
                # A featurizer reads its element tables when it is constructed.
                for name in plan.model.featurizers:
                    resolve_callable(plan.registry.get_featurizer(name).load)()
    with (
        storage.write_atomically(out) as partial_path,
        tarfile.open(partial_path, "w:gz", compresslevel=6) as archive,
    ):
        omitted = {_OMITTED_NAMESPACE} if features else {_OMITTED_NAMESPACE, "features"}
        for path in sorted(used_paths):
            relative_path = path.relative_to(settings.get_cache_directory())
            if relative_path.parts[0] not in omitted:
                archive.add(path, _ARCHIVE_ROOT / relative_path)
    return out


def _is_cache_archive(path: Path) -> bool:
    try:
        with tarfile.open(path) as archive:
            first = archive.next()
    except tarfile.TarError:
        return False
    return first is not None and first.name.startswith(f"{_ARCHIVE_ROOT}/")
