"""Take the project's GPU work to a node without a network, and bring the results back.

    python benchmarks/gpu_kit.py pack             writes gpu-kit.tar.gz
    python gpu-kit/benchmarks/gpu_kit.py run 30   on the node, for 30 minutes; writes gpu-results.tar.gz

Until it has installed the kit's wheels, this file may import only the standard library.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SUITES = {
    "paper": "leaderboard/paper.toml",
    "defaults": "benchmarks/gpu_defaults.toml",
    "steps": "benchmarks/gpu_steps.toml",
}
STAGES = ("paper", "tests", "defaults", "steps")
PACKED_PATHS = ("benchmarks", "tests", ":!tests/fixtures", "pyproject.toml")
WHEELS = (
    *("alignn", "annotated-types", "charset-normalizer", "click", "cloudpickle", "filelock"),
    *("joblib", "lazy-loader", "lightgbm", "moyopy", "orjson", "platformdirs", "pluggy", "pydantic"),
    *("pydantic_core", "pydantic-settings", "python-dotenv", "tabulate", "typing-inspection"),
    *("typing_extensions", "vesin"),
)  # fmt: skip
LOG_DIRECTORY = Path("gpu-logs")
STEPS_SECONDS = 150  # reserved for the `steps` stage, which must have the GPU to itself


def copy_tracked_files(destination, *patterns):
    listing = subprocess.check_output(["git", "ls-files", *patterns], cwd=ROOT, text=True)
    for name in listing.splitlines():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, destination / name)


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def write_pending_suite(path):
    """Write the `paper` runs that the leaderboard lacks as a suite, so that the node needs no leaderboard."""
    import harness

    outcomes = harness.sweep(ROOT / SUITES["paper"], dry_run=True)
    jobs = [outcome.job for outcome in outcomes if not outcome.is_on_leaderboard]
    path.parent.mkdir()
    path.write_text(
        "".join(
            f'[[runs]]\nmodels = ["{job.spec.model}"]\npresets = ["{job.spec.preset}"]\n'
            f'tasks = ["{job.spec.origin.task}"]\nseeds = [{job.seed}]\n\n'
            for job in jobs
        )
    )


def pack_kit(out, python):
    import harness

    with tempfile.TemporaryDirectory() as directory:
        kit, source = Path(directory, "gpu-kit"), Path(directory, "source")
        suites = [ROOT / path for path in SUITES.values()]
        cache = harness.pack_suite(suites, Path(directory, "cache.tar.gz"), features=False)
        shutil.unpack_archive(cache, kit, filter="data")
        copy_tracked_files(kit, *PACKED_PATHS)
        copy_tracked_files(kit, "tests/fixtures/sevennet.npz")
        write_pending_suite(kit / SUITES["paper"])
        # A build in the checkout itself would include stale files from an earlier build.
        copy_tracked_files(source, ":!leaderboard", ":!tests")
        run_pip("wheel", "--no-deps", "-w", kit / "wheels", source)
        platforms = [f"--platform=manylinux{tag}_x86_64" for tag in ("_2_28", "_2_27", "2014")]
        run_pip(
            *("download", "--no-deps", "--only-binary=:all:", f"--python-version={python}"),
            *(*platforms, "-c", ROOT / "constraints.txt", "-d", kit / "wheels", *WHEELS),
        )
        with tarfile.open(out, "w:gz") as archive:
            archive.add(kit, kit.name)
    print(f"{out}: {Path(out).stat().st_size / 1e6:.1f} MB")


def install_kit():
    """Install the wheels beside the kit, and point child processes at them and at the cache."""
    site_directory, cache = ROOT / "site-packages", str(ROOT / "bench-cache")
    if not site_directory.exists():
        wheels = (ROOT / "wheels").iterdir()
        run_pip("install", "--no-index", "--no-deps", "--target", site_directory, *wheels)
    os.environ.pop("BENCH_DATA", None)
    os.environ.update(
        PYTHONPATH=str(site_directory),
        PYTHONUNBUFFERED="1",
        BENCH_OFFLINE="1",
        BENCH_CACHE=cache,
        BENCH_TEST_CACHE=cache,
    )


def get_arguments(stage, device, seconds):
    """Return the interpreter's arguments for one stage."""
    if stage == "tests":
        paths = [p for p in Path("tests").rglob("test_*.py") if "mark.gpu" in p.read_text()]
        return [
            "-m",
            "pytest",
            "-v",
            "-m",
            "gpu",
            "-n",
            4,
            "--continue-on-collection-errors",
            *paths,
        ]
    if device == "cpu":
        return ["benchmarks/gpu_runs.py", "rehearse", SUITES[stage]]
    if stage == "steps":
        return ["benchmarks/gpu_runs.py", "time", SUITES[stage]]
    # The sweep's clock starts only once it has planned its runs.
    options = ["--minutes", max(1, seconds - 30) / 60, "--jobs", 4 if stage == "defaults" else 1]
    return ["-m", "harness", "sweep", SUITES[stage], "--out", f"runs/{stage}", *options]


