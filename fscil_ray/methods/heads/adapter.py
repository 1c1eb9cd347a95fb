"""One layer of self-attention over the prototypes and a query, as in CEC and LIMIT."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from fscil_ray.methods.heads.prototypes import CHUNK, PrototypeHead, in_chunks
from fscil_ray.training.tensors import under


def new_adapter(width: int) -> nn.ParameterDict:
    """Returns the fresh weights of the attention layer."""
    matrices = {n: torch.randn(width, width) / width**0.5 for n in ("query", "key", "value", "out")}
    bias = (2 * torch.rand(width) - 1) / width**0.5
    vectors = {"bias": bias, "gain": torch.ones(width), "shift": torch.zeros(width)}
    return nn.ParameterDict(matrices | vectors)


def adapt(
    weights: Mapping[str, Tensor], prototypes: Tensor, queries: Tensor
) -> tuple[Tensor, Tensor]:
    """Adapts the prototypes and the queries to each other.

    Each query attends with all prototypes and with no other query.

    Returns (queries, classes, width) and (queries, width). What the prototypes see of each other
    is the same for every query, so it is computed once, and the query is blended in. Names that
    start with p_ are the prototypes', and those with q_ the queries'.
    """
    both, sizes = torch.cat([prototypes, queries]), [len(prototypes), queries.shape[0]]
    width = prototypes.shape[1]
    p_asks, q_asks = (both @ weights["query"] / width**0.5).split(sizes)
    p_keys, q_keys = (both @ weights["key"]).split(sizes)
    p_values, q_values = (both @ weights["value"] @ weights["out"]).split(sizes)

    among = p_asks @ p_keys.T
    on_query = (q_keys @ p_asks.T - among.logsumexp(1)).sigmoid()[..., None]
    p_seen = (among.softmax(1) @ p_values).lerp(q_values[:, None], on_query)
    looks = torch.cat([q_asks @ p_keys.T, (q_asks * q_keys).sum(1, keepdim=True)], 1).softmax(1)
    q_seen = looks[:, :-1] @ p_values + looks[:, -1:] * q_values

    def finished(vectors: Tensor, seen: Tensor) -> Tensor:
        return layer_norm(
            vectors + weights["bias"] + seen, [width], weights["gain"], weights["shift"]
        )

    return finished(prototypes, p_seen), finished(queries, q_seen)


def products(rows: Tensor, queries: Tensor) -> Tensor:
    """(queries, classes): each query times its own rows, which count as of length 1."""
    return (rows * queries[:, None]).sum(-1) / rows.norm(dim=-1)


def adapted_cosines(weights: Mapping[str, Tensor], prototypes: Tensor, queries: Tensor) -> Tensor:
    """(queries, classes): the cosines once the layer has adapted both sides."""
    rows, adapted = adapt(weights, prototypes, queries)
    return products(rows, normalize(adapted))


@dataclass
class AdapterHead(PrototypeHead):
    """It stores plain means, and adapts them anew for each query."""

    inherits: ClassVar = ("adapter.",)
    scores_stay: ClassVar = False
    heavy: ClassVar = True

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return 4 * (2 * classes**2 + 4 * CHUNK * classes * width)

    def prototypes_of(self, sums: Tensor, counts: Tensor) -> Tensor:
        return sums / counts[:, None, None]

    def prepare(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, 0]

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        weights, prototypes = under("adapter.", self.state), self.state["prototypes"][:, 0]
        return in_chunks(lambda part: adapted_cosines(weights, prototypes, part), prepared)
