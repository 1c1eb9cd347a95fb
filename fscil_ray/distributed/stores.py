"""Store actors, which hold the prototypes while they run a model's sessions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
import torch

from fscil_ray.data.split import Role
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.sessions import Outcome, run_sessions

RESTARTS = 3


# A store reserves no CPU: its work is milliseconds, and a reservation could starve the workers.
@ray.remote(num_cpus=0, max_restarts=RESTARTS, max_task_retries=-1)
class StoreActor:
    """Serves one model at a time, and is reused, since starting one costs seconds.

    Ray reruns only the constructor and the interrupted call after a crash. The call finds the
    session snapshots, so it neither loses nor doubles a class.
    """

    def __init__(self) -> None:
        torch.set_num_threads(1)

    def run_sessions(self, job: Job, role: Role) -> Outcome:
        return run_sessions(job, role)


@contextmanager
def store_actors(count: int) -> Iterator[list[Any]]:
    actor_class: Any = StoreActor
    stores = [actor_class.remote() for _ in range(count)]
    try:
        yield stores
    finally:
        for store in stores:
            ray.kill(store)
