"""The entry point of a sweep's subprocess: `python -m harness.sweeps.worker JOB_JSON`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.runs.job import RunJob
from harness.utils.errors import InputError, RunError


@dataclass(frozen=True)
class Worker:
    """A callable that applies `function` to a serialized job. submitit pickles it."""

    function: Callable[[RunJob], object] = RunJob.execute

    def __call__(self, job_json: str) -> None:
        self.function(RunJob.model_validate_json(job_json))

    def checkpoint(self, job_json: str) -> Any:
        """Requeue the job when submitit reports a timeout or preemption. It resumes from its checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job_json)


if __name__ == "__main__":
    try:
        Worker()(sys.argv[1])
    except (InputError, RunError) as error:
        sys.exit(str(error))
