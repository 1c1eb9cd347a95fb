"""The split of an image into low and high frequencies by the discrete cosine transform."""

import math

import torch
from torch import Tensor, nn


def dct_matrix(size: int) -> Tensor:
    """The orthonormal DCT-II: row u is the cosine of frequency u."""
    index = torch.arange(size, dtype=torch.float64)
    matrix = torch.cos(math.pi * (2 * index + 1) * index[:, None] / (2 * size))
    matrix[0] /= math.sqrt(2)
    return (matrix * math.sqrt(2 / size)).float()


class BandSplit(nn.Module):
    """The low band keeps the coefficients with (u + v) / size <= tau."""

    basis: Tensor
    mask: Tensor

    def __init__(self, size: int, tau: float) -> None:
        super().__init__()
        cutoff = math.floor(tau * size + 1e-9)  # 0.29 * 100 is just under 29
        kept = torch.arange(min(cutoff + 1, size))  # no other row of the DCT is needed
        self.register_buffer("basis", dct_matrix(size)[kept], persistent=False)
        self.register_buffer("mask", (kept + kept[:, None] <= cutoff).float(), persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (low, high), which add up to `images`."""
        coefficients = self.basis @ images @ self.basis.T
        low = self.basis.T @ (coefficients * self.mask) @ self.basis
        return low, images - low
