"""Probabilities from scores: a softmax, whose one scale is fitted on held-out images.

This is temperature scaling (Guo et al., 2017, arXiv:1706.04599), fitted to whether the nearest
class is right.
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, pad

RIVALS = 64  # the best scores that are kept of an image; the others add nothing to a softmax
SCALE_RANGE = (0.1, 1000)  # times the inverse of the usual lead of the best score over the last


def nearest_probability(scores: Tensor, scale: float) -> Tensor:
    """(images, classes) scores -> (images,) probabilities that the nearest class is right."""
    return (scale * scores).softmax(1).amax(1)


@dataclass
class Trials:
    """Held-out images' best scores, and whether the nearest class was the right one."""

    best_scores: list[Tensor] = field(default_factory=list)  # each (images, RIVALS)
    own_scores: list[Tensor] = field(default_factory=list)  # for each image's own class
    are_right: list[Tensor] = field(default_factory=list)

    def record(self, scores: Tensor, numbers: Tensor) -> None:
        """Takes (images, classes) scores, and the number of each image's own class."""
        best = scores.topk(min(RIVALS, scores.shape[1])).values
        self.best_scores.append(pad(best, (0, RIVALS - best.shape[1]), value=-torch.inf))
        self.own_scores.append(scores[range(len(scores)), numbers])
        self.are_right.append(scores.argmax(1) == numbers)

    def fitted_scale(self) -> float:
        """Finds the scale whose probabilities have the least log loss."""
        from scipy.optimize import minimize_scalar  # slow to import, and `predict` needs none

        scores, are_right = torch.cat(self.best_scores).double(), torch.cat(self.are_right)
        # Platt's targets: twenty right answers out of twenty do not prove certainty.
        rights = int(are_right.sum())
        targets = are_right.double() * (rights + 1) / (rights + 2)
        leads = scores[:, :1] - scores
        usual_lead = float(leads.nan_to_num(posinf=0).amax(1).mean()) or 1

        def loss(log_scale: float) -> float:
            probabilities = nearest_probability(scores, math.exp(log_scale))
            return float(binary_cross_entropy(probabilities.clamp(max=1 - 1e-12), targets))

        bounds = [math.log(limit / usual_lead) for limit in SCALE_RANGE]
        return math.exp(minimize_scalar(loss, bounds=bounds, method="bounded").x)
