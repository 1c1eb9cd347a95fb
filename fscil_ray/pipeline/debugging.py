"""Runs jobs one after another in the user's own process, for `--debug`."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from fscil_ray.common.progress import Epochs, ProgressBoard, RunningTasks
from fscil_ray.errors import UserError
from fscil_ray.pipeline.base_model import train_base_model
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.placement import Placement, place
from fscil_ray.pipeline.sessions import product_keys, run_sessions, use_device
from fscil_ray.training.hardware import Node
from fscil_ray.training.worker import Worker

log = logging.getLogger(__name__)


class _PrintedTasks(RunningTasks):
    """Prints a line after each epoch. A bar would draw over a debugger's prompt."""

    def __init__(self, others: RunningTasks) -> None:
        super().__init__()
        self.others = others

    def record(self, epochs: Epochs) -> None:
        terms = ", ".join(f"{name} {value:.3g}" for name, value in epochs.terms[-1].items())
        log.info(f"{epochs.owner}, epoch {epochs.first + len(epochs.terms)}: {terms}")
        self.others.record(epochs)


class ThisProcess:
    """Stands in for a cluster. It catches no error, so that each keeps its whole traceback."""

    def __init__(self, machine: Node, tasks: RunningTasks) -> None:
        self.machine, self.board = machine, ProgressBoard(_PrintedTasks(tasks))

    def require(self, alternatives: Sequence[Job], models: int) -> Placement:
        """Returns the device and threads that a worker would get, and so the same numbers."""
        if (workers := alternatives[0].workers) > 1:
            raise UserError(f"--debug has one process, not {workers}. This fits: --workers 1")
        return place(_for_debugging(alternatives[0]), [self.machine])

    def run(self, tasks: Sequence[Task]) -> None:
        """Gives each task its result."""
        for task in tasks:
            job, board = _for_debugging(task.job), self.board.within(task.name)
            job.cache.keep(task.ticket, product_keys(job, task.role))
            device = self.require([job], 1).take_device(self.machine.cards.first)
            train_base_model(job, Worker(device), board)
            use_device(job, device, board, role=task.role)
            torch.set_num_threads(1)  # as in a store actor
            task.result = run_sessions(job, task.role, task.keep_head, device)
            task.on_end(task)


def _for_debugging(job: Job) -> Job:
    return replace(job, debugging=True, compile=False, cuda_graphs=False)
