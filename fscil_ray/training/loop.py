"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fscil_ray.backbones.backbone import batch_norms, to_unit_range
from fscil_ray.errors import JobError
from fscil_ray.progress import SILENT, ProgressBoard
from fscil_ray.training.checkpoints import Checkpoint, History
from fscil_ray.training.images import TrainingSet
from fscil_ray.training.objective import Batch, Objective, Recipe
from fscil_ray.training.replay import ReplayedStep
from fscil_ray.training.worker import Worker, derive_seed


def train(
    objective: Objective,
    images: TrainingSet,
    recipe: Recipe,
    seed: int,
    worker: Worker,
    checkpoint: Checkpoint,
    board: ProgressBoard = SILENT,
    label: str = "Training",
    review: Callable[[History], None] | None = None,
    graphed: bool = False,
) -> History:
    """Trains `objective` in place, from the checkpoint if there is one, to the last epoch.

    The leader calls `review` between epochs. A JobError from it stops every worker.
    """
    optimiser = torch.optim.SGD(
        [parameter for parameter in objective.parameters() if parameter.requires_grad],
        recipe.lr,
        recipe.momentum,
        weight_decay=recipe.weight_decay,
        nesterov=recipe.momentum > 0,
        fused=True,
    )
    history = checkpoint.restore(objective, optimiser)
    model: nn.Module = objective.train()
    if recipe.batch_norm == "fixed":
        for norm in batch_norms(objective):
            norm.training = False
    if worker.count > 1:
        # Queues are gathered and so equal everywhere; batch norm's statistics are the leader's.
        model = DistributedDataParallel(
            objective, broadcast_buffers=False, static_graph=True, gradient_as_bucket_view=True
        )

    steps = recipe.steps_per_epoch(len(images.labels))
    board = board if worker.leads else SILENT
    take_step: Callable[[Batch], dict[str, Tensor]] = partial(step, model, optimiser, worker=worker)
    if graphed:
        take_step = ReplayedStep(take_step, model, optimiser, board.say)
    generator = torch.Generator(worker.device)
    with board.task(label, recipe.epochs * steps, done=len(history) * steps) as advance:
        for epoch in range(len(history), recipe.epochs):
            started = time.perf_counter()
            optimiser.param_groups[0]["lr"] = recipe.lr_at(epoch)
            torch.manual_seed(derive_seed("dropout", seed, epoch, worker.rank))
            recorded = []
            generator.manual_seed(derive_seed("batches", seed, epoch))
            for batch in batches(images, recipe, generator, worker):
                terms = take_step(batch)
                recorded.append(torch.stack(list(terms.values())))
                advance()
            # The epoch's only host synchronisation.
            means = worker.add_up(torch.stack(recorded).mean(0)).tolist()
            seconds = time.perf_counter() - started
            history.append(dict(zip(terms, means, strict=True), seconds=seconds))
            if not math.isfinite(history[-1]["loss"]):
                raise JobError(
                    f"the loss diverged in epoch {epoch + 1} of the base session; "
                    f"try --set train.lr={min(recipe.lr / 10, 0.01):g}"
                )
            if epoch + 1 < recipe.epochs:
                verdict = review and _verdict(review, history, worker)
                if worker.leads and (verdict or checkpoint.due):
                    checkpoint.save(objective, optimiser, history)
                if verdict:
                    raise verdict
    return history


def _verdict(
    review: Callable[[History], None], history: History, worker: Worker
) -> JobError | None:
    try:
        if worker.leads:
            review(history)
    except JobError as error:
        return worker.follow_leader(error)
    return worker.follow_leader(None)


def batches(
    images: TrainingSet, recipe: Recipe, generator: torch.Generator, worker: Worker
) -> Iterator[Batch]:
    """One epoch. All batches have one shape: the shuffled order is cut short or wraps around."""
    count, size = len(images.labels), recipe.batch_size
    order = torch.randperm(count, generator=generator, device=worker.device).repeat(2)
    rows = worker.rows_of(size)
    chosen = order[: recipe.steps_per_epoch(count) * size].view(-1, size)[:, rows]
    for pixels, labels in zip(images.pixels(chosen), images.labels[chosen], strict=True):
        yield Batch(to_unit_range(pixels), labels, rows, size, generator)


def step(
    model: nn.Module, optimiser: torch.optim.Optimizer, batch: Batch, worker: Worker
) -> dict[str, Tensor]:
    """Returns this worker's share of each term's mean over the global batch."""
    share = len(batch.labels) / batch.global_size
    terms = model(batch)
    optimiser.zero_grad()
    (terms["loss"] * (share * worker.count)).backward()  # DDP averages over the workers
    optimiser.step()
    return {name: value.detach() * share for name, value in terms.items()}
