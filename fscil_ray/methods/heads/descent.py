"""A few steps of SGD on a head's own tensors, where no image is involved."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

PLAIN: dict[str, float] = {}
DAMPED = {"momentum": 0.9, "dampening": 0.9}
NESTEROV = {"momentum": 0.9, "nesterov": True}


@torch.enable_grad()
def descend(
    start: Sequence[Tensor],
    loss: Callable[..., Tensor],
    steps: int,
    lr: float | Callable[[int], float],
    kind: dict = PLAIN,
) -> list[Tensor]:
    """Returns moved copies of `start`. No other tensor gets a gradient."""
    weights = [weight.detach().clone().requires_grad_() for weight in start]
    optimiser = torch.optim.SGD(weights, **kind)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = lr(step) if callable(lr) else lr
        gradients = torch.autograd.grad(loss(*weights), weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimiser.step()
    return [weight.detach() for weight in weights]


def new_rows_loss(
    old: Tensor, features: Tensor, labels: Tensor, scale: float
) -> Callable[[Tensor], Tensor]:
    """Cross-entropy over all cosine rows as a function of the new, whose `labels` count from 0."""
    features = scale * normalize(features)
    fixed = features @ normalize(old).T
    return lambda new: cross_entropy(torch.cat([features @ normalize(new).T, fixed], 1), labels)
