"""All constraints on a split hold together, or the request is rejected, in every interface."""

import itertools
import json
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

import harness
from harness.cli import main
from harness.data.splitting.folds import Split
from harness.evaluation.verification import RunVerifier
from spy_model import make_spy_table, read_and_clear_spy_log, write_spy_plugin

DATA = {"data": "train.csv", "target": "y"}
SPLITS = [None, "composition", "chemsys", "element", "group", "given", "chemsys-3-fold", "fit-all"]
FIXED_SPLITS = [None, "test_data", "column", "test_data across papers", "column across papers"]
SCHEMES = [{}, {"folds": 3}, {"fit_all": True}, {"folds": 3, "fit_all": True}]
CASES = list(itertools.product([None, "paper"], SPLITS, FIXED_SPLITS, SCHEMES))


def write_tables(seed=0, fixed_split=None):
    """Return the table, the arguments that name its files, and the rows marked as test rows."""
    table = make_spy_table(seed)
    is_test = table.index >= (100 if "across" in (fixed_split or "") else 99)
    if fixed_split is None:
        table.to_csv("train.csv", index=False)
        return table, DATA, set()
    if fixed_split.startswith("column"):
        table["split"] = ["val" if row < 15 else "train" for row in table.index]
        table.loc[is_test, "split"] = "test"
        table.to_csv("train.csv", index=False)
        return table, DATA, set(table.index[is_test])
    table[~is_test].to_csv("train.csv", index=False)
    table[is_test].to_csv("test.csv", index=False)
    return table, DATA | {"test_data": "test.csv"}, set(table.index[is_test])


def write_task_file(**keys):
    Path("task.toml").write_text("\n".join(f"{k} = {json.dumps(v)}" for k, v in keys.items()))
    return "task.toml"


def run_with_flags(arguments):
    flags = ["run", "--model", "spy", "--plugin", "spy.py", "--out", "flags", "--json"]
    for key, value in arguments.items():
        flags += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
    result = CliRunner().invoke(main, flags, catch_exceptions=False)
    if result.exit_code == 2:
        raise harness.InputError(result.stderr.strip().removeprefix("Error: "))
    return [harness.Run.open(record["path"]) for record in json.loads(result.stdout)]


def run_with_task_file(arguments):
    task = write_task_file(name="train-y", **arguments)
    return harness.run("spy", task, plugins=["spy.py"], out="file")


def run_with_python(arguments):
    return harness.run("spy", plugins=["spy.py"], out="python", **arguments)


def collect_request_rows(run_request, arguments):
    """Return the error message, or each fold's test rows with the rows that the model received."""
    try:
        runs = run_request(arguments)
    except harness.InputError as error:
        assert not read_and_clear_spy_log()
        return str(error)
    tests = [set(map(int, run.ids()["test"])) for run in runs]
    return list(zip(tests, read_and_clear_spy_log(), strict=True))


def assert_disjoint(table, columns, first_rows, second_rows):
    for column in columns:
        assert not set(table[column][list(first_rows)]) & set(table[column][list(second_rows)])


def assert_no_leak(table, columns, test_rows, entry):
    train, val, scored = entry["train"], entry["val"], entry.get("scored", [])
    assert_disjoint(table, columns, test_rows, [*train, *val, *entry["pool"], *scored])
    assert_disjoint(table, columns, train, scored)
    assert_disjoint(table, [*columns, "composition"], train, val)
    inner_folds = table.loc[train].assign(fold=entry["inner_folds"])
    for column in [*columns, "composition"]:
        assert inner_folds.groupby(column).fold.nunique().max() == 1


