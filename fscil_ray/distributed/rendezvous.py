"""How a Train group's workers find each other, and on which network interface they talk."""

import os
import socket
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from fscil_ray.distributed.ray_internals import torch_backend

TorchBackend: Any = torch_backend()


class _Backend(TorchBackend):
    """On one machine the workers meet in a file: torch's own way listens on every interface."""

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        count = len(worker_group)
        if count == 1:
            return
        if len(set(worker_group.execute(ray.util.get_node_ip_address))) > 1:
            worker_group.execute(_use_the_nodes_interface)
            super().on_start(worker_group, backend_config)
            return
        # A new file for each start, as a restarted group must not meet its dead predecessor.
        folder = worker_group.execute_single(0, tempfile.gettempdir)
        path, backend = str(Path(folder, f"fscil-{uuid.uuid4().hex}")), backend_config.backend
        start = worker_group.execute_single_async
        ray.get([start(rank, _join, backend, path, rank, count) for rank in range(count)])

    def on_shutdown(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if len(worker_group) > 1:
            super().on_shutdown(worker_group, backend_config)


@dataclass
class Rendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def _use_the_nodes_interface() -> None:
    """gloo would take the host name's address, which many Linux systems set to loopback."""
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _join(backend: str, path: str, rank: int, count: int) -> None:
    loopback = socket.if_indextoname(1)
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = torch.distributed.FileStore(path, count)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
