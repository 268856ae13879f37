"""A small leaderboard with every type of entry, and a reader of its pages."""

import dataclasses
import json
from pathlib import Path

import harness
from helpers import write_plugin

UNSAFE_MODEL_NAME = '<script>alert("x")</script>|_%'
PROJECT_URL = "https://example.org/lab/board"

_TASK_PLUGIN_SOURCE = """
import dataclasses
import harness

def create_file(name):
    return harness.RemoteFile(f"published/{name}.csv", f"https://example.org/{name}.csv")

@harness.hookimpl
def bench_tasks():
    published = (
        harness.PublishedPredictions("Ridge", create_file("Ridge"), "composition", "A paper (2020)", "Its file was mended."),
        harness.PublishedPredictions("llm", create_file("llm"), "composition", outside_data=("the web",)),
    )
    quoted = (harness.QuotedScore("Oracle", "composition", {"mae": 90.0}, "A letter (2021)"),)
    demo = harness.Registry().get_task("demo-cv")
    return [dataclasses.replace(demo, name="alloys", summary="Heat capacity of alloys", published=published, quoted=quoted)]
"""
PLUGINS = ["ridge.py", "unsafe.py", "task.py"]


def create_sample_leaderboard(data_directory):
    """Create the leaderboard in the current directory. `data_directory` must be BENCH_DATA."""
    write_plugin(("np.eye(119)", "np.eye(119) * (1 + self.context.seed)"), name="ridge.py")
    write_plugin(
        ('"ridge"', repr(UNSAFE_MODEL_NAME)), ("np.eye(119)", "np.eye(119) * 90"), name="unsafe.py"
    )
    Path("task.py").write_text(_TASK_PLUGIN_SOURCE)

    def run(model, task, **arguments):
        return harness.run(model, task, plugins=PLUGINS, **arguments)

    first, *_ = run("ridge", "alloys", seeds=[0, 1])
    labels = harness.data.dataset.Dataset(harness.Registry().get_task("demo-cv")).labels
    ids = first.ids()["test"]
    (data_directory / "published").mkdir(parents=True)
    for name, factor in (("Ridge", 1.2), ("llm", 1.001)):
        values = labels.get_values(ids)[:, 0]
        rows = (f"{i},{value * factor}\n" for i, value in zip(ids, values, strict=True))
        (data_directory / f"published/{name}.csv").write_text("id,prediction\n" + "".join(rows))
    run("ridge", "alloys", options={"per_atom": False})
    run(UNSAFE_MODEL_NAME, "alloys")
    run("mean", "alloys")
    run("ridge", "demo-cv", folds=3, seeds=[0, 1])
    run("mean", "demo-cv", folds=3, fold=1)
    run("mean", "demo-class")
    harness.add_results(["runs"], plugins=PLUGINS)
    return build_sample_leaderboard()


def build_sample_leaderboard(**overrides):
    harness.build_leaderboard(plugins=PLUGINS, **{"project_url": PROJECT_URL} | overrides)
    return LeaderboardReader(Path.cwd())


@dataclasses.dataclass
class LeaderboardReader:
    directory: Path

    @property
    def site_directory(self):
        return self.directory / "leaderboard/site"

    def find_rows(self, **filters):
        rows = json.loads((self.directory / "leaderboard/leaderboard.json").read_bytes())
        return [row for row in rows if filters.items() <= row.items()]

    def get_entry_page_path(self, **filters):
        """Return the page of the first row that matches `filters`."""
        return f"entries/{self.find_rows(**filters)[0]['entry']}.html"

    def parse_page(self, page_path):
        from bs4 import BeautifulSoup

        return BeautifulSoup((self.site_directory / page_path).read_bytes(), "html.parser")