@pytest.mark.parametrize("seed", range(8))
def test_request_is_rejected_or_leak_free_in_every_interface(seed, monkeypatch, tmp_path):
    cases = random.Random(0).sample(CASES, len(CASES))[seed::8]
    for index, (group, split, fixed_split, scheme) in enumerate(cases):
        (directory := tmp_path / str(index)).mkdir()
        monkeypatch.chdir(directory)
        plugin = write_spy_plugin()
        table, arguments, marked_rows = write_tables(seed, fixed_split)
        arguments = (
            arguments | scheme | {k: v for k, v in [("group", group), ("split", split)] if v}
        )
        interfaces = (run_with_python, run_with_flags, run_with_task_file)
        result, *other_results = (collect_request_rows(run, arguments) for run in interfaces)
        assert other_results == [result, result], arguments
        if isinstance(result, str):
            is_valid = not fixed_split and len(scheme) < 2 and not scheme.get("fit_all")
            assert not (is_valid and split in (None, "composition", "chemsys")), result
            continue
        columns = ["id", *filter(None, [group])]
        columns += [name for name in ("chemsys", "composition") if name in (split or "")]
        assert len(result) == (3 if "folds" in scheme or split == "chemsys-3-fold" else 1)
        for test_rows, entry in result:
            assert test_rows == marked_rows or not fixed_split, arguments
            assert bool(test_rows) != ("fit_all" in scheme or split == "fit-all")
            assert_no_leak(table, columns, test_rows, entry)
            assert_disjoint(table, columns, entry["val"], entry["pool"])
        fold = 0 if len(result) > 1 else None
        harness.tune("spy", plugins=[plugin], grid={"offset": [1]}, jobs=1, fold=fold, **arguments)
        entries = read_and_clear_spy_log()
        assert any("scored" in entry for entry in entries)
        for entry in entries:
            assert_no_leak(table, columns, result[0][0], entry)


@pytest.mark.parametrize(
    ("fixed_split", "arguments", "message"),
    [
        ("test_data", {"split": "chemsys"}, "--test-data.*chemsys"),
        ("test_data", {"split": "5-fold"}, "--test-data.*5-fold"),
        ("column", {"folds": 5}, "split column.*5-fold.*rename"),
        ("column", {"fit_all": True}, "split column.*fit-all.*rename"),
        ("test_data across papers", {"group": "paper"}, "--group paper.*train and test.*p33"),
        ("column across papers", {"group": "paper"}, "--group paper.*train and test.*p33"),
        (None, {"group": "paper", "split": "element"}, "--group paper.*element.*chemsys"),
    ],
)
def test_error_names_the_conflict(fixed_split, arguments, message):
    with pytest.raises(harness.InputError, match=message):
        harness.run("mean", **write_tables(0, fixed_split)[1], **arguments)


@pytest.mark.parametrize("arguments", [{"folds": 3}, {"fit_all": True}, {"split": "chemsys"}])
def test_flags_cannot_resplit_the_test_data_of_a_task_file(arguments):
    task = write_task_file(**write_tables(0, "test_data")[1])
    with pytest.raises(harness.InputError, match="--test-data"):
        harness.run("mean", task, **arguments)


def test_suite_cannot_resplit_the_test_data_of_a_task_file():
    write_task_file(**write_tables(0, "test_data")[1])
    Path("suite.toml").write_text('[[runs]]\nmodels = ["mean"]\ntasks = ["task.toml"]\nfolds = 3')
    (result,) = harness.sweep("suite.toml", dry_run=True)
    assert result.status == "failed" and "--test-data" in result.detail


@pytest.mark.parametrize(
    ("keys", "arguments", "expected"),
    [
        ({"folds": 2}, {"split": "chemsys"}, "chemsys-2-fold"),
        ({"split": "chemsys"}, {"folds": 2}, "chemsys-2-fold"),
        ({"split": "chemsys", "folds": 3}, {"folds": 2}, "chemsys-2-fold"),
        ({"split": "chemsys", "group": "paper"}, {"folds": 2}, "chemsys-group-2-fold"),
        ({"folds": 2}, {"fit_all": True}, "fit-all"),
        ({"fit_all": True}, {"split": "chemsys"}, "chemsys"),
    ],
)
def test_flags_combine_with_the_keys_of_a_task_file(keys, arguments, expected):
    task = write_task_file(**write_tables()[1], **keys)
    runs = harness.run("mean", task, **arguments)
    assert runs[0].record.split == expected
    assert harness.run("mean", task, split=expected)[0].reused


