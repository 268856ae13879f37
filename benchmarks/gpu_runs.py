"""Run a suite in this process, for gpu_kit.py.

python benchmarks/gpu_runs.py rehearse SUITE   one training step of each run, on the CPU
python benchmarks/gpu_runs.py time SUITE       the time of each run's training steps, on the GPU
"""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch

from harness.runs.executor import ExecutionOptions, execute_run
from harness.runs.job import RunJob
from harness.runs.plan import Plan
from harness.sweeps.suite import iter_run_specs, read_suite
from harness.toolkit.training import loop

TIMED_EPOCH = 3  # the earlier ones initialise the libraries and capture the graphs


class StopRun(BaseException):
    """Ends a run from inside its training loop."""


def start_runs(suite, device, run_epoch):
    """Start each run of `suite`, with `run_epoch` in place of the loop's until it raises StopRun."""
    with tempfile.TemporaryDirectory() as out, mock.patch.object(loop, "_run_epoch", run_epoch):
        execution_options = ExecutionOptions(Path(out), device)
        for spec, seeds in iter_run_specs(read_suite(Path(suite))):
            for run in Plan(spec).create_runs(seeds):
                print(RunJob.from_run(run, execution_options).describe(), end=": ", flush=True)
                with suppress(StopRun):
                    execute_run(run, execution_options)
                    raise AssertionError("the run finished without reaching the training loop")


def run_first_steps(suite):
    os.environ["OMP_NUM_THREADS"] = "1"  # so that no ensemble member trains in another process
    run_epoch = loop._run_epoch

    def run_first_step(step, *arguments):
        def run_step_and_stop(*step_arguments):
            loss = step(*step_arguments)["loss"]
            assert loss.isfinite()
            print(f"started, loss {loss:.3f}")
            raise StopRun

        run_epoch(run_step_and_stop, *arguments)

    start_runs(suite, "cpu", run_first_step)


def time_suite(suite):
    run_epoch = loop._run_epoch

    def time_epoch(step, *arguments):
        epochs = []

        def count_step(rows, epoch, learning_rate):
            epochs.append(epoch)
            return step(rows, epoch, learning_rate)

        torch.cuda.synchronize()
        start_time = time.perf_counter()
        losses = run_epoch(count_step, *arguments)  # reading the losses waits for the GPU
        if epochs[0] == TIMED_EPOCH:
            milliseconds = 1e3 * (time.perf_counter() - start_time) / len(epochs)
            print(f"{milliseconds:.2f} ms a step, loss {losses['loss']:.4f}")
            raise StopRun
        return losses

    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    start_runs(suite, "cuda", time_epoch)


if __name__ == "__main__":
    {"rehearse": run_first_steps, "time": time_suite}[sys.argv[1]](sys.argv[2])
