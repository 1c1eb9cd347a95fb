"""Estimates an image's embedding from half of its views.

What differs between views cancels in their mean, so the whitening has never met it, and would
amplify it. Uncorrected, a first look would score lower, and seem less sure and less known.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

SHRINKAGE = 0.1  # times the embeddings' mean variance


@dataclass(frozen=True)
class FirstLook:
    """A Wiener filter, which takes out the errors that a sample of first looks has shown."""

    centre: Tensor  # (width,)
    detectors: Tensor  # (sample, width)
    errors: Tensor  # (sample, width)

    @classmethod
    def fitted(cls, embeddings: Tensor, errors: Tensor) -> Self:
        """Takes (images, width) embeddings, and some first looks less their full embeddings."""
        signal, errors = embeddings.double().T.cov(correction=0), errors / len(errors) ** 0.5
        total = signal + errors.double().T @ errors.double()
        total.diagonal().add_(SHRINKAGE * signal.diag().mean() + 1e-12)
        return cls(
            embeddings.mean(0), torch.linalg.solve(total, errors.double().T).T.float(), errors
        )

    def corrected(self, first_looks: Tensor) -> Tensor:
        return first_looks - (first_looks - self.centre) @ self.detectors.T @ self.errors
