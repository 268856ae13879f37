"""Training the members of an ensemble together, on inputs that are prepared once."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.context import Context
from harness.models.model import Examples
from harness.toolkit.training import loop
from harness.toolkit.training.options import MIN_PARALLEL_STEP_COUNT, TrainingOptions
from harness.toolkit.training.stacking import NetworkStack
from harness.toolkit.training.torch_model import BatchFunction, TorchModel, get_step_key
from harness.utils.arrays import Array
from harness.utils.parallel import compute_worker_count, run_jobs
from harness.utils.progress import ProgressCallback


class Team(NamedTuple):
    """A group of ensemble members that train on the same rows.

    Attributes:
        members: The models, each with a separate seed and scratch directory from `member_context`.
        rows: (n,) indices into the `train` argument of `fit_teams`.
    """

    members: Sequence[TorchModel]
    rows: Array


def member_context(context: Context, index: int) -> Context:
    """Derive the context of one ensemble member.

    Args:
        context: The ensemble's context.
        index: The member's index in the ensemble.

    Returns:
        A context with a separate seed and checkpoint directory. It shares the device, the timers
        and the training curve of `context`.
    """
    scratch = context.scratch and context.scratch / f"network{index}"
    seed = int(np.random.SeedSequence([context.seed, index]).generate_state(1)[0])
    return replace(context, seed=seed, scratch=scratch, requested_device=context.device)


def fit_teams(teams: Sequence[Team], train: Examples, context: Context) -> None:
    """Train ensemble members in place, for all their epochs and without validation.

    On a CPU, members train in parallel processes, since a step is too small to divide among
    threads. On a GPU, each group trains as one stacked network, unless `clip_norm` is set.

    Args:
        teams: The member groups. All members must have the same class and options. The function
            that `training_batches` returns is pickled for the workers, so it should reference
            tensors and not the model.
        train: The training rows, which each group's `rows` indexes.
        context: The ensemble's context, which supplies the device and the core count.
    """
    for group in teams:
        subset = train.take(group.rows)
        for member in group.members:
            member.initialize(subset)
    first = teams[0].members[0]
    inputs, options = first.training_batches(train.crystals), first.options
    # Clipping a stack would use the joint gradient norm of its members.
    if context.device != "cpu" and not options.clip_norm:
        for group in teams:
            fit_as_stack(group, inputs, train)
        return
    members, jobs = [], []
    for group in teams:
        for member in group.members:
            loss = member.make_loss_function(member.network, inputs, train)
            seed, scratch = member.context.seed, member.context.scratch
            members.append(member)
            jobs.append(_MemberJob(member.network, loss, group.rows, options, seed, scratch))
    step_count = len(jobs) * options.epochs * len(train) / options.batch_size
    can_parallelize = context.device == "cpu" and min(context.cores, len(jobs)) > 1
    if can_parallelize and step_count >= MIN_PARALLEL_STEP_COUNT:
        _train_in_parallel(jobs, context)
        return
    step_key = get_step_key(inputs)
    for member, job in zip(members, jobs, strict=True):
        loop.train(job.network, job.loss, job.rows, options, member.context, step_key=step_key)


def fit_as_stack(member_group: Team, inputs: BatchFunction, train: Examples) -> None:
    """Train initialized members as one `NetworkStack`, sharing batches, optimizers and a checkpoint."""
    members, rows = member_group
    networks = [member.network for member in members]
    options, context = members[0].options, members[0].context
    stack, step_key = NetworkStack(networks), get_step_key(inputs)
    loss = members[0].make_loss_function(stack, inputs, train)
    loop.train(stack, loss, rows, options, context, stage="train-stack", step_key=step_key)
    stack.unstack_weights(networks)


@dataclass
class _MemberJob:
    """The arguments that a worker process needs to train one member."""

    network: nn.Module
    loss: loop.LossFunction
    rows: Array
    options: TrainingOptions
    seed: int
    scratch_directory: Path | None


def _save_jobs(jobs: Sequence[_MemberJob], path: Path) -> None:
    import cloudpickle

    with path.open("wb") as stream:
        try:
            torch.save(jobs, stream, pickle_module=cloudpickle)
        except RuntimeError as error:  # torch masks the OSError of a full disk
            raise error.__context__ or error from None


def _train_in_parallel(jobs: Sequence[_MemberJob], context: Context) -> None:
    if context.scratch:
        context.scratch.mkdir(parents=True, exist_ok=True)
    # In the scratch directory, files left by a killed process are deleted when the run completes.
    with tempfile.TemporaryDirectory(dir=context.scratch) as directory:
        # Workers memory-map the file, so they share one copy of the inputs.
        _save_jobs(jobs, path := Path(directory, "jobs"))
        train_member, epochs = partial(_train_member, path), jobs[0].options.epochs
        results = run_jobs(train_member, len(jobs), context.cores, "Train", epochs)
    for job, (weights, curve, resumed_seconds) in zip(jobs, results, strict=True):
        job.network.load_state_dict(weights)
        context.curve += curve
        context.seconds["train"] += resumed_seconds / compute_worker_count(len(jobs), context.cores)


def _train_member(
    jobs_path: Path, job_index: int, report: ProgressCallback
) -> tuple[dict[str, Tensor], list[dict[str, Any]], float]:
    job: _MemberJob = torch.load(jobs_path, mmap=True, weights_only=False)[job_index]
    context = Context(job.seed, "cpu", scratch=job.scratch_directory)
    start_time = time.perf_counter()
    loop.train(job.network, job.loss, job.rows, job.options, context, report=report)
    resumed_seconds = max(0.0, context.seconds["train"] - (time.perf_counter() - start_time))
    return job.network.state_dict(), context.curve, resumed_seconds
