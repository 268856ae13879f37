"""The serialized form of a run, for another process or machine."""

from typing import Self

from harness.models.devices import check_device
from harness.runs.executor import ExecutionOptions, execute_run
from harness.runs.plan import Plan, PlannedRun
from harness.runs.run_directory import Run
from harness.runs.spec import RunSpec, SearchResult, format_option_assignments, format_seed_and_fold
from harness.utils.validation import FrozenConfig


class RunJob(FrozenConfig):
    spec: RunSpec
    execution_options: ExecutionOptions
    seed: int = 0
    fold: int | None = None
    search_result: SearchResult | None = None

    @classmethod
    def from_run(cls, run: PlannedRun, execution_options: ExecutionOptions) -> Self:
        spec, result = run.plan.spec, run.search_result
        return cls(
            spec=spec,
            execution_options=execution_options,
            seed=run.seed,
            fold=run.fold,
            search_result=result,
        )

    def execute(self) -> Run | None:
        """Resolve the spec in the receiving process, and execute the run."""
        check_device(self.execution_options.device)
        planned_run = PlannedRun(Plan(self.spec), self.seed, self.fold, self.search_result)
        return execute_run(planned_run, self.execution_options)

    def describe(self) -> str:
        spec = self.spec
        task = ", ".join(spec.origin.own.data) if spec.origin.own else spec.origin.task
        assignments = format_option_assignments(spec.options)
        fields = [spec.model, spec.preset, *assignments, "on", task, spec.split]
        return " ".join([*filter(None, fields), format_seed_and_fold(self.seed, self.fold)])
