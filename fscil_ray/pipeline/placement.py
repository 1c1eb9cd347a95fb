"""How a job's workers fit on a set of nodes, and how many such jobs fit at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from fscil_ray.common.messages import counted
from fscil_ray.config.sources import as_flags
from fscil_ray.errors import UserError
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.memory import greatest_need, settings_that_fit
from fscil_ray.training.hardware import CONTEXT_BYTES, Node, open_card

SAFE_MEMORY_SHARE = 0.6  # the rest is for gradients, weights and the processes themselves
SAFE_CARD_SHARE = 0.9  # of what is free, as not all of a step shrinks with its batch
MOST_THREADS = 8  # beyond this, two models side by side finish sooner than one after the other
MODELS_ON_A_GPU = (4, 2)
SHARING_BYTES = 2e9  # more, for a model that shares a card: a batch of embedding beside its graph


class Lacking(UserError):
    """The nodes can never run the job, so Ray would wait for ever."""


@dataclass(frozen=True)
class Placement:
    """A group of workers, which trains one model at a time. The amounts are one worker's."""

    workers: int
    threads: int  # independent of the other jobs, as it changes CPU rounding
    gpus: float = 0
    memory: float = 0  # of a training step on the CPU
    models: int = 1  # that the group can expect to train, over which compiling must pay
    avoided: tuple[str, ...] = ()  # the nodes whose cards are too small, or of no use

    @property
    def worker_resources(self) -> dict[str, float]:
        return {"CPU": self.threads} | ({"GPU": self.gpus} if self.gpus else {})

    @property
    def label_selector(self) -> dict[str, str] | None:
        """What keeps Ray off the avoided nodes."""
        return {"ray.io/node-id": f"!in({','.join(self.avoided)})"} if self.avoided else None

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

        return sum(on(node) for node in nodes if node.id not in self.avoided)

    def take_device(self, number: int | None = None) -> torch.device:
        """Sets this process's threads, and returns its device.

        For a process that holds `worker_resources`. `number` is its card, if it sees several.
        """
        torch.set_num_threads(self.threads)
        return open_card(self.gpus, number) if self.gpus else torch.device("cpu")

    def describe(self) -> str:
        gpu = f"1/{round(1 / self.gpus)} of a GPU" if self.shares_gpu else "one GPU"
        each = gpu if self.gpus else counted(self.threads, "CPU thread")
        return f"{counted(self.workers, 'worker')} a model, with {each} a worker"


