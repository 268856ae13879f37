"""The overhead of a search beyond its fits, and the error reduction from fine-tuning."""

import dataclasses
import statistics
import sys
import tempfile

import numpy as np

import harness
from harness.data.splitting.assignment import compute_composition_keys
from timing import load_dataset, measure_process

PARENT_ROWS, CHILD_ROWS = 8000, 200

# Both timers run in one process, so system load affects them equally. Imports count as overhead.
_TIMED_SEARCH = """
import sys, time
import lightgbm
from harness.cli import main
from harness_baselines.boosting import CompositionBoosting as Model

durations = {"fit": [], "predict": []}

def wrap_with_timer(method):
    def call(*arguments):
        start_time = time.process_time()
        result = method(*arguments)
        durations[method.__name__].append(time.process_time() - start_time)
        return result
    return call

Model.fit, Model.predict = wrap_with_timer(Model.fit), wrap_with_timer(Model.predict)
main(sys.argv[1:], standalone_mode=False)
print(len(durations["fit"]), sum(durations["fit"] + durations["predict"]), time.process_time())
"""


def measure_overhead():
    """Compare the command's total CPU time with the time in the model's `fit` and `predict`."""
    harness.prepare_data("matbench-steels", "composition-gbm")
    command = "tune --model composition-gbm --task matbench-steels --fold 0 --trials 30"
    command += " --set boosters=1 --set rounds=200 --out"
    with tempfile.TemporaryDirectory() as directory:
        measurement = measure_process(
            sys.executable, "-c", _TIMED_SEARCH, *command.split(), directory, OMP_NUM_THREADS="1"
        )
    fits, model_seconds, total_seconds = map(float, measurement.output.split()[-3:])
    times = f"{total_seconds:.1f} s for the command, {model_seconds:.1f} s in its {fits:.0f} fits"
    yield f"{times}: {total_seconds / model_seconds:.2f} times"


def _sample_ids(data, ids, count):
    usable = data.filter_by_input_type(sorted(ids), "structure")
    return sorted(np.random.default_rng(0).permutation(usable)[:count].tolist())


def _make_subset_task(data, name, train, test):
    """Return the task of `data`, restricted to the rows `train` and `test`."""
    ids = [*train, *test]
    labels = harness.Labels(
        ids, data.labels.get_values(ids), {"few": {"train": train, "test": test}}
    )
    source = harness.Source(lambda paths: labels, ())
    return dataclasses.replace(
        data.task, name=name, labels=source, splits=("few",), published=(), quoted=()
    )


def _make_disjoint_tasks(parent_task):
    """Return the parent and child tasks. The parent trains on none of the child's held-out compositions."""
    bulk, source_data = load_dataset("jarvis-bulk"), load_dataset(parent_task)
    child_fold, parent_fold = (data.labels.get_folds("official")[0] for data in (bulk, source_data))
    excluded = set(
        compute_composition_keys(bulk.get_crystals([*child_fold["val"], *child_fold["test"]]))
    )
    keys = compute_composition_keys(source_data.get_crystals(parent_fold["train"]))
    eligible = [
        name for name, key in zip(parent_fold["train"], keys, strict=True) if key not in excluded
    ]
    train, test = (
        _sample_ids(source_data, eligible, PARENT_ROWS),
        _sample_ids(source_data, parent_fold["val"], 100),
    )
    parent = _make_subset_task(source_data, "parent", train, test)
    train = _sample_ids(bulk, child_fold["train"], CHILD_ROWS)
    test = bulk.filter_by_input_type(child_fold["test"], "structure")
    return parent, _make_subset_task(bulk, "child", train, test)


def evaluate_fine_tuning(parent_task, model="alignn"):
    source_task, child = _make_disjoint_tasks(parent_task)
    with tempfile.TemporaryDirectory() as directory:
        arguments = {"out": directory, "device": "cpu", "plugins": [source_task]}
        (parent,) = harness.run(model, source_task, options={"epochs": 10}, **arguments)
        means = []
        for start in (None, parent):
            runs = harness.run(model, child, seeds=[0, 1, 2], init_from=start, **arguments)
            errors = [run.metrics["mae"] for run in runs]
            means.append(statistics.fmean(errors))
            yield (
                f"{model} from {parent_task if start else 'scratch'}: MAE {means[-1]:.2f} GPa "
                f"({', '.join(f'{error:.2f}' for error in errors)}); {runs[0].record.coverage.describe()}"
            )
        yield f"{1 - means[1] / means[0]:.0%} less; overlap {runs[0].record.parent.overlap}"