def run_stages(stages, device, seconds):
    """Run `stages` concurrently, and return whether all succeeded within `seconds`."""
    start_time, processes = time.monotonic(), {}
    for stage in stages:
        with (LOG_DIRECTORY / f"{stage}.log").open("a") as log:
            command = [sys.executable, *map(str, get_arguments(stage, device, seconds))]
            processes[stage] = subprocess.Popen(command, stdout=log, stderr=log)
    for stage, process in processes.items():
        try:
            process.wait(start_time + seconds - time.monotonic())
        except subprocess.TimeoutExpired:
            process.terminate()
        print(f"{stage}: exit status {process.wait()}", flush=True)
    return not any(process.returncode for process in processes.values())


def archive_results(out):
    """Archive the logs, the finished runs without their models, and the runs still to be scored."""
    with tarfile.open(out, "w:gz") as archive:
        for path in (LOG_DIRECTORY, *Path("runs").glob("*/_logs")):
            archive.add(path)
        for record in Path("runs").glob("*/[!_]*/*/record.json"):
            for path in filter(Path.is_file, record.parent.iterdir()):
                archive.add(path)
        # Alignment metrics need pymatgen, which the node lacks.
        for outputs in Path("runs").glob("*/_unfinished/*/*/answers.npz"):
            archive.add(outputs.parent)
    print(f"{out}: {out.stat().st_size / 1e6:.1f} MB")


def run_kit(minutes, out, device, stages):
    deadline, out = time.monotonic() + 60 * minutes, Path(out).resolve()
    os.chdir(ROOT)
    LOG_DIRECTORY.mkdir(exist_ok=True)
    install_kit()
    concurrent_stages = [stage for stage in stages if stage != "steps"]
    reserved_seconds = min(STEPS_SECONDS, 30 * minutes) if "steps" in stages else 0
    try:
        passed = run_stages(
            concurrent_stages, device, deadline - time.monotonic() - reserved_seconds
        )
        if "steps" in stages:
            passed &= run_stages(["steps"], device, deadline - time.monotonic())
    finally:
        archive_results(out)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    pack_parser, run_parser = commands.add_parser("pack"), commands.add_parser("run")
    pack_parser.add_argument("--out", default="gpu-kit.tar.gz")
    pack_parser.add_argument("--python", default="3.12", help="The node's version.")
    run_parser.add_argument("minutes", type=float)
    run_parser.add_argument("--out", default="gpu-results.tar.gz")
    run_parser.add_argument(
        "--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses."
    )
    run_parser.add_argument("--stages", nargs="+", default=STAGES, choices=STAGES)
    pack_parser.set_defaults(command=pack_kit)
    run_parser.set_defaults(command=run_kit)
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)
