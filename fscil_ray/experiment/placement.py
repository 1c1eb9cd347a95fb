"""How a job's workers fit on a set of nodes, and how many such jobs fit at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from fscil_ray.errors import UserError
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.memory import footprint
from fscil_ray.messages import counted

SAFE_MEMORY_SHARE = 0.6  # the rest is for gradients, weights and the processes themselves
MOST_THREADS = 8  # beyond this, two models side by side finish sooner than one after the other
MODELS_ON_A_GPU = (4, 2)
GPU_OVERHEAD_BYTES = 4e9  # CUDA's context, cuDNN's workspaces and a batch of embedding


class Lacking(UserError):
    """The nodes can never run the job, so Ray would wait for ever."""


@dataclass(frozen=True)
class Node:
    cpus: int
    memory: float
    gpus: int = 0
    gpu_memory: float = 0  # of its smallest card; 0 if unknown


@dataclass(frozen=True)
class Placement:
    """A group of workers, which trains one model at a time. The amounts are one worker's."""

    workers: int
    threads: int  # independent of the other jobs, as it changes CPU rounding
    gpus: float = 0
    memory: float = 0  # of a training step on the CPU
    models: int = 1  # that the group can expect to train, over which compiling must pay

    @property
    def worker_resources(self) -> dict[str, float]:
        return {"CPU": self.threads} | ({"GPU": self.gpus} if self.gpus else {})

    @property
    def shares_gpu(self) -> bool:
        return 0 < self.gpus < 1

    def groups(self, nodes: Sequence[Node]) -> int:
        """How many fit at once. One alone may take all the memory."""
        safely = self._slots(nodes, SAFE_MEMORY_SHARE) // self.workers
        return safely or min(1, self._slots(nodes, 1) // self.workers)

    def _slots(self, nodes: Sequence[Node], memory_share: float) -> int:
        def on(node: Node) -> int:
            by_cpus = node.cpus // self.threads
            by_gpus = node.gpus // self.gpus if self.gpus else by_cpus
            by_memory = memory_share * node.memory // self.memory if self.memory else by_cpus
            return int(min(by_cpus, by_gpus, by_memory))

        return sum(map(on, nodes))

    def take_device(self) -> torch.device:
        """For a process that holds `worker_resources`: Ray shows it only its own GPU."""
        torch.set_num_threads(self.threads)
        if not self.gpus:
            return torch.device("cpu")
        # To Ray a share is bookkeeping. The cap keeps a greedy model from failing its neighbours.
        torch.cuda.set_per_process_memory_fraction(float(self.gpus))
        return torch.device("cuda")

    def describe(self) -> str:
        gpu = f"1/{round(1 / self.gpus)} of a GPU" if self.shares_gpu else "one GPU"
        each = gpu if self.gpus else counted(self.threads, "CPU thread")
        return f"{counted(self.workers, 'worker')} a model, with {each} a worker"


def place(job: Job, nodes: Sequence[Node], models: int = 1) -> Placement:
    """`models` is how many are waiting: a GPU is shared only if they outnumber the GPUs."""
    if wants_gpu(job, nodes):
        placement = _on_gpus(job, nodes, models)
        return replace(placement, models=max(1, models // placement.groups(nodes)))
    cpus = sum(node.cpus for node in nodes)
    if cpus < job.workers:
        fits = f" This fits: --workers {cpus}" if cpus else ""
        raise Lacking(f"Asked for {job.workers} CPU(s), one a worker; {cpus} available.{fits}")
    options = (Placement(job.workers, threads) for threads in range(MOST_THREADS, 0, -1))
    placement = next(option for option in options if option.groups(nodes))
    return _within_memory(job, placement, nodes) if job.needs_training else placement


def wants_gpu(job: Job, nodes: Sequence[Node]) -> bool:
    return job.device == "cuda" or (job.device == "auto" and any(node.gpus for node in nodes))


def _on_gpus(job: Job, nodes: Sequence[Node], models: int) -> Placement:
    whole = Placement(job.workers, threads=1, gpus=1)
    gpus = sum(min(node.cpus, node.gpus) for node in nodes)
    if gpus < job.workers:
        fits = f"This fits: --workers {gpus}" if gpus else "Try --set device=cpu"
        raise Lacking(f"Asked for {job.workers} GPU(s), one a worker; {gpus} available. {fits}")
    if job.workers > 1 or models <= gpus or not job.shares_gpu:  # NCCL wants a card for each rank
        return whole
    needs, batch_size = footprint(job), job.recipe.batch_size if job.recipe else 0
    pixels = 3 * job.pack.size**2 * len(job.base_images.labels)
    needed = GPU_OVERHEAD_BYTES + pixels + 3 * needs.weights + batch_size * needs.per_image
    card = min(node.gpu_memory for node in nodes if node.gpus)
    for count in MODELS_ON_A_GPU:
        shared = replace(whole, gpus=1 / count)
        # More than half the shares must be of use, or a larger share would serve as well.
        if count * needed <= card and min(models, shared.groups(nodes)) > gpus * count / 2:
            return shared
    return whole


def _within_memory(job: Job, placement: Placement, nodes: Sequence[Node]) -> Placement:
    """Running out would freeze a laptop."""
    assert job.recipe is not None
    batch_size, per_image = job.recipe.batch_size, footprint(job).per_image
    placement = replace(placement, memory=batch_size * per_image / job.workers)
    if placement.groups(nodes):
        return placement
    memories = sorted(node.memory for node in nodes if node.cpus >= placement.threads)
    memory = sum(memories[-job.workers :])
    fits = max(2 * job.workers, int(SAFE_MEMORY_SHARE * memory / per_image))
    raise Lacking(
        f"Training {job.method.name} with batches of {batch_size} at {job.pack.size} pixels needs "
        f"about {batch_size * per_image / 1e9:.1f} GB of memory; {memory / 1e9:.1f} GB is "
        "available. On a CPU, image_size=64 is far quicker, and the method frozen trains nothing. "
        f"This fits: --set train.batch_size={fits}"
    )
