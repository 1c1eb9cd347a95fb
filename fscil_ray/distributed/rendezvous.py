"""How a Train group's workers find each other, and on which network interface they talk.

Train's controller loads this, so torch is imported only where it is used.
"""

import os
import socket
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.train.backend import Backend, BackendConfig

from fscil_ray.distributed.ray_internals import join_across_nodes

LEAVING_SECONDS = 30


@dataclass
class Rendezvous(BackendConfig):
    backend: str  # torch's

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    """On one machine the workers meet in a file: torch's own way listens on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        count = len(worker_group)
        if count == 1:
            return
        if len(set(worker_group.execute(ray.util.get_node_ip_address))) > 1:
            worker_group.execute(_use_the_nodes_interface)
            join_across_nodes(worker_group, backend_config.backend)
            return
        # A new file for each start, as a restarted group must not meet its dead predecessor.
        folder = worker_group.execute_single(0, tempfile.gettempdir)
        path, backend = str(Path(folder, f"fscil-{uuid.uuid4().hex}")), backend_config.backend
        start = worker_group.execute_single_async
        ray.get([start(rank, _join, backend, path, rank, count) for rank in range(count)])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        if (count := len(worker_group)) > 1:
            ray.wait(worker_group.execute_async(_leave), num_returns=count, timeout=LEAVING_SECONDS)


def _use_the_nodes_interface() -> None:
    """gloo would take the host name's address, which many Linux systems set to loopback."""
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _join(backend: str, path: str, rank: int, count: int) -> None:
    import torch

    loopback = socket.if_indextoname(1)
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = torch.distributed.FileStore(path, count)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=count)


def _leave() -> None:
    import torch

    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
