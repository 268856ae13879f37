"""`bench runs`, `bench cache`, and curves for TensorBoard."""

import json
import shutil
import struct
from pathlib import Path

import pytest

import harness
from harness.runs.run_directory import resolve_run_directories
from helpers import write_plugin


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def runs():
    """Two finished seeds of mean, and a finished, a replaced and an unfinished run of ridge."""
    harness.run("ridge", "demo-cv", plugins=[write_plugin()])
    edited = [write_plugin(("np.eye(119)", "2 * np.eye(119)"))]
    harness.run("ridge", "demo-cv", plugins=edited, seeds=[1], score=False)
    return harness.run("mean", "demo-cv", seeds=[0, 1]) + harness.run(
        "ridge", "demo-cv", plugins=edited
    )


def test_list_reports_states_scores_and_sizes(runs, bench):
    frame = harness.list_runs()
    assert sorted(frame.state) == ["finished"] * 3 + ["replaced", "unfinished"]
    for run in runs:
        row = frame.set_index("path").loc[str(run.path)]
        assert row.score == run.metrics["mae"]
        assert row.bytes == sum(map(len, read_files(run.path).values()))
    filtered = bench("runs", "list", "--model", "rid*", "--seed", 1, "--json").stdout
    assert [row["state"] for row in json.loads(filtered)] == ["unfinished"]
    assert "5 runs" in bench("runs", "list").stdout
    assert "Did you mean 'replaced'" in bench("runs", "list", "--state", "replace", code=2).stderr


def test_glob_resolves_to_current_runs_only(runs):
    assert sorted(resolve_run_directories(Path("runs").glob("*/*"))) == sorted(
        run.path for run in runs
    )


def test_rm_is_a_dry_run_without_yes(runs, bench):
    before = read_files("runs")
    assert "filter" in bench("runs", "rm", "--yes", code=2).stderr
    output = bench("runs", "rm", "--model", "ridge").stdout
    assert "Would remove 3 runs" in output and str(runs[2].path) in output
    assert read_files("runs") == before
    bench("runs", "rm", "--state", "replaced", "--state", "unfinished", "--yes")
    assert harness.list_runs().path.tolist() == [str(run.path) for run in runs]


def test_rm_removes_only_run_files(runs):
    Path("runs/notes").mkdir()
    Path("runs/notes/record.json").write_text('{"format": 2, "mine": true}')
    Path("runs/notes/begun.json").write_text("{}")
    (runs[0].path / "figure.png").write_text("mine")
    (runs[1].path / "record.json").write_text("{")
    shutil.copytree(runs[2].path, "elsewhere/run")
    Path("runs/link").symlink_to(Path("elsewhere").resolve())
    (runs[2].path / "model/link").symlink_to(Path("elsewhere/run").resolve())
    external_files = read_files("elsewhere")
    removed = harness.remove_runs("runs", yes=True)
    assert len(removed) == 5 and "damaged" in set(removed.state)
    remaining = {path.name for path in read_files("runs") if path.suffix != ".lock"}
    assert remaining == {"record.json", "begun.json", "figure.png"}
    assert read_files("elsewhere") == external_files and not runs[1].path.exists()


def test_cache_clear_preserves_unmanaged_files(bench, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", "cache")
    harness.run("mean", "demo-cv")
    cached_bytes = sum(path.stat().st_size for path in Path("cache").rglob("*.npz"))
    for name in ("models/mine.npz", "downloads/source.zip", "photos/cat.png"):
        Path("cache", name).parent.mkdir(exist_ok=True)
        Path("cache", name).write_text("mine")
    Path("cache/downloads/.source.zip.lock").touch()
    assert harness.list_cache().bytes.sum() == cached_bytes + 4 > 4
    assert "prepared" in bench("cache", "list").stdout
    bench("cache", "clear", "../runs", code=2)
    assert harness.clear_cache().bytes.sum() == cached_bytes
    bench("cache", "clear", "downloads")
    remaining = {path.name for path in read_files("cache") if path.suffix != ".lock"}
    assert remaining == {"mine.npz", "cat.png"}


def read_scalars(directory):
    """Parse TensorBoard records, each a length, its checksum, an event and its checksum."""
    from tensorboardX.proto.event_pb2 import Event

    scalars = []
    for path in Path(directory).rglob("events.*"):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack("Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            scalars += [
                (value.tag, event.step, value.simple_value) for value in event.summary.value
            ]
    return scalars


def test_tensorboard_receives_the_learning_curve():
    options = {"epochs": 3, "width": 8, "feed_forward": 8, "pretrain": False}
    (run,) = harness.run("matinformer", "demo-cv", options=options, tensorboard=True)
    losses = [(step, value) for tag, step, value in read_scalars("runs") if tag == "train/loss"]
    assert losses == [(entry["epoch"], pytest.approx(entry["loss"])) for entry in run.curve()]


def test_tensorboard_receives_the_curve_during_training():
    polling_source = """self.context.curve.append({"epoch": 1, "loss": 0.5})
        events = lambda: b"".join(p.read_bytes() for p in Path("runs").rglob("events.*"))
        wait_until(lambda: b"train/loss" in events(), 30)
        x = train"""
    imports = "from pathlib import Path\nfrom helpers import wait_until\nimport harness"
    plugin = write_plugin(("x = train", polling_source), ("import harness", imports))
    harness.run("ridge", "demo-cv", plugins=[plugin], tensorboard=True)
    assert read_scalars("runs/_tensorboard") == [("train/loss", 1, 0.5)]
