"""Starts a private, loopback-only Ray on this machine, or joins a cluster."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import ray

from fscil_ray.common.temporary import environment
from fscil_ray.distributed import ray_internals
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import UserError

CONNECT_SECONDS = 10
OBJECT_STORE_BYTES = 256 * 2**20  # on one machine, images and embeddings stay in the cache

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer reporter prints to stdout even when told not to
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # a sweep resumes from its own table instead
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # our schedule decides how many start
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
}
# A step on the CPU maps its large tensors afresh, and with small pages the faults cost a tenth.
FOR_SPEED = {"THP_MEM_ALLOC_ENABLE": "1"}
LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes the node's address loopback, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
}
# Ray would start a worker for each core and wait for them, though none suits our runtime_env.
NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


@contextmanager
def ray_runtime(address: str | None = None) -> Iterator[None]:
    """A Ray that the calling program has already started is used, and left running."""
    with ExitStack() as stack:
        stack.enter_context(environment(QUIET))
        if not ray.is_initialized():
            logger = logging.getLogger("ray")
            files = [each for each in logger.handlers if isinstance(each, logging.FileHandler)]
            stack.enter_context(ray_internals.well_behaved())
            stack.enter_context(_local() if address is None else _joined(address))
            for file in files:  # `ray.init` drops them, and a run's log may be open already
                logger.addHandler(file)
        yield


@contextmanager
def local_environment() -> Iterator[Path]:
    """The settings under which a Ray node stays on loopback. Yields a home to start it from.

    Ray asks the cloud metadata addresses where it is running, unless the home of the starting
    process holds a bootstrap config. No setting turns that off.
    """
    # Ray's socket paths must fit in 107 bytes, which a long TMPDIR would not leave room for.
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= 24 else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="fr", dir=parent, ignore_cleanup_errors=True) as home,
        environment(LOCAL | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}),
        ray_internals.on_loopback(),
    ):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        ray_internals.forget_token()
        try:
            yield Path(home)
        finally:
            ray_internals.forget_token()


@contextmanager
def _local() -> Iterator[None]:
    worker_environment = FOR_SPEED | {"HOME": str(Path.home())}
    machine = this_machine()
    # Ray would hand out the first cards, whichever of them PyTorch can use.
    usable = {"CUDA_VISIBLE_DEVICES": ",".join(machine.cards.ids)} if machine.gpus else {}
    with local_environment() as home:
        try:
            with environment(usable | NO_SPARE_WORKERS | {"HOME": str(home)}):
                ray.init(
                    address="local",
                    num_cpus=machine.cpus,
                    num_gpus=machine.gpus,
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    runtime_env={"env_vars": worker_environment},
                    configure_logging=False,
                    **ray_internals.private_init_options(machine.memory, str(home)),
                )
            yield
        finally:
            started = _processes_of(home)
            ray.shutdown()
            for process in started:  # agents and workers would linger for up to a minute
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs([p for p in started if _is_running(p)], timeout=1)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        if address != "auto":  # Ray itself would retry a wrong address for many minutes
            parts = urlsplit(f"//{address}")
            if "://" in address or not parts.hostname or not parts.port:
                raise ValueError("write HOST:PORT, or auto")
            socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
        ray.init(address, runtime_env={"env_vars": QUIET | FOR_SPEED}, configure_logging=False)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(
            f"Cannot join a Ray cluster at {address}: {error}. "
            "Leave out --address to run on this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _processes_of(home: Path) -> list[psutil.Process]:
    """Our children that were started for the Ray in `home`, and their descendants."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(str(home) in argument for argument in child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
