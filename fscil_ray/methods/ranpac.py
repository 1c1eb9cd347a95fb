"""RanPAC: ridge regression on a wide random projection, which sessions update exactly.

McDonnell et al., NeurIPS 2023: https://arxiv.org/abs/2307.02251
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, one_hot, relu

from fscil_ray.config.schema import Count
from fscil_ray.methods.heads.kinship import Calibration, class_covariances, of_kin
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means, class_sums
from fscil_ray.methods.method import MATCHES_CODE, Method

RIDGES = 10.0 ** torch.arange(-8, 9, dtype=torch.float64)
SAMPLES = 800  # that stand for a calibrated class


class Ranpac(Method):
    name: ClassVar[str] = "ranpac"
    citation: ClassVar[str] = "McDonnell et al., NeurIPS 2023"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a projection, a Gram matrix, and a sum a class"
    departures: ClassVar[str] = (
        "an adapter only with `method.adapter`; 2,000 projections; uncalibrated classes weigh "
        "equally; the base session chooses the ridge"
    )
    head_settings: ClassVar[set[str]] = {"projections", "calibration"}
    add_ons: ClassVar[set[str]] = Method.add_ons | {"calibration"}

    projections: Annotated[Count, Field(le=20_000)] = 2000
    calibration: Calibration = 0

    def own_head(self) -> PrototypeHead:
        if self.calibration:
            return KindredRanpacHead(width=self.projections, shift=self.calibration)
        return RanpacHead(width=self.projections)


@dataclass(kw_only=True)
class RanpacHead(PrototypeHead):
    per_class: ClassVar = ("prototypes", "targets")
    scores_stay: ClassVar = False
    averages: ClassVar = False

    width: int

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return 8 * (4 * images * self.width + 2 * images * classes + 3 * self.width**2)

    def add_classes(self, embeddings: Tensor, labels: Tensor) -> None:
        super().add_classes(embeddings, labels)
        state = self.state
        ridged = state["gram"] + state["ridge"] * torch.eye(self.width)
        solved = torch.cholesky_solve(state["targets"].T, torch.linalg.cholesky(ridged))
        state["prototypes"] = solved.T.float()[:, None]

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        state, counts = self.state, labels.bincount()
        if not self.classes:
            generator = torch.Generator().manual_seed(0)
            state["projection"] = torch.randn(embeddings.shape[-1], self.width, generator=generator)
            state["class_size"], state["gram"] = counts.double().mean(), torch.zeros(())
            state["ridge"] = _best_ridge(self.prepare(embeddings).double(), labels, generator)
        wide = self.prepare(embeddings).double()
        weighted = wide * self.class_weights(counts)[labels, None]
        state["gram"] = state["gram"] + weighted.T @ wide
        return {
            "targets": class_sums(weighted, labels),
            "prototypes": torch.zeros(len(counts), 1, self.width),
        }

    def class_weights(self, counts: Tensor) -> Tensor:
        return self.state["class_size"] / counts

    def prepare(self, embeddings: Tensor) -> Tensor:
        return relu(embeddings[:, 0] @ self.state["projection"])


@dataclass(kw_only=True)
class KindredRanpacHead(RanpacHead):
    """C-RanPAC: a new class is learned from samples of its calibrated Gaussian."""

    shift: float

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return super().peak_bytes(classes, images + SAMPLES, width) + 8 * classes * width**2

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        means = class_means(embeddings[:, 0], labels)
        covariances = class_covariances(embeddings[:, 0], labels)
        if not self.classes:
            self.state |= {"base_means": means, "base_covariances": covariances}
            return super().learn(embeddings, labels)
        kin, spread = of_kin(means, self.state["base_means"], self.state["base_covariances"])
        gaussians = zip(means.lerp(kin, self.shift), (covariances + spread) / 2, strict=True)
        learn, label = super().learn, labels.new_zeros(SAMPLES)
        # One class at a time, as a session's samples could outgrow the memory.
        rows = [learn(_samples(*g, n), label) for n, g in enumerate(gaussians, self.classes)]
        return {name: torch.cat([row[name] for row in rows]) for name in self.per_class}

    def class_weights(self, counts: Tensor) -> Tensor:
        return torch.ones_like(counts)

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        """Cosines, without which the many samples of a new class would outweigh a base class."""
        return normalize(prepared) @ normalize(self.state["prototypes"][first_class:, 0]).T


def _samples(mean: Tensor, covariance: Tensor, seed: int) -> Tensor:
    """Returns (SAMPLES, 1, width) from a Gaussian, whose covariance may be singular."""
    sizes, directions = torch.linalg.eigh(covariance.double())
    root = (directions * sizes.clamp(min=0).sqrt()) @ directions.T
    draws = torch.randn(SAMPLES, 1, len(mean), generator=torch.Generator().manual_seed(seed))
    return mean + draws @ root.float()


def _best_ridge(wide: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """The least squared error on a fifth of the base images. A few shots could not choose it."""
    held, kept = torch.randperm(len(wide), generator=generator).tensor_split(
        [max(1, len(wide) // 5)]
    )
    truth = one_hot(labels).double()
    left, sizes, right = torch.linalg.svd(wide[kept], full_matrices=False)
    seen, taught = wide[held] @ right.T, left.T @ truth[kept]
    errors = [(seen * sizes / (sizes**2 + r) @ taught - truth[held]).square().sum() for r in RIDGES]
    # Far below the Gram matrix's own size, a ridge would be lost in rounding.
    return RIDGES[torch.stack(errors).argmin()].clamp(min=1e-9 * sizes[0] ** 2)
