"""The base images as the loop reads them: from the device's memory, or streamed from the pack."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fscil_ray.training.hardware import card_bytes

HOST_BYTES = 2**30  # more than this stays in the memory map, where workers share it
CARD_SHARE = 0.25
COPY_BYTES = 2**26
BATCHES_AHEAD = 3

Read = Callable[[Sequence[str]], np.ndarray]


@dataclass(frozen=True)
class Uncropped:
    """The whole of pictures whose squares show only their middle, for random crops."""

    images: "TrainingSet"
    aspects: Tensor


@dataclass(frozen=True)
class Resident:
    images: Tensor
    labels: Tensor
    uncropped: Uncropped | None = None

    def pixels(self, chosen: Tensor) -> Iterator[Tensor]:
        """(steps, images) of indices -> each step's (images, H, W, 3) uint8, on the device."""
        return (self.images[rows] for rows in chosen)


@dataclass(frozen=True)
class Streamed:
    read: Read
    digests: list[str]
    labels: Tensor
    uncropped: Uncropped | None = None

    def pixels(self, chosen: Tensor) -> Iterator[Tensor]:
        device, ahead = self.labels.device, deque[Future[Tensor]]()

        def gather(rows: list[int]) -> Tensor:
            batch = torch.from_numpy(self.read([self.digests[row] for row in rows]))
            return batch.pin_memory() if device.type == "cuda" else batch

        with ThreadPoolExecutor(BATCHES_AHEAD) as readers:
            for rows in chosen.tolist():
                ahead.append(readers.submit(gather, rows))
                if len(ahead) > BATCHES_AHEAD:
                    yield ahead.popleft().result().to(device, non_blocking=True)
            yield from (batch.result().to(device, non_blocking=True) for batch in ahead)


TrainingSet = Resident | Streamed


def training_set(
    read: Read, digests: list[str], labels: Tensor, step_bytes: float = 0
) -> TrainingSet:
    """Holds the images on the device if they fit, and streams them otherwise.

    Either kind gives the same batches. `step_bytes` of a card are left for the training.
    """
    device, first = labels.device, read(digests[:1])[0]
    if len(digests) * first.nbytes > _room(device, step_bytes):
        return Streamed(read, digests, labels)
    images = torch.empty((len(digests), *first.shape), dtype=torch.uint8, device=device)
    for start in range(0, len(digests), count := max(1, COPY_BYTES // first.nbytes)):
        images[start : start + count] = torch.from_numpy(read(digests[start : start + count]))
    return Resident(images, labels)


def _room(device: torch.device, step_bytes: float) -> float:
    if device.type != "cuda":
        return HOST_BYTES
    return min(CARD_SHARE * card_bytes(device), card_bytes(device) - step_bytes)
