"""RanPAC: ridge regression on a wide random projection, which sessions update exactly.

McDonnell et al., NeurIPS 2023: https://arxiv.org/abs/2307.02251
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot, relu

from fscil_ray.config.schema import Count
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_sums
from fscil_ray.methods.method import MATCHES_CODE, Method

RIDGES = 10.0 ** torch.arange(-8, 9, dtype=torch.float64)


class Ranpac(Method):
    name: ClassVar[str] = "ranpac"
    citation: ClassVar[str] = "McDonnell et al., NeurIPS 2023"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a projection, a Gram matrix, and a sum a class"
    departures: ClassVar[str] = (
        "no first-session tuning; 2,000 projections; classes weigh equally; the base session "
        "chooses the ridge"
    )
    head_settings: ClassVar[set[str]] = {"projections"}

    projections: Annotated[Count, Field(le=20_000)] = 2000

    def own_head(self) -> PrototypeHead:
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
        weighted = wide * (state["class_size"] / counts)[labels, None]
        state["gram"] = state["gram"] + weighted.T @ wide
        return {
            "targets": class_sums(weighted, labels),
            "prototypes": torch.zeros(len(counts), 1, self.width),
        }

    def prepare(self, embeddings: Tensor) -> Tensor:
        return relu(embeddings[:, 0] @ self.state["projection"])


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
