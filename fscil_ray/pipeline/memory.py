"""How much memory a job's training needs, found on tensors that have a shape but no content."""

import logging
import sys
import weakref
from contextlib import redirect_stdout
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fscil_ray.common.temporary import attributes
from fscil_ray.config.sources import Settings
from fscil_ray.errors import UserError, describe, refuse_breakpoint
from fscil_ray.methods.first_session import equip
from fscil_ray.pipeline.job import Job
from fscil_ray.plugins.own_parts import versions_of
from fscil_ray.storage.cache.findings import remembered
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.objective import Batch, Stage, Task
from fscil_ray.training.views.crops import Pictures

COPIES_OF_A_WEIGHT = 4  # itself, its gradient, and AdamW's two moments or a graph's trial copy
WORKSPACE_BYTES = 0.8e9  # on a card, for cuDNN and for the allocator's rounding

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Need:
    """One worker's bytes for a step of one stage."""

    weights: float = 0
    activations: float = 0  # at their peak, where the forward pass ends

    @property
    def on_a_card(self) -> float:
        return WORKSPACE_BYTES + COPIES_OF_A_WEIGHT * self.weights + self.activations


_known: dict[str, list[Need]] = {}


def shapes_key(job: Job) -> str:
    """Equal for jobs whose steps pass tensors of the same shapes and types."""
    # Numbers that are not whole, such as a loss's weight, change no shape unless they are zero.
    settings = job.method.model_settings
    shaping = {k: bool(v) if isinstance(v, float) else v for k, v in settings.items()}
    method = job.method.name, job.method.version, shaping
    batches = [stage.recipe.batch_size for stage in job.stages]
    return key_of(
        method, job.backbone.name, job.pack.recipe, job.number_format, batches, job.workers
    )


def stage_needs(job: Job) -> list[Need]:
    """Estimates the memory that each base stage needs."""
    if job.debugging:
        return [Need() for _ in job.stages]
    if (key := shapes_key(job)) not in _known:
        sizes = job.split.protocol.base_classes, len(job.base_images.labels), bool(job.whole_pack)
        question = ["memory", key, sizes, job.backbone.identity, versions_of(job.method.own_parts)]
        found = remembered(job.cache, question, partial(_probe_stages, job))
        _known[key] = [Need(*amounts) for amounts in found]
    return _known[key]


def session_need(job: Job) -> Need:
    """A session runs on one worker, and costs about as much for each image as the first stage."""
    if not (job.recipe and (images := job.session_batch_size)):
        return Need()
    first = stage_needs(job)[0]
    return Need(first.weights, first.activations * job.workers * images / job.recipe.batch_size)


def greatest_need(job: Job) -> Need:
    """Returns the memory need of a job's most demanding stage or session."""
    return max(*stage_needs(job), session_need(job), Need(), key=lambda need: need.on_a_card)


def settings_that_fit(job: Job, room: float) -> Settings:
    """The changes that bring each stage's activations down to `room` bytes."""
    settings: Settings = {}
    for stage, need in zip(job.stages, stage_needs(job), strict=True):
        if need.activations > room:
            settings |= job.method.shrunk(stage.recipe, room / need.activations)
    if (session := session_need(job).activations) > room:
        settings |= job.method.shrunk_sessions(int(job.session_batch_size * room / session))
    return settings


def _probe_stages(job: Job) -> list[tuple[float, ...]]:
    with torch.random.fork_rng(devices=[]):
        return [astuple(_probe(job, stage)) for stage in job.stages]


def _probe(job: Job, stage: Stage) -> Need:
    from torch._subclasses import FakeTensorMode
    from torch._subclasses.fake_tensor import (
        DataDependentOutputException,
        DynamicOutputShapeException,
    )

    classes, recipe = job.split.protocol.base_classes, stage.recipe
    # Both 16-bit formats have one size, and a CPU has every operation in bf16.
    number_format: Any = "fp32" if job.number_format == "fp32" else "bf16"
    backbone = job.backbone.build(None, torch.device("cpu"), number_format)
    equip(job.method, backbone, classes)
    images = len(job.base_images.labels)
    task = Task(classes, images, recipe, lambda: torch.ones(classes, job.backbone.width))
    objective = stage.objective(backbone, task)

    def batch(size: int, companion: Batch | None = None) -> Batch:
        pixels = torch.zeros(size, 3, job.pack.size, job.pack.size)
        labels, whole = torch.arange(size), None
        if job.whole_pack:
            sides = job.whole_pack.size, job.whole_pack.size
            whole = Pictures(torch.zeros(size, 3, *sides), job.pack.size, torch.ones(size))
        return Batch(pixels, labels, slice(None), size, torch.Generator(), companion, whole)

    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        _PeakMemory() as memory,
        redirect_stdout(None),  # a user's `print` would show tensors without content
        attributes(sys, breakpointhook=refuse_breakpoint),
    ):
        try:
            companion = batch(recipe.companion.size) if recipe.companion else None
            objective(batch(recipe.batch_size, companion))
        except UserError:
            raise
        except Exception as error:  # a true mistake comes again in training, and is shown there
            log.debug(f"The estimate of {job.method.name}'s memory stops short: {describe(error)}")
            if isinstance(error, DataDependentOutputException | DynamicOutputShapeException):
                log.info(
                    f"A step of {job.method.name} depends on its tensors' values, so its memory is "
                    "not estimated beforehand."
                )
    weights = sum(parameter.nbytes for parameter in objective.parameters())
    return Need(weights, memory.peak / (job.workers if stage.divided else 1))


class _PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made under it hold at one time."""

    def __init__(self) -> None:
        super().__init__()
        self.held = self.peak = 0
        self.counted: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        makes_storage = not func.is_view and not func._schema.is_mutable
        for tensor in tree_leaves(result) if makes_storage else ():
            if (
                isinstance(tensor, Tensor)
                and (storage := tensor.untyped_storage()) not in self.counted
            ):
                self.counted.add(storage)
                self._count(storage.nbytes())
                weakref.finalize(storage, self._count, -storage.nbytes())
        return result

    def _count(self, change: int) -> None:
        self.held += change
        self.peak = max(self.peak, self.held)
