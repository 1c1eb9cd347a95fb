"""Supervised momentum contrast: a key encoder, and queues of keys and their labels."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from fscil_ray.methods.cosine import EXCLUDED
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.compiling import compilable

EMPTY = -1


class Encoder(nn.Module):
    def __init__(self, backbone: Backbone, projection_width: int) -> None:
        super().__init__()
        width = backbone.spec.width
        self.backbone = backbone
        self.projector = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, projection_width, bias=False)
        )

    def forward(self, views: Tensor) -> Tensor:
        with self.backbone.unrecorded():
            return normalize(self.projector(self.backbone(views)), dim=-1)


class SupervisedMoco(nn.Module):
    queue: Tensor
    queue_labels: Tensor

    def __init__(
        self, backbone: Backbone, length: int, momentum: float, temperature: float, width: int
    ) -> None:
        super().__init__()
        self.momentum, self.temperature = momentum, temperature
        self.query_encoder = Encoder(backbone, width)
        self.key_encoder = deepcopy(self.query_encoder).requires_grad_(False)
        self.register_buffer("queue", torch.zeros(length, width))
        self.register_buffer("queue_labels", torch.full((length,), EMPTY))

    @torch.no_grad()
    def keys(self, views: Tensor) -> Tensor:
        """Moves the key encoder towards the query encoder, then encodes. Once a step."""
        followers: list[Tensor] = list(self.key_encoder.parameters())
        torch._foreach_lerp_(followers, list(self.query_encoder.parameters()), 1 - self.momentum)
        return self.key_encoder(views)

    def loss(self, queries: Tensor, keys: Tensor, labels: Tensor) -> Tensor:
        """The mean over each query's positives p of log(1 + sum over negatives j of e^(l_j - l_p)).

        queries: (images, views, N, width); keys: (images, 1, N, width); labels: (images, 1, N).
        """
        # The queue moves on before the backward pass, so the loss gets a copy.
        queue, queue_labels = self.queue.clone(), self.queue_labels.clone()
        return _contrast(queries / self.temperature, keys, labels, queue, queue_labels)

    def enqueue(self, keys: Tensor, labels: Tensor) -> None:
        """The newest go to the front, and the oldest fall off the end."""
        for queue, new in (
            (self.queue, keys.flatten(0, -2)),
            (self.queue_labels, labels.flatten()),
        ):
            queue.copy_(torch.cat([new, queue])[: len(queue)])


@compilable
def _contrast(
    queries: Tensor, keys: Tensor, labels: Tensor, queue: Tensor, queue_labels: Tensor
) -> Tensor:
    own, queued = (queries * keys).sum(-1, keepdim=True), queries @ queue.T
    positive = labels[..., None] == queue_labels
    not_negative = positive | (queue_labels == EMPTY)
    negatives = queued.masked_fill(not_negative, EXCLUDED).logsumexp(-1, keepdim=True)
    of_queued = (softplus(negatives - queued) * positive).sum(-1)
    return ((softplus(negatives - own)[..., 0] + of_queued) / (1 + positive.sum(-1))).mean()