@pytest.mark.parametrize("split", ["composition", "chemsys", "element"])
def test_groups_that_a_split_already_respects_do_not_change_it(split):
    arguments = write_tables()[1] | {"split": split}
    (grouped,), (ungrouped,) = (
        harness.run("mean", **arguments, group=group) for group in ("composition", None)
    )
    assert (grouped.record.split, grouped.ids()) == (split, ungrouped.ids())


def test_groups_that_connect_every_row_are_rejected():
    write_tables()[0].assign(paper="only").to_csv("train.csv", index=False)
    with pytest.raises(harness.InputError, match="--group paper.*chemsys.* 1 "):
        harness.run("mean", **DATA, group="paper", split="chemsys")


def test_ids_from_cannot_override_groups_or_test_data():
    table, arguments, _ = write_tables()
    (ungrouped,) = harness.run("mean", **arguments)
    with pytest.raises(harness.InputError, match="--group paper.*--ids-from"):
        harness.run("mean", **arguments, group="paper", ids_from=ungrouped.path)
    (grouped,) = harness.run("mean", **arguments, group="paper", split="chemsys")
    (repeated,) = harness.run(
        "mean", **arguments, group="paper", split="chemsys", ids_from=grouped.path
    )
    assert repeated.ids() == grouped.ids()
    (predefined,) = harness.run("mean", **(arguments := write_tables(0, "test_data")[1]))
    table[20:].to_csv("train.csv", index=False)
    table[:20].to_csv("test.csv", index=False)
    with pytest.raises(harness.InputError, match="--ids-from.*--test-data"):
        harness.run("mean", **arguments, ids_from=predefined.path)


@pytest.mark.parametrize(
    ("fixed_split", "group"), [(None, "paper"), ("test_data", None), ("column", "paper")]
)
def test_stored_run_of_a_request_that_now_differs_still_verifies(fixed_split, group, monkeypatch):
    arguments = write_tables(0, fixed_split)[1] | {"group": group, "split": "chemsys", "folds": 2}
    with monkeypatch.context() as patch:
        patch.setattr(
            "harness.runs.plan.Plan._resolve_split", lambda p: Split(p.dataset, p.spec.split)
        )
        patch.setattr("harness.runs.plan.check_folds", lambda *arguments: None)
        runs = harness.run("mean", **arguments)
    assert len(RunVerifier().verify_all(runs)) == 2
    assert len(harness.rank_runs(runs)) == 1


@pytest.mark.parametrize(
    ("evaluate", "unlabeled_rows"), [("test", slice(99, None)), ("val", slice(15))]
)
def test_target_without_a_scored_label_is_rejected(evaluate, unlabeled_rows):
    table = write_tables(0, "column")[0]
    table["second"] = table.y.drop(table.index[unlabeled_rows])
    table.to_csv("train.csv", index=False)
    with pytest.raises(harness.InputError, match=f"second has no {evaluate} label"):
        harness.run("mean", data="train.csv", target=["y", "second"], evaluate=evaluate)


def test_audit_and_score_resolve_the_split_as_a_run_does():
    task = write_task_file(**write_tables()[1], group="paper")
    (run,) = harness.run("mean", task, split="chemsys")
    assert harness.audit(task, split="chemsys")["split"] == "chemsys-group"
    assert harness.score(task, run.path / "predictions.csv", split="chemsys")["folds"] == [
        run.metrics
    ]
    with pytest.raises(harness.InputError, match="--test-data"):
        harness.audit(**write_tables(0, "test_data")[1], folds=3)
