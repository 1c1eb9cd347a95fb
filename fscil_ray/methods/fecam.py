"""FeCAM: the Mahalanobis distance to each class, under its own shrunk correlation matrix.

Goswami et al., NeurIPS 2023: https://arxiv.org/abs/2309.14062
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize, relu

from fscil_ray.config.schema import Positive
from fscil_ray.methods.cosine import masked_mean
from fscil_ray.methods.heads.kinship import Calibration, class_covariances, of_kin
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means
from fscil_ray.methods.method import MATCHES_CODE, Method


class Fecam(Method):
    name: ClassVar[str] = "fecam"
    citation: ClassVar[str] = "Goswami et al., NeurIPS 2023"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a mean and a square matrix a class"
    departures: ClassVar[str] = (
        "an adapter only with `method.adapter`; shrunk once, by 100; a one-image class borrows "
        "the base covariance"
    )
    head_settings: ClassVar[set[str]] = {"shrinkage", "calibration"}
    add_ons: ClassVar[set[str]] = Method.add_ons | {"calibration"}

    shrinkage: Positive = 100.0
    calibration: Calibration = 0

    def own_head(self) -> PrototypeHead:
        if self.calibration:
            return KindredFecamHead(shrinkage=self.shrinkage, shift=self.calibration)
        return FecamHead(shrinkage=self.shrinkage)


@dataclass(kw_only=True)
class FecamHead(PrototypeHead):
    per_class: ClassVar = ("prototypes", "whitenings")
    averages: ClassVar = False
    heavy: ClassVar = True

    shrinkage: float

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        """A matrix for each class, in the base session's head, a draw's, and one being extended."""
        return 3 * 4 * classes * width**2

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        if not self.classes:  # a ViT's features can be negative, and then take no root
            self.state["takes_roots"] = embeddings.min() >= 0
        vectors = self.project(embeddings)[:, 0]
        residuals = vectors - class_means(vectors, labels)[labels]
        if not self.classes:
            self.state["usual"] = (
                residuals.T @ residuals / max(1, len(labels) - len(labels.unique()))
            )
        own = class_covariances(vectors, labels)
        spreads = (spread if spread.any() else self.state["usual"] for spread in own)
        return {
            "prototypes": normalize(self.project(class_means(embeddings, labels)), dim=-1),
            "whitenings": torch.stack([self._whitening(spread.double()) for spread in spreads]),
        }

    def project(self, embeddings: Tensor) -> Tensor:
        return torch.where(self.state["takes_roots"], relu(embeddings).sqrt(), embeddings)

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        """Minus the squared distance."""
        pairs = zip(*(self.state[name][first_class:] for name in self.per_class), strict=True)
        return -torch.stack([((prepared - mean) @ w).square().sum(1) for mean, w in pairs], 1)

    def _whitening(self, covariance: Tensor) -> Tensor:
        identity = torch.eye(len(covariance), dtype=torch.float64, device=covariance.device)
        on, off = covariance.diag().mean() + 1e-12, masked_mean(covariance, identity == 0)
        # Features that sum to zero, as after a layer norm, would leave it singular.
        off = off.clamp(-0.99 * on / (len(covariance) - 1), 0.99 * on)
        shrunk = covariance + self.shrinkage * (on * identity + off * (1 - identity))
        correlation = shrunk / shrunk.diag().outer(shrunk.diag()).sqrt()
        root = torch.linalg.cholesky(correlation, upper=True)
        return torch.linalg.solve_triangular(root, identity, upper=True).float()


@dataclass(kw_only=True)
class KindredFecamHead(FecamHead):
    """C-FeCAM. Its authors take no roots, and shrink by `shrinkage` times the identity."""

    shift: float

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return 2 * super().peak_bytes(classes, images, width)

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        means = normalize(class_means(embeddings[:, 0], labels))
        covariances = class_covariances(embeddings[:, 0], labels)
        if self.classes:
            kin, spread = of_kin(means, self.state["base_means"], self.state["base_covariances"])
            means = normalize(means.lerp(normalize(kin), self.shift))
            covariances = covariances + spread
        else:
            self.state |= {"base_means": means, "base_covariances": covariances}
        whitenings = [self._whitening(covariance.double()) for covariance in covariances]
        return {"prototypes": means[:, None], "whitenings": torch.stack(whitenings)}

    def project(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def _whitening(self, covariance: Tensor) -> Tensor:
        """By the correlations between the shrunk matrix's rows, which lack one direction."""
        shrunk = covariance + self.shrinkage * torch.eye(len(covariance), device=covariance.device)
        sizes, directions = torch.linalg.eigh(shrunk.corrcoef())
        return (directions[:, 1:] / sizes[1:].sqrt()).float()
