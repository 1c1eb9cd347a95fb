"""Whitened prototypes, with lengths that favour neither large nor small classes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means

LEAST_FREEDOM = 8  # images beyond each class's first; with fewer, whitening gains nothing
LEAST_LENGTH = 0.02  # squared, of a class's true mean
USUAL_LENGTH = 0.5  # where no base class has the two images that an estimate needs


@dataclass
class CalibratedHead(PrototypeHead):
    """The base session fixes the whitening, so no later class changes another's scores."""

    @property
    def whitens(self) -> bool:
        return "whitening" in self.state

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        if self.classes:
            return super().learn(embeddings, labels)
        self.state |= self.learn_projection(embeddings[:, 0], labels)
        several = labels.bincount() > 1
        means = class_means(self.project(embeddings)[:, 0], labels)[several]
        lengths = _true_lengths(means.square().sum(-1), labels.bincount()[several])
        self.state["usual_length"] = lengths.mean() if len(lengths) else torch.tensor(USUAL_LENGTH)
        return super().learn(embeddings, labels)

    def learn_projection(self, vectors: Tensor, labels: Tensor) -> State:
        return whitening_of(normalize(vectors), labels)

    def project(self, embeddings: Tensor) -> Tensor:
        vectors = normalize(embeddings, dim=-1)
        if self.whitens:
            vectors = (vectors - self.state["centre"]) @ self.state["whitening"]
        return normalize(vectors, dim=-1)

    def prototypes_of(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Noise makes the mean of few vectors too long, which would bias a cosine against it."""
        counts = counts[:, None, None]
        means = sums / counts
        seen = means.square().sum(-1, keepdim=True)
        true = torch.where(counts > 1, _true_lengths(seen, counts), self.state["usual_length"])
        return means / ((true + seen) / 2).sqrt()


def _true_lengths(squared: Tensor, counts: Tensor) -> Tensor:
    """Unbiased squared lengths of the classes' true means, from those of `counts` unit vectors."""
    return ((counts * squared - 1) / (counts - 1)).clamp(min=LEAST_LENGTH)


def whitening_of(vectors: Tensor, labels: Tensor) -> State:
    """By the pooled within-class covariance S, shrunk to S + (trace S / width) I."""
    means = class_means(vectors, labels)
    residuals = vectors - means[labels]
    covariance = (residuals.T @ residuals).double() / len(vectors)
    if len(vectors) - len(means) < LEAST_FREEDOM or covariance.trace() < 1e-12:
        return {}
    identity = torch.eye(len(covariance), dtype=torch.float64)
    root = torch.linalg.cholesky(covariance + covariance.diag().mean() * identity, upper=True)
    whitening = torch.linalg.solve_triangular(root, identity, upper=True)
    # The classes count equally, or the centre would lie inside the largest one.
    return {"centre": means.mean(0), "whitening": whitening.float().contiguous()}
