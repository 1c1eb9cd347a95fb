"""Every private name of Ray's that we use. Check them all before widening the pin on Ray."""

import logging
from collections.abc import Iterator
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


def torch_backend() -> Any:
    """The class with which Train joins its workers in a process group."""
    from ray.train.torch.config import _TorchBackend  # seconds of imports

    return _TorchBackend
