"""Small tasks that ship in the package and need no network."""

from pathlib import Path

from harness import Source, Target, TaskSpec, hookimpl


@hookimpl
def bench_tasks() -> list[TaskSpec]:
    files = (Path(__file__).with_name("alloys.json"),)
    return [
        TaskSpec(
            "demo-cv",
            Source("harness_demo.reader:read_structures", files),
            Source("harness_demo.reader:read_labels", files),
            {"heat_capacity": "J/(mol K)"},
            "Demo, not DFT: alloys' heat capacity at 100 K from the EMT potential",
            basis="formula-unit",
            bounds=(0.0, 3 * 8.314462618),
            citation="Computed with ASE's EMT calculator by harness_demo/generate.py",
            collection="Demo",
        ),
        TaskSpec(
            "demo-class",
            Source("harness_demo.reader:read_structures", files),
            Source("harness_demo.reader:read_classes", files),
            [Target("heat_capacity", classes=("low", "high"))],
            "Demo: whether that heat capacity is above 18 J/(mol K) an atom",
            kind="classification",
            citation="Computed with ASE's EMT calculator by harness_demo/generate.py",
            collection="Demo",
        ),
    ]
