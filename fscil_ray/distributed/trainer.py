"""The actor that calls Train's `fit()`.

It, Train's controller and the workers start one after another, so only the workers import torch.
"""

import gc
import tempfile
import uuid
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import ray
from ray import ObjectRef

from fscil_ray.distributed.failures import failure_of
from fscil_ray.distributed.ray_internals import lean_trainer, start_train_coordinator
from fscil_ray.errors import Failure

RESTARTS = 2


@dataclass(frozen=True)
class Sealed:
    """A value that is passed on unread, as unpickling it would import torch."""

    reference: ObjectRef

    def open(self) -> Any:
        return ray.get(self.reference)


class TrainerActor:
    """Runs `fit()`, and holds the current assignment, so that restarted workers find it again."""

    def __init__(self) -> None:
        self._launch: Future[tuple[Sealed, dict[str, Any], bool]] = Future()
        self._current: Future[Sealed | None] = Future()
        self._fitting = ThreadPoolExecutor(1).submit(
            self._fit, ray.get_runtime_context().current_actor
        )

    def launch(self, context: Sealed, scaling: dict[str, Any], has_dashboard: bool) -> None:
        self._launch.set_result((context, scaling, has_dashboard))

    def train(self, assignment: Sealed) -> Failure | None:
        self._result: Future[Failure | None] = Future()
        self._current.set_result(assignment)
        wait([self._result, self._fitting], return_when=FIRST_COMPLETED)
        return (self._result if self._result.done() else self._fitting).result()

    def assignment(self) -> Sealed | None:
        """Waits for one. None ends the workers."""
        return self._current.result()

    def hand_in(self, failure: Failure | None) -> None:
        self._current = Future()
        self._result.set_result(failure)

    def close(self) -> None:
        if not self._fitting.done():
            self._current.set_result(None)
            self._fitting.result()

    def _fit(self, trainer: Any) -> Failure | None:
        """Returns when the group is closed, or with the failure that brought it down."""
        # These imports take a second, which the driver is spared.
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError

        from fscil_ray.distributed.rendezvous import Rendezvous

        start_train_coordinator()
        context, amounts, has_dashboard = self._launch.result()
        scaling = ScalingConfig(**amounts)
        # Train keeps nothing of ours there, and only this node looks: checkpoints go to the cache.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
            try:
                lean_trainer(
                    _worker_loop,
                    has_dashboard,
                    train_loop_config={"trainer": trainer, "context": context},
                    backend_config=Rendezvous("nccl" if scaling.use_gpu else "gloo"),
                    scaling_config=scaling,
                    run_config=RunConfig(
                        uuid.uuid4().hex, storage, failure_config=FailureConfig(RESTARTS)
                    ),
                ).fit()
            except TrainingFailedError as error:
                return _root_cause(error)
        return None


def _root_cause(error: Exception) -> Failure:
    """The other workers of a group fail too, with nothing to say but that a peer is gone."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    failures = [failure_of(getattr(cause, "health_check_failure", cause)) for cause in causes]
    return min(failures, key=lambda failure: failure.kind == "error")


def _worker_loop(config: dict[str, Any]) -> None:
    gc.disable()  # it would search the growing heap of modules again and again, for a second in all
    import torch._dynamo  # noqa: F401  (as any optimiser does)

    from fscil_ray.distributed.train_worker import serve_assignments

    gc.freeze()
    gc.enable()
    serve_assignments(config["trainer"], config["context"].open())
