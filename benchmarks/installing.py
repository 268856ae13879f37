"""Install the last commit as a user would, outside the checkout, and run the README's main job.

    .venv/bin/python benchmarks/installing.py [--keep DIRECTORY]

The wheel must contain exactly the tracked files of the harness* packages. The wheel and then a git
URL are installed into one new virtual environment. Each extra is installed separately, exercised,
and uninstalled with its dependencies. This requires a package index, but no data. `--keep` creates
the environment in DIRECTORY, or reuses the one there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

MAIN_JOB = "run --model matinformer --task demo-cv --json"
_SUITE = '[[runs]]\nmodels = ["mean"]\ntasks = ["demo-cv"]\n'
_POSCAR = "AuCu\n3.1\n1 0 0\n0 1 0\n0 0 1\nAu Cu\n1 1\nDirect\n0 0 0\n0.5 0.5 0.5\n"
# By extra: a command that requires it. Without the extra, the command's error must name it.
EXTRAS = {
    "alignn": "run --model alignn --task demo-cv --set epochs=1",
    "potentials": "featurize --featurizer sevennet POSCAR",
    "tensorboard": "run --model mean --task demo-cv --tensorboard",
    "slurm": "sweep suite.toml --executor slurm",
}
_NO_CLUSTER = "Slurm is not available here"


class Environment:
    def __init__(self, directory):
        self.directory, self._python = directory, directory / "venv/bin/python"
        if not self._python.exists():
            subprocess.run([sys.executable, "-m", "venv", directory / "venv"], check=True)

    def run_pip(self, *arguments):
        command = [self._python, "-m", "pip", "--quiet", *arguments]
        return subprocess.check_output(
            command, cwd=self.directory, env=_get_environment_variables(), text=True
        )

    def install(self, requirement):
        options = ["--no-compile", "--only-binary=:all:", "--constraint", ROOT / "constraints.txt"]
        self.run_pip("install", *options, requirement)

    def list_packages(self):
        listing = self.run_pip("list", "--verbose", "--format=json")  # --verbose cancels --quiet
        return {package["name"] for package in json.loads(listing)}

    def run_bench(self, command):
        """Run `command` in an empty directory, so that no run is reused. The cache is shared."""
        with tempfile.TemporaryDirectory() as name:
            Path(name, "suite.toml").write_text(_SUITE)
            Path(name, "POSCAR").write_text(_POSCAR)
            env = _get_environment_variables() | {
                "BENCH_CACHE": str(self.directory / "cache"),
                "BENCH_DATA": str(self.directory / "data"),
                "BENCH_OFFLINE": "1",
                # With no sbatch on PATH, no job can reach a real cluster.
                "PATH": str(self._python.parent),
            }
            return subprocess.run(
                [self.directory / "venv/bin/bench", *command.split()],
                cwd=name,
                env=env,
                capture_output=True,
                text=True,
            )

    def run_main_job(self):
        process = self.run_bench(MAIN_JOB)
        assert process.returncode == 0, process.stderr
        (record,) = json.loads(process.stdout)
        assert record["metrics"]["mae_over_mad"] < 0.5, record["metrics"]
        return f"MAE {record['metrics']['mae']:.3f}"


def _get_environment_variables():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def check_wheel_contents(wheel: Path, checkout: Path) -> None:
    command = ["git", "ls-files", "harness", "plugins", "tasks"]
    tracked = subprocess.check_output(command, cwd=checkout, text=True).splitlines()
    expected = {path.removeprefix("plugins/").removeprefix("tasks/") for path in tracked}
    with zipfile.ZipFile(wheel) as archive:
        actual = {path for path in archive.namelist() if ".dist-info/" not in path}
    assert actual == expected, f"missing: {expected - actual}; unexpected: {actual - expected}"
    print(f"wheel: {len(actual)} files, {wheel.stat().st_size >> 10} kB", flush=True)


def check_installation(environment, source, url):
    environment.run_pip("uninstall", "--yes", "matharness")
    environment.install(f"matharness @ {url}")
    print(f"{source}, no extra: {environment.run_main_job()}", flush=True)
    base_packages = environment.list_packages()
    for extra, command in EXTRAS.items():
        failure = environment.run_bench(command)
        assert failure.returncode == 2 and f"[{extra}]" in failure.stderr, failure.stderr
        environment.install(f"matharness[{extra}] @ {url}")
        try:
            process = environment.run_bench(command)
            assert process.returncode == 0 or _NO_CLUSTER in process.stderr, process.stderr
            status = "works" if process.returncode == 0 else "loads, but finds no Slurm"
            print(
                f"{source}, [{extra}]: {environment.run_main_job()}; the extra {status}", flush=True
            )
        finally:
            environment.run_pip("uninstall", "--yes", *environment.list_packages() - base_packages)


def main(directory):
    expected = (ROOT / ".python-version").read_text().strip()
    if (actual := "{}.{}".format(*sys.version_info)) != expected:
        sys.exit(f"constraints.txt is for Python {expected}, not {actual}: use .venv/bin/python")
    environment = Environment(directory)
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(["git", "clone", "--quiet", ROOT, clone := Path(name, "clone")], check=True)
        environment.run_pip("wheel", "--no-deps", "--wheel-dir", name, clone)
        (wheel,) = Path(name).glob("*.whl")
        check_wheel_contents(wheel, clone)
        check_installation(environment, "wheel", wheel.as_uri())
        check_installation(
            environment, "git URL", f"git+file://localhost{clone}"
        )  # older pips need a host


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY")
    with tempfile.TemporaryDirectory() as scratch:
        main((parser.parse_args().keep or Path(scratch)).resolve())