def place(job: Job, nodes: Sequence[Node], models: int = 1) -> Placement:
    """Fits the job's workers on the nodes, or raises Lacking with the setting that helps.

    `models` is how many are waiting: a GPU is shared only if they outnumber the GPUs.
    """
    _check_head(job, nodes)
    if (job := job.suited_to(nodes)).on_gpu:
        placement = _on_gpus(job, nodes, models)
        return replace(placement, models=max(1, models // placement.groups(nodes)))
    cpus = sum(node.cpus for node in nodes)
    if cpus < job.workers:
        fits = f" This fits: --workers {cpus}" if cpus else ""
        raise Lacking(f"Asked for {job.workers} CPU(s), one a worker; {cpus} available.{fits}")
    options = (Placement(job.workers, threads) for threads in range(MOST_THREADS, 0, -1))
    placement = next(option for option in options if option.groups(nodes))
    return _within_memory(job, placement, nodes) if job.needs_training else placement


def _check_head(job: Job, nodes: Sequence[Node]) -> None:
    classes, images = len(job.split.protocol.classes), len(job.base_images.labels)
    needed = job.method.make_head({}).peak_bytes(classes, images, job.backbone.width)
    memory = max((node.memory for node in nodes if node.cpus), default=needed)
    if needed > memory:
        raise Lacking(
            f"The head of {job.method.name} for {classes:,} classes on {job.backbone.name} needs "
            f"about {needed / 1e9:.1f} GB of memory; {memory / 1e9:.1f} GB is available. Try a "
            "narrower backbone, fewer classes, or the method calibrated."
        )


def most_demanding(placements: Sequence[Placement], nodes: Sequence[Node]) -> Placement:
    """One placement under which all of several jobs can run."""
    avoided = sorted({node for placement in placements for node in placement.avoided})
    widest = min(placements, key=lambda placement: (-placement.gpus, placement.groups(nodes)))
    return replace(widest, avoided=tuple(avoided))


def _on_gpus(job: Job, nodes: Sequence[Node], models: int) -> Placement:
    if (count := _count_gpus(nodes)) < job.workers:
        fits = f"This fits: --workers {count}" if count else "Try --set device=cpu"
        problems = "".join(f"{problem} " for problem in gpu_problems(nodes))
        raise Lacking(
            f"Asked for {job.workers} GPU(s), one a worker; {count} available. {problems}{fits}"
        )
    trains = job.needs_training or job.method.learns_in_sessions
    needed = CONTEXT_BYTES + (greatest_need(job).on_a_card if trains else 0)
    suitable = [node for node in nodes if node.gpus and node.cards.memory >= needed]
    if (count := _count_gpus(suitable)) < job.workers:
        raise _too_large_for_the_cards(job, nodes, needed)

    others = (n.id for n in nodes if n not in suitable and (n.gpus or n.cards.problem))
    whole = Placement(job.workers, threads=1, gpus=1, avoided=tuple(sorted(others)))
    may_share = job.shares_gpu and not job.cautious and job.workers == 1  # NCCL cannot share
    if not may_share or models <= count:
        return whole
    needed += SHARING_BYTES + 3 * job.pack.size**2 * len(job.base_images.labels)
    card = min(node.cards.memory for node in suitable)
    for sharers in MODELS_ON_A_GPU:
        shared = replace(whole, gpus=1 / sharers)
        # More than half the shares must be of use, or a larger share would serve as well.
        if sharers * needed <= card and min(models, shared.groups(nodes)) > count * sharers / 2:
            return shared
    return whole


def gpu_problems(nodes: Sequence[Node]) -> list[str]:
    """Returns each reason why a GPU of these nodes cannot be used, once."""
    return list(dict.fromkeys(node.cards.problem for node in nodes if node.cards.problem))


def _count_gpus(nodes: Sequence[Node]) -> int:
    return sum(min(node.cpus, node.gpus) for node in nodes)


def _too_large_for_the_cards(job: Job, nodes: Sequence[Node], needed: float) -> Lacking:
    by_size = sorted((n for n in nodes if n.gpus), key=lambda node: -node.cards.memory)
    cards = [node.cards for node in by_size for _ in range(min(node.cpus, node.gpus))]
    card = cards[job.workers - 1]
    room = card.memory - (needed - greatest_need(job).activations)
    fits = settings_that_fit(job, SAFE_CARD_SHARE * room) if room > 0 else {}
    advice = f"This fits: {as_flags(fits)}" if fits else "Try a smaller backbone or image_size."
    return Lacking(
        f"Training {job.method.name} on {job.backbone.name} at {job.pack.size} pixels needs about "
        f"{needed / 1e9:.1f} GB of a GPU; the {card.name} has {card.memory / 1e9:.1f} GB. {advice}"
    )


def _within_memory(job: Job, placement: Placement, nodes: Sequence[Node]) -> Placement:
    """Running out would freeze a laptop."""
    placement = replace(placement, memory=greatest_need(job).activations)
    if placement.groups(nodes):
        return placement
    memories = sorted(node.memory for node in nodes if node.cpus >= placement.threads)
    memory = sum(memories[-job.workers :])
    fits = settings_that_fit(job, SAFE_MEMORY_SHARE * memory / job.workers)
    raise Lacking(
        f"Training {job.method.name} at {job.pack.size} pixels needs about "
        f"{job.workers * placement.memory / 1e9:.1f} GB of memory; {memory / 1e9:.1f} GB is "
        "available. On a CPU, image_size=64 is far quicker, and the method frozen trains nothing. "
        f"This fits: {as_flags(fits)}"
    )
