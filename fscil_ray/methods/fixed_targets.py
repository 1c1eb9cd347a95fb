"""Methods that fix a direction for every class beforehand, and train features to point there."""

from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fscil_ray.config.schema import Count, Share
from fscil_ray.methods.cosine import Cosine
from fscil_ray.methods.method import Circumstances
from fscil_ray.training.backbones.backbone import Backbone, batch_norms
from fscil_ray.training.objective import Groups


class FixedTargets(Cosine):
    # The papers' rates are for ResNets. Even a hundredth of them collapses DINOv2's features.
    gentle_rate: ClassVar[float] = 1e-4

    target_count: Count | None = None
    network_rate: Share | None = None  # as a share of the rate of the method's own layers

    def adapted(self, circumstances: Circumstances) -> Self:
        """There is a target for each class, and at least one to spare after the base session."""
        classes = circumstances.base_classes + max(1, circumstances.new_classes)
        return self.model_copy(update={"target_count": max(classes, self.target_count or 0)})

    def groups(self, backbone: Backbone) -> Groups:
        """Its own layers, and the network at the rate that suits it."""
        is_delicate = backbone.spec.weights and not (self.adapter or batch_norms(backbone))
        usual = self.gentle_rate if is_delicate else 1
        rate = usual if self.network_rate is None else self.network_rate
        own: Groups = [(1, [*backbone.extra.parameters()])]
        return [*own, (rate, [*backbone.network.parameters()])] if rate else own


def simplex(count: int, width: int) -> Tensor:
    """Returns unit vectors at the widest equal angles, or near that if they outnumber `width`."""
    orthogonal = nn.init.orthogonal_(torch.empty(count, width))
    return normalize(orthogonal - orthogonal.mean(0))
