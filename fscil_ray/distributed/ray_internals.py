"""Every private name of Ray's that we use. Check them all before widening the pin on Ray."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ray._private import ray_constants, utils, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from fscil_ray.common.temporary import attributes

ON_HEAD = {"node:__internal_head__": 0.001}  # the one node whose loss ends a cluster anyway


def private_init_options(memory: float, folder: str) -> dict[str, Any]:
    """Returns `ray.init`'s options for its memory, and its folder of sockets and logs."""
    return {"_memory": int(memory), "_temp_dir": folder}


@contextmanager
def well_behaved() -> Iterator[None]:
    """Keeps a Ray that starts in the block off our signals, our terminal and our folder."""
    logger = logging.getLogger("ray")

    def to_logger(data: dict[str, Any], ignore_prefix: bool) -> None:
        source = data.get("actor_name") or data.get("task_name") or data.get("pid")
        for line in data["lines"]:
            if source != "autoscaler" or "event_summary" in line:  # not its status every 5 seconds
                logger.info(f"({source} on {data.get('ip', 'a node')}) {line}")

    with (
        attributes(
            ray_constants,
            # Under `uv run`, Ray would upload the current folder and build an environment in it.
            RAY_ENABLE_UV_RUN_RUNTIME_ENV=False,
            RAY_DISABLE_FAILURE_SIGNAL_HANDLER=True,  # it turns a SIGTERM into an abort
        ),
        attributes(utils, set_sigterm_handler=lambda handler: None),
        attributes(logger, handlers=[logging.NullHandler()]),
        attributes(worker, print_to_stdstream=to_logger),
    ):
        yield


def on_loopback() -> AbstractContextManager[None]:
    """Keeps a Ray that starts in the block on loopback.

    Ray reads the variable for this only when it is imported.
    """
    return attributes(ray_constants, ENABLE_RAY_CLUSTER=False)


def forget_token() -> None:
    """Drops the token of an earlier cluster, which Ray remembers in this process."""
    AuthenticationTokenLoader.instance().reset_cache()


def join_across_nodes(worker_group: Any, backend: str) -> None:
    """Joins Train's workers in a process group, as its `TorchTrainer` does."""
    from ray.train.torch.config import TorchConfig, _TorchBackend  # seconds of imports

    _TorchBackend().on_start(worker_group, TorchConfig(backend))


def start_train_coordinator() -> None:
    """Starts an actor that Train's controller would otherwise start later, and wait for."""
    from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import (
        get_or_create_autoscaling_coordinator,
    )

    get_or_create_autoscaling_coordinator()


def dashboard_is_running() -> bool:
    """Says whether this Ray has a dashboard. Only a driver can tell."""
    return bool(worker.get_dashboard_url())


def lean_trainer(
    loop: Callable[[dict[str, Any]], None], has_dashboard: bool, **options: Any
) -> Any:
    """Returns Train's trainer without the helper actors that have nothing to do here.

    Each is a process that takes two seconds to start.
    """
    from ray.train.v2._internal.callbacks import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )
    from ray.train.v2._internal.execution.callback import WorkerGroupCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class NoDatasets(WorkerGroupCallback):
        def before_init_train_context(self, workers: list[Any]) -> dict[str, list[None]]:
            return {"dataset_shard_provider": [None] * len(workers)}

    class LeanTrainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            idle = [DatasetsCallback]
            if not has_dashboard:  # which is how the cleaner learns of a death
                idle.append(PlacementGroupCleanerCallback)
            usual = super()._create_default_callbacks()
            return [NoDatasets(), *(callback for callback in usual if type(callback) not in idle)]

    return LeanTrainer(loop, **options)
