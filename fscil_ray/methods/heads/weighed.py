"""The calibrated head, with a whitening and a learned weight for each part of the descriptor.

Which part tells classes apart depends on the images: the pooled features in photos of animals, and
the textures of an earlier layer in plankton. The base classes show which.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from fscil_ray.methods.heads.prototypes import State, class_sums
from fscil_ray.methods.heads.whitened import CalibratedHead, whitening_of
from fscil_ray.training.backbones.descriptors import PARTS

USUAL_SCALE = 10  # of cosines in a softmax
PRIOR_STRENGTH = 0.1  # on each squared log weight, against the summed loss of all images
MOST_COSINES = 2**20  # images x classes, which is ample for a few weights


@dataclass
class WeighedHead(CalibratedHead):
    """An embedding is each network's parts, end to end. The networks count equally.

    The last network alone decides the weights: one that was trained on the base images would
    have them all on the part that it was trained by.
    """

    networks: int = 1

    def learn_projection(self, vectors: Tensor, labels: Tensor) -> State:
        parts = self._unit_parts(vectors)
        each = [whitening_of(part, labels) for part in parts.unbind(1)]
        if not all(each):
            return {}
        stacked = {name: torch.stack([own[name] for own in each]) for name in each[0]}
        shares = part_weights(parts[:, -PARTS:], labels).repeat(self.networks) / self.networks
        return stacked | {"part_weights": shares}

    def project(self, embeddings: Tensor) -> Tensor:
        if not self.whitens:
            return normalize(embeddings, dim=-1)
        centred = self._unit_parts(embeddings) - self.state["centre"]
        whitened = torch.einsum("inpw,pwv->inpv", centred, self.state["whitening"])
        return (normalize(whitened, dim=-1) * self.state["part_weights"].sqrt()[:, None]).flatten(2)

    def _unit_parts(self, vectors: Tensor) -> Tensor:
        return normalize(vectors.unflatten(-1, (self.networks * PARTS, -1)), dim=-1)


def part_weights(parts: Tensor, labels: Tensor) -> Tensor:
    """Finds the shares of (images, parts, width) under which images best find their own class.

    Where the images say little, a part keeps its share of the variance, as in a plain cosine.
    """
    from scipy.optimize import minimize  # slow to import, and `predict` needs none

    centred = parts - parts.mean(0)
    variances = centred.double().square().sum((0, 2))
    usual = (USUAL_SCALE * variances / variances.sum()).log()
    cosines, truth = _cosines_to_class_means(normalize(centred, dim=-1), labels)

    @torch.enable_grad()
    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs = torch.tensor(values, requires_grad=True)
        loss = cross_entropy(cosines @ logs.exp(), truth, reduction="sum")
        loss = loss + PRIOR_STRENGTH * (logs - usual).square().sum()
        return loss.item(), torch.autograd.grad(loss, logs)[0].numpy()

    best = minimize(loss_and_gradient, usual.numpy(), jac=True, method="L-BFGS-B").x
    return torch.tensor(best).softmax(0).float()


def _cosines_to_class_means(parts: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Gives (images, classes, parts) cosines, with each image left out of its own class's mean.

    Also gives these images' labels. The only image of a class has no such mean, and is skipped.
    """
    sums = class_sums(parts, labels).double()
    [asked] = torch.where(labels.bincount()[labels] > 1)
    asked = asked[:: math.ceil(len(asked) * len(sums) / MOST_COSINES)]
    queries, truth = parts[asked].double(), labels[asked]
    cosines = torch.einsum("ipw,cpw->icp", queries, normalize(sums, dim=-1))
    own = (queries * normalize(sums[truth] - queries, dim=-1)).sum(-1)
    return torch.where(one_hot(truth, len(sums))[..., None] > 0, own[:, None], cosines), truth
