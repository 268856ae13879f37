import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import harness
from harness.cli import main
from harness.data.dataset import Dataset

REAL_DATA_DIRECTORY = os.environ.get("BENCH_DATA") and Path(os.environ["BENCH_DATA"]).resolve()

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("data") and not REAL_DATA_DIRECTORY:
        pytest.skip("BENCH_DATA is not set")
    if item.get_closest_marker("slurm") and not os.environ.get("BENCH_TEST_SLURM"):
        pytest.skip("BENCH_TEST_SLURM is not set")
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no CUDA device is available")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Disable downloads, and use a cache private to this session and its xdist workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_OFFLINE", "1")
        patch.setenv("BENCH_CACHE", str(shared / "cache"))
        patch.setenv("BENCH_DATA", str(REAL_DATA_DIRECTORY or shared / "no-data"))
        if packed_cache := os.environ.get(
            "BENCH_TEST_CACHE"
        ):  # on a node that cannot compute its tables
            shutil.copytree(packed_cache, shared / "cache", dirs_exist_ok=True)
        patch.delenv("BENCH_MIRROR", raising=False)
        yield


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bench():
    def run_command(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run_command


@pytest.fixture(scope="session")
def demo(isolated):
    return Dataset(harness.Registry().get_task("demo-cv"))


@pytest.fixture(scope="session")
def jarvis(isolated):
    return Dataset(harness.Registry().get_task("jarvis-cv"))


@pytest.fixture(scope="session")
def perov(isolated):
    return Dataset(harness.Registry().get_task("perov5-alignment"))
