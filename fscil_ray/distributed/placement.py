"""How a config's workers fit on the cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fscil_ray.config.schema import Config
from fscil_ray.errors import UserError
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.memory import step_bytes_per_image

SAFE_MEMORY_SHARE = 0.6  # the rest is for gradients, weights and the processes themselves
MOST_THREADS = 8  # beyond this, two models side by side finish sooner than one after the other


@dataclass(frozen=True)
class Placement:
    gpu: bool
    workers: int  # in a group, which trains one model at a time
    threads: int  # of a worker; independent of the other jobs, as it changes CPU rounding
    groups: int
    one_node: bool
    scratch: Path  # visible to every node, and removed when the command ends

    @property
    def worker_resources(self) -> dict[str, int]:
        return {"CPU": self.threads, "GPU": 1} if self.gpu else {"CPU": self.threads}

    def take_device(self) -> torch.device:
        """For a process that holds `worker_resources`: Ray shows it only its own GPU."""
        torch.set_num_threads(self.threads)
        return torch.device("cuda" if self.gpu else "cpu")

    def describe(self) -> str:
        each = "one GPU" if self.gpu else f"{self.threads} CPU thread{'s' * (self.threads > 1)}"
        return f"{self.workers} worker{'s' * (self.workers > 1)} a model, with {each} a worker"


def place(config: Config, jobs: list[Job], scratch: Path) -> Placement:
    """Refuses what can never be met, for which Ray would wait for ever."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    cpus = [int(node["Resources"].get("CPU", 0)) for node in nodes]
    gpus = [int(node["Resources"].get("GPU", 0)) for node in nodes]
    placement = fit(config, cpus, gpus, scratch)
    _check_shared(scratch, nodes)
    if placement.gpu:
        return placement
    memory = sum(node["Resources"]["memory"] for node in nodes if node["Resources"].get("CPU"))
    return replace(placement, groups=min([placement.groups, *groups_in_memory(jobs, memory)]))


def groups_in_memory(jobs: list[Job], memory: float) -> Iterator[int]:
    """For each kind of job to train, how many fit at once. Running out would freeze a laptop."""
    kinds = {(job.method.name, job.backbone.identity): job for job in jobs if job.needs_training}
    for job in kinds.values():
        assert job.recipe is not None
        batch_size, per_image = job.recipe.batch_size, step_bytes_per_image(job)
        if (needed := batch_size * per_image) > memory:
            fits = max(2 * job.workers, int(SAFE_MEMORY_SHARE * memory / per_image))
            raise UserError(
                f"Training {job.method.name} with batches of {batch_size} at {job.pack.size} "
                f"pixels needs about {needed / 1e9:.1f} GB of memory; {memory / 1e9:.1f} GB is "
                "available. On a CPU, image_size=64 is far quicker, and the method frozen trains "
                f"nothing. This fits: --set train.batch_size={fits}"
            )
        yield max(1, int(SAFE_MEMORY_SHARE * memory / needed))


def fit(config: Config, cpus: list[int], gpus: list[int], scratch: Path) -> Placement:
    """`cpus` and `gpus` have an entry for each node."""
    gpu = config.device == "cuda" or (config.device == "auto" and any(gpus))
    threads, slots = 1, sum(map(min, cpus, gpus)) if gpu else sum(cpus)
    if slots < config.workers:
        kind = "GPU" if gpu else "CPU"
        fits = f" This fits: --workers {slots}" if slots else " Try --set device=cpu" * gpu
        raise UserError(
            f"Asked for {config.workers} {kind}(s), one for each worker; {slots} available.{fits}"
        )
    for more in range(2, 1 if gpu else MOST_THREADS + 1):
        if (fewer := sum(count // more for count in cpus)) >= config.workers:
            threads, slots = more, fewer
    return Placement(gpu, config.workers, threads, slots // config.workers, len(cpus) == 1, scratch)


def _check_shared(scratch: Path, nodes: list[dict[str, Any]]) -> None:
    here = ray.get_runtime_context().get_node_id()
    sees = ray.remote(num_cpus=0)(lambda: scratch.exists())
    answers = {
        node["NodeManagerHostname"] + ":" + str(node["NodeManagerPort"]): sees.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in nodes
        if node["NodeID"] != here
    }
    if blind := [name for name, answer in answers.items() if not ray.get(answer)]:
        raise UserError(
            f"These nodes cannot see the cache {scratch.parents[1]}: {', '.join(blind)}. "
            "Point FSCIL_CACHE at a folder that every node mounts at the same path."
        )
