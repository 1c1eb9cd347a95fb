"""Herding: the choice of the images that a method keeps for replay."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.methods.continual import Session


def herd(features: Tensor, count: int) -> Tensor:
    """Picks the images that stand for a class.

    Each pick brings the mean of the picks' unit features nearest to the mean of all.
    """
    features, picks = normalize(features), list[int]()
    for size in range(1, min(count, len(features)) + 1):
        distances = (features.mean(0) - (features + features[picks].sum(0)) / size).norm(dim=1)
        distances[picks] = torch.inf
        picks.append(int(distances.argmin()))
    return torch.tensor(picks)


def herded(session: Session, count: int) -> Tensor:
    """The indices of the earlier exemplars, and of up to `count` for each class of this session."""
    features, labels = session.embed(session.own)[:, 0], session.labels[session.own]
    new = [session.own[labels == c][herd(features[labels == c], count)] for c in labels.unique()]
    return torch.cat([session.head.state["exemplars"], *new] if session.number else new)
