"""The declared parameters of the public functions, and the path from arguments to a plan."""

import inspect
import re

import pytest

import harness
from harness.data.custom.config import CustomDataArguments
from harness.data.custom.task import TaskFile
from harness.runs.job import RunJob
from harness.runs.plan import Plan
from harness.runs.request import Request, RunArguments
from harness.runs.spec import SearchConfig, SearchResult


def get_keyword_names(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}


def test_custom_data_arguments_match_the_task_file_schema():
    metadata_keys, split_keys = {"name", "summary", "citation"}, {"split", "folds", "fit_all"}
    expected = TaskFile.model_fields.keys() - metadata_keys - split_keys
    assert CustomDataArguments.__optional_keys__ == expected


def test_run_declares_and_documents_every_argument():
    names = get_keyword_names(harness.run) | CustomDataArguments.__optional_keys__
    assert names == RunArguments.__optional_keys__
    assert names <= set(re.findall(r"^ +(\w+): ", harness.run.__doc__, re.MULTILINE))


@pytest.mark.parametrize("function", [harness.run, harness.run_models, harness.tune])
def test_misspelled_keyword_is_named_in_the_error(function):
    with pytest.raises(harness.InputError, match="'sedes'"):
        function("mean", "demo-cv", sedes=[1])
    with pytest.raises(harness.InputError, match="Did you mean 'target'"):
        function("mean", data="table.csv", traget="gap")


def test_tune_rejects_arguments_that_only_run_accepts():
    with pytest.raises(harness.InputError, match="'evaluate'"):
        harness.tune("mean", "demo-cv", evaluate="val")


def test_job_round_trips_through_json():
    request = Request("demo-cv", folds=2, score=False)
    run = request.create_plan("mean").create_runs([3], fold=1)[0]
    job = RunJob.from_run(run, request.execution_options)
    job = job.model_copy(update={"search_result": SearchResult(options={"alpha": 1}, trials=2)})
    assert RunJob.model_validate_json(job.model_dump_json()) == job
    assert (job.seed, job.fold, job.execution_options.score) == (3, 1, False)


def test_plan_without_budget_has_the_key_of_a_newly_resolved_plan():
    plan = Request("demo-cv").create_plan(
        "mean", search=SearchConfig(trials=3, grid={"alpha": [1]})
    )
    expected = Plan(plan.spec.model_copy(update={"search": SearchConfig(grid={"alpha": [1]})}))
    assert plan.copy_without_budget().key == expected.key != plan.key
