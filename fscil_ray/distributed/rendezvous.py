"""A Train backend for a group on one node, where torch's own would listen on every interface."""

import os
import socket
import uuid
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, config: "LoopbackConfig") -> None:
        # A new file for each start, as a restarted group must not meet its dead predecessor.
        path, count = f"{config.folder}/{uuid.uuid4().hex}", len(worker_group)
        if count > 1:
            ray.get(
                [
                    worker_group.execute_single_async(
                        rank, _join, config.backend, path, rank, count
                    )
                    for rank in range(count)
                ]
            )


@dataclass
class LoopbackConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return LoopbackBackend


def _join(backend: str, path: str, rank: int, count: int) -> None:
    loopback = socket.if_indextoname(1)
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = torch.distributed.FileStore(path, count)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
