"""The training loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fscil_ray.common.progress import HELD_OUT, SILENT, ProgressBoard
from fscil_ray.common.temporary import attributes
from fscil_ray.errors import Diverged, JobError
from fscil_ray.training.backbones.backbone import batch_norms, to_unit_range
from fscil_ray.training.checkpoints import Checkpoint, History
from fscil_ray.training.objective import Batch, Groups, Objective, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.replay import ReplayedStep
from fscil_ray.training.step import Step
from fscil_ray.training.stopwatch import Stopwatch
from fscil_ray.training.training_set import TrainingSet
from fscil_ray.training.views.crops import Pictures
from fscil_ray.training.worker import Worker, derive_seed

SHOWN = ("loss", "accuracy", HELD_OUT)  # beside the progress bar


def train(
    objective: Objective,
    images: TrainingSet,
    recipe: Recipe,
    seed: int,
    worker: Worker,
    checkpoint: Checkpoint | None = None,
    board: ProgressBoard = SILENT,
    label: str = "Training",
    review: Callable[[History], None] | None = None,
    graphed: bool = False,
    after_epoch: Callable[[History], None] | None = None,
) -> History:
    """Trains `objective` in place, from the checkpoint if there is one, to the last epoch.

    Each worker calls `review` between epochs. A JobError from the leader's stops them all.
    """
    optimiser = recipe.build_optimiser(groups := objective.groups())
    step = Step(objective, optimiser, worker, scaled=objective.backbone.number_format == "fp16")
    history = checkpoint.restore(step) if checkpoint else []
    steps = recipe.steps_per_epoch(len(images.labels))
    all_steps = recipe.epochs * steps
    board = board if worker.leads else SILENT
    generator, stopwatch = torch.Generator(worker.device), Stopwatch(worker.device)
    terms: Terms = {}

    def status() -> str:
        # Until an epoch has ended, the last step stands in, where reading it makes no card wait.
        early = terms if worker.device.type == "cpu" else {}
        latest: Mapping[str, float | Tensor] = history[-1] if history else early
        shown = [f"{name} {float(latest[name]):.3g}" for name in SHOWN if name in latest]
        return ", ".join([f"epoch {len(history) + 1}/{recipe.epochs}", *shown])

    with (
        in_training(objective, groups, recipe, worker) as step.in_parallel,
        closing(ReplayedStep(step, board.say)) if graphed else nullcontext() as replayed,
        # The first step may compile, or search for kernels.
        board.task(label, all_steps, len(history) * steps, status, untimed=1) as advance,
    ):
        for epoch in range(len(history), recipe.epochs):
            stopwatch.start_epoch(epoch)
            step.set_rate(recipe.lr_at(epoch))
            torch.manual_seed(derive_seed("dropout", seed, epoch, worker.rank))
            with torch.no_grad():
                objective.begin_epoch()
            recorded = []
            generator.manual_seed(derive_seed("batches", seed, epoch))
            for batch in batches(images, recipe, generator, worker):
                terms = replayed(batch) if replayed else step(batch)
                recorded.append(torch.stack(list(terms.values())))
                stopwatch.end_step()
                advance()
            with torch.no_grad():
                objective.end_epoch()
            if replayed:
                replayed.end_epoch()
            # Once the first steps are over, this is their only host synchronisation.
            means = worker.add_up(torch.stack(recorded).mean(0)).tolist()
            history.append(dict(zip(terms, means, strict=True)))
            for timed, seconds in stopwatch.end_epoch().items():
                history[timed]["seconds"] = seconds
            if not math.isfinite(history[-1]["loss"]):
                raise Diverged(f"the loss diverged in epoch {epoch + 1}")
            if after_epoch and worker.leads:
                after_epoch(history)
            is_last = epoch + 1 == recipe.epochs
            verdict = None if is_last or not review else _verdict(review, history, worker)
            if checkpoint and worker.leads and (verdict or checkpoint.is_due(is_last)):
                checkpoint.save(step, history)
            if verdict:
                raise verdict
    return history


@contextmanager
def in_training(
    objective: Objective, groups: Groups, recipe: Recipe, worker: Worker
) -> Iterator[nn.Module]:
    """Readies an objective for training within the block, and yields the module to call."""
    trained = {weight for _, weights in groups for weight in weights}
    resting = nn.ParameterList(
        weight
        for weight in objective.parameters()
        if weight.requires_grad and weight not in trained
    )
    resting.requires_grad_(False)
    model: nn.Module = objective.train()
    if recipe.batch_norm == "fixed":
        for norm in batch_norms(objective):
            norm.training = False
    if worker.count > 1:
        # Queues are gathered and so equal everywhere; batch norm's statistics are the leader's.
        model = DistributedDataParallel(
            objective, broadcast_buffers=False, static_graph=True, gradient_as_bucket_view=True
        )
    try:
        with attributes(torch.backends.cudnn, benchmark=True):  # all steps have one shape
            yield model
    finally:
        resting.requires_grad_(True)
        objective.eval().zero_grad()


def _verdict(
    review: Callable[[History], None], history: History, worker: Worker
) -> JobError | None:
    try:
        review(history)
    except JobError as error:
        return worker.follow_leader(error)
    return worker.follow_leader(None)


def batches(
    images: TrainingSet, recipe: Recipe, generator: torch.Generator, worker: Worker
) -> Iterator[Batch]:
    """One epoch, in which all batches have one shape."""

    def own_rows(chosen: Tensor) -> Iterator[Batch]:
        size = chosen.shape[1]
        chosen = chosen[:, (rows := worker.rows_of(size))]
        steps = zip(images.pixels(chosen), images.labels[chosen], strict=True)
        plain = (Batch(to_unit_range(p), labels, rows, size, generator) for p, labels in steps)
        if not (whole := images.uncropped):
            yield from plain
            return
        wholes = zip(plain, whole.images.pixels(chosen), whole.aspects[chosen], strict=True)
        for batch, pixels, aspects in wholes:
            pictures = Pictures(to_unit_range(pixels), batch.images.shape[-1], aspects)
            yield replace(batch, uncropped=pictures)

    chosen = recipe.draw(images.labels, generator)
    if recipe.companion is None:
        return own_rows(chosen)
    episodes = own_rows(recipe.companion.draw(images.labels, len(chosen), generator))
    return (replace(b, companion=e) for b, e in zip(own_rows(chosen), episodes, strict=True))
