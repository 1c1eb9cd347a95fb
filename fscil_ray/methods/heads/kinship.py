"""A new class borrows from the mean and covariance of the base classes that it resembles.

Goswami et al., CVPR Workshops 2024: https://arxiv.org/abs/2404.06622
"""

from typing import Annotated

import torch
from torch import Tensor

from fscil_ray.config.schema import Share, true_as
from fscil_ray.methods.heads.prototypes import class_means

SHARPNESS = 16

Calibration = Annotated[Share, true_as(0.1)]  # how far a new mean moves towards its kin's


def class_covariances(vectors: Tensor, labels: Tensor) -> Tensor:
    """Returns (classes, width, width). That of a class with one image is zero."""
    residuals = vectors - class_means(vectors, labels)[labels]
    members = (residuals[labels == label] for label in labels.unique())
    return torch.stack([own.T @ own / max(1, len(own) - 1) for own in members])


def of_kin(means: Tensor, base_means: Tensor, base_covariances: Tensor) -> tuple[Tensor, Tensor]:
    """Returns for each mean a blend of the base means, and the same blend of their covariances."""
    shares = (SHARPNESS * means @ base_means.T).softmax(1)
    return shares @ base_means, torch.tensordot(shares, base_covariances, 1)
