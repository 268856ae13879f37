"""`bench leaderboard build` on prepared data, with the committed results and with 2,000 runs."""

import json
import shutil
import tempfile
from pathlib import Path

from harness.runs.run_directory import find_runs
from helpers import BENCH_COMMAND, PROJECT_ROOT
from timing import measure_process

RESULTS = PROJECT_ROOT / "leaderboard/results"
RUN_COUNT = 2000


def _time_build(leaderboard, results):
    measurement = measure_process(
        *BENCH_COMMAND, "leaderboard", "build", "--board", leaderboard, "--results", results
    )
    size = (leaderboard / "site/index.html").stat().st_size
    return f"{measurement}; front page {size / 1000:.0f} kB"


def _copy_runs(directory):
    """Copy the committed runs repeatedly, each time under new model names so that the tables grow."""
    sources = find_runs(RESULTS)
    for index in range(RUN_COUNT):
        copy, source = divmod(index, len(sources))
        destination = directory / str(copy) / sources[source].relative_to(RESULTS)
        shutil.copytree(sources[source], destination)
        record = json.loads((destination / "record.json").read_bytes())
        record["model"] += f"-{copy}"
        if "key" in record:
            record["key"]["asked"] += f"-{copy}"
        (destination / "record.json").write_text(json.dumps(record))
    return directory


def time_leaderboard_build():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _time_build(directory / "warm-up", RESULTS)
        yield f"committed results, {len(find_runs(RESULTS))} runs: {_time_build(directory / 'committed', RESULTS)}"
        yield f"{RUN_COUNT:,} runs: {_time_build(directory / 'many', _copy_runs(directory / 'runs'))}"
